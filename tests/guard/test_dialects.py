"""The guard alone, told that the server reads SQL as KingbaseES does. The catalog is PostgreSQL's."""

import pytest

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.postgres.guard.guard import Guard
from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.syntax import Syntax

ORACLE = Syntax("oracle", kingbase=True)
MYSQL = Syntax("mysql", kingbase=True, double_quoted_names=False, backtick_names=True)
SQLSERVER = Syntax("sqlserver", kingbase=True)
V8R3 = Syntax(kingbase=True, backtick_names=True, folds_to_upper=True)


class Amended:
    def __init__(self, original, **changes):
        self.original = original
        vars(self).update(changes)

    def __getattr__(self, name):
        return getattr(self.original, name)


@pytest.fixture
def check(guard):
    def checked(syntax, sql, allowed=()):
        async def dialect():
            return Amended(await guard.database.dialect(), syntax=syntax)

        settings = Amended(guard.database.settings, allow_functions=allowed)
        database = Amended(guard.database, dialect=dialect, settings=settings)
        return guard.run(Guard(database).check(sql, (), None))

    return checked


@pytest.mark.parametrize(
    ("syntax", "sql"),
    [
        (
            ORACLE,
            "SELECT nvl(a, 0), listagg(b, ',') WITHIN GROUP (ORDER BY b), sysdate FROM t WHERE ROWNUM < 3",
        ),
        (ORACLE, "SELECT level FROM t, u WHERE t.a = u.a(+) START WITH a IS NULL CONNECT BY PRIOR a = b"),
        (ORACLE, "SELECT q'[it's; DELETE FROM t]', dbms_lob.substr(a, 1), dbms_random.value FROM dual"),
        (
            MYSQL,
            "SELECT `delete`, \"drop\", a #> '{b}', 'a\\\\' FROM t # it's in pg_authid\nLIMIT 1, 2",
        ),
        (SQLSERVER, "SELECT TOP 3 [Last Update Date], getdate() FROM #t"),
        (V8R3, "SELECT twice(1), `a` FROM sys_class"),
    ],
)
def test_ordinary_sql_is_a_read(check, syntax, sql):
    assert check(syntax, sql).level is Mode.READONLY


@pytest.mark.parametrize(
    ("syntax", "sql", "level"),
    [
        (ORACLE, "SELECT counter.nextval FROM dual", Mode.READWRITE),
        (ORACLE, "SELECT add_one FROM dual", Mode.READWRITE),
        (ORACLE, "SELECT public.wipe_later FROM dual", Mode.FULL),
        (V8R3, "SELECT wipe_later()", Mode.FULL),
        (ORACLE, "BEGIN NULL; END;", Mode.ADMIN),
    ],
)
def test_level(check, syntax, sql, level):
    assert check(syntax, sql).level is level


def test_the_operator_can_allow_a_member_of_a_package(check):
    checked = check(ORACLE, "SELECT UTL_INADDR.get_host_name FROM dual", ["utl_inaddr.get_host_name"])
    assert (checked.level, checked.escapes) == (Mode.READONLY, True)


def test_an_autonomous_transaction_escapes(lab, check):
    lab.run("""SET check_function_bodies = off; CREATE FUNCTION autonomous() RETURNS int LANGUAGE plpgsql
        AS 'DECLARE PRAGMA AUTONOMOUS_TRANSACTION; BEGIN RETURN 1; END'""")
    checked = check(ORACLE, "SELECT autonomous()")
    assert (checked.level, checked.escapes) == (Mode.ADMIN, True)


@pytest.mark.parametrize(
    ("syntax", "sql", "reason"),
    [
        (ORACLE, "SELECT utl_http.request('a') FROM dual", "package"),
        (ORACLE, "SELECT 1 FROM t START WITH pg_read_file('a') = a CONNECT BY a", "reaches files"),
        (ORACLE, "BEGIN EXECUTE IMMEDIATE 'SELECT pg_read_file(1)'; END;", "reaches files"),
        (V8R3, "SELECT * FROM SYS_CATALOG.SYS_AUTHID", "credentials"),
        (MYSQL, "SELECT `PG_Read_File`('a')", "reaches files"),
        (SQLSERVER, "SELECT [pg_read_file]('a')", "reaches files"),
        (MYSQL, "SELECT 1 # length(pg_read_file('a'))", "two ways"),
        (MYSQL, "SELECT 'a\\', ', pg_read_file($$a$$) -- '", "two ways"),
        (ORACLE, "SELECT q'[', pg_read_file('a'), ']'", "two ways"),
        (Syntax(kingbase=True, nested_comments=False), "SELECT /* /* */ ' */ wipe() -- '", "two ways"),
    ],
)
def test_is_refused(check, syntax, sql, reason):
    with pytest.raises(Refusal, match=reason):
        check(syntax, sql)
