"""Previews of changes to rows."""

import pytest

from tests.support.client import read_table
from tests.writes.shop import confirm, preview, trigger


def test_an_update_is_shown_before_and_after(shop):
    text = preview(shop, "UPDATE customers SET tier = 'a|b' WHERE id = 2")
    assert "customers: 1 updated\n" in text
    assert read_table(text)[1:] == [["before", "2", "Bob", "basic"], ["after", "2", "Bob", "a|b"]]


def test_cascades_are_counted_by_table(shop):
    text = preview(shop, "DELETE FROM customers WHERE id IN (SELECT customer_id FROM orders)")
    assert "affected 5 rows" in text and "customers: 2 deleted\n" in text
    assert "orders: 3 deleted (by a cascade, trigger, rule or the like). WARNING: EVERY ROW" in text
    assert "|deleted|1|Ann|gold|" in text


@pytest.mark.parametrize(
    ("sql", "stands_out"),
    [
        ("UPDATE items SET stock = 1 WHERE id > 0", True),
        ("UPDATE items SET stock = 1 WHERE id > 1", False),
        ("UPDATE items SET stock = 1 WHERE id <= 60; UPDATE items SET stock = 2 WHERE id <= 60", False),
        ("UPDATE items SET stock = 1 WHERE id <= 60; DELETE FROM items WHERE id > 60", True),
    ],
)
def test_hitting_every_row_stands_out(shop, sql, stands_out):
    assert ("EVERY ROW" in preview(shop, sql)) == stands_out


def test_an_upsert_is_split_into_its_parts(shop):
    text = preview(shop, "INSERT INTO items VALUES (1, 5), (200, 5) ON CONFLICT (id) DO UPDATE SET stock = 6")
    assert "items: 1 inserted, 1 updated" in text
    assert read_table(text)[1:] == [["before", "1", "0"], ["after", "1", "6"], ["inserted", "200", "5"]]


def test_a_wide_table_shows_the_column_that_changes(shop):
    columns = ", ".join(f"c{number} text" for number in range(200))
    shop.run(f"""CREATE TABLE "Wide one" ("Id" int PRIMARY KEY, {columns})""")
    shop.run('INSERT INTO "Wide one" ("Id") VALUES (1)')
    header, before, after = read_table(preview(shop, f"""UPDATE "Wide one" SET c150 = '{"长" * 999}'"""))
    assert (header[1], header[-1], before[-1], after[-1]) == ("Id", "c150", None, "长" * 60 + "…")
    assert len(header) < 10


def test_an_insert_uses_up_no_id(shop):
    counter = "integer PRIMARY KEY AUTOINCREMENT" if shop.is_sqlite else "serial"
    shop.run(f"CREATE TABLE notes (id {counter}, body text)")
    sql = "INSERT INTO notes (body) VALUES ('a'), ('b')"
    with shop.serve() as client:
        assert "notes: 2 inserted" in client.ok("kb_execute", sql=sql)
        client.ok("kb_execute", sql=sql, confirmed=True)
    assert shop.run("SELECT id FROM notes ORDER BY 1") == [["1"], ["2"]]


def test_a_mistake_is_placed_in_the_callers_sql(shop):
    with shop.serve() as client:
        text = client.error("kb_execute", sql="DELETE FROM items; DELETE FROM customers WHERE \"nme\" <> 'x'")
    assert "customers.name" in text and "statement 2 of 2" in text and "EXPLAIN" not in text


def test_a_short_reply_still_says_what_to_do(shop):
    text = preview(shop, "DELETE FROM customers; UPDATE items SET stock = 1", CHARACTER_LIMIT=500)
    assert len(text) <= 500 and "truncated" in text and text.endswith("confirmed: true.")


def test_replace_shows_what_it_deletes(lite):
    text = preview(lite, "REPLACE INTO customers VALUES (1, 'Al', 'basic')")
    assert "customers: 1 inserted, 1 deleted" in text and "orders: 2 deleted" in text


def test_tables_without_rowids_and_virtual_ones_are_counted(lite):
    lite.run("""
        CREATE TABLE pairs (a, b, c, PRIMARY KEY (a, b)) WITHOUT ROWID;
        INSERT INTO pairs VALUES (1, 1, X'00');
        CREATE VIRTUAL TABLE texts USING fts5 (body); INSERT INTO texts VALUES ('a'), ('b')""")
    assert "pairs: 1 updated. WARNING" in preview(lite, "UPDATE pairs SET c = 1")
    assert "affected 2 rows" in preview(lite, "DELETE FROM texts")


def test_deferred_triggers_and_rules_are_counted(pg):
    pg.run(
        trigger(
            "UPDATE",
            "customers",
            "DELETE FROM items WHERE id < 8",
            "CONSTRAINT TRIGGER",
            "INITIALLY DEFERRED",
        )
    )
    pg.run("CREATE RULE one_order AS ON INSERT TO orders DO ALSO DELETE FROM items WHERE id = 1")
    assert "items: 7 deleted (by" in preview(pg, "UPDATE customers SET tier = 'x' WHERE id = 1")
    assert "items: 1 deleted (by" in preview(pg, "INSERT INTO orders VALUES (9, 1, 1)")


