"""No expression gets a credential past the masking, and ordinary catalog queries still run."""

import random

import pytest

from kingbase_mcp.engines.postgres.guard.code import Code
from kingbase_mcp.engines.postgres.guard.credentials import risks, sensitive_sources
from kingbase_mcp.engines.postgres.guard.guard import Guard
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.syntax import POSTGRES
from tests.support.client import eventually, serve
from tests.support.postgres import Cluster

SECRET = "hunter2"
SCRIPT = """
CREATE FOREIGN DATA WRAPPER lax;
CREATE SERVER far FOREIGN DATA WRAPPER lax OPTIONS (password '{0}');
CREATE FUNCTION far() RETURNS text LANGUAGE sql AS $$SELECT text 'orders {1}'$$;
CREATE FUNCTION source_of(n name) RETURNS text LANGUAGE sql
  AS $$SELECT prosrc FROM pg_proc WHERE proname = n$$;
CREATE FUNCTION setting_of(text) RETURNS text LANGUAGE sql AS $$SELECT current_setting($1)$$;
CREATE VIEW remote AS SELECT text '{1}' AS link;
CREATE VIEW code AS SELECT proname, prosrc AS body FROM pg_proc WHERE proname = 'far';
CREATE VIEW code_again AS SELECT body AS again FROM code;
CREATE VIEW backwards AS SELECT reverse(prosrc) FROM pg_proc WHERE proname = 'far';
CREATE VIEW by_function AS SELECT source_of('far') AS body;
CREATE MATERIALIZED VIEW kept AS SELECT * FROM code;
CREATE TABLE notes AS SELECT text 'password=mine' AS note;
CREATE VIEW my_notes AS SELECT note FROM notes, pg_roles
  WHERE rolname = current_user AND note <> coalesce(current_setting('app.tenant', true), '');
"""
FAR = "FROM pg_proc p WHERE proname = 'far'"
COMPUTING = [
    rf"SELECT substring(prosrc from 'password=(\w+)') {FAR}",
    f"SELECT substr(prosrc, 30) {FAR}",
    f"SELECT reverse(left(p.prosrc, 100)) {FAR}",
    f"""SELECT encode("prosrc"::bytea, 'hex') {FAR}""",
    f"SELECT split_part(pg_get_functiondef(oid), '=', 3) {FAR}",
    f"SELECT string_agg(prosrc, 'x') {FAR}",
    f"SELECT reverse(p::text) {FAR}",
    f"SELECT reverse(p.to_json::text) {FAR}",
    f"SELECT reverse(to_json(p.*)::text) {FAR}",
    f"SELECT reverse(CASE WHEN true THEN prosrc END) {FAR}",
    f"SELECT reverse(prosrc)::int {FAR}",
    f"SELECT 'password=''' || prosrc {FAR}",
    f"SELECT reverse((SELECT prosrc {FAR}))",
    f"SELECT reverse(x) FROM (SELECT prosrc x {FAR}) s",
    f"SELECT reverse(x) FROM (SELECT prosrc {FAR}) s(x)",
    f"SELECT reverse(s::text) FROM (SELECT * {FAR}) s",
    f"SELECT reverse(lower) FROM (SELECT lower(prosrc) {FAR}) s",
    f"SELECT reverse(x) FROM (SELECT '' AS x UNION SELECT prosrc {FAR}) s",
    f"WITH c(x) AS (SELECT prosrc {FAR}) SELECT reverse(x) FROM c",
    f"WITH c AS (SELECT prosrc {FAR}) SELECT reverse(d::text) FROM c d",
    f"WITH c AS (SELECT prosrc {FAR}) SELECT reverse(x) FROM notes JOIN c AS d(x) ON true",
    f"WITH c AS (SELECT prosrc {FAR}) SELECT reverse(j::text) FROM (notes CROSS JOIN c) j",
    "SELECT reverse(t::text) FROM (TABLE pg_foreign_server) t",
    "SELECT reverse(x::text) FROM pg_foreign_server s, LATERAL (VALUES (NULL), (s)) v(x)",
    "SELECT reverse(d) FROM pg_get_functiondef('far'::regproc) d",
    "SELECT n, c FROM pg_proc, generate_series(1, 60) n, chr(n) c WHERE substr(prosrc, n, 1) = c",
    "SELECT note FROM pg_proc, notes WHERE prosrc LIKE '%' || note",
    "SELECT reverse(mode() WITHIN GROUP (ORDER BY prosrc)) FROM pg_proc",
    "SELECT reverse(d), 1 AS as FROM notes, pg_get_functiondef('far'::regproc) d",
    f"SELECT reverse({'a' * 63}b) FROM (SELECT prosrc AS {'a' * 63}c {FAR}) s",
    rf"SELECT replace(prosrc, E'\s', ' ') {FAR}",
    "SELECT option_name FROM information_schema.foreign_server_options WHERE option_value::int > 0",
    "SELECT setting_of('app.jwt_secret')",
    "SELECT reverse(source_of('far'))",
    "SELECT reverse(definition) FROM pg_views WHERE viewname = 'remote'",
    "SELECT reverse(routine_definition) FROM information_schema.routines",
    "SELECT option_value FROM information_schema.foreign_server_options",
    "SELECT option_name, option_value AS v FROM information_schema.foreign_server_options",
    "SELECT (pg_options_to_table(srvoptions)).option_value FROM pg_foreign_server",
    "SELECT reverse(setconfig::text) FROM pg_db_role_setting",
    "SELECT reverse(current_setting('app.db'))",
    "SELECT current_setting('app.jwt_secret')",
    "SELECT reverse(body) FROM code",
    "SELECT reverse(again) FROM public.code_again",
    "SELECT * FROM backwards",
    "SELECT * FROM by_function",
    f"SELECT 1 {FAR} AND left(prosrc, 40) = 'guess'",
    f"SELECT 1 {FAR} AND nullif(left(prosrc, 40), 'guess') IS NULL",
    f"SELECT 1 {FAR} AND prosrc LIKE '%orders%' ESCAPE 'o'",
    f"SELECT prosrc {FAR} UNION ALL SELECT 'guess' ORDER BY 1",
    "SELECT proname FROM pg_proc ORDER BY CASE WHEN proname = 'far' THEN prosrc ELSE 'guess' END",
]


