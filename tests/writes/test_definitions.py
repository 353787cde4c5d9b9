"""DDL and maintenance: their previews, and running them."""

import pg8000.native
import pytest

from tests.writes.shop import confirm

DDL = "kb_execute_ddl"


def test_previews_on_postgresql_give_way_to_the_application(pg):
    pg.run("CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE items ADD mood mood")
    pg.run("CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1'")
    pg.run(
        "CREATE FUNCTION f(text) RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE INDEX by_f ON items (f(id))"
    )
    pg.run("CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    cases = {
        "DROP TABLE orders": ["(3 rows", "Without CASCADE it will fail", "view public.large_orders"],
        "DROP TABLE IF EXISTS customers, nothing CASCADE": ["orders_customer_id_fkey", "nothing: not found"],
        "DROP SCHEMA public CASCADE": ["table public.items (100 rows", "view public.large_orders"],
        "DROP TYPE mood CASCADE": ["also removes", "column mood"],
        "DROP FUNCTION f(int) CASCADE": ["index public.by_f"],
        "TRUNCATE customers CASCADE": ["EVERY ROW", "also empties", "public.orders (3 rows"],
        "ALTER TABLE orders DROP total CASCADE": ["column total is lost", "large_orders"],
        "ALTER TABLE items ALTER stock TYPE bigint": ["100 rows", "block reads and writes", "may rewrite"],
        "ALTER TABLE items ADD note text": ["only the catalog"],
        "ALTER TABLE items ADD n positive": ["may rewrite"],
        "DO $$BEGIN EXECUTE 'DROP TABLE ' || 'items'; END$$": ["no trial run", "is not known"],
        "ALTER TABLE items ADD n bigserial": ["will rewrite"],
        "ALTER TABLE items ADD n float DEFAULT random()": ["rewrite"],
        "ALTER TABLE items ADD FOREIGN KEY (stock) REFERENCES items": ["will block writes", "scans"],
        "CREATE UNIQUE INDEX ON public.items (stock)": ["100 rows", "will block writes"],
        "CREATE INDEX CONCURRENTLY ON items (stock)": ["does not block", "cannot run in a transaction"],
        "VACUUM FULL items": ["rewrites"],
        f"DROP DATABASE {pg.database.name}": ["whole database"],
    }
    before = pg.contents()
    with pg.database.connect() as application, pg.serve() as client:
        application.run("BEGIN; LOCK customers, orders, items IN ROW EXCLUSIVE MODE")
        for sql, phrases in cases.items():
            text = client.ok(DDL, sql=sql)
            assert all(phrase in text for phrase in phrases), text
    assert pg.contents() == before


def test_ddl_inside_code_is_pointed_out(pg):
    pg.run("""
        CREATE FUNCTION wipe() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN TRUNCATE items; RETURN NULL; END';
        CREATE TRIGGER wipe AFTER UPDATE ON customers EXECUTE PROCEDURE wipe()""")
    before = pg.contents()
    with pg.serve() as client:
        for sql in "DO $$BEGIN DROP TABLE items; END$$", "UPDATE customers SET tier = NULL":
            assert "drops, empties or alters:\n- table public.items (100 rows" in client.ok(DDL, sql=sql)
    assert pg.contents() == before


def test_a_restarted_sequence_is_not_tried(pg):
    pg.run("CREATE SEQUENCE tickets")
    with pg.serve() as client:
        assert "no trial run" in client.ok(DDL, sql="DO $$BEGIN ALTER SEQUENCE tickets RESTART 9; END$$")
    assert pg.value("SELECT nextval('tickets')") == "1"


def test_previews_on_sqlite(lite):
    lite.run("CREATE INDEX by_total ON orders (total)")
    cases = {
        'DROP TABLE main."Orders"': ["its 3 rows", "index by_total", "view large_orders"],
        "DROP TABLE customers": ["its 3 rows", "orders: 3 deleted (by a cascade"],
        "ALTER TABLE items DROP COLUMN stock": ["100 rows", "rewrites", "column stock is lost"],
        "CREATE INDEX i ON items (stock)": ["100 rows", "blocks writes"],
        "PRAGMA user_version = 7": ["not run"],
    }
    before = lite.contents()
    with lite.serve() as client:
        for sql, phrases in cases.items():
            text = client.ok(DDL, sql=sql)
            assert all(phrase in text for phrase in phrases), text
    assert lite.contents() == before
    assert lite.value("SELECT * FROM pragma_user_version") == "0"


def test_nobody_is_asked_to_confirm_a_syntax_error(shop):
    with shop.serve() as client:
        assert "syntax error" in client.error(DDL, sql="DROP TABEL items")


