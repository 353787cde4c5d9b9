"""What a call's session is like: its search path, its limits, and that it leaves nothing behind."""

import time
from contextlib import contextmanager

import pytest

from tests.support.client import eventually, read_table, serve
from tests.support.pgbouncer import pgbouncer
from tests.support.wire import Relay

WRITER = {"ACCESS_MODE": "admin", "SKIP_CONFIRM": "true"}
TABLES = """
CREATE SCHEMA a; CREATE SCHEMA b; CREATE SCHEMA other;
CREATE TABLE t (place text); INSERT INTO t VALUES ('public');
CREATE TABLE b.t (place text); INSERT INTO b.t VALUES ('b');
CREATE TABLE other.t (place text); INSERT INTO other.t VALUES ('other');
"""


@pytest.fixture
def db(postgres):
    with postgres.scratch(TABLES) as database:
        yield database


@pytest.fixture(params=["direct", "pooled"])
def route(request, tmp_path):
    @contextmanager
    def direct(database):
        yield database

    return direct if request.param == "direct" else lambda database: pgbouncer(database, tmp_path)


def configure(db, setting):
    db.run(f"ALTER DATABASE {db.name} SET {setting}")


@pytest.mark.parametrize(("env", "arguments"), [({}, {"schema": "public"}), ({"DB_SCHEMA": "public"}, {})])
def test_a_schema_goes_in_front_of_the_servers_path(db, env, arguments):
    if not db.has_extension("citext"):
        pytest.skip("needs citext")
    db.run("CREATE EXTENSION citext SCHEMA a; CREATE TABLE u AS SELECT a.citext 'Ann@X.org' AS email")
    configure(db, "search_path = b, a, public")
    with serve(db.env | WRITER | env) as client:
        assert client.rows("SELECT count(*) FROM u WHERE email = 'ann@x.org'", **arguments) == [["1"]]
        assert client.rows("TABLE t", **arguments) == [["public"]]
        assert "(1 row)" in client.ok("kb_table_data", table="u", where="email = 'ann@x.org'", **arguments)
        assert "DELETE 1" in client.ok(
            "kb_execute", sql="DELETE FROM u WHERE email = 'ANN@x.org'", **arguments
        )


@pytest.mark.parametrize("listed", ["a,b", 'A, gone, "b"', "$user,a,b"])
def test_every_schema_of_a_list_is_searched(db, listed):
    with serve(db.env | WRITER | {"DB_SCHEMA": listed}) as client:
        assert client.rows("TABLE t") == client.rows("TABLE t", schema="a") == [["b"]]
        assert client.ok("kb_describe_table", table="t").startswith("table b.t")
        client.ok("kb_execute", sql="UPDATE t SET place = 'here'")
    assert db.run("TABLE b.t UNION ALL TABLE public.t") == [["here"], ["public"]]


def test_nothing_that_a_trigger_does_to_the_session_reaches_a_later_call(db, route):
    db.run("""
        CREATE TABLE fired (id int);
        CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
          SET search_path = other, public; SET timezone = 'Asia/Tokyo'; SET statement_timeout = 0;
          CREATE TEMP TABLE IF NOT EXISTS t (place text); PERFORM pg_advisory_lock(7);
          EXECUTE 'DEALLOCATE ALL'; EXECUTE 'PREPARE mine AS SELECT 1'; LISTEN news; RETURN NULL; END$$;
        CREATE TRIGGER meddle AFTER INSERT ON fired FOR EACH ROW EXECUTE PROCEDURE meddle()""")
    state = """SELECT place, current_setting('timezone'), current_setting('statement_timeout'),
        (SELECT count(*) FROM pg_listening_channels()) FROM t"""
    with route(db) as through, serve(through.env | WRITER | {"DB_POOL_SIZE": "1"}) as client:
        before = client.rows(state)
        for ending in "", "; SELECT 1 / (SELECT 0)":
            client.call("kb_execute", sql="INSERT INTO fired VALUES (1)" + ending)
            assert client.rows(state) == before
            eventually(lambda: db.value("SELECT pg_try_advisory_lock(7)") == "t")
    assert db.value("SELECT count(*) FROM fired") == "1"


