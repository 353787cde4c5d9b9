"""Undoing a dropped table or column, and a replaced view or routine. pg_dump judges the definitions."""

import pytest

from tests.schema.conftest import dump
from tests.writes.shop import commit, confirm, undo

DDL = "kb_execute_ddl"

TABLE = r"""
CREATE TABLE "A t" (
  id serial PRIMARY KEY, parent int REFERENCES "A t", item int REFERENCES items, at timestamptz, x float8,
  tags text[], note text NOT NULL DEFAULT 'n' CHECK (note <> ''));
CREATE INDEX by_note ON "A t" (lower(note)); COMMENT ON COLUMN "A t".note IS 'why';
GRANT SELECT ON "A t" TO PUBLIC;
INSERT INTO "A t" VALUES (DEFAULT, 2, 1, now(), 0.1::float8 + 0.2, '{"a,b",NULL}', E'it''s \\ "x";\n/\n'),
  (DEFAULT, NULL, NULL, NULL, 'NaN', '{}', '新');
SELECT nextval('"A t_id_seq"');
CREATE FUNCTION no_more() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER no_more BEFORE INSERT ON "A t" FOR EACH ROW EXECUTE PROCEDURE no_more();
CREATE FUNCTION f(int) RETURNS int LANGUAGE sql AS 'SELECT 1'
"""


@pytest.mark.parametrize(
    "sql",
    [
        'DROP TABLE "A t"',
        'ALTER TABLE "A t" DROP COLUMN note',
        "CREATE OR REPLACE VIEW large_orders AS SELECT *, 1 AS more FROM orders",
        "CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2'",
    ],
)
def test_on_postgresql(pg, sql):
    pg.run(TABLE)
    before = dump(pg.database), pg.contents()
    with pg.serve() as client:
        assert "It can be undone" in client.ok(DDL, sql=sql)
        name = commit(client, sql, DDL)
        undo(client, name)
        assert "undone already" in client.error("kb_undo", id=name)
    assert (dump(pg.database), pg.contents()) == before
    assert pg.value("""SELECT nextval('"A t_id_seq"')""") == "4"


def test_identity_and_generated_columns_and_an_empty_table(pg, postgres):
    if postgres.version < 12:
        pytest.skip("needs generated columns")
    pg.run("""CREATE TABLE g (id int GENERATED ALWAYS AS IDENTITY, n int GENERATED ALWAYS AS (id * 2) STORED);
        INSERT INTO g DEFAULT VALUES; CREATE TABLE e (a int PRIMARY KEY)""")
    before = dump(pg.database), pg.contents()
    with pg.serve() as client:
        for table in "ge":
            undo(client, commit(client, f"DROP TABLE {table}", DDL))
    assert (dump(pg.database), pg.contents()) == before
    assert pg.value("INSERT INTO g DEFAULT VALUES RETURNING n") == "4"


@pytest.mark.parametrize("sql", ["DROP TABLE t", "ALTER TABLE t DROP COLUMN v"])
def test_on_sqlite(lite, sql):
    lite.run("""CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v DEFAULT 7); CREATE INDEX i ON t (id);
        INSERT INTO t (v) VALUES (0.1 + 0.2), (9e999), ('it''s' || char(0) || 'x'), (x'00ff'), (NULL),
          ('1'), (2); DELETE FROM t WHERE v = 2;
        CREATE TRIGGER no_more BEFORE INSERT ON t BEGIN SELECT RAISE(IGNORE); END""")
    queries = (
        "SELECT *, typeof(v) FROM t",
        "SELECT sql FROM sqlite_master ORDER BY 1",
        "SELECT * FROM sqlite_sequence",
    )
    before = list(map(lite.run, queries))
    with lite.serve() as client:
        assert "It can be undone" in client.ok(DDL, sql=sql)
        undo(client, commit(client, sql, DDL))
    assert list(map(lite.run, queries)) == before


def test_a_column_from_the_middle_comes_back_last(shop):
    with shop.serve() as client:
        undo(client, commit(client, "ALTER TABLE customers DROP COLUMN name", DDL))
    assert shop.run("SELECT * FROM customers WHERE id = 1") == [["1", "gold", "Ann"]]