def test_an_insert_that_is_not_run_warns_of_its_triggers_deletes(pg):
    pg.run("CREATE SEQUENCE s;" + trigger("INSERT", "orders", "DELETE FROM items; PERFORM setval('s', 5)"))
    assert "may delete from items" in preview(pg, "INSERT INTO orders VALUES (9, 1, 1)")
    assert "may delete" not in preview(pg, "INSERT INTO customers VALUES (9, 'Di', 'basic')")


def test_rows_that_were_only_locked_are_no_sample(pg):
    text = preview(pg, "INSERT INTO orders VALUES (9, 1, 1); DELETE FROM customers WHERE id = 3")
    assert "customers: 1 deleted" in text and "Ann" not in text


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE orders SET total = 0",
        "UPDATE large_orders SET total = 0",
        "DELETE FROM customers",
        "UPDATE items SET stock = 1",
        "UPDATE customers SET tier = setval('outside', 9)",
    ],
)
def test_there_is_no_trial_that_could_outlast_its_rollback(pg, sql):
    pg.run("CREATE SEQUENCE outside; ANALYZE")
    pg.run(trigger("UPDATE OR DELETE", "orders", "PERFORM setval('outside', 9)"))
    pg.run(trigger("UPDATE", "items", "UPDATE orders SET total = 0"))
    text = preview(pg, sql, DB_POOL_SIZE=1)
    assert "planner's estimate" in text and "outside the transaction" in text
    assert pg.value("SELECT last_value FROM outside") == "1"
    assert "trial run, rolled back" in preview(pg, "UPDATE customers SET tier = 'x'")


@pytest.mark.parametrize(
    "body",
    [
        """IF NEW.tier NOT LIKE '%"' THEN INSERT INTO outbox VALUES (NEW.tier || '"'); END IF""",
        """/* 5" */ INSERT INTO outbox VALUES ('a'); /* 6" */ NULL""",
        """EXECUTE 'INSERT /* " */ INTO outbox VALUES (''"'')' """,
        r"""INSERT INTO U&"outbo\0078" VALUES ('a')""",
    ],
)
def test_no_spelling_hides_a_table_that_a_trigger_writes(pg, body):
    pg.run("CREATE SEQUENCE outside; CREATE TABLE outbox (body text, n int DEFAULT setval('outside', 9))")
    pg.run(trigger("UPDATE", "customers", body))
    assert "outside the transaction" in preview(pg, "UPDATE customers SET tier = 'x'")
    assert pg.value("SELECT last_value FROM outside") == "1"


def test_a_trigger_that_uses_dblink_fires_only_in_the_real_run(pg):
    database = pg.database
    if not database.has_extension("dblink"):
        pytest.skip("no dblink")
    port = pg.value("SHOW port")
    link = (
        f"host=127.0.0.1 port={port} dbname={database.name} user={database.user} password={database.password}"
    )
    pg.run("CREATE EXTENSION dblink; CREATE TABLE log (n int); ANALYZE")
    pg.run(trigger("DELETE", "orders", f"PERFORM dblink_exec('{link}', 'INSERT INTO log VALUES (1)')"))
    assert "orders: about 3 deleted. WARNING: EVERY ROW" in preview(pg, "DELETE FROM orders")
    with pg.serve() as client:
        assert not confirm(client, "DELETE FROM orders").failed
    assert pg.count("log") == 3


def test_a_huge_write_is_only_counted(pg):
    pg.run("INSERT INTO items SELECT n, 0 FROM generate_series(101, 20000) n; ANALYZE items")
    text = preview(pg, "UPDATE items SET stock = 1", MAX_AFFECTED_ROWS=100)
    assert "A count found 20000 rows" in text and "too large" in text and "MAX_AFFECTED_ROWS" in text
    assert pg.count("items WHERE xmax <> 0") == 0


def test_a_wrong_estimate_does_not_stop_a_write(pg):
    pg.run("UPDATE pg_class SET reltuples = 5e6, relpages = 1 WHERE relname = 'items'")
    assert "rolled back, affected 100 rows" in preview(pg, "UPDATE items SET stock = 1")


def test_a_superuser_turns_track_counts_on(pg):
    pg.run(f"ALTER DATABASE {pg.database.name} SET track_counts = off")
    try:
        text = preview(pg, "DELETE FROM customers WHERE id = 1")
    finally:
        pg.run(f"ALTER DATABASE {pg.database.name} RESET track_counts")
    assert "affected 3 rows" in text


def test_an_account_that_cannot_read_gets_counts_without_samples(pg):
    grants = "GRANT USAGE ON SCHEMA public TO {role}; GRANT UPDATE ON items TO {role}"
    with pg.database.account(grants) as account:
        text = preview(pg, "UPDATE items SET stock = 1", **account.env)
    assert "items: 100 updated" in text and "Sample" not in text


def test_partitions_of_the_named_table_are_no_surprise(pg):
    pg.run("CREATE TABLE old_items () INHERITS (items); INSERT INTO old_items VALUES (0, 0), (200, 0)")
    assert "old_items: 1 deleted\n" in preview(pg, "DELETE FROM items WHERE id < 2")
