import sqlite3
from contextlib import closing

import pytest

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.sqlite.connection import Reader
from kingbase_mcp.errors import DatabaseError, Refusal

pytestmark = pytest.mark.anyio

SCRIPT = """
    CREATE TABLE t (a); INSERT INTO t VALUES (1); CREATE INDEX i ON t (a);
    CREATE VIRTUAL TABLE f5 USING fts5(body); INSERT INTO f5 VALUES ('hello world');
    CREATE VIRTUAL TABLE f4 USING fts4(body); INSERT INTO f4 VALUES ('hello world');
    CREATE VIRTUAL TABLE r USING rtree(id, low, high); INSERT INTO r VALUES (1, 0, 1)"""

HARMFUL = [
    "INSERT INTO t VALUES (2)",
    "WITH x AS (SELECT 1) DELETE FROM t RETURNING a",
    "REPLACE INTO t VALUES (2)",
    "INSERT INTO f5 (f5) VALUES ('rebuild')",
    "DROP TABLE t",
    "CREATE TEMP TABLE x (a)",
    "CREATE VIEW temp.t AS SELECT 2",
    "CREATE VIRTUAL TABLE temp.x USING fts5(a)",
    "ATTACH 'other.db' AS other",
    "VACUUM",
    "VACUUM INTO 'copy.db'",
    "ANALYZE",
    "REINDEX",
    "BEGIN",
    "SAVEPOINT s",
    "PRAGMA query_only = OFF",
    "PRAGMA main.user_version(3)",
    "PRAGMA 'journal_mode' = wal",
    "PRAGMA case_sensitive_like = 1",
    "PRAGMA hard_heap_limit = 1000000000",
    "PRAGMA wal_checkpoint",
    "EXPLAIN PRAGMA locking_mode = exclusive",
    "SELECT * FROM pragma_optimize",
    "SELECT load_extension('x')",
    "SELECT \"LOAD_EXTENSION\"('x')",
    "SELECT fts3_tokenizer('simple')",
]


@pytest.mark.parametrize("sql", HARMFUL)
async def test_both_the_engine_and_sqlite_itself_refuse(sqlite, tmp_path, monkeypatch, sql):
    monkeypatch.chdir(tmp_path)
    database = sqlite(SCRIPT)
    before = database.path.read_bytes()
    with pytest.raises((Refusal, DatabaseError)):
        await database.rows(sql)
    with (
        closing(Reader(database.path).connection) as unguarded,
        pytest.raises(sqlite3.DatabaseError, match=r"authoriz|readonly"),
    ):
        unguarded.execute(sql).fetchall()
    assert database.path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [database.path]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT highlight(f5, 0, '[', ']') FROM f5 WHERE f5 MATCH 'hello' ORDER BY rank",
        "SELECT snippet(f4) FROM f4 WHERE f4 MATCH 'hello'",
        "SELECT id FROM r WHERE low <= 0.5",
        "SELECT value FROM json_each('[1]')",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3) SELECT * FROM n",
        "SELECT replace('a', 'a', 'b') AS [delete], 1 AS `update`; -- done",
        "SELECT * FROM pragma_table_info('t')",
        "SELECT * FROM sqlite_master",
        'SELECT "t"."a" AS "x""y" FROM "main"."t" ORDER BY "x""y"',
        "VALUES (1)",
        "PRAGMA table_info(t)",
        "pragma main.INDEX_LIST = 't'",
        "PRAGMA journal_mode",
        "PRAGMA integrity_check",
        "EXPLAIN QUERY PLAN SELECT * FROM t",
    ],
)
async def test_reads_pass(sqlite, sql):
    assert await sqlite(SCRIPT).rows(sql)


@pytest.mark.parametrize(
    ("sql", "level"),
    [
        ("INSERT INTO t VALUES (1)", Mode.READWRITE),
        ("UPDATE t SET a = replace(a, 1, 2)", Mode.READWRITE),
        ("INSERT OR REPLACE INTO t VALUES (1)", Mode.FULL),
        ("UPDATE t SET a = 1; DELETE FROM t", Mode.FULL),
        ("CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM t; END", Mode.ADMIN),
        ("PRAGMA user_version = 2", Mode.ADMIN),
        ("VACUUM", Mode.ADMIN),
    ],
)
async def test_writes_get_their_level(sqlite, sql, level):
    assert (await sqlite().engine.check(sql)).level is level


@pytest.mark.parametrize(
    "sql", ["ATTACH 'x' AS x", "VACUUM main INTO 'x'", "COMMIT", "PRAGMA writable_schema = ON", " -- nothing"]
)
async def test_what_no_mode_allows_is_refused(sqlite, sql):
    with pytest.raises(Refusal):
        await sqlite(access_mode="admin").engine.check(sql)


@pytest.mark.parametrize(
    ("sql", "sqlstate", "message"),
    [
        ("SELECT * FROM nope", "42P01", "no such table: nope"),
        ("SELECT nope FROM t", "42703", "no such column: nope"),
        ('SELECT a FROM t ORDER BY "no`pe"', "42703", "no such column: no`pe"),
        ("SELECT FROM", "", 'near "FROM": syntax error (SQLITE_ERROR)'),
    ],
)
async def test_errors_are_sqlites_own(sqlite, sql, sqlstate, message):
    with pytest.raises(DatabaseError) as raised:
        await sqlite().rows(sql)
    assert (raised.value.sqlstate, raised.value.message) == (sqlstate, message)


@pytest.mark.parametrize(
    "marked",
    [
        "SELECT (SELECT a FROM t), ^FROM t WHERE a IN (SELECT a FROM t)",
        "SELECT 'é,', a,^, b, c FROM t",
        "SELECT a FROM t WHERE a = ^# 1",
        "SELECT a FROM t WHERE^",
    ],
)
async def test_a_syntax_error_has_its_place(sqlite, marked):
    with pytest.raises(DatabaseError) as raised:
        await sqlite().rows(marked.replace("^", ""))
    assert raised.value.position == marked.index("^")
