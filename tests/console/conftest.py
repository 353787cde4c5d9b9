"""The console in headless Chromium: `just console`."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.console.driving import CONFIGURATION, HANDLERS, PEOPLE, SHOP, Console
from tests.http.web import listening


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    if firefox := os.environ.get("FIREFOX"):
        return playwright.firefox.launch(channel="moz-firefox", executable_path=shutil.which(firefox))
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "install Chromium, or name its program in CHROMIUM"
    return playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def shop(postgres):
    with postgres.scratch(SHOP) as scratch:
        yield scratch


@pytest.fixture(scope="session")
def settings(shop, tmp_path_factory):
    """Two databases, declared tools, a folder for files, and a token for each person."""
    folder = tmp_path_factory.mktemp("console")
    with closing(sqlite3.connect(folder / "archive.db")) as archive:
        archive.executescript(
            "CREATE TABLE products (name, photo); INSERT INTO products VALUES ('old', zeroblob(20000))"
        )
    for name, text in ("server.toml", CONFIGURATION), ("tools.py", HANDLERS), ("tokens.toml", PEOPLE):
        (folder / name).write_text(text.replace("SHOP_URL", shop.url))
    (folder / "files").mkdir()
    return {
        "CONFIG": folder / "server.toml",
        "MCP_TOKENS_FILE": folder / "tokens.toml",
        "FILES_DIR": folder / "files",
        "STATE_DIR": folder / "state",
        "REQUIRE_HUMAN_CONFIRM": True,
    }


@pytest.fixture(scope="session")
def web(settings):
    with listening(settings) as server:
        yield server


@pytest.fixture
def visit(browser):
    """Fails its test if a script breaks, the policy is violated, or anything is asked of another site."""
    opened, faults, requests = [], [], []

    def open_console(url, token="token-of-ann", **options):
        page = browser.new_page(**{"viewport": {"width": 1180, "height": 760}} | options)
        opened.append(page)
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(url) or requests.append(request.url))
        page.goto(f"{url}/#token={token}" if token else f"{url}/")
        return Console(page)

    yield open_console
    for page in opened:
        page.context.close()
    assert (faults, requests) == ([], [])


@pytest.fixture
def console(visit, web):
    return visit(web.url)
