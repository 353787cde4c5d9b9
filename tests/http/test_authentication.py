import json
import re
from contextlib import closing
from hashlib import sha256

import pytest

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.connection import Address
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.transport.http.authentication import Authentication
from kingbase_mcp.transport.http.serving import announcement
from tests.http.web import HELLO, WIRES, listening, query, rpc

SHARED = "the-shared-token"


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.jsonl"


@pytest.fixture(scope="module")
def web(sqlite, people, audit):
    settings = {
        "MCP_AUTH_TOKEN": SHARED,
        "MCP_TOKENS_FILE": people,
        "ACCESS_MODE": "admin",
        "AUDIT_LOG": audit,
    }
    with listening(sqlite, **settings) as server:
        yield server


def head_of(web, method, path):
    """Without the body, which a stream never finishes."""
    body = rpc("initialize", **HELLO) if method == "POST" else None
    with closing(web.begin(method, path, body)) as connection:
        return connection.getresponse()


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/mcp", 200),
        ("GET", "/mcp", 200),
        ("DELETE", "/mcp", 200),
        ("GET", "/sse", 200),
        ("POST", "/messages?session_id={}", 202),
        ("GET", "/tools", 200),
        ("GET", "/tools/kb_query", 200),
        ("GET", "/metrics", 200),
        ("GET", "/", 200),
        ("GET", "/clients", 200),
        ("GET", "/health/../metrics", 404),
        ("GET", "/.well-known/oauth-protected-resource", 404),
    ],
)
def test_each_endpoint_with_no_wrong_and_right_credentials(web, method, path, status):
    session_id = web.bearing(SHARED).opened().headers["Mcp-Session-Id"]
    web, path = web.having(mcp_session_id=session_id), path.format(session_id)
    none, wrong = head_of(web, method, path), head_of(web.bearing("wrong"), method, path)
    assert (none.status, wrong.status) == (401, 401)
    assert none.headers["www-authenticate"] == 'Bearer realm="kingbase-mcp-server"'
    assert 'error="invalid_token"' in wrong.headers["www-authenticate"]
    assert head_of(web.bearing(SHARED), method, path).status == status


@pytest.mark.parametrize("path", ["/health", "/ready"])
def test_probes_need_no_credentials(web, path):
    assert [each.get(path).status for each in (web, web.bearing("wrong"), web.bearing(SHARED))] == [200] * 3


@pytest.mark.parametrize("header", ["Bearer", "Bearer ", SHARED, f"Basic {SHARED}", f"Bearer {SHARED}é"])
def test_near_misses_are_refused(web, header):
    assert web.having(authorization=header).opened("stateless").post(query("SELECT 1")).status == 401


@pytest.mark.parametrize("wire", WIRES)
def test_a_person_has_a_name_and_a_highest_mode(web, audit, wire):
    with web.bearing("token-of-cai").client(wire) as cai, web.bearing("token-of-ann").client(wire) as ann:
        assert set(ann.tools()) - set(cai.tools()) == {"kb_execute", "kb_undo"}
        assert "readonly" in cai.error("kb_execute", sql="DELETE FROM notes")
        ann.rows("SELECT 1")
    records = [json.loads(line) for line in audit.read_text().splitlines()[-2:]]
    assert [(each["caller"], each["outcome"]) for each in records] == [("cai", "refused"), ("ann", "ok")]
    assert web.bearing("token-of-cai").get("/tools/kb_execute").status == 404


def test_a_session_belongs_to_its_owner(web):
    ann = web.bearing("token-of-ann").opened()
    bob = ann.bearing("token-of-bob")
    for method, path in [
        ("GET", "/mcp"),
        ("DELETE", "/mcp"),
        ("POST", "/mcp"),
        ("POST", f"/messages?session_id={ann.headers['Mcp-Session-Id']}"),
    ]:
        assert bob.request(method, path, rpc("ping")).status == 404
    assert ann.post(rpc("ping")).status == 200


