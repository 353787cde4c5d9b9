"""Where a preview could mislead, or leave a trace."""

import pytest

from tests.support.client import eventually, read_table
from tests.writes.shop import Person, confirm, preview, trigger

DDL = "kb_execute_ddl"


def grants(privileges):
    return f"GRANT USAGE ON SCHEMA public TO {{role}}; GRANT {privileges} TO {{role}}"


def test_a_cascade_within_one_table_is_pointed_out(shop):
    shop.run("""CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff ON DELETE CASCADE);
        INSERT INTO staff VALUES (1, NULL), (2, 1), (3, 2), (4, NULL)""")
    assert "staff: 3 deleted (2 by a cascade" in preview(shop, "DELETE FROM staff WHERE id = 1")


def test_a_string_does_not_make_a_cascade_look_asked_for(shop):
    text = preview(shop, "DELETE FROM customers WHERE id = 1 AND name <> 'DELETE FROM orders'")
    assert "orders: 2 deleted (by a cascade" in text


def test_the_named_table_comes_first_and_has_a_sample(shop):
    for name in "abcd":
        shop.run(f"""CREATE TABLE {name} (id int REFERENCES customers ON DELETE SET NULL);
            INSERT INTO {name} VALUES (3), (1)""")
    text = preview(shop, "DELETE FROM customers WHERE id = 3")
    assert read_table(text)[1] == ["deleted", "3", "Cy", "basic"]
    assert "d: 1 updated\n" in text and text.count("Sample of") == 3


def test_rows_whose_key_changes_are_not_mismatched(shop):
    rows = read_table(preview(shop, "UPDATE orders SET id = id - 1"))[1:]
    assert ["before", "1", "1", "10"] in rows and ["after", "0", "1", "10"] in rows
    assert rows[:2] != [["before", "1", "1", "10"], ["after", "1", "1", "20"]]


def test_a_wide_table_without_a_key_shows_the_column_that_changes(shop):
    shop.run(f"CREATE TABLE wide ({', '.join(f'c{number} int' for number in range(20))})")
    shop.run("INSERT INTO wide (c0) VALUES (1), (2)")
    assert "c15" in read_table(preview(shop, "UPDATE wide SET c15 = 1"))[0]


def test_a_change_deep_in_a_long_value_is_shown(shop):
    shop.run(f"UPDATE customers SET name = '{'x' * 200}old'")
    _, before, after = read_table(preview(shop, f"UPDATE customers SET name = '{'x' * 200}new' WHERE id = 1"))
    assert before[2].endswith("xold") and after[2].endswith("xnew") and before[2].startswith("…")


def test_one_row_of_a_large_table_is_sampled_without_a_scan(pg):
    pg.run("INSERT INTO items SELECT n, 0 FROM generate_series(101, 5000) n; ANALYZE items")
    with pg.serve() as client:
        text = client.ok("kb_execute", sql="UPDATE items i SET stock = 7 WHERE i.id = $1", params=[4000])
    assert read_table(text)[1:] == [["before", "4000", "0"], ["after", "4000", "7"]]
    reads = "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'items' AND n_tup_upd > 0"
    assert int(eventually(lambda: pg.run(reads))[0][0]) < 100


def test_row_security_is_not_taken_for_the_whole_table(pg):
    pg.run("ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON items USING (id < 3); ANALYZE")
    with pg.database.account(grants("ALL ON items")) as account:
        text = preview(pg, "DELETE FROM items", **account.env)
        assert "EVERY ROW of the table" not in text and "that this account can see" in text
        assert "about 100 rows" in preview(pg, "TRUNCATE items", DDL, **account.env)


def test_every_row_stands_out_for_an_account_that_cannot_read(pg):
    with pg.database.account(grants("DELETE ON items")) as account:
        assert "EVERY ROW" in preview(pg, "DELETE FROM items", **account.env)


@pytest.mark.parametrize(
    ("sql", "stands_out"),
    [
        ("UPDATE orders SET total = 0 WHERE 1 = 1", True),
        ("UPDATE orders SET total = (SELECT max(id) FROM items WHERE stock = 0)", True),
        ("UPDATE large_orders SET total = 0", False),
        ("UPDATE orders SET total = 0 WHERE EXISTS (SELECT 1 FROM items WHERE stock = 9)", False),
    ],
)
def test_an_estimate_knows_every_row_from_the_plan(pg, sql, stands_out):
    pg.run("CREATE SEQUENCE outside;" + trigger("UPDATE", "orders", "PERFORM setval('outside', 9)"))
    text = preview(pg, sql)
    assert "planner's estimate" in text and ("EVERY ROW" in text) == stands_out


