import pytest

from tests.console.driving import is_answer
from tests.http.web import listening
from tests.support.postgres import free_port

pytestmark = pytest.mark.browser


def bump(name):
    return f"UPDATE counters SET n = n + 1 WHERE name = '{name}'"


@pytest.fixture
def counter(shop):
    return lambda name: int(shop.value(f"SELECT n FROM counters WHERE name = '{name}'"))


def test_an_edit_or_another_database_ends_a_preview_at_any_stage(console):
    console.sees("#tables a")
    for change in (
        lambda: console.type("[name=sql]", " "),
        lambda: console.select_option("#database", "archive"),
    ):
        console.run("UPDATE events SET amount = 0")
        console.sees(".confirm")
        change()
        assert not console.count(".confirm")
        console.select_option("#database", "shop")

        console.run("UPDATE products SET price = 0 WHERE pg_sleep(0.1) IS NOT NULL")
        with console.expect_event("requestfailed"):
            change()
        console.sees(".withdrawn")
        assert not console.count(".confirm")


def test_warnings_stand_beside_confirm(console, shop):
    console.set_viewport_size({"width": 1000, "height": 500})
    for sql, warning in [
        ("UPDATE events SET amount = 0 WHERE id > 100", "over the limit of 100 rows"),
        ("TRUNCATE events", "destroys data in 250 rows"),
        ('DROP TABLE hr."Staff/2"', "drops or empties"),
        ("UPDATE products SET price = 9", "EVERY ROW of public.products"),
    ]:
        console.run(sql)
        console.sees(".decision .warnings", warning)
        assert console.is_on_screen(".confirm") and console.is_on_screen(".warnings")
    assert sorted(console.locator("td.old").all_text_contents()) == ["10.00", "80.00"]
    assert console.locator("td.new").all_text_contents() == ["9.00", "9.00"]
    console.click(".cancel")
    assert console.inner_text(".output") == "Cancelled. Nothing was changed."
    assert shop.value("SELECT sum(price) FROM products") == "99.00"


def test_a_lost_reply_is_followed_by_the_outcome(console, counter):
    def interfere(name, with_answer):
        console.unroute("**/mcp")
        console.route("**/mcp", lambda route: with_answer(route) if is_answer(route) else route.continue_())
        console.run(bump(name))
        console.click(".confirm")

    interfere("lost", lambda route: (route.fetch(), route.abort()))
    console.sees(".output", "lists this write as committed")
    interfere("unsent", lambda route: route.abort())
    console.click(".unknown button")
    console.reload()
    console.sees(".unknown", "The outcome is unknown")
    # A browser may send a request again by itself, if its connection was reset.
    interfere("twice", lambda route: (route.fetch(), route.continue_()))
    console.sees(".output", "lists this write as committed")

    def edit_and_lose_the_preview(route):
        console.type("[name=sql]", " ")
        route.continue_(post_data=route.request.post_data.replace('"requestState":"', '"requestState":"old'))

    interfere("unsent", edit_and_lose_the_preview)
    console.sees(".repeated", "preview again")
    assert not console.count(".confirm")
    assert [counter("lost"), counter("unsent"), counter("twice")] == [1, 0, 1]


def test_a_write_goes_on_while_another_page_is_open(console, shop, counter):
    console.run(bump("slow"))
    console.sees(".confirm")
    with shop.connect() as blocker:
        blocker.run("BEGIN; LOCK counters")
        console.click(".confirm")
        console.go("Connect a client")
        console.sees("#calls", "1 running")
        blocker.run("ROLLBACK")
    console.click(".toast a")
    console.sees(".success", "Committed")
    assert counter("slow") == 1


def test_a_restart_is_noticed_and_explained(visit, settings, counter):
    def look_again():
        console.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    port = free_port()
    with listening(settings, port) as web:
        console = visit(web.url)
        console.run(bump("restart"))
        console.sees(".confirm")
    look_again()
    console.sees("#status.unreachable")
    with listening(settings, port):
        console.click(".confirm")
        console.sees(".repeated", "restarted")
        assert counter("restart") == 0
        console.click(".confirm")
        console.sees(".success")
    with listening(settings, port, TOOLS="kb_query"):
        look_again()
        console.sees("#status.ready")
        console.sees(".toast", "configuration has changed")
        assert console.locator("#menu a").all_text_contents() == ["SQL", "Connect a client"]
    assert counter("restart") == 1


def test_declared_tools_say_what_they_do(console, settings):
    rung = settings["CONFIG"].with_name("rung")
    console.go("ring")
    console.click(".run:text-is('Run')")
    console.sees(".warnings", "no preview")
    assert not rung.exists()
    console.click(".confirm")
    console.sees(".output", "Rung.")
    console.go("echo")
    console.select_option("[name=confirmed]", "true")
    console.click(".run")
    console.sees(".output", "It is True.")


def test_a_write_is_undone_with_the_keyboard(console, counter):
    console.run(bump("undo"))
    console.sees(".confirm")
    assert not console.count(".warnings")
    assert console.count(".output:focus")
    console.press(".confirm", "Enter")
    console.sees(".output:focus .success", "1 row affected")
    assert counter("undo") == 1
    console.press("a.undo", "Enter")
    console.press(".confirm", "Enter")
    console.sees(".write", "Undone")
    assert counter("undo") == 0


def test_a_dropped_file_is_imported(console, shop):
    console.sees("#tables a")
    console.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["id,city\\n1,北京\\n"], "New cities.csv"));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }""")
    console.sees(".success", "uploaded")
    console.click(".run")
    console.click("button:text-is('Create the table')")
    console.click(".confirm")
    console.sees("#tables a", "new_cities")
    console.click(".run")
    console.click(".confirm")
    console.sees(".success", "1 row affected")
    assert shop.value("SELECT city FROM new_cities") == "北京"