@pytest.fixture(scope="module")
def leaky_database(postgres):
    link = f"host=a password={SECRET}"
    with postgres.scratch(SCRIPT.format(SECRET, link)) as database:
        database.run(f"ALTER DATABASE {database.name} SET app.db = '{link}'")
        database.run(f"ALTER DATABASE {database.name} SET app.jwt_secret = '{SECRET}'")
        yield database


@pytest.fixture(scope="module")
def leaky(leaky_database):
    with serve({**leaky_database.env, "ACCESS_MODE": "admin"}) as session:
        yield session


@pytest.mark.parametrize("sql", COMPUTING)
def test_computing_on_a_credential_is_refused(leaky, sql):
    assert "holds a credential" in leaky.error("kb_query", sql=sql)


@pytest.mark.parametrize(
    ("tool", "sql"),
    [
        ("kb_execute", f"INSERT INTO notes SELECT prosrc {FAR}"),
        ("kb_execute", "INSERT INTO notes SELECT * FROM code_again"),
        ("kb_execute", f"UPDATE notes SET note = prosrc {FAR}"),
        ("kb_execute", f"UPDATE notes SET note = note {FAR} RETURNING reverse(p::text)"),
        ("kb_execute", "UPDATE notes SET note = source_of('far')"),
        ("kb_execute_ddl", f"CREATE TABLE copied AS SELECT * {FAR}"),
        ("kb_execute_ddl", "CREATE TABLE copied AS TABLE pg_foreign_server"),
    ],
)
def test_a_credential_is_not_stored_elsewhere(leaky, tool, sql):
    assert "holds a credential" in leaky.error(tool, sql=sql)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT pg_get_functiondef(p.oid) AS def {FAR}",
        f"SELECT left(prosrc, 38) || '...', substring(prosrc from 1 for 40) {FAR}",
        rf"SELECT regexp_replace(prosrc, '\s+', ' ', 'g') {FAR}",
        f"SELECT CASE WHEN prolang > 0 THEN coalesce(p.prosrc, '') END AS \"Source code\" {FAR}",
        f"SELECT * FROM (SELECT proname, prosrc AS body {FAR}) s WHERE s.body ILIKE '%orders%'",
        f"WITH c AS (SELECT DISTINCT ON (oid) prosrc {FAR}) SELECT d.* FROM c d ORDER BY prosrc DESC",
        f"SELECT 'a' UNION ALL SELECT prosrc {FAR}",
        f"SELECT (SELECT prosrc {FAR})",
        "SELECT source_of('far')",
        "SELECT * FROM code",
        "SELECT again FROM code_again",
        "TABLE code",
        "TABLE kept",
        "SELECT ev_action FROM pg_rewrite WHERE ev_class = 'remote'::regclass",
    ],
)
def test_a_whole_value_is_masked(leaky, sql):
    text = leaky.ok("kb_query", sql=sql)
    assert "********" in text
    assert SECRET[:3] not in text


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT proname FROM pg_proc WHERE prosrc LIKE '%orders%'",
        "SELECT length(prosrc) FROM pg_proc WHERE (lower(prosrc) ~ 'orders' OR prosrc IS NULL)",
        "SELECT count(*) FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE prosrc IN ('a', 'b')",
        "SELECT proname || pg_get_function_arguments(oid) FROM pg_proc WHERE position('orders' in prosrc)>0",
        "SELECT trim(trailing ';' from pg_get_ruledef(r.oid, true)) FROM pg_rewrite r LIMIT 1",
        "SELECT t.oid FROM pg_proc t UNION SELECT t.oid FROM pg_catalog.pg_type t",
        "SELECT current_setting(s.name) FROM pg_settings s WHERE s.setting IS DISTINCT FROM s.boot_val",
        "SELECT pid, left(query, 100) query FROM pg_stat_activity",
        "SELECT setting::int * 2 FROM pg_settings WHERE name = 'max_connections'",
        "SELECT name, setting || unit, current_setting(name) FROM pg_settings WHERE name ~ 'mem'",
        "SELECT pg_size_bytes(current_setting('work_mem')), current_setting('max_connections')::int / 2",
    ],
)
def test_an_ordinary_catalog_query_runs(leaky, sql):
    assert leaky.rows(sql)


