"""kb_diff on PostgreSQL. A migration is judged by pg_dump, and not by our own model."""

import json
import subprocess

import pytest

from tests.schema.conftest import WHOLE, dump, script, serve_both
from tests.support.client import COMMAND, serve

SIDES = {"source": "dev:public", "target": "prod:public"}
SAME = "No differences in the definitions."


def migrate(tmp_path, source, target):
    with serve_both(tmp_path, source.url, target.url) as client:
        sql = client.ok("kb_diff", **SIDES, format="sql")
        target.run(sql)
        assert dump(target) == dump(source)
        assert client.ok("kb_diff", **SIDES) == SAME
    return sql


@pytest.mark.parametrize("version", ["older", "newer"])
def test_a_schema_is_recreated_from_nothing_and_dropped_again(postgres, tmp_path, request, version):
    with postgres.scratch() as target, postgres.scratch() as empty:
        assert "DESTRUCTIVE" not in migrate(tmp_path, request.getfixturevalue(version), target)
        migrate(tmp_path, empty, target)


def test_the_older_becomes_the_newer_and_keeps_its_rows(postgres, tmp_path, newer):
    with postgres.scratch(script("older", postgres)) as target:
        sql = migrate(tmp_path, newer, target)
        assert target.run("SELECT name, size, code FROM buyers ORDER BY 1") == [
            ["Ann", "m", "a"],
            ["Bo", "s", "b"],
        ]
        assert target.value("SELECT count(*) FROM counted") == "2"
        if postgres.version >= 12:
            assert target.value("INSERT INTO boxes (side) VALUES (1) RETURNING id") == "3"
    assert "-- DESTRUCTIVE: drops table hen and its data." in sql
    assert "first run ALTER TABLE public.buyers RENAME COLUMN nick TO alias;" in sql
    assert "CONSTRAINT events_pkey" not in sql, "a partition that goes must not cost its parent the key"
    assert "ALTER INDEX public.by_buyer RENAME TO orders_by_buyer;" in sql


def test_the_newer_becomes_the_older_but_for_the_order_of_columns(postgres, tmp_path, older):
    with postgres.scratch(script("older", postgres)) as target:
        target.run(script("changes", postgres))
        with serve_both(tmp_path, older.url, target.url) as client:
            target.run(client.ok("kb_diff", **SIDES, format="sql"))
            assert client.ok("kb_diff", **SIDES).split("\n") == [
                SAME,
                "The order of columns differs, which ALTER cannot change: buyers",
            ]
        assert sorted(x.rstrip(",") for x in dump(target)) == sorted(x.rstrip(",") for x in dump(older))


def test_the_summary_is_only_the_differences(tmp_path, older, newer):
    with serve_both(tmp_path, newer.url, older.url) as client:
        lines = client.ok("kb_diff", **SIDES).split("\n")
    assert "- column buyers.nick: text (likely renamed to alias)" in lines
    assert "~ column buyers.name: type character varying(20) -> text" in lines
    assert "- table hen: id, egg" in lines
    assert not [line for line in lines if "glue" in line or "hen_pkey" in line]


def test_two_schemas_of_one_database(postgres):
    both = f"""CREATE SCHEMA buyers; CREATE SCHEMA "Pro d"; SET search_path = buyers;
        {script("older", postgres)}
        CREATE FUNCTION own() RETURNS bigint LANGUAGE sql SET search_path = buyers
          AS 'SELECT count(*) FROM buyers.orders';
        CREATE TABLE texts (a text DEFAULT 'buyers.orders')"""
    with postgres.scratch(both) as database, serve(database.env | WHOLE) as client:
        sides = {"source": "buyers", "target": "Pro d"}
        database.run(client.ok("kb_diff", **sides, format="sql"))
        assert client.ok("kb_diff", **sides) == SAME
        database.run("DROP SCHEMA buyers CASCADE")
        assert database.value('SELECT "Pro d".own()') == "0"
        assert database.value('INSERT INTO "Pro d".texts DEFAULT VALUES RETURNING a') == "buyers.orders"
        assert database.value('SELECT count(*) FROM "Pro d".loud') == "0"


@pytest.mark.parametrize(
    ("shorter", "longer", "value"),
    [("varchar(2)", "text", "abc"), ("a.short", "text", "abc"), ("char(2)[]", "text[]", "{abc}")],
)
def test_a_shorter_type_fails_and_cuts_nothing(postgres, shorter, longer, value):
    both = f"""CREATE SCHEMA a; CREATE DOMAIN a.short AS varchar(2); CREATE TABLE a.t (v {shorter});
        CREATE TABLE t (v {longer}); INSERT INTO t VALUES ('{value}')"""
    with postgres.scratch(both) as database, serve(database.env) as client:
        sql = client.ok("kb_diff", source="a", target="public", format="sql")
        assert "DESTRUCTIVE" in sql
        with pytest.raises(Exception, match="22001"):
            database.run(sql)


def test_a_column_moves_to_another_enum_or_a_wider_type(postgres, tmp_path):
    table = "CREATE TYPE {0} AS ENUM ('x'); CREATE TABLE t (e {0}, v {1}); INSERT INTO t VALUES ('x', 'y');"
    with (
        postgres.scratch(table.format("b", "varchar(9)")) as source,
        postgres.scratch(table.format("a", "varchar(5)")) as target,
    ):
        assert migrate(tmp_path, source, target).count("DESTRUCTIVE") == 1
        assert target.run("SELECT * FROM t") == [["x", "y"]]


