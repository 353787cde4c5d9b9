"""DDL, dependents and summaries on PostgreSQL and the KingbaseES stand-ins."""

import pytest

from tests.kingbase.conftest import SHOP
from tests.schema.conftest import dump, script
from tests.support.client import serve
from tests.support.kingbase import EDITIONS, kingbase


@pytest.fixture(scope="module")
def client(older):
    with serve(older.env) as session:
        yield session


@pytest.mark.parametrize(
    ("names", "drop", "version"),
    [
        ("totals, ORDERS", "TABLE orders CASCADE", 9),
        ("egg, hen", "TABLE egg, hen", 9),
        ("heir", "TABLE heir", 9),
        ("counted, loud, public.names", "VIEW names CASCADE", 9),
        ("tickets", "SEQUENCE tickets", 9),
        ("by_name", "INDEX by_name", 9),
        ("glued, glue(text, text)", "FUNCTION glue(text, text) CASCADE", 9),
        ("events", "TABLE events", 12),
        ("boxes", "TABLE boxes", 12),
    ],
)
def test_ddl_recreates_what_was_dropped(postgres, older, client, names, drop, version):
    if postgres.version < version:
        pytest.skip(f"needs PostgreSQL {version}")
    with postgres.scratch(script("older", postgres)) as copy:
        copy.run(f"DROP {drop}")
        copy.run(client.ok("kb_describe_table", table=names, format="ddl"))
        assert dump(copy) == dump(older)


def test_ddl_holds_only_sql_even_when_a_name_is_wrong_or_the_reply_is_full(postgres, older):
    with serve(older.env | {"CHARACTER_LIMIT": "700"}) as client, postgres.scratch() as empty:
        sql = client.ok("kb_describe_table", table="mood, price, address, span, nope, hen, egg", format="ddl")
        empty.run(sql)
        assert sql.startswith("-- There is no table 'nope'")
        assert sql.split("\n")[-1].startswith("-- INCOMPLETE")
        assert "Nearest tables: public.buyers" in client.error(
            "kb_describe_table", table="buyer", format="ddl"
        )


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("tickets", "sequence public.tickets: START WITH 100 INCREMENT BY 5"),
        ("buyers_id_seq", "owned by public.buyers.id"),
        ("mood", "labels 'sad', 'it''s ok', 'glad'"),
        ("address", "\n  zip integer"),
        ("price", "constraint positive CHECK"),
        ("by_name", "CREATE INDEX by_name ON public.buyers"),
        ("buyers_pkey", "PRIMARY KEY (id)"),
    ],
)
def test_other_kinds_have_a_summary(client, name, said):
    assert said in client.ok("kb_describe_table", table=name)


def dependents(client, name, **column):
    return client.ok("kb_describe_table", table=name, format="dependents", **column).split("\n")


def test_dependents_of_a_column(postgres, client):
    lines = dependents(client, "buyers", column="NAME")
    assert {"view names", "view loud (through view names)", "index buyers.by_name", "policy buyers.own"} < {
        *lines
    }
    assert "materialized view counted (through view loud)" in lines
    assert not [line for line in lines if "foreign key" in line]
    assert dependents(client, "orders", column="placed")[1:] == [
        "function stamp()",
        "  line 4: NEW.placed := current_date;",
    ]
    assert "trigger orders.stamped" in dependents(client, "orders", column="total")
    assert dependents(client, "buyers", column="nick") == ["Nothing depends on column public.buyers.nick."]
    assert "Nearest columns: name" in client.error(
        "kb_describe_table", table="buyers", format="dependents", column="nme"
    )
    if postgres.version >= 12:
        assert "generated column boxes.area" in dependents(client, "boxes", column="side")


def test_dependents_of_a_table_a_type_and_a_routine(client):
    lines = dependents(client, "buyers")
    assert [line for line in lines if line.startswith("foreign key orders.orders_buyer_id_fkey: FOREIGN KEY")]
    assert "  line 1: SELECT * FROM buyers" in lines
    assert "column buyers.mood" in dependents(client, "mood")
    assert "column orders.total" in dependents(client, "price")
    assert dependents(client, "tax")[1:] == ["view totals"]
    assert dependents(client, "stamp")[-1] == "trigger orders.stamped"


def test_a_name_in_two_schemas_off_the_path_is_ambiguous(postgres):
    two = "CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.t (); CREATE TABLE b.t (); CREATE TABLE b.age ()"
    with postgres.scratch(two) as database, serve(database.env) as client:
        assert "a.t, b.t" in client.error("kb_describe_table", table="t", format="ddl")
        assert client.ok("kb_describe_table", table="age", format="ddl") == "CREATE TABLE b.age ();"


def test_an_ordinary_account_reads_definitions(older):
    with older.account() as reader, serve(reader.env) as client:
        assert "OWNER TO system" in client.ok("kb_describe_table", table="buyers", format="ddl")
        assert client.ok("kb_diff", source="public", target="public").startswith("No differences")


@pytest.mark.parametrize("edition", EDITIONS)
def test_on_each_edition_of_kingbase(postgres, edition):
    with kingbase(postgres, EDITIONS[edition], SHOP) as running, serve(running.database.env) as client:
        assert "on delete cascade" in client.ok("kb_describe_table", table="orders", format="ddl").lower()
        assert "orders_buyer_id_fkey" in "".join(dependents(client, "buyers", column="buyer_id")).lower()
        assert "+ table buyers" in client.ok("kb_diff", source="public", target="syslog").lower()
        assert "create table syslog.buyers" in (
            client.ok("kb_diff", source="public", target="syslog", format="sql").lower()
        )
        text = client.ok("kb_diff", source="public", target="public", data=True)
        assert "Equal rows and checksums: 4 tables, 20,007 rows." in text
