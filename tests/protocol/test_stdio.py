"""The transport, spoken to without a client, as broken and hasty ones do."""

import json
import os
import signal
import subprocess
import sys

import pytest
from mcp import MCPError

from tests.support.client import COMMAND, eventually, serve

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def query(number, sql):
    return line(id=number, method="tools/call", params={"name": "kb_query", "arguments": {"sql": sql}})


OPENING = line(id=0, method="initialize", params=HELLO) + line(method="notifications/initialized")


@pytest.fixture
def server(postgres):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        COMMAND, env=os.environ | postgres.env, stdin=pipe, stdout=pipe, stderr=pipe
    ) as process:
        send(process, OPENING)
        assert "result" in receive(process)
        yield process
        process.kill()


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()


def receive(process):
    return json.loads(process.stdout.readline())


def test_malformed_messages_get_errors_and_the_server_carries_on(server):
    for data, request_id, said in [
        (b"hello\n", None, "JSON"),
        (b"\xff\xfe\n", None, "JSON"),
        (b"[" * 100_000 + b"\n", None, "JSON"),
        (b"[" + query(3, "SELECT 1").strip() + b"]\n", 3, "batches"),
        (line(id="four", method=4), "four", "JSON-RPC"),
        (line(id=1.5, method="ping"), None, "id"),
        (query(5, "SELECT '\ud800'"), 5, "surrogate"),
        (query(6, "x" * 20_000_000), 6, "limit"),
        (line(method="ping", params={"x": "x" * 20_000_000}, id=7), 7, "limit"),
    ]:
        send(server, data)
        reply = receive(server)
        assert (reply["id"], said in reply["error"]["message"]) == (request_id, True), reply
    send(server, b"\r\n" + query(8, "SELECT 42").replace(b"\n", b"\r\n"))
    assert "|42|" in receive(server)["result"]["content"][0]["text"]


def test_a_client_may_write_much_before_it_reads_and_never_read_stderr(server):
    send(server, b"".join(query(n, f"SELECT repeat('x', 2000), {n} {' ' * 500}") for n in range(1, 601)))
    replies = [receive(server) for _ in range(600)]
    assert all(f"|{reply['id']}|" in reply["result"]["content"][0]["text"] for reply in replies)


@pytest.mark.parametrize("leave", [lambda process: process.stdin.close(), subprocess.Popen.terminate])
def test_ending_the_server_stops_its_statement(server, postgres, leave):
    sql = f"SELECT count(*), {server.pid} FROM pg_class a, pg_class b, pg_class c, pg_class d"

    def running():
        return postgres.run(f"SELECT 1 FROM pg_stat_activity WHERE query = '{sql}'")

    send(server, query(1, sql))
    eventually(running)
    leave(server)
    server.wait(15)
    eventually(lambda: not running())


def test_requests_from_a_file_are_answered_before_the_exit(tmp_path):
    (tmp_path / "in").write_bytes(OPENING + query(1, "SELECT '好'").strip())
    with (tmp_path / "in").open() as requests, (tmp_path / "out").open("w") as replies:
        assert subprocess.call([*COMMAND, "--demo"], stdin=requests, stdout=replies) == 0
    _, answer = map(json.loads, (tmp_path / "out").read_bytes().splitlines())
    assert "|好|" in answer["result"]["content"][0]["text"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("stdin_closed", [False, True])
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_server_whose_stdout_is_not_read(server, number, status, stdin_closed):
    send(server, b"".join(query(n, "SELECT repeat('x', 20000)") for n in range(1, 21)))
    assert all(b'"ok"' in server.stderr.readline() for _ in range(20))
    if stdin_closed:
        server.stdin.close()
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(0.3)
    server.send_signal(number)
    assert server.wait(10) == status


def test_unread_stderr_stops_nothing_where_pipes_cannot_be_polled():
    """As on Windows."""
    script = """
from kingbase_mcp import cli
from kingbase_mcp.server import streams
from kingbase_mcp.transport import stdio
streams.CAN_POLL, stdio._can_watch = False, lambda _: False
cli.main()
"""
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, "--demo"], **streams) as process:
        send(process, OPENING + b"".join(query(n, f"SELECT 1 AS {'x' * 5000}") for n in range(1, 41)))
        assert {receive(process)["id"] for _ in range(41)} == set(range(41))
        process.stdin.close()
        assert process.wait(10) == 0


def exchange(*lines):
    done = subprocess.run([*COMMAND, "--demo"], input=b"".join(lines), capture_output=True, check=True)
    return list(map(json.loads, done.stdout.splitlines()))


def test_the_revision_that_has_batches_may_send_them():
    opening = line(id=0, method="initialize", params=HELLO | {"protocolVersion": "2025-03-26"})
    notice = line(method="notifications/initialized").strip()
    batch = b"[%b]\n" % b",".join([query(1, "SELECT 6 * 7").strip(), b"7", line(id=2, method="ping").strip()])
    with subprocess.Popen([*COMMAND, "--demo"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        send(process, opening)
        receive(process)
        send(process, b"[%b]\n" % notice + batch)
        answers = {answer["id"]: answer for answer in receive(process)}
        send(process, b"[]\n")
        assert "1 to 100" in receive(process)["error"]["message"]
    assert "|42|" in answers[1]["result"]["content"][0]["text"]
    assert answers[2]["result"] == {} and answers[None]["error"]["code"] == -32600


def test_a_client_may_fall_back_from_discover_to_initialize():
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    answers = exchange(
        line(id="probe", method="server/discover", params={"_meta": meta}), OPENING, query(1, "SELECT 1")
    )
    assert {answer["id"] for answer in answers if "result" in answer} == {"probe", 0, 1}


@pytest.mark.parametrize(("era", "code"), [("legacy", -32002), ("auto", -32602)])
def test_a_missing_resource_has_the_code_of_its_revision(postgres, era, code):
    with serve(postgres.env, mode=era) as client, pytest.raises(MCPError) as raised:
        client.ask("read_resource", "kingbase://nothing")
    assert raised.value.code == code
