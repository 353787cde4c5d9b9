"""Long calls, overload and shutdown, as the database sees them."""

import signal
import sys
from contextlib import ExitStack, closing

import pytest

from kingbase_mcp.transport.http import fairness, sessions, uvicorn_adapter
from tests.http.web import HELLO, WIRES, finish, listening, query, read, rpc, started
from tests.support.client import eventually

LONG = "SELECT pg_sleep(25)"
SLEEPY = {"ALLOW_FUNCTIONS": "pg_sleep"}
ERAS = ["handshake", "stateless"]


@pytest.fixture(scope="module")
def web(database):
    with listening(database.env | SLEEPY) as server:
        yield server


@pytest.mark.parametrize("wire", WIRES)
def test_a_cancelled_call_stops_in_the_database(web, sleepers, wire):
    with web.client(wire) as client:
        call = client.start("kb_query", sql=LONG)
        eventually(sleepers)
        call.cancel()
        eventually(lambda: not sleepers())
        assert client.rows("SELECT 1") == [["1"]]


@pytest.mark.parametrize("wire", ERAS)
@pytest.mark.parametrize("accept", ["*/*", "application/json"])
def test_so_does_one_whose_client_has_gone(web, sleepers, wire, accept):
    with closing(web.having(accept=accept).opened(wire).begin("POST", "/mcp", query(LONG))):
        eventually(sleepers)
    eventually(lambda: not sleepers() and not web.metric("calls_in_flight"))


def test_so_does_one_whose_sse_stream_has_closed(web, sleepers):
    with closing(web.begin("GET", "/sse")) as connection:
        path = connection.getresponse().read1().decode().split()[-1]
        for message in rpc("initialize", **HELLO), query(LONG):
            assert web.request("POST", path, message).status == 202
        eventually(sleepers)
    eventually(lambda: not sleepers() and not web.metric("calls_in_flight"))


def test_a_running_call_keeps_its_id_until_its_session_ends(web, sleepers):
    client, message = web.opened(), query(LONG)
    running = client.begin("POST", "/mcp", message)
    eventually(sleepers)
    assert "still running" in client.post(message).problem
    client.request("DELETE", "/mcp")
    assert finish(running).json.keys() == {"jsonrpc", "id", "error"}
    eventually(lambda: not sleepers())


@pytest.mark.parametrize("wire", ERAS)
def test_a_long_call_reports_progress(web, wire):
    response = web.opened(wire).post(query("SELECT pg_sleep(1.4)", _meta={"progressToken": "mine"}))
    assert response.messages[0]["params"]["progressToken"] == "mine"
    assert "1 row" in response.text


def test_a_quiet_call_keeps_proxies_awake(web, monkeypatch):
    monkeypatch.setattr(sessions, "PING_SECONDS", 0.02)
    response = web.opened().post(query("SELECT pg_sleep(0.2)"))
    assert response.body.startswith(": ping")
    assert "1 row" in response.text


def test_one_caller_cannot_take_every_connection_or_every_call(database, people, sleepers):
    limits = {"DB_POOL_SIZE": 3, "MAX_CONCURRENT_CALLS": 8, "MCP_TOKENS_FILE": people}
    with listening(database.env | SLEEPY | limits) as web, ExitStack() as calls:
        ann, bob, cai = (web.bearing(f"token-of-{name}").opened() for name in ("ann", "bob", "cai"))

        def flood(client, in_all):
            for wire in ERAS * 2:
                calls.enter_context(closing(client.opened(wire).begin("POST", "/mcp", query(LONG))))
            eventually(lambda: client.metric("calls_in_flight") == in_all)

        flood(ann, 4)
        eventually(lambda: sleepers() == 2)
        assert "1 row" in bob.post(query("SELECT 1")).text
        refused = ann.post(query("SELECT 1"))
        assert (refused.status, refused.headers["retry-after"]) == (429, "1")
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 0}}
        assert ann.post(cancel).status == 202

        flood(bob, 8)
        assert cai.post(query("SELECT 1")).status == 503
        assert web.get("/health").status == 200
        calls.close()
        eventually(lambda: not sleepers() and not cai.metric("calls_in_flight"))
        assert "1 row" in ann.post(query("SELECT 1")).text


