"""Timeouts, cancellations, and peers that go away."""

import json
import os
import signal
import subprocess

import pytest

from kingbase_mcp.engines.postgres import database as reads
from kingbase_mcp.engines.postgres.wire import connection, connector
from tests.support.client import COMMAND, ERAS, eventually, serve, spawn
from tests.support.probing import ENDLESS, endless_pids, status
from tests.support.wire import Listener, Relay, message, read_body

PID = "SELECT pg_backend_pid()"


class Mute(Listener):
    def serve(self, client):
        while client.recv(1000):
            pass


class Starting(Relay):
    def serve(self, client):
        if len(self.clients) > 3:
            return super().serve(client)
        read_body(client)
        return client.sendall(message(b"E", b"SFATAL\0C57P03\0Mthe database system is starting up\0\0"))


def test_a_server_that_is_still_starting_is_waited_for(database):
    with Starting(database) as slow:
        assert status(slow.database.env | {"DB_SSLMODE": "disable"})["connected"]


def test_a_timeout_stops_the_statement_and_keeps_the_connection(database):
    with serve(database.env | {"STATEMENT_TIMEOUT_MS": "300"}) as client:
        before = client.rows(PID)
        assert "STATEMENT_TIMEOUT_MS" in client.error("kb_query", sql=ENDLESS)
        assert not endless_pids(database)
        assert client.rows(PID) == before


@pytest.mark.parametrize("era", ERAS)
def test_a_cancellation_stops_the_statement(database, era):
    with serve(database.env | {"DB_POOL_SIZE": "1"}, mode=era) as client:
        call = client.start("kb_query", sql=ENDLESS)
        eventually(lambda: endless_pids(database))
        call.cancel()
        eventually(lambda: not endless_pids(database))
        assert client.rows("SELECT 1") == [["1"]]


@pytest.mark.parametrize("how", ["stdin closes", "SIGTERM", "SIGKILL"])
def test_the_statement_stops_when_the_client_goes_away(database, how):
    if how == "SIGKILL" and (database.version < 14 or "linux" not in database.value("SELECT version()")):
        pytest.skip("only PostgreSQL 14 and later watch their clients")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "kb_query", "arguments": {"sql": ENDLESS}}},
    ]
    env = os.environ | database.env | {"AUDIT_LOG": os.devnull}
    with subprocess.Popen(
        COMMAND, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        print(
            *(json.dumps({"jsonrpc": "2.0"} | m) for m in messages), sep="\n", file=server.stdin, flush=True
        )
        assert "PostgreSQL" in json.loads(server.stdout.readline())["result"]["instructions"]
        eventually(lambda: endless_pids(database))
        if how == "stdin closes":
            server.stdin.close()
        else:
            server.send_signal(getattr(signal, how))
        server.wait(15)
    eventually(lambda: not endless_pids(database))


@pytest.mark.parametrize("era", ERAS)
def test_a_long_call_reports_progress(database, era):
    reports = []

    async def note(progress, total, message):
        reports.append(progress)

    with spawn(database.env | {"STATEMENT_TIMEOUT_MS": "1500"}, mode=era) as client:
        client.ask("call_tool", "kb_query", {"sql": ENDLESS}, progress_callback=note)
    assert reports[0] == 1


def test_a_read_after_the_session_was_ended_just_works(database):
    with serve(database.env) as client:
        for _ in range(3):
            database.run(f"SELECT pg_terminate_backend({client.rows(PID)[0][0]})")
        assert client.rows("SELECT 1") == [["1"]]


def test_a_statement_that_somebody_ends_is_not_run_again(database):
    with serve(database.env) as client:
        call = client.start("kb_query", sql=ENDLESS)
        database.run(f"SELECT pg_terminate_backend({eventually(lambda: endless_pids(database))[0]})")
        assert "administrator" in call.result(15).text
        assert client.rows("SELECT 1") == [["1"]]


def test_an_idle_connection_that_died_silently_is_replaced(database, monkeypatch):
    monkeypatch.setattr(connection, "PING_AFTER_SECONDS", 0)
    monkeypatch.setattr(connection, "PING_SECONDS", 0.5)
    with Relay(database) as network, serve(network.database.env) as client:
        before = client.rows(PID)
        network.silence()
        assert client.rows(PID) != before


def test_a_ping_costs_no_round_trip_and_cuts_no_slow_statement_short(database, monkeypatch):
    monkeypatch.setattr(connection, "PING_AFTER_SECONDS", 0)
    monkeypatch.setattr(connection, "PING_SECONDS", 0.5)
    env = {"STATEMENT_TIMEOUT_MS": "800", "DB_SSLMODE": "disable"}
    with Relay(database) as network, serve(network.database.env | env) as client:
        client.rows(PID)
        network.writes.clear()
        client.rows(PID)
        assert [write.startswith(connection.PING) for write in network.writes] == [True]
        assert "57014" in client.error("kb_query", sql=ENDLESS)
        assert len(network.clients) == 1


def test_a_server_that_goes_silent_in_a_statement_gives_a_timeout(database, monkeypatch):
    monkeypatch.setattr(reads, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(connection, "SETTLE_SECONDS", 0.2)
    with Relay(database) as network, serve(network.database.env | {"STATEMENT_TIMEOUT_MS": "1000"}) as client:
        call = client.start("kb_query", sql=ENDLESS)
        eventually(lambda: endless_pids(database))
        network.silence()
        assert "Timeout" in call.result(15).text
        assert client.rows("SELECT 1") == [["1"]]


def test_a_silent_host_is_passed_over_and_then_left_alone(database, monkeypatch):
    monkeypatch.setattr(connector, "CONNECT_SECONDS", 0)
    monkeypatch.setattr(connector, "HOST_SECONDS", 1)
    with Mute(database) as mute:
        assert "timeout" in status(mute.database.env)["error"]
        hosts = {"DB_HOST": f"127.0.0.1:{mute.database.port},{database.host}"}
        with serve(database.env | hosts) as client:
            database.run(f"SELECT pg_terminate_backend({client.rows(PID)[0][0]})")
            assert client.rows("SELECT 1") == [["1"]]
        assert len(mute.clients) == 2


def test_a_silent_host_does_not_hold_up_the_start(database):
    with Mute(database) as mute, serve(mute.database.env) as client:
        assert "kb_query" in client.tools()
        assert mute.clients[0].fileno() != -1, "the login should still be waiting"


def test_connections_are_closed_when_idle_even_if_never_used(database, monkeypatch):
    for module in connection, connector:
        monkeypatch.setattr(module, "IDLE_SECONDS", 0.3)
    with Relay(database) as network, serve(network.database.env) as client:
        eventually(lambda: network.clients and all(sock.fileno() == -1 for sock in network.clients))
        assert client.rows("SELECT 1") == [["1"]]
        eventually(lambda: all(sock.fileno() == -1 for sock in network.clients))
