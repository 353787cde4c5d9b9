"""PgBouncer in transaction mode, with one server session that all its clients share."""

import pytest

from tests.support.client import eventually, serve
from tests.support.pgbouncer import pgbouncer
from tests.support.probing import ENDLESS, endless_pids, status

SESSION = """
SELECT string_agg(name || setting, ' ' ORDER BY name), (SELECT count(*) FROM pg_prepared_statements)
FROM pg_settings WHERE name <> 'application_name'
"""


@pytest.fixture(scope="module")
def pooled(database, tmp_path_factory):
    with pgbouncer(database, tmp_path_factory.mktemp("pgbouncer")) as through:
        yield through


def test_reads_and_writes_work_and_leave_the_shared_session_as_it_was(pooled):
    before = pooled.run(SESSION)
    env = pooled.env | {"ACCESS_MODE": "readwrite", "SKIP_CONFIRM": "true", "DB_SCHEMA": "public"}
    with serve(env) as client:
        calls = [client.start("kb_query", sql="SELECT $1::int", params=[n]) for n in range(12)]
        assert all(f"|{n}|" in call.result(15).text for n, call in enumerate(calls))
        assert "id" in client.ok("kb_describe_table", table="t")
        assert "22012" in client.error("kb_query", sql="SELECT 1 / 0")
        client.error("kb_query", sql="DELETE FROM t")
        client.ok("kb_execute", sql="INSERT INTO t VALUES (2)", confirmed=True)
        assert client.rows("SELECT sum(id) FROM t") == [["3"]]
    assert pooled.run(SESSION) == before
    assert "through a pooler" in status(pooled.env)["server"]


def test_a_timeout_a_cancellation_and_a_cut_result_free_the_session(pooled, database):
    with serve(pooled.env | {"STATEMENT_TIMEOUT_MS": "300"}) as client:
        assert "57014" in client.error("kb_query", sql=ENDLESS)
    with serve(pooled.env) as client:
        call = client.start("kb_query", sql=ENDLESS)
        eventually(lambda: endless_pids(database))
        call.cancel()
        eventually(lambda: not endless_pids(database))
        assert "truncated" in client.ok("kb_query", sql=ENDLESS.replace("count(*)", "n"))
        assert client.rows("SELECT 1") == [["1"]]


def test_a_rested_connection_is_lent_through_it(pooled, monkeypatch):
    monkeypatch.setattr("kingbase_mcp.engines.postgres.wire.connection.PING_AFTER_SECONDS", 0)
    with serve(pooled.env) as client:
        assert [client.rows(f"SELECT {n}") for n in range(3)] == [[["0"]], [["1"]], [["2"]]]
