"""DDL, dependents and differences on SQLite. A migration is judged by sqlite_master."""

import sqlite3
from contextlib import closing, suppress

import pytest

from tests.schema.conftest import serve_both

SIDES = {"source": "dev:main", "target": "prod:main"}
OLDER = """
CREATE TABLE buyers (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, nick TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer_id REFERENCES buyers ON DELETE CASCADE, total REAL);
CREATE TABLE notes (body TEXT, twice AS (body || body), gone INT);
CREATE TABLE hen (a);
CREATE INDEX by_name ON buyers (lower(name));
CREATE VIEW names AS SELECT b.name, o.id FROM orders o, buyers AS b;
CREATE VIEW loud AS SELECT upper(name) FROM names;
CREATE TRIGGER noted AFTER INSERT ON orders BEGIN INSERT INTO notes (body) VALUES (new.total); END;
CREATE VIRTUAL TABLE words USING fts5(body);
INSERT INTO buyers (name) VALUES ('Ann'), (NULL), ('Cy'); DELETE FROM buyers WHERE id = 3;
INSERT INTO orders VALUES (1, 1, 2.5); UPDATE notes SET rowid = 40;
"""
NEWER = (
    OLDER.replace("name TEXT, nick TEXT", "name TEXT CHECK (name <> ''), alias TEXT")
    .replace("total REAL", "total REAL, paid INT NOT NULL DEFAULT 0")
    .replace("(1, 1, 2.5)", "(1, 1, 2.5, 0)")
    .replace(", gone INT", "")
    .replace("TABLE hen (a)", 'TABLE "e g" (b) /* last */')
    .replace("upper(", "lower(")
)


def run(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA foreign_keys = ON; {script}")


def rows(path, query="SELECT type, name, sql FROM sqlite_master ORDER BY 1, 2"):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture
def files(tmp_path):
    return tmp_path / "dev.db", tmp_path / "prod.db"


def serving(files, *scripts):
    for path, script in zip(files, scripts, strict=True):
        run(path, f"PRAGMA user_version = 1; {script}")
    return serve_both(files[0].parent, *(f"sqlite:///{path}" for path in files))


@pytest.mark.parametrize(("source", "target"), [(OLDER, ""), (NEWER, OLDER), (OLDER, NEWER)], ids=range(3))
def test_the_target_becomes_the_source(files, source, target):
    with serving(files, source, target) as client:
        run(files[1], client.ok("kb_diff", **SIDES, format="sql"))
        assert client.ok("kb_diff", **SIDES) == "No differences in the definitions."
    assert rows(files[1]) == rows(files[0])
    if target:
        assert rows(files[1], "SELECT count(*) FROM orders") == [(1,)]
        assert rows(files[1], "SELECT rowid, twice FROM notes") == [(40, "2.52.5")]
        assert rows(files[1], "SELECT * FROM sqlite_sequence") == [("buyers", 3)]


def test_a_rebuild_that_fails_loses_no_rows_even_if_the_script_goes_on(files):
    stricter = "CREATE TABLE t (a NOT NULL ON CONFLICT IGNORE)"
    with serving(files, stricter, "CREATE TABLE t (a); INSERT INTO t VALUES (NULL)") as client:
        sql = client.ok("kb_diff", **SIDES, format="sql")
    with closing(sqlite3.connect(files[1], isolation_level=None)) as connection:
        for line in sql.split("\n"):
            with suppress(sqlite3.Error):
                connection.execute(line)
    assert rows(files[1], "SELECT * FROM t") == [(None,)]


def test_a_column_that_becomes_the_rowid_keeps_its_values(files):
    older = "CREATE TABLE t (id INT); INSERT INTO t VALUES (70)"
    with serving(files, "CREATE TABLE t (id INTEGER PRIMARY KEY)", older) as client:
        run(files[1], client.ok("kb_diff", **SIDES, format="sql"))
    assert rows(files[1], "SELECT id FROM t") == [(70,)]


def test_spelling_is_no_difference_and_rows_are(files):
    one = "CREATE TABLE t (a INT, b TEXT DEFAULT 'x'); INSERT INTO t VALUES (1, x'31')"
    two = """create table "T" (\n[A] int, -- first\n b text default 'x'); INSERT INTO t VALUES (1, '1')"""
    with serving(files, one, two) as client:
        lines = client.ok("kb_diff", **SIDES, data=True).split("\n")
    assert lines[0] == "No differences in the definitions."
    assert lines[1].startswith("Rows of t differ: 1 in source, 1 in target")


def test_ddl_and_dependents(files):
    with serving(files, OLDER, "") as client:

        def dependents(table, **column):
            return client.ok("kb_describe_table", table=table, format="dependents", **column).split("\n")[
                1:-1
            ]

        run(
            files[1],
            client.ok("kb_describe_table", table="loud,names,buyers,orders,notes,hen,words", format="ddl"),
        )
        assert dependents("buyers", column="name") == [
            "index buyers.by_name",
            "view loud (through view names)",
            "view names",
        ]
        assert dependents("buyers", column="id") == [
            "constraint buyers: PRIMARY KEY (id)",
            "foreign key orders: FOREIGN KEY (buyer_id) REFERENCES buyers ON DELETE CASCADE",
        ]
        assert dependents("notes", column="body") == ["generated column notes.twice", "trigger orders.noted"]
        assert "CREATE INDEX by_name" in client.ok("kb_describe_table", table="by_name")
    assert rows(files[1]) == rows(files[0])


def test_against_postgresql_only_names_and_counts_are_compared(postgres, files):
    run(files[0], "CREATE TABLE T (A, b); INSERT INTO t VALUES (1, 2)")
    with (
        postgres.scratch("CREATE TABLE t (a int PRIMARY KEY); INSERT INTO t VALUES (1)") as database,
        serve_both(files[0].parent, f"sqlite:///{files[0]}", database.url) as client,
    ):
        sides = {"source": "dev:main", "target": "prod:public"}
        assert client.ok("kb_diff", **sides, data=True).split("\n")[2:] == [
            "Equal row counts: 1 tables, 1 rows.",
            "+ column t.b",
        ]
        assert "cannot translate" in client.error("kb_diff", **sides, format="sql")
