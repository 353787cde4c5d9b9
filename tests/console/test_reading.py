import json

import pytest

from tests.support.client import eventually

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=1</script>&amp;'


def test_values_are_exact_and_stay_text(console):
    values = f"9007199254740993, NULL, 'NULL', '', 'paid ', '你好\u202e', '{MARKUP}' AS \"<b>x</b>\""
    console.run(f"SELECT {values}")
    head, row = console.cells()
    assert (head[-1], row) == (
        "<b>x</b>",
        ["9007199254740993", "NULL", "NULL", "", "paid ", "你好\u202e", MARKUP],
    )
    assert console.count("td.null") == 1
    marks = console.locator("td .unseen").evaluate_all("all => all.map(each => each.dataset.mark)")
    assert marks == ["·", "U+202E"]
    assert console.downloaded(".download").splitlines()[1].startswith('9007199254740993,,NULL,"",paid ,')
    console.run(f"SELECT '{MARKUP}'::int")
    console.sees(".error", "<img src=x")
    assert not console.count("#page :is(img, script, b)")


def test_a_table_shows_its_rows_columns_and_ddl(console):
    console.go("events")
    console.sees(".count", "Rows 1–100; more follow")
    assert console.is_on_screen(".count")
    assert console.locator("#page table").bounding_box()["width"] < 1000
    console.click("td .long")
    assert console.inner_text("dialog .value") == "é" * 784
    console.keyboard.press("Escape")
    assert console.downloaded(".download").splitlines()[1] == "1,1," + "é" * 784
    console.click(".next")
    console.sees(".count", "Rows 101–200")
    assert len(console.downloaded(".export").splitlines()) == 251
    console.go("products")
    assert console.cells()[1] == ["1", "Tea", "9.00"]
    console.type("#search", "staff")
    console.press("#search", "Enter")
    console.sees("h2", "Staff/2")
    console.click(".tab:text-is('Columns')")
    assert console.cells()[2][:2] == ["Full name", "text"]
    console.click(".tab:text-is('DDL')")
    console.sees(".panel .sql", 'CREATE TABLE hr."Staff/2"')


def test_a_query_pages_sorts_and_charts(console):
    console.run("SELECT id, id % 2 AS odd FROM events ORDER BY id; -- all")
    console.click(".next")
    console.sees(".count", "Rows 101–200")
    for order in "ascending", "descending":
        console.click("th button:text-is('id')")
        console.sees(f"[aria-sort={order}]")
    assert console.cells()[1] == ["250", "0"]
    console.run("SELECT name, price FROM products ORDER BY name")
    console.click("th button:text-is('price')")
    assert [price for _, price in console.cells()[1:]] == ["9.00", "10.00", "80.00"]
    console.select_option(".view", "bar")
    assert console.count("svg rect") == 3
    console.click(".copy")
    console.fill("[name=sql]", "")
    console.keyboard.press("Control+V")
    assert console.input_value("[name=sql]") == "name\tprice\nTea\t9.00\nCup\t10.00\nPot\t80.00\n"


def test_every_result_names_the_one_chosen_database(console):
    console.run("SELECT name FROM products")
    console.sees(".origin", "shop")
    console.select_option("#database", "archive")
    console.sees(".origin", "shop")
    console.go("products")
    console.sees(".origin", "archive")
    console.click("td .long")
    assert console.inner_text("dialog .value") == f"X'{'00' * 20_000}'"


def test_work_outlasts_pages_reloads_and_signing_in_again(console):
    console.run("SELECT 41")
    console.sees("td", "41")
    console.fill("[name=sql]", "SELECT 42")
    console.go("Connect a client")
    console.select_option("#client", "vscode")
    assert json.loads(console.inner_text("#configuration"))["servers"]["kingbase"]["url"].endswith("/mcp")
    console.go_back()
    console.sees("td", "41")
    console.evaluate("sessionStorage.setItem('token', 'expired')")
    console.reload()
    console.sign_in("token-of-ann")
    assert (console.input_value("[name=sql]"), console.cells()[1]) == ("SELECT 42", ["41"])
    console.click(".history")
    console.click(".entry")
    assert console.input_value("[name=sql]") == "SELECT 41"
    console.click("#sign-out")
    console.sign_in("token-of-cai")
    console.sees("#identity", "cai")
    assert "Read only" in console.inner_text("#identity")
    assert "41" not in console.evaluate("JSON.stringify(sessionStorage)")


def test_the_editor_colours_and_completes(console):
    console.sees("#tables a")
    for typed, choice in ("SELECT * FROM prod", "products"), (" p WHERE p.pr", "price"):
        console.type("[name=sql]", typed)
        console.sees(".choices [aria-selected=true]", choice)
        console.keyboard.press("Tab")
    assert console.input_value("[name=sql]") == "SELECT * FROM products p WHERE p.price"
    assert console.locator(".editor .keyword").all_text_contents() == ["SELECT", "FROM", "WHERE"]
    for sql, label in [
        ("WITH gone AS (DELETE FROM events RETURNING *) SELECT 1", "Preview"),
        ("WITH a AS (SELECT (replace('delete', ';', '')) ) SELECT $x$; DROP $x$ -- ; DROP", "Run"),
    ]:
        console.fill("[name=sql]", sql)
        assert console.inner_text(".run") == label


def test_stop_ends_a_query_and_warns_of_no_write(console, shop):
    def sleepers():
        return int(shop.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))

    console.run("SELECT pg_sleep(25)")
    eventually(sleepers)
    console.click(".stop")
    console.sees(".notice")
    assert console.inner_text(".output") == "Stopped."
    eventually(lambda: not sleepers())


def test_findings_resources_and_built_in_forms(console):
    console.go("Diagnosis")
    console.sees(".finding .badge")
    console.click("summary:has-text('Resources')")
    console.go("shop table")
    console.fill("[name=schema]", "hr")
    console.fill("[name=table]", "Staff/2")
    console.click(".run")
    console.sees(".output", "Full name")
    console.click("summary:has-text('Built-in tools')")
    console.go("kb_query")
    console.fill("[name=params]", "[9007199254740993]")
    console.run("SELECT $1::int8")
    assert console.cells()[1] == ["9007199254740993"]
