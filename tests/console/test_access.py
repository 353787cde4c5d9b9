"""Signing in, other screens and languages, and other ways to reach the console."""

import os
import re
import subprocess
from importlib.resources import files

import pytest

from kingbase_mcp.engines.sqlite.demo import create_demo
from tests.http.web import Web, listening
from tests.support.certificates import issue
from tests.support.client import eventually
from tests.support.postgres import free_port

NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate localhost.crt; ssl_certificate_key localhost.key;
        location /db/ {{
            proxy_pass {upstream}/;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""


def test_every_text_has_a_translation_and_no_other():
    folder = files("kingbase_mcp.transport.http.console")
    source = "".join(
        file.read_text("utf-8") for file in [folder / "index.html", *(folder / "scripts").iterdir()]
    )
    chinese = dict(
        re.findall(r'^  "(.*)": "(.*)",$', (folder / "scripts/chinese.js").read_text("utf-8"), re.M)
    )
    assert set(re.findall(r'(?:\bt\(\s*|data-text=)"(.*?)"', source)) == set(chinese)
    for english, translation in chinese.items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", translation))


@pytest.mark.browser
def test_it_shows_nothing_until_the_token_is_right(visit, web):
    assert [web.get(path).status for path in ("/", "/console/main.js", "/console/../clients")] == [
        401,
        200,
        401,
    ]
    console = visit(web.url, None)
    for token, problem in (
        ("wrong", "wrong, or has expired"),
        ("“token-of-ann”", "cannot hold the character “"),
    ):
        console.sign_in(token)
        console.sees("#sign-in-problem", problem)
    assert "products" not in console.content()
    console.goto(f"{web.url}/#token=token-of-ann")
    console.sees("#identity", "ann")
    assert "token-of-ann" not in console.url + console.content()

    console.route("**/mcp", lambda route: route.abort())
    console.reload()
    console.sees("#trouble", "cannot be reached")
    console.unroute("**/mcp")
    console.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    console.sees("#tables a", "products")


@pytest.mark.browser
def test_a_server_that_hangs_is_not_ready(console):
    console.sees("#status.ready")
    console.evaluate("""() => {
        const real = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (milliseconds) => real(milliseconds / 50);
    }""")
    held = []
    console.route("**/ready", lambda route: held.append(route))
    console.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    console.sees("#status.unreachable")
    for route in held:
        route.abort()


@pytest.mark.browser
def test_a_phone_in_chinese(visit, web):
    console = visit(web.url, locale="zh-CN", viewport={"width": 420, "height": 700})
    console.run("UPDATE products SET price = 1")
    console.sees(".warnings", "所有行")
    assert console.is_on_screen(".confirm")
    console.click("#browse")
    console.go("events")
    console.sees("td")
    assert console.is_on_screen("td")
    assert console.evaluate("document.documentElement.scrollWidth") <= 420
    console.click("#language")
    console.sees("#status", "Ready")


@pytest.mark.browser
def test_over_https_behind_nginx_under_a_path(visit, web, shop, tmp_path):
    port = free_port()
    issue(tmp_path, "localhost")
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=web.url))
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            eventually(Web(port).is_up)
            console = visit(f"https://localhost:{port}/db", ignore_https_errors=True)
            console.run("UPDATE counters SET n = 7 WHERE name = 'proxy'")
            console.click(".confirm")
            console.sees(".success", "Committed")
        finally:
            nginx.terminate()
    assert shop.value("SELECT n FROM counters WHERE name = 'proxy'") == "7"


@pytest.mark.browser
def test_the_demo_needs_no_token(visit, tmp_path):
    """SCREENSHOT names a file for the picture in the docs."""
    create_demo(demo := tmp_path / "demo.db")
    with listening({"DB_URL": f"sqlite:///{demo}"}, ACCESS_MODE="full", STATE_DIR=tmp_path) as web:
        console = visit(web.url, None)
        console.run("UPDATE products\nSET price = price + 10")
        console.sees(".warnings", "EVERY ROW")
        if path := os.environ.get("SCREENSHOT"):
            console.screenshot(path=path)
