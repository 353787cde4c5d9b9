"""What a reply says besides its hits: doubts, the other tables, quoted values and shared columns."""

import sqlite3
from contextlib import closing

import pytest

from kingbase_mcp.search.question import quoted_values
from tests.support.client import serve

APPLICATION = """
CREATE TYPE mood AS ENUM ('Calm', 'it''s "odd"');
CREATE TABLE tenant (tenant_id int PRIMARY KEY);
CREATE TABLE country (id int PRIMARY KEY, label text, tenant_id int, shape box);
CREATE TABLE person (
  last_update date, id int PRIMARY KEY, country_id int, tenant_id int, del_flag char, m mood);
CREATE TABLE payment (id int PRIMARY KEY, person_id int, tenant_id int, way text);
CREATE TABLE t01 (f1 int);
COMMENT ON TABLE t01 IS '手机号码';
INSERT INTO country VALUES (1, 'Canada'), (2, 'New Zealand'), (3, 'Peru');
INSERT INTO payment SELECT n, 1, 1, (ARRAY['现金', 'a\\"b'])[n % 2 + 1] FROM generate_series(1, 20) n;
ANALYZE;
"""


@pytest.fixture(scope="module")
def application(postgres):
    with postgres.scratch(APPLICATION) as database:
        yield database


@pytest.fixture(scope="module")
def client(application):
    with serve(application.env) as session:
        yield session


def search(client, query, **arguments):
    return client.ok("kb_search", query=query, **arguments).split("\n")


def test_a_partial_match_names_the_missing_word_and_the_other_tables(client):
    assert search(client, "total takings of each country", limit=1)[1:] == [
        "nothing matched: takings",
        "all other tables in public: payment, person, t01 (手机号码), tenant",
    ]


def test_a_full_match_spends_nothing_on_other_tables(client):
    assert len(search(client, "countries", limit=1)) == 1


def test_a_match_of_single_characters_is_called_weak(client):
    lines = search(client, "量子计算机的香蕉")
    assert lines[0].startswith("Weak match")
    assert "nothing matched: 量子计算机, 香蕉" in lines


def test_a_large_schema_is_shown_by_its_central_tables_and_prefixes(blank):
    blank.run(
        "CREATE TABLE zz_centre_of_everything (id int PRIMARY KEY);"
        + "".join(
            f"CREATE TABLE {prefix}_something_{n} (p int REFERENCES zz_centre_of_everything);"
            for prefix in ("crm", "erp")
            for n in range(100)
        )
    )
    with serve(blank.env) as client:
        *_, central, rest = search(client, "bananas")
    assert central.startswith("other central tables in public:") and "zz_centre_of_everything" in central
    assert len(central) < 1200
    assert "public.crm_* (" in rest and "public.erp_* (" in rest


def test_the_key_is_shown_and_not_the_last_update(client):
    assert search(client, "person", limit=1)[0].endswith(": id, country_id, m +3")


def test_a_tenants_column_is_said_once(client):
    (line,) = [line for line in search(client, "tenant country person payment") if "= tenant." in line]
    assert all(name in line for name in ("country", "person", "payment"))


def test_a_description_points_out_the_usual_filters(client):
    last = client.ok("kb_describe_table", table="person").split("\n")[-1]
    assert last == "usually filter on: tenant_id (tenant), del_flag (soft delete)"
    assert "filter" not in client.ok("kb_describe_table", table="tenant")


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("payments from 'new zealand'", "'New Zealand' is in public.country.label"),
        ('who is "calm"', "'Calm' is in public.person.m"),
        ("'it's \"odd\"'", "'it''s \"odd\"' is in public.person.m"),
        ("用“现金”的", "'现金' is in public.payment.way"),
        ("'a\\\"b'", "E'a\\\\\"b' is in public.payment.way"),
    ],
)
def test_a_quoted_value_finds_its_column(client, query, line):
    lines = search(client, query)
    assert line in lines
    table = line.split()[-1].rpartition(".")[0]
    assert any(hit.startswith(table) for hit in lines[:2])


@pytest.mark.parametrize("query", ["'Cana'", "'%'", "'pg_class'", "'\\'"])
def test_only_a_whole_value_of_a_users_table_is_found(client, query):
    assert " is in " not in client.ok("kb_search", query=query)


def test_an_apostrophe_quotes_nothing():
    assert quoted_values("the customers' orders and Ann's 'open' ones") == ["open"]


def test_values_are_found_only_where_the_account_may_read(application):
    grants = "GRANT SELECT (id) ON country, person TO {role}; GRANT SELECT ON payment TO {role}"
    with application.account(grants) as reader, serve(reader.env) as client:
        found = [line for line in search(client, "'Peru' 'Calm' '现金'") if " is in " in line]
    assert found == ["'现金' is in public.payment.way"]


def test_sqlite_finds_a_value_in_a_check(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE t (a CHECK (a <> 'paid'), B, CHECK (\"b\" IN ('new', 'Paid')))")
    with serve({"DB_URL": f"sqlite:///{tmp_path}/a.db"}) as client:
        assert "'Paid' is in main.t.B" in search(client, "'paid'")


def test_a_first_look_at_a_wide_table_stops_early(blank):
    blank.run(
        "CREATE TABLE wide AS SELECT n, repeat('a', 150) a, repeat('b', 150) b FROM generate_series(1, 100) n"
    )
    with serve(blank.env) as client:
        first = client.ok("kb_table_data", table="wide")
        assert len(first) <= 8000 and "next offset=" in first
        assert client.ok("kb_table_data", table="wide", limit=100).endswith("(100 rows)")