def test_a_lock_that_a_view_takes_ends_with_the_read(db):
    db.run("CREATE VIEW locking AS SELECT pg_try_advisory_lock(8)")
    with serve(db.env) as client:
        assert client.rows("TABLE locking") == [["t"]]
        assert db.value("SELECT pg_try_advisory_lock(8)") == "t"


def test_a_value_that_is_shown_finds_its_row(db, route):
    db.run("CREATE TABLE v AS SELECT 0.1::float8 + 0.2::float8 AS x, timestamptz '2026-03-04 12:00+08' AS at")
    for setting in "extra_float_digits = 0", "datestyle = 'SQL, DMY'", "timezone = 'Asia/Shanghai'":
        configure(db, setting)
    with route(db) as through, serve(through.env | WRITER) as client:
        [shown] = client.rows("TABLE v")
        assert client.rows("SELECT count(*) FROM v WHERE x = $1 AND at = $2", params=shown) == [["1"]]
        assert client.rows("SELECT date '04/03/2026'") == [["2026-03-04"]]
        assert read_table(client.ok("kb_execute", sql="DELETE FROM v RETURNING *"))[1:] == [shown]


def test_the_lower_limit_wins(db, route):
    configure(db, "statement_timeout = 300")
    configure(db, "lock_timeout = '1h'")
    limits = "SELECT current_setting('statement_timeout'), current_setting('lock_timeout')"
    with route(db) as through, serve(through.env | WRITER) as client:
        assert client.rows(limits) == [["300ms", "3s"]]
        assert "account's statement_timeout of 300 ms" in client.error("kb_query", sql="SELECT pg_sleep(5)")
        assert "57014" in client.error("kb_execute_ddl", sql="CREATE TABLE slow AS SELECT pg_sleep(5)::text")


def test_the_database_ends_a_preview_whose_link_went_silent(db, monkeypatch):
    monkeypatch.setattr("kingbase_mcp.engines.postgres.wire.session.ABANDONED_MS", 300)

    class Fails(Relay):
        def carry(self, data, target, client):
            super().carry(data, target, client)
            if b"\0UPDATE t" in data:
                self.silence()

    waiting = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND mode = 'RowExclusiveLock'"
    with Fails(db) as relay, serve(relay.database.env | {"ACCESS_MODE": "full"}) as client:
        call = client.start("kb_execute", sql="UPDATE t SET place = 'x'")
        eventually(lambda: relay.silenced)
        time.sleep(0.1)
        db.run("SET lock_timeout = '10s'; UPDATE t SET place = 'the application'")
        assert db.value(waiting) == "0"
        call.cancel()


def test_reads_behind_a_lock_name_it_and_leave_room_for_a_diagnosis(db):
    env = db.env | {"DB_POOL_SIZE": "2", "LOCK_TIMEOUT_MS": "2000"}
    with db.connect() as other, serve(env) as client:
        [[pid]] = other.run("SELECT pg_backend_pid()")
        other.run("BEGIN; ALTER TABLE t ADD z int")
        reads = [client.start("kb_query", sql="TABLE t") for _ in range(2)]
        eventually(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == "2")
        assert "2 waiting for a lock" in client.ok("kb_diagnose", check="activity")
        for read in reads:
            assert f"LOCK_TIMEOUT_MS: pid {pid} has locked t." in read.result(15).text


def test_temporary_files_are_capped_where_the_account_may(db):
    sort = "SELECT md5(g::text) FROM generate_series(1, 200000) g ORDER BY 1"
    with serve(db.env | {"TEMP_FILE_LIMIT_MB": "1"}) as client:
        assert "TEMP_FILE_LIMIT_MB" in client.error("kb_query", sql=sort, limit=5)
    with db.account() as plain, serve(plain.env | {"TEMP_FILE_LIMIT_MB": "1"}) as client:
        assert len(client.rows(sort, limit=5)) == 5


