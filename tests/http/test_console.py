"""The console in headless Chromium: `just console`. SCREENSHOT names a file for the picture in the docs."""

import json
import os
import shutil

import pytest

from kingbase_mcp.engines.sqlite.demo import create_demo
from tests.http.web import listening
from tests.support.client import eventually

pytestmark = pytest.mark.browser

TOKEN = "console-token"
MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=1</script>&amp;'


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "install Chromium, or name its program in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def web(database):
    settings = {"ACCESS_MODE": "full", "REQUIRE_HUMAN_CONFIRM": True, "ALLOW_FUNCTIONS": "pg_sleep"}
    with listening(database.env | settings, MCP_AUTH_TOKEN=TOKEN) as server:
        yield server


@pytest.fixture
def page(browser):
    """Fails its test if a script breaks, the policy is violated, or anything is asked of another site."""
    with browser.new_context(viewport={"width": 1180, "height": 760}) as context:
        page, faults, requests = context.new_page(), [], []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "401" in message.text or faults.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        assert faults == []
        assert {url.split("/")[2] for url in requests} == {page.url.split("/")[2]}


def sign_in(page, token):
    page.fill("#token", token)
    page.press("#token", "Enter")


@pytest.fixture
def console(page, web):
    page.goto(web.url)
    sign_in(page, TOKEN)
    return page


def run(page, tool, **arguments):
    page.click(f"nav a:text-is('{tool}')")
    page.wait_for_selector(f"#name:text-is('{tool}')")
    for name, value in arguments.items():
        page.fill(f"[name={name}]", value)
    page.click("#run")


def cells(page, outcome="done"):
    page.wait_for_selector(f"#result.{outcome} table")
    return [row.locator("th, td").all_text_contents() for row in page.locator("#result tr").all()]


def test_it_shows_nothing_until_the_token_is_right(page, web):
    assert page.goto(web.url).status == 401
    sign_in(page, "wrong")
    page.wait_for_selector("#sign-in-problem:has-text('wrong')")
    assert "kb_query" not in page.inner_text("body")
    sign_in(page, TOKEN)
    page.wait_for_selector("#status.ready")
    page.select_option("#client", "vscode")
    assert json.loads(page.inner_text("#configuration"))["servers"]["kingbase"]["url"] == f"{web.url}/mcp"
    assert TOKEN not in page.content()
    page.click("#copy")
    assert page.inner_text("#copy") == "Copied"
    page.click("#sign-out")
    page.wait_for_selector("#sign-in")


def test_a_link_signs_in_and_leaves_the_address_bar(page, web):
    for _ in "a new page", "a page that is open":
        page.goto(f"{web.url}/#token={TOKEN}")
        page.wait_for_selector("#workspace")
        assert page.url == f"{web.url}/"
        page.click("#sign-out")
        page.wait_for_selector("#sign-in")


def test_a_query_shows_its_exact_values(console):
    values = "$1::int8, NULL, 'NULL', '', E'a|b\\\\|\\n\"c\"', '你好\u2028'"
    run(console, "kb_query", sql=f"SELECT {values}", params="[9007199254740993]", limit="5")
    assert cells(console)[1] == ["9007199254740993", "NULL", "NULL", "", 'a|b\\|\n"c"', "你好\u2028"]
    assert console.locator("td.null").count() == 1
    assert console.inner_text("#result pre") == "(1 row)"


def test_an_error_is_shown_as_one(console):
    run(console, "kb_query", sql="SELECT * FROM notez")
    assert "notes" in console.inner_text("#result.error")


def test_markup_stays_text(console):
    run(console, "kb_query", sql='SELECT $1::text AS "<b>x</b>"', params=json.dumps([MARKUP]))
    assert cells(console) == [["<b>x</b>"], [MARKUP]]
    assert console.locator("#result :is(img, script, b)").count() == 0
    run(console, "kb_query", sql="SELECT $1::text::int")
    assert "<img src=x" in console.inner_text("#result.error")
    assert console.title() == "kingbase-mcp-server"


def test_a_write_waits_for_confirm(console, database):
    def body():
        return database.value("SELECT body FROM notes WHERE id = 1")

    run(console, "kb_execute", sql="UPDATE notes SET body = 'changed' WHERE id = 1")
    assert "1 updated" in console.inner_text("#result.question")
    console.click("#cancel")
    assert "Nothing was changed" in console.inner_text("#result.error")
    console.click("#run")
    console.wait_for_selector("#confirm")
    console.type("[name=sql]", " ")
    assert console.locator("#confirm").count() == 0
    assert body() == "a"
    console.click("#run")
    console.click("#confirm")
    assert "Committed" in console.inner_text("#result.done")
    assert body() == "changed"


def test_stop_ends_the_statement(console, sleepers):
    run(console, "kb_query", sql="SELECT pg_sleep(25)")
    eventually(sleepers)
    console.click("#stop")
    eventually(lambda: not sleepers())


def test_the_demo_needs_no_token(page, tmp_path):
    create_demo(demo := tmp_path / "demo.db")
    with listening({"DB_URL": f"sqlite:///{demo}"}, ACCESS_MODE="full") as web:
        assert page.goto(web.url).status == 200
        run(page, "kb_execute", sql="UPDATE products\nSET price = price + 10\nWHERE id <= 3")
        assert len(cells(page, "question")) > 1
        if path := os.environ.get("SCREENSHOT"):
            page.screenshot(path=path, full_page=True)
