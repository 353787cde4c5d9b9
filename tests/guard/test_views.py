"""A view may expose whatever it reads, but reading it writes nothing."""

import pytest

from tests.support.client import serve

SCRIPT = """
CREATE EXTENSION dblink; CREATE EXTENSION pg_buffercache;
CREATE TABLE t (id int); INSERT INTO t VALUES (1);
CREATE SEQUENCE counter;
CREATE SCHEMA other;
CREATE FUNCTION add_one() RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (2) RETURNING id';
CREATE VIEW w AS SELECT dblink_exec('{link}', 'INSERT INTO t VALUES (2)');
CREATE VIEW over_w AS SELECT count(*) FROM w;
CREATE VIEW other.t AS SELECT * FROM w;
CREATE FUNCTION reads_w() RETURNS text LANGUAGE sql AS 'SELECT * FROM w';
CREATE VIEW by_function AS SELECT reads_w();
CREATE VIEW resets AS SELECT 1 AS a FROM pg_stat_reset();
CREATE MATERIALIZED VIEW kept AS SELECT * FROM resets;
CREATE VIEW version_file AS SELECT pg_read_file('PG_VERSION');
CREATE VIEW logins AS SELECT rolname FROM pg_authid;
CREATE VIEW hashes AS SELECT rolpassword FROM pg_authid;
CREATE VIEW whole_logins AS SELECT a::text FROM pg_authid a;
"""
REMOTE = {
    "reads": "SELECT max(id) FROM t WHERE id IN (1)",
    "inserts": "INSERT INTO t VALUES (2) RETURNING id",
    "inserts_in_cte": "WITH n AS (INSERT INTO t VALUES (2) RETURNING id) SELECT id FROM n",
    "inserts_later": "SELECT 1; INSERT INTO t VALUES (2) RETURNING id",
    "calls": "SELECT add_one()",
    "calls_unknown": "SELECT only_over_there()",
    "advances": "SELECT nextval('counter')",
}


@pytest.fixture(scope="module")
def database(postgres):
    if not all(map(postgres.has_extension, ["dblink", "pg_buffercache"])):
        pytest.skip("this server lacks contrib")
    with postgres.scratch() as scratch:
        scratch.run(SCRIPT.format(link=scratch.url))
        for name, sql in REMOTE.items():
            scratch.run(f"CREATE VIEW {name} AS SELECT * FROM dblink('{scratch.url}', $${sql}$$) AS r(a int)")
        yield scratch


@pytest.fixture(scope="module")
def session(database):
    with serve(database.env) as started:
        yield started


@pytest.mark.parametrize(
    "source",
    [
        *(
            "w",
            "over_w",
            "by_function",
            "other.t",
            '"w"',
            "ONLY w",
            "t, w",
            "t JOIN w ON true",
            "(w CROSS JOIN t)",
        ),
        *("(TABLE w) x", "t, public . w", "t, LATERAL (SELECT 1 FROM w) x", "{database}.public.w", "resets"),
        *list(REMOTE)[1:],
    ],
)
def test_a_view_that_may_write_is_refused(database, session, source):
    assert "ALLOW_FUNCTIONS" in session.error(
        "kb_query", sql=f"SELECT * FROM {source.format(database=database.name)}"
    )
    assert database.value("SELECT count(*) FROM t") == "1"


def test_the_search_path_decides_which_is_meant(session):
    assert session.rows("SELECT id, id AS w FROM t") == [["1", "1"]]
    assert "dblink_exec()" in session.error("kb_query", sql="SELECT * FROM t", schema="other")


@pytest.mark.parametrize("view", ["reads", "kept", "version_file", "logins", "pg_buffercache"])
def test_a_view_that_only_reads_is_answered(session, view):
    assert session.rows(f"SELECT * FROM {view} LIMIT 1")


@pytest.mark.parametrize("view", ["hashes", "whole_logins"])
def test_a_view_does_not_open_the_catalog_of_passwords(session, view):
    assert "reads the credentials" in session.error("kb_query", sql=f"SELECT * FROM {view}")


def test_the_operator_can_let_a_view_through(database):
    with serve({**database.env, "ALLOW_FUNCTIONS": "public.resets"}) as session:
        assert session.rows("SELECT * FROM resets") == [["1"]]
        assert "is not a read" in session.error("kb_query", sql="SELECT pg_stat_reset()")
