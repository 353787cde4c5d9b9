"""One object that cannot be read leaves the others in sight, in every tool."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.client import serve

ENTRY = "PRAGMA writable_schema = ON; INSERT INTO sqlite_master VALUES ('table', 'bad', 'bad', 0, '{}')"
RESPELL = "PRAGMA writable_schema = ON; UPDATE sqlite_master SET {} WHERE name = 'bad'"
BAD_BYTE = "replace({}, 'bad', 'bad' || CAST(x'ff' AS TEXT))"
TABLE = "CREATE TABLE bad (bad_id REFERENCES good); INSERT INTO bad VALUES (1);"
UNPARSED = ("syntax", "cut off", "cut off view")
OBJECTS = {
    "collation": "CREATE TABLE bad (a TEXT COLLATE own PRIMARY KEY REFERENCES good) WITHOUT ROWID;"
    "INSERT INTO bad VALUES ('x'); ANALYZE",
    "index": f"{TABLE} CREATE INDEX i ON bad (bad_id COLLATE own); CREATE INDEX j ON bad (own(bad_id))",
    "function": "CREATE TABLE bad (a CHECK (own(a)), b AS (own(a))); INSERT INTO bad VALUES (1)",
    "module": ENTRY.format("CREATE VIRTUAL TABLE bad USING vec0(a)"),
    "view": "CREATE VIEW bad AS SELECT * FROM gone",
    "view function": "CREATE VIEW bad AS SELECT own(id) FROM good",
    "syntax": TABLE + RESPELL.format("sql = 'CREATE TABLE bad (a, FROM)'"),
    "cut off": TABLE + RESPELL.format("sql = 'CREATE TABLE bad (a, ''b'"),
    "cut off view": "CREATE VIEW bad AS SELECT 1;" + RESPELL.format("sql = 'CREATE VIEW bad'"),
    "column bytes": TABLE + RESPELL.format("sql = 'CREATE TABLE bad (a' || CAST(x'ff' AS TEXT) || ')'"),
    "table bytes": TABLE
    + RESPELL.format(", ".join(f"{each} = {BAD_BYTE.format(each)}" for each in ("name", "tbl_name", "sql"))),
    "page": TABLE,
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_the_rest_is_shown(tmp_path, kind):
    path = tmp_path / "app.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.create_collation("own", lambda left, right: (left > right) - (left < right))
        connection.create_function("own", 1, abs, deterministic=True)
        connection.executescript(
            f"CREATE TABLE good (id INTEGER PRIMARY KEY); INSERT INTO good VALUES (1); {OBJECTS[kind]}"
        )
    if kind == "page":
        path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    with serve({"DB_URL": f"sqlite:///{path}", "ACCESS_MODE": "readwrite"}) as client:
        listing = client.ok("kb_list_tables")
        assert "good" in listing
        assert "bad" in listing
        assert ("cannot be read" in listing) >= (kind in ("collation", "syntax", "page"))
        assert "good" in client.ok("kb_search", query="good bad")
        assert "id" in client.ok("kb_describe_table", table="good")
        assert "id" in client.ok("kb_table_stats", table="good")
        assert "id" in client.ok("kb_table_data", table="good")
        assert "integrity" in client.ok("kb_diagnose", check="health") or kind == "page"
        assert client.rows("SELECT id FROM good") == [["1"]]
        if kind in UNPARSED:
            assert "cannot parse" in client.ok("kb_diagnose", check="health")
        elif kind not in ("collation", "table bytes"):  # Their foreign keys involve them in the write.
            assert "good" in client.ok("kb_execute", sql="INSERT INTO good VALUES (2)")
        if kind != "table bytes":
            assert "bad" in client.ok("kb_describe_table", table="bad")
        for tool in "kb_table_data", "kb_table_stats":
            reply = client.call(tool, table="bad")
            assert "Internal error" not in reply.text