def test_notices_are_shown_masked_and_within_the_budget(db):
    db.run("""CREATE FUNCTION chatty(n int) RETURNS int LANGUAGE plpgsql AS $$BEGIN
        FOR i IN 1..n LOOP RAISE NOTICE E'step %\\n|x|', i; END LOOP;
        RAISE WARNING 'host=a password=hunter2'; RETURN 1 / n; END$$""")
    with serve(db.env | WRITER | {"CHARACTER_LIMIT": "900"}) as client:
        assert "already exists, skipping" in client.ok(
            "kb_execute_ddl", sql="CREATE TABLE IF NOT EXISTS t ()"
        )
        for form in "table", "json":
            text = client.ok(
                "kb_query", sql="SELECT chatty(5000), g FROM generate_series(1, 1) g", format=form
            )
            assert "WARNING: host=a password=********" in text and "left out" in text and "\n|x|" not in text
        assert "WARNING: host=a password=********" in client.error("kb_query", sql="SELECT chatty(0)")
    with serve(db.env | {"ACCESS_MODE": "full"}) as client:
        assert "step 1" in client.ok("kb_execute", sql="UPDATE t SET place = chatty(1)")


@pytest.mark.parametrize(
    ("sql", "params", "value"),
    [
        ("SELECT 2 = ANY($1)", [[1, 2]], "t"),
        ("SELECT 2 = ANY($1)", ["[1, 2.0]"], "t"),
        ("SELECT 2 = ANY($1)", [[]], "f"),
        ("SELECT $1::text[]", [['a"b', None, "NULL", "\\"]], r'{"a\"b",NULL,"NULL","\\"}'),
        ("SELECT $1::int[]", [[[1, 2], [3, 4]]], "{{1,2},{3,4}}"),
        ("SELECT $1::int[]", ["[0:1]={1,2}"], "[0:1]={1,2}"),
        ("SELECT ($1::jsonb[])[2]", [[{"a": 1}, ["x"]]], '["x"]'),
        ("SELECT $1::jsonb", [[1, {"a": "中"}]], '[1, {"a": "中"}]'),
        ("SELECT $1::jsonb", '[{"a": 1.2345678901234567890}]', '{"a": 1.2345678901234567890}'),
        ("SELECT $1::text", ["[1, 2]"], "[1, 2]"),
        ("SELECT $1::int4range", ["[1,2]"], "[1,3)"),
        ("SELECT $1::int", [5.0], "5"),
    ],
)
def test_json_values_are_taken_as_the_placeholder_needs_them(database, sql, params, value):
    with serve(database.env) as client:
        assert client.rows(sql, params=params) == [[value]]


def test_a_write_takes_an_array_too(db):
    with serve(db.env | {"ACCESS_MODE": "full"}) as client:
        arguments = {"sql": "DELETE FROM t WHERE place = ANY($1)", "params": [["x", "public"]]}
        assert "1 deleted" in client.ok("kb_execute", **arguments)
        assert "Committed: DELETE 1" in client.ok("kb_execute", **arguments, confirmed=True)


@pytest.mark.parametrize(
    ("encoding", "codec", "bad"), [("SQL_ASCII", "utf-8", "b6a9b5a5"), ("EUC_CN", "gbk", "aaa1")]
)
def test_a_comment_that_cannot_be_converted_hides_nothing_else(postgres, encoding, codec, bad):
    with postgres.scratch(
        options=f"TEMPLATE template0 ENCODING '{encoding}' LC_COLLATE 'C' LC_CTYPE 'C'"
    ) as db:
        db.run(f"""CREATE TABLE orders (id int); CREATE TABLE other (id int);
            DO $$BEGIN EXECUTE format('ALTER TABLE other RENAME TO %I',
              convert_from(decode('{"客户".encode(codec).hex()}', 'hex'), '{encoding}'));
            EXECUTE format('COMMENT ON TABLE orders IS %L',
              'sales ' || convert_from(decode('{bad}', 'hex'), '{encoding}')); END$$""")
        with serve(db.env) as client:
            listed = client.ok("kb_list_tables")
            assert "客户" in listed and "sales \ufffd" in listed
            assert "sales \ufffd" in client.ok("kb_search", query="orders")
            assert "public.客户" in client.ok("kb_describe_table", table="orders, 客户")


def test_params_sent_as_text_have_the_limit_of_a_message(database):
    with serve(database.env) as client:
        assert "200,000 JSON values" in client.error("kb_query", sql="SELECT 1", params=str([[0] * 300_000]))