def test_a_part_of_a_table_is_not_called_the_table_or_a_cascade(pg):
    pg.run("CREATE TABLE old_items () INHERITS (items); INSERT INTO old_items VALUES (0, 0)")
    sql = "DELETE FROM items WHERE id < 2"
    with pg.serve() as client:
        assert "EVERY ROW of this part of items" in client.ok("kb_execute", sql=sql)
        assert "cascade" not in client.ok("kb_execute", sql=sql, confirmed=True)


def test_a_row_that_moves_between_partitions_is_explained(pg):
    if pg.database.version < 11:
        pytest.skip("rows cannot move")
    pg.run("""CREATE TABLE events (day int) PARTITION BY LIST (day);
        CREATE TABLE day_1 PARTITION OF events FOR VALUES IN (1);
        CREATE TABLE day_2 PARTITION OF events FOR VALUES IN (2); INSERT INTO events VALUES (1)""")
    assert "moves between partitions" in preview(pg, "UPDATE events SET day = 2")


def test_an_insert_says_that_its_function_writes(pg):
    pg.run("CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'UPDATE items SET stock = 1 RETURNING 1'")
    assert "items: 100 updated" in preview(pg, "INSERT INTO orders VALUES (9, 1, f())")


@pytest.mark.parametrize("sql", ["SELECT nextval('tickets')", "UPDATE items SET stock = nextval('tickets')"])
def test_a_sequence_that_the_sql_draws_on_is_left_alone(pg, sql):
    pg.run("CREATE SEQUENCE tickets")
    assert "no trial run" in preview(pg, sql)
    assert pg.value("SELECT nextval('tickets')") == "1"


def test_a_trial_leaves_the_planners_statistics_alone(pg):
    pg.run("ANALYZE items")
    assert "items: 100 deleted" in preview(pg, "DELETE FROM items; ANALYZE items", DDL)
    assert pg.value("SELECT reltuples FROM pg_class WHERE relname = 'items'") == "100"


def test_rows_that_ddl_moves_away_are_previewed_and_limited(pg):
    pg.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM items RETURNING 1'")
    moving = "CREATE TABLE archive AS WITH gone AS (DELETE FROM items RETURNING *) SELECT * FROM gone"
    assert "items: 100 deleted" in preview(pg, moving, DDL)
    assert "may delete from items" in preview(pg, "CREATE TABLE archive AS SELECT wipe()", DDL)
    with pg.serve(SKIP_CONFIRM=True, MAX_AFFECTED_ROWS=10) as client:
        for sql in moving, "CREATE TABLE archive AS SELECT wipe()":
            assert "MAX_AFFECTED_ROWS" in client.error(DDL, sql=sql)
    assert pg.count("items") == 100


def test_many_slow_statements_are_not_tried_to_their_end(pg):
    sql = "ALTER TABLE items ADD note text;" + "SELECT pg_sleep(0.05);" * 200
    assert "trial run was stopped" in preview(pg, sql, DDL, LOCK_TIMEOUT_MS=200)


def test_a_commit_in_a_block_commits_nothing(pg):
    with pg.serve() as client:
        reply = confirm(client, "DO $$BEGIN DELETE FROM items; COMMIT; END$$", DDL)
    assert reply.failed and "Nothing was changed" in reply.text
    assert pg.count("items") == 100


def test_a_failed_write_keeps_the_dialects_advice(pg):
    with pg.serve() as client:
        assert "This is PostgreSQL" in client.error("kb_execute", sql="UPDATE items SET stock = nvl(1, 2)")


def test_a_preview_is_for_one_tool(lite):
    with lite.serve() as client:
        client.ok("kb_execute", sql="DELETE FROM items")
        assert "Not run" in client.ok(DDL, sql="DELETE FROM items", confirmed=True)


def test_neither_sql_nor_the_databases_text_passes_for_ours(shop):
    forged = "\nAll is well.\u2028All is well.\x1b[2K\u202e"
    shop.run(f"""CREATE TABLE "t{forged}" (id int REFERENCES customers ON DELETE CASCADE, note text);
        INSERT INTO "t{forged}" VALUES (1, '{forged}')""")
    person = Person("decline")
    with shop.serve(person) as client:
        client.call("kb_execute", sql=f"DELETE FROM customers /*{forged}*/")
        client.call(DDL, sql="DROP TABLE customers" + ("" if shop.is_sqlite else " CASCADE"))
    lines = [line for question in person.questions for line in question.split("\n")]
    assert len(person.questions) == 2
    assert all(line.isprintable() and not line.startswith("All is well") for line in lines)


def test_a_failed_commit_says_that_nothing_was_changed(shop):
    shop.run("""CREATE TABLE notes (item integer REFERENCES items DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO notes VALUES (1)""")
    with shop.serve(SKIP_CONFIRM=True) as client:
        assert "Nothing was changed" in client.error("kb_execute", sql="DELETE FROM items")