def test_later_work_is_not_overwritten(shop):
    with shop.serve() as client:
        name = commit(client, "DROP TABLE items", DDL)
        shop.run("CREATE TABLE items (other int)")
        assert client.error("kb_undo", id=name)
        if not shop.is_sqlite:
            view = "CREATE OR REPLACE VIEW large_orders AS SELECT * FROM orders WHERE total > {}"
            name = commit(client, view.format(1), DDL)
            shop.run(view.format(2))
            assert "altered or dropped since" in client.error("kb_undo", id=name)


def test_no_undo_is_promised_past_the_row_limit(shop):
    with shop.serve(MAX_AFFECTED_ROWS=10) as client:
        assert "cannot be undone, because putting its rows back" in client.ok(DDL, sql="DROP TABLE items")


def test_a_drop_that_cascades_promises_nothing(shop):
    sql = "DROP TABLE customers" + " CASCADE" * (not shop.is_sqlite)
    with shop.serve() as client:
        assert "It cannot be undone" in client.ok(DDL, sql=sql)
        assert "kb_undo" not in confirm(client, sql, DDL).text


def test_a_column_comes_back_with_its_nulls_and_fires_no_trigger(pg):
    pg.run("""CREATE TABLE t (id int PRIMARY KEY, edits int, v int DEFAULT 5);
        INSERT INTO t VALUES (1, 0, NULL), (2, 0, 3);
        CREATE TABLE blank (id int PRIMARY KEY, v int DEFAULT 5); INSERT INTO blank VALUES (1, NULL);
        CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits = 1; RETURN NEW; END';
        CREATE TRIGGER edit BEFORE UPDATE ON t FOR EACH ROW EXECUTE PROCEDURE edit()""")
    before = dump(pg.database), pg.contents()
    with pg.serve() as client:
        for table in "t", "blank":
            undo(client, commit(client, f"ALTER TABLE {table} DROP v", DDL))
    assert (dump(pg.database), pg.contents()) == before


def test_no_undo_is_promised_that_would_bring_back_something_else(shop):
    if shop.is_sqlite:
        shop.run("""INSERT INTO orders VALUES (9, 99, 0);
            CREATE TRIGGER edit AFTER UPDATE ON customers BEGIN UPDATE items SET stock = 1; END""")
        cases = ["DROP TABLE orders", "ALTER TABLE customers DROP tier"]
    else:
        shop.run("""CREATE DOMAIN five AS int DEFAULT 5; ALTER TABLE customers ADD n five;
            ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC; CREATE TABLE open (a int);
            CREATE TABLE sent (a int)""")
        cases = ["DROP TABLE items", "ALTER TABLE customers DROP n"]
        if shop.value("SELECT to_regclass('pg_publication')"):
            shop.run("CREATE PUBLICATION p FOR TABLE sent")
            cases.append("DROP TABLE sent")
    with shop.serve() as client:
        for sql in cases:
            assert "It cannot be undone" in client.ok(DDL, sql=sql), sql
        assert "It can be undone" in client.ok(DDL, sql=f"DROP TABLE {'items' if shop.is_sqlite else 'open'}")


def test_the_preview_shows_that_some_values_have_no_row_to_go_to(shop):
    with shop.serve() as client:
        name = commit(client, "ALTER TABLE items DROP stock", DDL)
        shop.run("UPDATE items SET id = 0 WHERE id = 1")
        text = client.ok("kb_undo", id=name)
    assert "99 updated" in text and "had values in 100 rows" in text


def test_code_with_unqualified_names_does_not_stop_an_undo(pg):
    pg.run("""CREATE FUNCTION stocked() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM items';
        CREATE FUNCTION fits(n int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN n < stocked(); END';
        CREATE TABLE t (n int CHECK (fits(n))); INSERT INTO t VALUES (1)""")
    before = dump(pg.database), pg.contents()
    with pg.serve() as client:
        for sql in (
            "DROP TABLE t",
            "CREATE OR REPLACE FUNCTION stocked() RETURNS int8 LANGUAGE sql AS 'SELECT 1::int8'",
        ):
            undo(client, commit(client, sql, DDL))
    assert (dump(pg.database), pg.contents()) == before