def test_the_tokens_file_takes_hashes_and_changes_at_once(sqlite, tmp_path):
    file = tmp_path / "tokens.toml"
    file.write_bytes(f"\ufeff[tokens.'小王']\r\nsha256 = '{sha256(b'old').hexdigest()}'\r\n".encode())
    with listening(sqlite, MCP_TOKENS_FILE=file) as web:

        def accepted():
            tokens = "old", "new", sha256(b"old").hexdigest()
            return [token for token in tokens if web.bearing(token).get("/tools").status == 200]

        assert accepted() == ["old"]
        file.write_text("[tokens.ann]\ntoken = 'new'")
        assert accepted() == ["new"]
        for broken in "[tokens.ann", "":
            file.write_text(broken)
            assert accepted() == []
            assert web.get("/tools").status == 401


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("version = 2", "only version = 1"),
        ("ann = 's3cret'", "[tokens.NAME]"),
        ("[tokens]\nann = 's3cret'", "[tokens.NAME]"),
        ("[tokens.ann]\ntoken = s3cret", "line 2"),
        ("[tokens.ann]\naccess_mode = 'full'", "tokens.ann: give either"),
        ("[tokens.ann]\ntoken = ''", "tokens.ann.token"),
        ("[tokens.ann]\nsha256 = 's3cret'", "tokens.ann.sha256"),
        ("[tokens.ann]\ntoken = 's3cret'\nmode = 'full'", "tokens.ann.mode"),
        ("[tokens.ann]\ntoken = 's3cret'\naccess_mode = 'root'", "readonly, readwrite"),
        ("[tokens.'jwt:ann']\ntoken = 's3cret'", "no colon"),
        ("[tokens.ann]\ntoken = 's3cret'\n[tokens.bob]\ntoken = 's3cret'", "ann and bob"),
    ],
)
def test_a_mistake_in_the_tokens_file_is_named_and_no_token_is(tmp_path, text, problem):
    (file := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(SettingsError, match=f"MCP_TOKENS_FILE.*{re.escape(problem)}") as raised:
        Authentication(Settings(mcp_tokens_file=file))
    assert "s3cret" not in str(raised.value)


def test_a_tokens_file_that_names_nobody_is_pointed_out(tmp_path, caplog):
    (file := tmp_path / "tokens.toml").write_text('version = "1"')
    assert Authentication(Settings(mcp_tokens_file=file)).required
    assert "names nobody" in caplog.text


def test_a_tokens_file_that_could_not_be_read_for_a_moment_is_read_again(sqlite, people, monkeypatch, caplog):
    def fail(*_, **__):
        raise OSError(24, "Too many open files")

    with listening(sqlite, MCP_TOKENS_FILE=people) as web:
        ann = web.bearing("token-of-ann")
        people.write_text(people.read_text() + "\n")
        with monkeypatch.context() as patch:
            patch.setattr(type(people), "read_text", fail)
            assert [ann.get("/tools").status for _ in range(2)] == [401, 401]
        assert ann.get("/tools").status == 200
    assert caplog.text.count("Too many open files") == 1


def test_a_token_that_is_also_the_shared_one_keeps_its_ceiling(sqlite, people):
    with listening(sqlite, MCP_TOKENS_FILE=people, MCP_AUTH_TOKEN="token-of-cai", ACCESS_MODE="full") as web:
        names = "ann", "cai"
        assert [web.bearing(f"token-of-{name}").get("/tools/kb_execute").status for name in names] == [
            200,
            404,
        ]


def test_the_token_may_be_in_a_file_but_an_empty_one_opens_nothing(sqlite, tmp_path):
    (file := tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    with listening(sqlite, MCP_AUTH_TOKEN_FILE=file) as web:
        assert [each.get("/tools").status for each in (web, web.bearing("from-a-file"))] == [401, 200]
    file.write_text("\n")
    with pytest.raises(SettingsError, match="MCP_AUTH_TOKEN_FILE"):
        Authentication(Settings(mcp_auth_token_file=file))


@pytest.mark.parametrize(
    ("settings", "required", "printed"),
    [
        ({}, True, True),
        ({"mcp_allow_anonymous": True}, False, False),
        ({"mcp_auth_token": SHARED}, True, False),
        ({"mcp_auth_token": SHARED, "mcp_allow_anonymous": True}, True, False),
    ],
)
def test_a_token_is_generated_unless_one_is_set(settings, required, printed):
    authentication = Authentication(settings := Settings(**settings))
    assert authentication.required == required
    text = announcement(settings, Address("0.0.0.0", 3000), authentication)
    assert ("Bearer" in text) == ("http://localhost:3000/#token=" in text) == printed