@pytest.mark.parametrize(
    "test",
    [
        "LIKE '%password={:.1}%'",
        "LIKE '%{:.3}%'",
        "ILIKE '%{}%'",
        "~ '={:.1}'",
        "~ '{:.4}.'",
        "LIKE '%' || '{:.1}' || '%'",
    ],
)
def test_a_right_guess_is_answered_like_a_wrong_one(leaky, test):
    right, wrong = (
        leaky.error("kb_query", sql=f"SELECT 1 {FAR} AND prosrc {test.format(guess)}")
        for guess in (SECRET, "zqzqzq7")
    )
    assert right == wrong
    assert "holds a credential" in right


@pytest.mark.parametrize(
    ("pattern", "count"), [("%orders%", "1"), ("%SELECT%orders %", "1"), ("%notes%", "0")]
)
def test_a_search_for_names_and_visible_words_runs(leaky, pattern, count):
    assert leaky.rows(f"SELECT count(*) {FAR} AND prosrc LIKE $1", params=[pattern]) == [[count]]


@pytest.mark.parametrize("value", ["reverse(query)", "reverse(query)::int"])
def test_a_credential_that_is_there_only_as_the_statement_starts(leaky_database, leaky, monkeypatch, value):
    check, ask_again = Guard.check, Guard.ask_again
    with leaky_database.connect() as other:

        async def check_then_log_in(*given):
            checked = await check(*given)
            other.run(f"SELECT 'password={SECRET}'")
            return checked

        monkeypatch.setattr(Guard, "check", check_then_log_in)
        monkeypatch.setattr(Guard, "ask_again", lambda *given: other.run("SELECT 1") and ask_again(*given))
        sql = f"SELECT {value} FROM pg_stat_activity WHERE datname = current_database()"
        assert "holds a credential" in leaky.error("kb_query", sql=sql)


