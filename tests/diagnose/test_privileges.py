"""The reply is read back as text, and compared with what the server itself answers."""

import random
import re
import secrets
from contextlib import contextmanager

import pytest

from tests.support.client import serve
from tests.support.kingbase import EDITIONS, kingbase

RIGHTS = ("SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE")
TABLES = ("hr.staff", "hr.pay", "hr.seen", "shop.orders", "shop.items")
COLUMNS = ("a", "b", "c")
SCHEMA = """
CREATE SCHEMA hr; CREATE SCHEMA shop;
CREATE TABLE hr.staff (a int, gone int, b int, c int); CREATE TABLE hr.pay (a int, b int, c int);
GRANT SELECT (gone) ON hr.staff TO PUBLIC; ALTER TABLE hr.staff DROP gone;
CREATE VIEW hr.seen AS TABLE hr.pay;
CREATE TABLE shop.orders (a int, b int, c int); CREATE TABLE shop.items (a int, b int, c int);
"""


@contextmanager
def with_roles(postgres, count):
    roles = [f"r{secrets.token_hex(4)}_{number}" for number in range(count)]
    postgres.run(
        "".join(f"CREATE ROLE {role} {'NO' * (at % 3 == 2)}INHERIT;" for at, role in enumerate(roles))
    )
    try:
        with postgres.scratch(SCHEMA) as database:
            yield database, roles
    finally:
        postgres.run(f"DROP ROLE {', '.join(roles)}")


def random_grants(chance, roles, has_data_roles):
    for at, role in enumerate(roles):
        yield from (f"GRANT {role} TO {member}" for member in roles[at + 1 :] if chance.random() < 0.25)
    yield f"ALTER TABLE {chance.choice(TABLES)} OWNER TO {chance.choice(roles)}"
    yield f"GRANT USAGE ON SCHEMA hr TO {chance.choice(roles)}; GRANT USAGE ON SCHEMA shop TO PUBLIC"
    yield f"GRANT SELECT ON ALL TABLES IN SCHEMA shop TO {chance.choice(roles)}"
    if has_data_roles:
        yield f"GRANT pg_{chance.choice(['read', 'write'])}_all_data TO {chance.choice(roles[3:])}"
    for _ in range(14):
        right = chance.choice(RIGHTS)
        columns = f"({chance.choice(COLUMNS)})" if right in RIGHTS[:3] and chance.random() < 0.6 else ""
        yield f"GRANT {right} {columns} ON {chance.choice(TABLES)} TO {chance.choice([*roles, 'PUBLIC'])}"


def section(text, heading):
    found = re.search(rf"^{heading}.*\n((?:- .*\n?)+)", text, re.MULTILINE)
    return [line[2:].split(": ") for line in found[1].splitlines()] if found else []


def claimed(text, roles):
    """(role, table, column, right) for all that the reply allows without SET ROLE."""
    heirs = {role: members.split(", ") for role, members in section(text, "Members")}
    for role, rest in section(text, "Granted"):
        rights, listed = re.split(" on | of ", rest)
        rights = re.findall(r"(\w+)(?: \((.*?)\))?", ", ".join(RIGHTS) if rights == "owner" else rights)
        tables = [table for table in TABLES if {table, table.split(".")[0] + ".*"} & {*listed.split(", ")}]
        for holder in roles if role.startswith("PUBLIC") else {role, *heirs.get(role, ())} & {*roles}:
            for right, columns in rights:
                for column in columns.split(", ") if columns else COLUMNS:
                    yield from ((holder, table, column, right) for table in tables)


@pytest.mark.parametrize("seed", range(4))
def test_the_reply_agrees_with_the_server(postgres, seed):
    with with_roles(postgres, 7) as (database, roles):
        has_data_roles = database.value("SELECT count(*) FROM pg_roles WHERE rolname = 'pg_read_all_data'")
        database.run(";".join(random_grants(random.Random(seed), roles, int(has_data_roles))))
        with serve(database.env) as client:
            text = client.ok("kb_diagnose", check="privileges")
            allowed = client.rows(
                f"""SELECT r, t, c, p FROM unnest(ARRAY{roles}) r, unnest(ARRAY{list(TABLES)}) t,
                  unnest(ARRAY{list(COLUMNS)}) c, unnest(ARRAY{list(RIGHTS)}) p
                WHERE CASE WHEN p IN ('DELETE', 'TRUNCATE') THEN has_table_privilege(r, t, p)
                  ELSE has_column_privilege(r, t, c, p) END"""
            )
            usable = client.rows(
                f"SELECT r FROM unnest(ARRAY{roles}) r WHERE has_schema_privilege(r, 'hr', 'USAGE')"
            )
        assert set(claimed(text, roles)) == set(map(tuple, allowed)) != set()
        in_hr = {role for role, table, *_ in allowed if table.startswith("hr.")}
        shut_out = dict(section(text, "Without USAGE")).get("hr", "").split(", ")
        assert {*shut_out} & {*roles} == in_hr - {role for (role,) in usable}


def test_set_role_row_security_and_narrowing(postgres):
    with with_roles(postgres, 3) as (database, (group, boss, clerk)):
        database.run(
            f"""GRANT USAGE ON SCHEMA hr, shop TO PUBLIC;
            GRANT SELECT ON ALL TABLES IN SCHEMA hr, shop TO {group};
            ALTER ROLE {boss} SUPERUSER; GRANT {group}, {boss} TO {clerk};
            ALTER TABLE hr.pay ENABLE ROW LEVEL SECURITY"""
        )
        with serve(database.env) as client:
            text = client.ok("kb_diagnose", check="privileges")
            assert boss in text.splitlines()[0]
            assert f"- {group}: SELECT on hr.*, shop.*" in text
            assert all(f"- {role}, after SET ROLE: {clerk}" in text for role in (group, boss))
            assert text.endswith("Row security limits the rows of: hr.pay")
            narrowed = client.ok("kb_diagnose", check="privileges", sql="SELECT * FROM hr.staff, ORDERS")
            assert f"- {group}: SELECT on hr.staff, shop.orders\n" in narrowed
            assert "hr.pay" not in narrowed
            assert "should name" in client.error("kb_diagnose", check="privileges", sql="SELECT 1")
            assert "hr.staff" in client.error("kb_diagnose", check="privileges", sql="TABLE staf")


@pytest.mark.parametrize("edition", EDITIONS)
def test_on_kingbase(postgres, edition):
    script = "CREATE TABLE staff (a int, b int); GRANT SELECT, UPDATE (b) ON staff TO PUBLIC"
    with kingbase(postgres, EDITIONS[edition], script) as stand_in, serve(stand_in.database.env) as client:
        text = client.ok("kb_diagnose", check="privileges")
        assert "- public (every role): select, update (b) on public.staff" in text.lower()


def test_sqlite_says_that_it_has_no_accounts(tmp_path):
    (path := tmp_path / "empty.db").touch()
    with serve({"DB_URL": f"sqlite:///{path}"}) as client:
        assert "no accounts" in client.ok("kb_diagnose", check="privileges")