def test_the_wait_for_a_connection_has_an_end(database, sleepers, monkeypatch):
    monkeypatch.setattr(fairness, "WAIT_SECONDS", 0.05)
    with listening(database.env | SLEEPY, DB_POOL_SIZE=2) as web:
        greedy, other = web.opened(), web.opened()
        with closing(greedy.begin("POST", "/mcp", query(LONG))):
            eventually(sleepers)
            assert "DB_POOL_SIZE" in greedy.post(query("SELECT 1")).text
            assert "1 row" in other.post(query("SELECT 1")).text


@pytest.mark.parametrize("wire", ERAS)
def test_a_flood_delays_neither_another_caller_nor_a_diagnosis(database, people, sleepers, wire):
    with (
        listening(database.env | SLEEPY, DB_POOL_SIZE=2, MCP_TOKENS_FILE=people) as web,
        ExitStack() as calls,
    ):
        ann, bob = (web.bearing(f"token-of-{name}").opened(wire) for name in ("ann", "bob"))
        for _ in range(20):
            calls.enter_context(closing(ann.begin("POST", "/mcp", query(LONG))))
        eventually(lambda: sleepers() and ann.metric("calls_in_flight") == 20)
        assert "1 row" in bob.post(query("SELECT 1")).text
        diagnosis = ann.post(rpc("tools/call", name="kb_diagnose", arguments={"check": "activity"}))
        assert not diagnosis.json["result"]["isError"]
        assert sleepers() == 1
    eventually(lambda: not sleepers())


def test_a_made_up_session_id_earns_no_second_share(database, sleepers):
    with listening(database.env | SLEEPY, MAX_CONCURRENT_CALLS=2) as web:
        client = web.opened("stateless")
        with closing(client.begin("POST", "/mcp", query(LONG))):
            eventually(sleepers)
            assert client.having(mcp_session_id="other").post(query("SELECT 1")).status == 429
            assert client.request("POST", "/mcp?other", query("SELECT 1")).status == 429
    eventually(lambda: not sleepers())


def test_the_time_limit_on_a_request_spares_a_long_call_and_an_idle_connection(web, monkeypatch):
    monkeypatch.setattr(uvicorn_adapter, "STALL_SECONDS", 0.1)
    client = web.opened()
    with closing(client.begin("GET", "/health")) as idle:
        read(idle)
        assert "1 row" in client.post(query("SELECT pg_sleep(0.4)")).text
        assert read(client.begin("GET", "/health", connection=idle)).status == 200


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_lets_short_calls_finish_and_cancels_the_rest(database, sleepers, stop):
    with (
        started(database.env | SLEEPY, SHUTDOWN_TIMEOUT_MS=1000, DB_POOL_SIZE=6) as server,
        closing(database.connect()) as blocker,
    ):
        web = server.web
        blocker.run("BEGIN; LOCK notes")
        stream = web.opened().begin("GET", "/mcp")
        short = [web.opened(era).begin("POST", "/mcp", query("TABLE notes")) for era in ERAS]
        long = [web.opened(era).begin("POST", "/mcp", query(LONG)) for era in ERAS]
        eventually(lambda: sleepers() == 2 and web.metric("calls_in_flight") == 4)
        server.process.send_signal(stop)
        eventually(lambda: not web.is_up())
        blocker.run("ROLLBACK")
        assert ["2 rows" in finish(call).text for call in short] == [True, True]
        assert ["shutting down" in finish(call).problem for call in long] == [True, True]
        assert finish(stream).status == 200
        assert server.process.wait(15) == 0
        eventually(lambda: not sleepers(), 5)
        assert len(server.log.read_text().splitlines()) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_second_signal_does_not_wait(database, sleepers, stop):
    with started(database.env | SLEEPY, SHUTDOWN_TIMEOUT_MS=60_000) as server:
        with closing(server.web.opened().begin("POST", "/mcp", query(LONG))):
            eventually(sleepers)
            server.process.send_signal(stop)
            eventually(lambda: not server.web.is_up())
            server.process.send_signal(stop)
            server.process.wait(15)
        eventually(lambda: not sleepers(), 5)
        assert "Traceback" not in server.log.read_text()