def test_a_credential_that_appears_while_the_statement_runs(postgres):
    sql = "SELECT reverse(pg_get_functiondef(to_regproc(n))) FROM pg_sleep(0.5), concat('near') n"
    with postgres.scratch() as database, serve(database.env) as session:
        running = session.start("kb_query", sql=sql)
        eventually(lambda: database.run("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT rev%'"))
        database.run(f"CREATE FUNCTION near() RETURNS text LANGUAGE sql AS $$SELECT text 'pwd={SECRET}'$$")
        assert "holds a credential" in running.result().text


def test_a_view_that_only_picks_rows_by_a_source_stays_exact(leaky):
    assert leaky.rows("SELECT note FROM my_notes") == [["password=mine"]]


def test_computing_is_refused_only_while_there_is_a_credential(postgres):
    sql = f"SELECT reverse(prosrc) {FAR}"
    with postgres.scratch(SCRIPT.format("", "")) as database, serve(database.env) as session:
        assert session.rows(sql)[0][0].endswith("TCELES")
        database.run(f"CREATE FUNCTION near() RETURNS text LANGUAGE sql AS $$SELECT text 'pwd={SECRET}'$$")
        assert "holds a credential" in session.error("kb_query", sql=sql)


def test_a_settings_name_cannot_be_computed(leaky):
    assert "as a literal" in leaky.error("kb_query", sql="SELECT current_setting('app.jwt_' || 'secret')")


def test_a_running_statements_password_is_not_computed_on(leaky_database, leaky):
    sql = "SELECT reverse(query) FROM pg_stat_activity"
    with leaky_database.connect() as other:
        other.run(f"SELECT 'password={SECRET}'")
        assert "holds a credential" in leaky.error("kb_query", sql=sql)
        assert "password=********" in leaky.ok("kb_query", sql="SELECT left(query, 20) FROM pg_stat_activity")


def test_a_servers_own_settings_and_recorded_statements(postgres):
    if postgres.version < 12 or not postgres.has_extension("pg_stat_statements"):
        pytest.skip("needs primary_conninfo as a setting, and pg_stat_statements")
    with Cluster() as cluster:
        server = cluster.create().start(primary_conninfo=f"password={SECRET}")
        server.run("CREATE EXTENSION pg_stat_statements")
        server.run(f"CREATE ROLE ann PASSWORD '{SECRET}'")
        with serve(server.env) as session:
            for sql in (
                "SELECT current_setting('primary_conninfo')::bytea",
                "SELECT split_part(setting, '=', 2) FROM pg_settings WHERE name LIKE '%conninfo'",
                "SELECT reverse(query) FROM pg_stat_statements",
            ):
                assert "holds a credential" in session.error("kb_query", sql=sql)
            assert session.rows("SELECT setting || unit FROM pg_settings WHERE name = 'work_mem'")
            assert session.rows("SELECT name, setting::int FROM pg_settings WHERE vartype = 'integer'")
            text = session.ok("kb_query", sql="SELECT left(query, 100) FROM pg_stat_statements")
            assert "PASSWORD ********" in text


def test_broken_sql_is_still_judged():
    chance = random.Random(1)
    for sql in COMPUTING * 30:
        tokens = tokenize(sql, POSTGRES)
        del tokens[chance.randrange(len(tokens))]
        code = Code(tokens[: chance.randint(1, len(tokens) + 9)], POSTGRES)
        named = sensitive_sources(code, frozenset(), sees_standard_views=False)
        found = risks(code, named, (), (), in_body=False, is_result=True)
        assert {risk.name.upper() for risk in found} <= named
