"""What one client can hold on to: a connection, sessions, memory, and a mode that it has lost."""

import json
import socket
import ssl
import sys
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection
from types import SimpleNamespace

import psutil
import pytest
from mcp import MCPError
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from kingbase_mcp.model.params import MAX_VALUES
from kingbase_mcp.server.app import MAX_MESSAGE_BYTES
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.transport.http import serving, uvicorn_adapter
from kingbase_mcp.transport.http.network import in_both_families
from kingbase_mcp.writes import approvals as pending
from kingbase_mcp.writes.binding import PreviewedChanges
from tests.http.web import HELLO, listening, query, rpc, started
from tests.support.certificates import issue
from tests.support.client import COMMAND, eventually, spawn

POST = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@pytest.mark.parametrize("sent", [b"", POST, POST + b"Content-Length: 9\r\n\r\n{"])
def test_a_request_that_is_never_finished_loses_its_connection(web, monkeypatch, sent):
    monkeypatch.setattr(uvicorn_adapter, "STALL_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", web.port), 5) as connection, suppress(ConnectionResetError):
        connection.sendall(sent)
        assert connection.recv(1) == b""


def under_ulimit(options):
    return ["sh", "-c", f'ulimit {options} && exec "$@"', "sh", *COMMAND]


def hold_open(stack, web, count, sent=b""):
    for _ in range(count):
        stack.enter_context(socket.create_connection(("127.0.0.1", web.port), 5)).sendall(sent)


@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
@pytest.mark.parametrize("sent", [b"", POST + b"Content-Length: 9\r\n\r\n{"])
def test_more_idle_connections_than_files_stop_neither_a_write_nor_a_stream(tmp_path, sent):
    settings = {"ACCESS_MODE": "full", "SKIP_CONFIRM": "true", "AUDIT_LOG": tmp_path / "audit"}
    with started(settings, "--demo", command=under_ulimit("-n 200")) as server, ExitStack() as stack:
        listener = server.web.opened()
        stream = stack.enter_context(closing(listener.begin("GET", "/mcp"))).getresponse()
        hold_open(stack, server.web, 220, sent)
        with server.web.client("handshake") as client:
            assert "Committed" in client.ok("kb_execute", sql="UPDATE products SET price = 1 WHERE id = 1")
        listener.request("DELETE", "/mcp")
        assert stream.read() == b": open\n\n"
        _announcement, warning = server.log.read_text().splitlines()
        assert "ulimit" in warning


def test_strangers_who_read_no_reply_lock_nobody_out(sqlite, people, monkeypatch):
    monkeypatch.setattr(serving, "_connection_limit", lambda _: 4)
    with listening(sqlite, MCP_TOKENS_FILE=people) as web, ExitStack() as stack:
        for _ in range(4):
            stranger = stack.enter_context(socket.create_connection(("127.0.0.1", web.port)))
            stranger.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1000)
        time.sleep(1)  # For the replies to fill the sockets.
        with web.bearing("token-of-ann").client("handshake") as client:
            assert client.rows("SELECT 1") == [["1"]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
def test_connections_that_never_begin_tls_count_too(sqlite, tmp_path):
    issue(tmp_path, "localhost")
    files = {"MCP_TLS_CERT": tmp_path / "localhost.crt", "MCP_TLS_KEY": tmp_path / "localhost.key"}
    trust = ssl.create_default_context(cafile=files["MCP_TLS_CERT"])
    with started(sqlite | files, command=under_ulimit("-n 200")) as server, ExitStack() as stack:
        hold_open(stack, server.web, 220)
        with closing(HTTPSConnection("localhost", server.web.port, timeout=10, context=trust)) as connection:
            connection.request("GET", "/ready")
            assert connection.getresponse().status == 200
        assert "Traceback" not in server.log.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits")
def test_the_soft_limit_on_files_is_raised(sqlite):
    with started(sqlite, command=under_ulimit("-Sn 200"), MAX_SESSIONS=100) as server:
        assert server.web.get("/health").status == 200
        assert psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_NOFILE)[0] > 2 * 100 + 512


def test_a_session_does_not_keep_a_huge_greeting(web):
    hello = HELLO | {"clientInfo": {"name": "x" * 200_000, "version": "1"}}
    assert web.post(rpc("initialize", **hello)).status == 413


def test_one_person_cannot_take_every_session(sqlite, people):
    with listening(sqlite, MCP_TOKENS_FILE=people, MAX_SESSIONS=10) as web:
        ann, bob = web.bearing("token-of-ann"), web.bearing("token-of-bob")
        assert [ann.initialize().status for _ in range(10)] == [200] * 9 + [429]
        assert [bob.initialize().status for _ in range(2)] == [200, 503]


def test_with_no_sessions_there_is_no_stream_to_hold(sqlite):
    with listening(sqlite, MCP_STATELESS=True) as web, closing(web.begin("GET", "/mcp")) as connection:
        assert connection.getresponse().status == 405


