"""Verdicts are remembered, but a function that has just changed is judged as it is now."""

import pytest

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.postgres.database import Postgres
from tests.support.client import serve

HARMFUL = "length(pg_read_file('PG_VERSION'))"


@pytest.fixture
def database(postgres):
    with postgres.scratch("CREATE TABLE t (id int)") as scratch:
        yield scratch


def define(database, signature, expression):
    database.run(
        f"CREATE OR REPLACE FUNCTION {signature} RETURNS int LANGUAGE sql AS $$SELECT {expression}$$"
    )


@pytest.mark.parametrize("tool", ["kb_query", "kb_explain"])
def test_a_function_that_was_missing(database, tool):
    with serve(database.env) as session:
        assert "42883" in session.error(tool, sql="SELECT fickle()")
        define(database, "fickle()", HARMFUL)
        assert "reaches files" in session.error(tool, sql="SELECT fickle()")


def test_a_body_that_is_replaced_at_any_depth(database):
    define(database, "fickle()", "1")
    define(database, "steady()", "fickle()")
    with serve(database.env) as session:
        assert session.rows("SELECT steady()") == [["1"]]
        define(database, "fickle()", "2")
        assert session.rows("SELECT steady()") == [["2"]]
        define(database, "fickle()", HARMFUL)
        assert "reaches files" in session.error("kb_query", sql="SELECT steady()")
        define(database, "fickle()", "3")
        assert session.rows("SELECT steady()") == [["3"]]


def test_a_new_overload(database):
    define(database, "fickle()", "1")
    with serve(database.env) as session:
        session.rows("SELECT fickle()")
        define(database, "fickle(int)", "length(pg_advisory_lock(1)::text)")
        assert "is not a read" in session.error("kb_query", sql="SELECT fickle(1)")


def test_a_write_is_judged_afresh(database, open_guard):
    define(database, "fickle()", "1")
    with open_guard(database) as guard:
        assert guard.check("UPDATE t SET id = fickle()").level is Mode.READWRITE
        define(database, "fickle()", "1; DELETE FROM t; SELECT 1")
        assert guard.check("UPDATE t SET id = fickle()").level is Mode.FULL


def test_an_unchanged_function_costs_no_round_trip(database, monkeypatch):
    define(database, "steady()", "1")
    sql = "SELECT steady(), count(*) OVER () FROM t TABLESAMPLE SYSTEM (1)"
    batches, read = [], Postgres.read
    with serve(database.env) as session:
        session.rows(sql)
        monkeypatch.setattr(Postgres, "read", lambda *given: batches.append(given) or read(*given))
        session.rows(sql)
    assert len(batches) == 1