def test_a_migration_is_previewed_whole_and_then_visible(shop):
    sql = """CREATE TABLE backup AS SELECT * FROM items; UPDATE items SET stock = 1 WHERE id = 1;
        ALTER TABLE items RENAME COLUMN stock TO units; DELETE FROM items WHERE units = 1"""
    with shop.serve(MAX_AFFECTED_ROWS=10) as client:
        assert "items: 1 updated, 1 deleted" in client.ok(DDL, sql=sql)
        assert "backup" not in shop.contents()
        client.ok(DDL, sql=sql, confirmed=True)
        assert "units" in client.ok("kb_describe_table", table="items")
    assert (shop.count("backup"), shop.count("items")) == (100, 99)


def test_rebuilding_a_sqlite_table_keeps_the_rows_that_refer_to_it(lite):
    rebuild = """CREATE TABLE new (id integer PRIMARY KEY, name text NOT NULL);
        INSERT INTO new SELECT id, name FROM customers {}; DROP TABLE customers;
        ALTER TABLE new RENAME TO customers"""
    with lite.serve(SKIP_CONFIRM=True) as client:
        assert "rows that are gone" in client.error(DDL, sql=rebuild.format("WHERE id > 1"))
        client.ok(DDL, sql=rebuild.format(""))
    assert (lite.count("orders"), lite.run("SELECT * FROM customers")[0]) == (3, ["1", "Ann"])


def test_a_sqlite_rebuild_may_rename_the_old_table_first(lite):
    rebuild = """ALTER TABLE customers RENAME TO old; CREATE TABLE customers (id integer PRIMARY KEY);
        INSERT INTO customers SELECT id FROM old; DROP TABLE old"""
    with lite.serve(SKIP_CONFIRM=True) as client:
        client.ok(DDL, sql=rebuild)
        assert "orders: 2 deleted" in client.ok("kb_execute", sql="DELETE FROM customers WHERE id = 1")
    assert lite.count("orders") == 1


def test_maintenance_runs_outside_a_transaction(shop):
    with shop.serve() as client:
        assert confirm(client, "VACUUM", DDL).text == "Committed: VACUUM."
        if shop.is_sqlite:
            assert "|wal|" in confirm(client, "PRAGMA journal_mode = WAL", DDL).text
        else:
            assert confirm(client, "REINDEX SCHEMA public", DDL).text == "Committed: REINDEX."


def test_a_concurrent_build_honours_the_schema_and_names_what_it_leaves(pg):
    pg.run("CREATE SCHEMA other; CREATE TABLE other.items AS SELECT * FROM items")
    with pg.serve(SKIP_CONFIRM=True) as client:
        client.ok(DDL, sql="CREATE UNIQUE INDEX CONCURRENTLY good ON items (id)", schema="other")
        text = client.error(DDL, sql="CREATE UNIQUE INDEX CONCURRENTLY bad ON items (stock)")
    assert "invalid index public.bad" in text and "Nothing was changed" not in text
    assert pg.value("SELECT indisvalid FROM pg_index WHERE indexrelid = 'other.good'::regclass") == "t"


def test_ddl_has_a_timeout_of_its_own(pg):
    sql = "CREATE TABLE slow AS SELECT 1 AS n FROM pg_sleep(1.2)"
    with pg.serve(SKIP_CONFIRM=True, DDL_TIMEOUT_MS=100) as client:
        assert "DDL_TIMEOUT_MS" in client.error(DDL, sql=sql)
    with pg.serve(SKIP_CONFIRM=True, STATEMENT_TIMEOUT_MS=1000) as client:
        client.ok(DDL, sql=sql)
    assert pg.count("slow") == 1


def test_slow_ddl_is_not_tried_to_its_end(pg):
    sql = "CREATE TABLE slow AS SELECT 1 AS n FROM pg_sleep(60); DELETE FROM items"
    with pg.serve(LOCK_TIMEOUT_MS=200) as client:
        text = client.ok(DDL, sql=sql)
    assert "trial run was stopped" in text and "items: about" in text


def test_ddl_leaves_nothing_in_the_session_and_the_guard_sees_it(pg):
    define = "CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS '{}'"
    with pg.serve(SKIP_CONFIRM=True, DB_POOL_SIZE=1) as client:
        client.ok(DDL, sql="CREATE TEMP TABLE items (id int); " + define.format("SELECT 1"))
        assert client.rows("SELECT count(*), f() FROM items") == [["100", "1"]]
        client.ok(DDL, sql=define.format("DELETE FROM items RETURNING 1"))
        assert "access mode full" in client.error("kb_query", sql="SELECT f()")


def test_a_session_is_ended_after_a_look_at_it(pg):
    other = pg.database.connect()
    sql = f"SELECT pg_terminate_backend({other.run('SELECT pg_backend_pid() AS marker')[0][0]})"
    with pg.serve(ACCESS_MODE="full") as client:
        assert "ACCESS_MODE=admin" in client.error("kb_execute", sql=sql)
    with pg.serve() as client:
        assert "AS marker" in client.ok(DDL, sql=sql)
        assert other.run("SELECT 1")
        assert "|t|" in client.ok(DDL, sql=sql, confirmed=True)
    with pytest.raises((pg8000.native.Error, OSError)):
        other.run("SELECT pg_sleep(10)")