def test_a_mode_that_is_lowered_while_its_holder_is_asked_stops_the_write(database, tmp_path):
    (file := tmp_path / "tokens.toml").write_text("[tokens.ann]\ntoken = 'ann'\naccess_mode = 'full'")
    with listening(database.env, MCP_TOKENS_FILE=file, ACCESS_MODE="full") as web:
        ann = web.bearing("ann")
        greeted = ann.post(rpc("initialize", **HELLO | {"capabilities": {"elicitation": {"form": {}}}}))
        ann = ann.having(mcp_session_id=greeted.headers["mcp-session-id"], accept="*/*")
        delete = rpc("tools/call", name="kb_execute", arguments={"sql": "DELETE FROM notes WHERE id = 1"})
        with closing(ann.begin("POST", "/mcp", delete)) as connection:
            stream = connection.getresponse()
            question = json.loads(next(line for line in stream if line.startswith(b"data:"))[5:])
            file.write_text("[tokens.ann]\ntoken = 'ann'")
            yes = {"action": "accept", "content": {"approve": True}}
            ann.post({"jsonrpc": "2.0", "id": question["id"], "result": yes})
            assert b"Nothing was changed" in stream.read()
    assert int(database.value("SELECT count(*) FROM notes")) == 2


def test_a_proxy_is_known_by_its_mapped_address_too():
    trusted = ProxyHeadersMiddleware(None, in_both_families(["10.0.0.0/24", "fd00::/8"])).trusted_hosts
    peers = "10.0.0.7", "::ffff:10.0.0.7", "fd00::1", "::ffff:10.0.1.7"
    assert [peer in trusted for peer in peers] == [True, True, True, False]


def test_a_password_in_the_url_of_the_keys_is_refused_before_it_reaches_the_log():
    with pytest.raises(ValueError, match="no user or password"):
        HttpSettings(mcp_jwks="https://me:pw@id.example.com/keys", mcp_jwt_issuer="i", mcp_jwt_audience="a")


@pytest.mark.parametrize("other", ["token-of-bob", "shared"])
def test_one_callers_previews_push_out_only_their_own(database, people, monkeypatch, other):
    def update(client, body, **arguments):
        return client.ok("kb_execute", sql=f"UPDATE notes SET body = '{body}' WHERE id = 2", **arguments)

    monkeypatch.setattr(pending, "MOST_APPROVALS", 4)
    with (
        listening(database.env, MCP_TOKENS_FILE=people, MCP_AUTH_TOKEN="shared", ACCESS_MODE="full") as web,
        web.bearing("shared").client("handshake") as ann,
        web.bearing(other).client("handshake") as bob,
    ):
        update(bob, "b")
        for number in range(8):
            update(ann, number)
        assert update(ann, 7, confirmed=True).startswith("Committed")
        assert update(ann, 0, confirmed=True).startswith("Preview")
        assert update(bob, "b", confirmed=True).startswith("Committed")


def test_expired_previews_go_before_a_busy_callers(monkeypatch):
    monkeypatch.setattr(pending, "MOST_APPROVALS", 2)
    approvals, promise = pending.Approvals(), PreviewedChanges(1, True)
    with monkeypatch.context() as earlier:
        earlier.setattr(pending, "time", SimpleNamespace(perf_counter=lambda: float("-inf")))
        approvals.put(b"expired", promise, "bob")
    for key in b"first", b"second":
        approvals.put(key, promise, "ann")
    assert approvals.take(b"first", pending.time.perf_counter()) == promise


@pytest.mark.parametrize("wire", ["handshake", "stateless"])
def test_stalled_uploads_are_bounded_and_hold_up_no_ordinary_call(sqlite, people, wire):
    large = query("SELECT 1 AS one -- " + "x" * 100_000)
    with listening(sqlite, MCP_TOKENS_FILE=people) as web, ExitStack() as uploads:
        ann, bob, cai = (web.bearing(f"token-of-{name}").opened(wire) for name in ("ann", "bob", "cai"))

        def stall(client):
            for _ in range(2):
                stalled = client.having(content_length=str(MAX_MESSAGE_BYTES)).begin("POST", "/mcp", b"{")
                uploads.enter_context(closing(stalled))
            eventually(lambda: client.post(large).status == 429)

        stall(ann)
        assert ann.request("POST", "/mcp", iter([b" " * 100_000])).status == 429
        assert "1 row" in bob.post(large).text
        stall(bob)
        assert cai.post(large).status == 503
        assert "1 row" in ann.post(query("SELECT 1")).text
        uploads.close()
        eventually(lambda: ann.post(large).status == 200)


def test_a_stated_length_over_the_limit_is_refused_before_the_body_is_sent(web):
    assert web.having(content_length=str(MAX_MESSAGE_BYTES + 1)).post(b"").status == 413


def with_params(params):
    return rpc("tools/call", name="kb_query", arguments={"sql": "SELECT length(?)", "params": params})


@pytest.mark.parametrize("wire", ["handshake", "stateless"])
@pytest.mark.parametrize("value", [1, "", [], {"": ""}, "\\"], ids=repr)
def test_too_many_values_are_refused_unparsed(web, wire, value):
    response = web.opened(wire).post(message := with_params([value] * MAX_VALUES))
    assert (response.status, response.json["id"]) == (400, message["id"])
    assert "200,000 JSON values" in response.problem


def test_so_they_are_on_stdio_where_text_with_commas_is_one_value(sqlite):
    with spawn(sqlite) as client:
        with pytest.raises(MCPError, match="200,000 JSON values"):
            client.call("kb_query", sql="SELECT 1", params=[1] * MAX_VALUES)
        assert client.rows("SELECT length(?)", params=['\\",[{' * MAX_VALUES]) == [[str(5 * MAX_VALUES)]]
