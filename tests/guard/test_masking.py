import pytest

from kingbase_mcp.sql.redaction import mask_secrets
from tests.support.client import serve

SECRET = "hunter2"


@pytest.mark.parametrize(
    "text",
    [
        "host=a password=hunter2 port=1",
        "host=a password = hunter2",
        r"password='a \' hunter2'",
        "{host=a,password=hunter2}",
        '{"password=a hunter2",host=a}',
        'ldapbindpasswd="a hunter2"',
        "ALTER ROLE ann SET app.password=hunter2",
        "UPDATE users SET password=E'hunter2'",
        "PGPASSWORD=hunter2 psql",
        "postgresql://ann:a@hunter2@db/app",
        "ALTER ROLE ann PASSWORD 'it''s hunter2'",
        "alter role ann password'hunter2'",
        "CREATE USER ann ENCRYPTED PASSWORD $x$hunter2$x$",
        "CREATE USER ann PASSWORD E'a\\'hunter2",
        "CREATE USER ann IDENTIFIED BY hunter2",
        "EXECUTE 'ALTER ROLE ann PASSWORD ''hunter2'''",
        "dblink('host=a password=''a hunter2''', 'SELECT 1')",
        "OPTIONS (user 'ann', \"password\" 'hunter2')",
        "SCRAM-SHA-256$4096:c2FsdA==$hunter2:a2V5",
    ],
)
def test_is_masked(text):
    for cut in range(len(text) + 1):
        assert SECRET[:3] not in mask_secrets(text[:cut])
        assert SECRET[:3] not in mask_secrets(text[:cut] + "...")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT password FROM users WHERE password=$1 OR password = crypt(a, b)",
        "UPDATE users u SET password=given WHERE u.password=old AND password=crypt(a, b)",
        "SELECT 'password', 'secret' AS kind",
        'password authentication failed for user "ann"',
        "password_encryption=md5",
        "https://example.org:8080/a@b",
    ],
)
def test_is_left_alone(text):
    assert mask_secrets(text) == text


@pytest.fixture(scope="module")
def leaky(postgres):
    script = f"""
        CREATE FOREIGN DATA WRAPPER lax;
        CREATE SERVER far FOREIGN DATA WRAPPER lax OPTIONS (password '{SECRET}');
        CREATE FUNCTION link() RETURNS text LANGUAGE sql AS $$SELECT current_setting('app.link')$$;
        CREATE FUNCTION tenant() RETURNS text LANGUAGE sql AS $$SELECT current_setting('app.tenant', true)$$;
        CREATE FUNCTION far() RETURNS text LANGUAGE sql AS $$SELECT text 'host=a password={SECRET}'$$;
        CREATE VIEW remote AS SELECT text 'host=a password={SECRET}';
        CREATE TABLE notes AS SELECT text 'password={SECRET}' AS note, 1 AS show;
    """
    with postgres.scratch(script) as database:
        database.run(f"ALTER DATABASE {database.name} SET app.link = 'host=a password={SECRET}'")
        database.run(f"ALTER DATABASE {database.name} SET app.jwt_secret = '{SECRET}'")
        with serve(database.env) as session:
            yield session


@pytest.mark.parametrize(
    "sql",
    [
        "SHOW app.link",
        "SHOW app.jwt_secret",
        "SELECT link()",
        "SELECT * FROM information_schema.routines WHERE routine_name = 'far'",
        "SELECT * FROM information_schema.views WHERE table_name = 'remote'",
        "SELECT note IS NULL, current_setting('app.link') FROM notes",
        "SELECT show, current_setting('app.link') FROM notes",
        "SELECT s.srvoptions FROM notes, pg_foreign_server s",
        "SELECT current_setting('app.link')::int",
        "SELECT s.* FROM pg_db_role_setting s",
        "SELECT srvoptions FROM pg_foreign_server",
        "SELECT * FROM information_schema.foreign_server_options",
        f"SELECT query FROM pg_stat_activity WHERE pid = pg_backend_pid() /* PASSWORD '{SECRET}' */",
    ],
)
def test_does_not_leave_the_server(leaky, sql):
    text = leaky.call("kb_query", sql=sql).text
    assert "********" in text
    assert SECRET not in text


@pytest.mark.parametrize("name", ["far", "remote"])
def test_a_definition_is_masked(leaky, name):
    assert "host=a password=********'" in leaky.ok("kb_describe_table", table=name)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT note FROM notes",
        "SELECT lower(note) FROM notes n WHERE show = 1 AND n.show = 1 ORDER BY show",
        "SELECT lower(note) FROM notes WHERE tenant() IS NULL AND current_setting('TimeZone') > ''",
        "SELECT note FROM notes JOIN pg_roles ON rolname = current_user",
    ],
)
def test_a_users_own_data_stays_exact(leaky, sql):
    assert leaky.rows(sql) == [[f"password={SECRET}"]]


def test_a_column_is_not_masked_for_its_name(leaky):
    assert leaky.rows("SELECT 'a' AS secret WHERE current_setting('app.link') <> ''") == [["a"]]


def test_statistics_do_not_give_away_password_hashes(lab, superuser):
    with lab.account():
        lab.run("ANALYZE pg_authid")
        hashed = lab.value("SELECT rolpassword FROM pg_authid WHERE rolname = current_user")
        text = superuser.ok("kb_query", sql="SELECT * FROM pg_stats WHERE attname = 'rolpassword'")
        reversed_hashes = "SELECT reverse(histogram_bounds::text) FROM pg_stats"
        assert "holds a credential" in superuser.error("kb_query", sql=reversed_hashes)
    assert "********" in text
    assert hashed[-20:] not in text