@pytest.mark.parametrize("key", ["LIST (a)", "LIST ((a + 0))"])
def test_a_partition_keeps_its_rows_when_its_bound_and_its_parent_change(postgres, tmp_path, key):
    if postgres.version < 12:
        pytest.skip("needs PostgreSQL 12")
    table = """CREATE TABLE t (a int) PARTITION BY {}; CREATE INDEX i ON t (a {});
        CREATE TABLE p PARTITION OF t FOR VALUES IN ({}); INSERT INTO t VALUES (1)"""
    with (
        postgres.scratch(table.format(key, "DESC", "1, 2")) as source,
        postgres.scratch(table.format("LIST (a)", "", "1")) as target,
    ):
        migrate(tmp_path, source, target)
        assert target.run("SELECT * FROM t") == [["1"]]


def test_the_schema_itself_counts_only_under_the_same_name(postgres, tmp_path):
    if not postgres.has_extension("pg_trgm"):
        pytest.skip("needs pg_trgm")
    own = """CREATE EXTENSION pg_trgm; COMMENT ON SCHEMA public IS 'ours';
        REVOKE ALL ON SCHEMA public FROM PUBLIC; GRANT CREATE ON SCHEMA public TO PUBLIC"""
    with postgres.scratch(own) as source, postgres.scratch() as target:
        migrate(tmp_path, source, target)
        source.run("CREATE SCHEMA empty")
        with serve(source.env) as client:
            sql = client.ok("kb_diff", source="empty", target="public", format="sql")
    assert sql == "-- Not compared: the extensions pg_trgm"


def test_what_is_not_compared_is_named_and_credentials_are_masked(postgres):
    odd = """CREATE SCHEMA empty; CREATE OPERATOR === (leftarg = int, rightarg = int, procedure = int4eq);
        CREATE FUNCTION link() RETURNS text LANGUAGE sql AS $$SELECT text 'host=a password=hunter2'$$;
        CREATE TABLE empty."a\nDROP TABLE b; --" (c text DEFAULT 'postgres://u:hunter2@h/d')"""
    with postgres.scratch(odd) as database, serve(database.env) as client:
        sql = client.ok("kb_diff", source="public", target="empty", format="sql")
        texts = [sql, client.ok("kb_diff", source="empty", target="public")]
        texts += [client.ok("kb_describe_table", table="link", format="ddl")]
        database.run(sql)
    assert "-- Not compared: operator public.===(integer,integer)" in sql
    assert "-- Check: a credential in this is masked" in sql
    assert "hunter2" not in "".join(texts)


def test_a_migration_is_never_cut_short(postgres, tmp_path, older):
    with (
        postgres.scratch() as empty,
        serve_both(tmp_path, older.url, empty.url, CHARACTER_LIMIT="900") as client,
    ):
        assert "CHARACTER_LIMIT=" in client.error("kb_diff", **SIDES, format="sql")
        assert "Databases: dev, prod. Snapshots: none" in client.error(
            "kb_diff", source="../x", target="public"
        )


def test_rows_are_compared_whatever_their_order_and_the_settings(postgres, tmp_path):
    tables = """CREATE TABLE same (t timestamptz, f float8, b bytea, i interval, j json, m money);
        CREATE TABLE other (a text); CREATE TABLE fewer (a int);"""
    rows = ["('2020-01-01 00:00+00', 0.1, 'ab', '1 day', '{}', 1)", "(NULL, NULL, NULL, NULL, NULL, NULL)"]
    with postgres.scratch(tables) as one, postgres.scratch(tables) as two:
        one.run(f"INSERT INTO same VALUES {','.join(rows)}; INSERT INTO other VALUES ('')")
        two.run(f"INSERT INTO same VALUES {','.join(rows[::-1])}; INSERT INTO other VALUES (NULL)")
        one.run("INSERT INTO fewer VALUES (1), (1)")
        for setting in "timezone = 'CST-8'", "bytea_output = escape", "intervalstyle = iso_8601":
            two.run(f"ALTER DATABASE {two.name} SET {setting}")
        with serve_both(tmp_path, one.url, two.url) as client:
            text = client.ok("kb_diff", **SIDES, data=True)
    assert "Rows of fewer differ: 2 in source, 0 in target" in text
    assert "Rows of other differ: 1 in source, 1 in target; checksums" in text
    assert "Equal rows and checksums: 1 tables, 2 rows." in text


def test_a_snapshot_says_what_changed_since(postgres, tmp_path):
    with postgres.scratch(script("older", postgres)) as database:
        env, before = database.env | WHOLE | {"STATE_DIR": str(tmp_path)}, dump(database)

        def snapshot(name):
            return subprocess.run([*COMMAND, "snapshot", name], env=env, capture_output=True, text=True)

        assert snapshot("monday").returncode == 0
        assert "letters, digits" in snapshot("../monday").stderr
        assert "is a schema" in snapshot("public").stderr
        path = tmp_path / "snapshots/monday.json"
        assert path.stat().st_mode & 0o777 == 0o600
        with serve(env) as client:
            assert client.ok("kb_diff", source="public", target="monday") == SAME
            database.run("ALTER TABLE orders ADD extra int; DROP VIEW totals")
            assert client.ok("kb_diff", source="public", target="monday").split("\n")[1:] == [
                "+ column orders.extra: integer",
                "- view totals: buyer_id, tax",
            ]
            database.run(client.ok("kb_diff", source="monday", target="public", format="sql"))
            assert dump(database) == before
            assert "holds no rows" in client.error("kb_diff", source="public", target="monday", data=True)
            for content, said in (json.dumps({"version": 2}), "format 2"), ('{"vers', "damaged"):
                path.write_text(content)
                assert said in client.error("kb_diff", source="public", target="monday")
