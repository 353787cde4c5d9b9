import ssl
import sys
from contextlib import closing
from dataclasses import replace
from http.client import HTTPSConnection

import pytest

from kingbase_mcp.errors import SettingsError
from tests.http.web import listening, started
from tests.support.certificates import issue

CHAT = "https://chat.example.com"


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost", "", 200),
        ("LOCALHOST:3000", "http://localhost:3000", 200),
        ("[::1]:3000", "http://127.0.0.1:6274", 200),
        ("192.0.2.7:3000", "http://192.0.2.7:3000", 200),
        ("evil.example:3000", "", 421),
        ("evil.example", "http://evil.example", 421),
        ("localhost.evil.example", "", 421),
        ("127.0.0.1.evil.example", "", 421),
        ("localhost:3000@evil.example", "", 400),
        ("localhost:3000", "http://evil.example", 403),
        ("localhost:3000", "http://localhost.evil.example:3000", 403),
        ("localhost:3000", "http://192.0.2.7:3000", 403),
        ("localhost:3000", "null", 403),
    ],
)
def test_with_no_token_only_addresses_and_localhost_pass(web, host, origin, status):
    response = web.having(host=host, origin=origin).initialize()
    assert response.status == status
    assert "access-control-allow-origin" not in response.headers


def test_with_a_token_any_name_passes_but_no_foreign_page(sqlite):
    with listening(sqlite, MCP_AUTH_TOKEN="secret") as web:
        colleague = web.bearing("secret").having(host="db-tools.corp:3000")
        assert colleague.initialize().status == 200
        assert colleague.having(origin="http://db-tools.corp:3000").initialize().status == 200
        assert "MCP_ALLOWED_ORIGINS" in colleague.having(origin=CHAT).initialize().problem


@pytest.mark.parametrize("token", ["", "secret"])
def test_a_list_of_hosts_is_kept_to(sqlite, token):
    with listening(sqlite, MCP_AUTH_TOKEN=token, MCP_ALLOWED_HOSTS="DB.corp, old.corp:8443") as web:
        web = web.bearing("secret")
        for host in "db.corp", "db.corp:3000", "old.corp:8443", "192.0.2.7":
            assert web.having(host=host).initialize().status == 200
        for host in "other.corp", "old.corp:3000":
            assert "MCP_ALLOWED_HOSTS" in web.having(host=host).initialize().problem


def test_a_listed_origin_gets_cors(sqlite):
    with listening(sqlite, MCP_AUTH_TOKEN="secret", MCP_ALLOWED_ORIGINS=f"{CHAT}/") as web:
        asking = web.having(
            access_control_request_method="POST", access_control_request_headers="authorization"
        )
        preflight = asking.having(origin=CHAT).request("OPTIONS", "/mcp")
        assert preflight.headers["access-control-allow-origin"] == CHAT
        assert "authorization" in preflight.headers["access-control-allow-headers"]
        other = asking.having(origin="https://evil.example").request("OPTIONS", "/mcp")
        assert "access-control-allow-origin" not in other.headers
        for caller, status in (web, 401), (web.bearing("secret"), 200):
            response = caller.having(origin=CHAT).initialize()
            assert (response.status, response.headers["access-control-allow-origin"]) == (status, CHAT)
            assert "mcp-session-id" in response.headers["access-control-expose-headers"]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")
def test_only_a_named_proxy_can_speak_for_a_client(sqlite):
    networks = "127.0.0.2, 192.0.2.0/24"
    with listening(sqlite, MCP_ALLOWED_NETWORKS=networks, MCP_TRUSTED_PROXIES="127.0.0.3") as web:
        member, proxy = replace(web, source="127.0.0.2"), replace(web, source="127.0.0.3")
        assert member.initialize().status == 200
        assert "MCP_ALLOWED_NETWORKS" in web.initialize().problem
        assert web.having(x_forwarded_for="192.0.2.7").initialize().status == 403
        assert web.get("/health").status == 200
        for chain, status in [
            ("192.0.2.7", 200),
            ("::ffff:192.0.2.7", 200),
            ("198.51.100.1, 192.0.2.7", 200),
            ("192.0.2.7, 198.51.100.1", 403),
            ("unknown", 403),
        ]:
            assert proxy.having(x_forwarded_for=chain).initialize().status == status


def test_https(sqlite, tmp_path):
    issue(tmp_path, "localhost")
    files = {"MCP_TLS_CERT": tmp_path / "localhost.crt", "MCP_TLS_KEY": tmp_path / "localhost.key"}
    trust = ssl.create_default_context(cafile=files["MCP_TLS_CERT"])
    with (
        started(sqlite | files) as server,
        closing(HTTPSConnection("localhost", server.web.port, context=trust)) as connection,
    ):
        connection.request("GET", "/tools")
        assert connection.getresponse().status == 200
        assert "https://127.0.0.1:" in server.log.read_text()
        with pytest.raises(ConnectionError):
            server.web.get("/tools")


@pytest.mark.parametrize(
    "settings",
    [
        {"MCP_ALLOWED_HOSTS": "https://db.corp"},
        {"MCP_ALLOWED_ORIGINS": "*"},
        {"MCP_ALLOWED_ORIGINS": "chat.example.com"},
        {"MCP_ALLOWED_NETWORKS": "10.0.0.0/33"},
        {"MCP_TRUSTED_PROXIES": "*"},
        {"MCP_JWKS": "keys.json"},
        {"MCP_TLS_KEY": __file__},
        {"MCP_TLS_CERT": __file__},
        {"MCP_TLS_CERT": "missing.pem"},
        {"MCP_TOKENS_FILE": "missing.toml"},
        {"MCP_AUTH_TOKEN": "口令"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_bad_setting_stops_the_start_and_is_named(sqlite, settings):
    with pytest.raises(SettingsError, match=next(iter(settings))), listening(sqlite | settings):
        pass


def test_a_port_in_use_is_named(web, sqlite):
    with pytest.raises(SettingsError, match=r"MCP_PORT.* in use"), listening(sqlite, MCP_PORT=web.port):
        pass
