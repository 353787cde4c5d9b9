import pytest

from tests.support.client import read_table, serve


def test_describe_tells_all_that_a_query_needs(client):
    *lines, trigger = client.ok("kb_describe_table", table="orders").splitlines()
    assert lines == [
        "table public.orders, ~3000 rows -- 订单",
        "id bigint primary key",
        "customer_id integer not null references customers(id) ON DELETE CASCADE",
        "status text default 'new'",
        "total numeric(10,2) -- 金额 with tax",
        "placed_at timestamptz",
        "note text",
        "CHECK (total >= 0::numeric)",
        "indexes: open_orders (customer_id, placed_at) WHERE status = 'new'::text; orders_pkey",
    ]
    assert trigger.startswith("TRIGGER touched BEFORE UPDATE")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("customers", "mood public.mood ('calm','it''s busy')"),
        ("customers", "name varchar(40) not null unique"),
        ("customers", "referenced by: orders(customer_id)"),
        ("customers", "domain public.email: text CHECK"),
        ("notes", "row security is on\nPOLICY own FOR SELECT USING (author ="),
        ("big_orders", "view public.big_orders\nid bigint"),
        ("big_orders", "total > 100"),
        ("totals", "materialized view public.totals"),
        ("remote", "foreign table public.remote"),
        ("touch", "BEGIN RETURN NEW; END"),
        ("public.TOUCH()", "public.touch()"),
        ("pg_class", "relname name"),
        ("ORDERS", "table public.orders"),
        ('"orders"', "table public.orders"),
        ("north.orders", "northern"),
        ('South."STOCK"', 'table "South".stock'),
        ("lonely", '"South".lonely'),
        ("mixedcase", 'table public."MixedCase"\n"select" integer'),
        ("员工", "编号 integer"),
        ("a.b", "dotted"),
        ("x, y", "comma"),
        ('"x, y", 员工', "comma"),
        ('say "hi"', "quoted"),
        ("TWIN", "shouting_twin"),
    ],
)
def test_describe(client, table, said):
    assert said in client.ok("kb_describe_table", table=table)


@pytest.mark.parametrize("tool", ["kb_describe_table", "kb_table_data", "kb_table_stats", "kb_list_indexes"])
@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("stock", '"South".stock, north.stock'),
        ("twin", 'public."TWIN", public."Twin"'),
        ("odrers", "public.orders"),
        ("nowhere.orders", "no schema 'nowhere'"),
        ("orders; DROP TABLE orders", "no table"),
    ],
)
def test_an_unclear_name_gets_the_candidates(client, tool, table, said):
    assert said in client.error(tool, table=table)


def test_one_bad_name_does_not_spoil_the_others(client):
    text = client.ok("kb_describe_table", table="orders, nothing,customers")
    assert "table public.orders" in text
    assert "table public.customers" in text
    assert "no table 'nothing'" in text


def test_partitions_fold_into_their_parent(postgres):
    if postgres.version < 12:
        pytest.skip("no generated columns or keys to partitioned tables")
    script = """
    CREATE TABLE events (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
      twice int GENERATED ALWAYS AS (id * 2) STORED) PARTITION BY RANGE (id);
    CREATE TABLE marks (event int REFERENCES events);
    """ + "".join(
        f"CREATE TABLE e{n} PARTITION OF events FOR VALUES FROM ({n}0) TO ({n}9);" for n in range(40)
    )
    with (
        postgres.scratch(script + "INSERT INTO events DEFAULT VALUES; ANALYZE") as db,
        serve(db.env) as client,
    ):
        assert read_table(client.ok("kb_list_tables"))[1:] == [
            ["events", "table, 40 partitions", "1"],
            ["marks", "table", None],
        ]
        text = client.ok("kb_describe_table", table="events, marks, e3")
    assert "id integer identity always primary key\ntwice integer generated (id * 2)" in text
    assert "partitioned by RANGE (id)\n40 partitions: public.e0 … public.e39" in text
    assert "table public.marks\nevent integer references events(id)\n\n" in text
    assert "partition of public.events FOR VALUES FROM (30) TO (39)" in text


def test_listings(client):
    assert [row[0] for row in read_table(client.ok("kb_list_schemas"))[1:]] == ["South", "north", "public"]
    assert ["orders", "table", "3000", "订单"] in read_table(client.ok("kb_list_tables"))
    views = read_table(client.ok("kb_list_tables", type="view"))[1:]
    assert [row[:2] for row in views] == [["big_orders", "view"], ["totals", "materialized view"]]
    assert read_table(client.ok("kb_list_tables", schema="south"))[1:] == [
        ["lonely", "table"],
        ["stock", "table"],
    ]
    assert ["orders_pkey", "UNIQUE (id)"] in read_table(client.ok("kb_list_indexes", table="orders"))
    assert ["orders_pkey", "PRIMARY KEY (id)"] in read_table(client.ok("kb_list_constraints", table="orders"))


def pages(client, tool, **arguments):
    rows, offset = [], "0"
    while offset:
        text = client.ok(tool, offset=offset, **arguments)
        rows += read_table(text)[1:]
        offset = text.partition("next offset=")[2].strip(")").partition(";")[0]
    return rows


def test_tables_come_in_pages(client, shop):
    with serve(shop.env | {"MAX_ROWS": "4"}) as small:
        assert [row[0] for row in pages(small, "kb_list_tables")] == [
            r[0] for r in pages(client, "kb_list_tables")
        ]


def test_data_comes_in_stable_pages(client):
    rows = pages(client, "kb_table_data", table="orders", limit=700, order_by="status DESC -- ties")
    assert sorted(int(row[0]) for row in rows) == list(range(1, 3001))
    for order_by in "", "author":
        rows = pages(client, "kb_table_data", table="notes", limit=30, order_by=order_by)
        assert sorted(int(row[1]) for row in rows) == list(range(1, 501))


def test_browsing_shortens_long_cells(client):
    text = client.ok("kb_table_data", table="orders", where="id < 3 OR id = 7")
    assert [row[0] for row in read_table(text)[1:]] == ["1", "2", "7"]
    assert read_table(text)[1][-1] == "long " * 40 + "…[5000 bytes]"
    assert "truncated" in text.splitlines()[-1]
    assert "next offset" not in text


@pytest.mark.parametrize(
    "clause",
    [
        {"where": "true); DELETE FROM orders; --"},
        {"where": "false) UNION SELECT * FROM orders WHERE (true"},
        {"where": "pg_read_file('PG_VERSION') IS NULL"},
        {"order_by": "(SELECT rolpassword FROM pg_authid LIMIT 1)"},
        {"order_by": "id /*"},
    ],
)
def test_clauses_pass_the_guard(client, clause):
    assert "SQLSTATE" not in client.error("kb_table_data", table="orders", **clause)


def test_statistics_show_how_values_are_spelled(client):
    text = client.ok("kb_table_stats", table="Orders")
    columns = {row[0]: row[1:] for row in read_table(text)}
    assert all(word in text for word in ("Estimates", "total size", "dead rows", "last vacuum"))
    assert columns["status"][:2] == ["0%", "3"]
    assert "已取消 (33%)" in columns["status"][2]
    assert columns["total"] == ["0%", "3000", None, "0.10", "300.00"]
    assert columns["placed_at"][0] == "100%"


def test_a_table_without_statistics_is_sampled(client):
    text = client.ok("kb_table_stats", table="customers")
    assert "first 5 rows" in text
    assert "customer 3 (20%)" in text


def test_statistics_of_catalogs_show_no_values(client, shop):
    shop.run("ANALYZE pg_authid")
    assert "rolpassword" not in client.ok("kb_table_stats", table="pg_authid")


def test_a_least_privilege_account_sees_what_it_may_read(shop):
    grants = "GRANT SELECT ON customers TO {role}; GRANT SELECT (id, status) ON orders TO {role}"
    with shop.account(grants) as account, serve(account.env) as client:
        assert [row[0] for row in read_table(client.ok("kb_list_tables"))[1:]] == ["customers", "orders"]
        assert [row[0] for row in read_table(client.ok("kb_list_schemas"))[1:]] == ["public"]
        assert [row[0] for row in read_table(client.ok("kb_table_stats", table="orders"))[1:]] == [
            "id",
            "status",
        ]
        assert "references customers" in client.ok("kb_describe_table", table="orders")
        assert len(read_table(client.ok("kb_table_data", table="customers"))) == 6
        assert "42501" in client.error("kb_table_data", table="notes")
        assert "no schema" in client.error("kb_query", sql="SELECT * FROM orders", schema="north")


def test_only_the_granted_columns_are_shown(shop):
    with (
        shop.account("GRANT SELECT (status, total) ON orders TO {role}") as account,
        serve(account.env) as client,
    ):
        for order_by in "", "status":
            rows = pages(client, "kb_table_data", table="orders", limit=900, order_by=order_by)
            assert len({total for _, total in rows}) == len(rows) == 3000
        for tool in "kb_table_data", "kb_table_stats":
            assert "Left out: 4 columns" in client.ok(tool, table="orders")
        lines = client.ok("kb_describe_table", table="orders, notes").splitlines()
    assert {"id bigint primary key (no SELECT privilege)", "status text default 'new'"} <= set(lines)
    assert {"author text", "(no SELECT privilege on any column)"} <= set(lines)


RANGES = {
    "text": ("Anshan", "M;1", "Zibo"),
    "varchar(9)": ("a", "b", "c"),
    "level": ("low", "medium", "high"),
    "level[]": ("{low}", "{medium}", "{high}"),
    "small": ("-5", "9", "10"),
    "date": ("0044-03-15 BC", "0001-01-01", "10000-01-01"),
    "timestamp": ("-infinity", "2020-01-01 00:00:00", "infinity"),
    "money": ("-$20.00", "$9.00", "$1,000.00"),
    "float8": ("-Infinity", "2", "NaN"),
    "interval": ("-1 days", "23:00:00", "2 days"),
    "inet": ("9.0.0.1", "10.0.0.1", "100.0.0.1"),
    "int4range": ("[2,3)", "[9,11)", "[10,12)"),
    "json": ("1", "2", "3"),
    "point[]": ("{}", "{}", "{}"),
}


@pytest.mark.parametrize("analyze", ["", "ANALYZE"])
@pytest.mark.parametrize("counts", [(60, 1, 30), (1, 60, 1), (60, 30, 1)])
def test_a_range_is_in_the_order_of_its_type(postgres, counts, analyze):
    columns = ", ".join(f'"{kind}" {kind}' for kind in RANGES)
    rows = [
        row
        for row, count in zip(zip(*RANGES.values(), strict=True), counts, strict=True)
        for _ in range(count)
    ]
    script = f"""
    CREATE TYPE level AS ENUM ('low', 'medium', 'high'); CREATE DOMAIN small AS int;
    CREATE TABLE t ({columns}); INSERT INTO t VALUES {", ".join(map(str, rows))};
    ALTER DOMAIN small ADD CHECK (VALUE > 100) NOT VALID; {analyze}
    """
    with postgres.scratch(script) as db, serve(db.env) as client:
        shown = {row[0]: tuple(row[-2:]) for row in read_table(client.ok("kb_table_stats", table="t"))[1:]}
    unsortable = dict.fromkeys(["json", "point[]"], (None, None))
    assert shown == {kind: (low, high) for kind, (low, _, high) in RANGES.items()} | unsortable


@pytest.mark.parametrize("analyze", ["", "ANALYZE"])
def test_a_range_is_in_the_order_of_its_collation(postgres, analyze):
    if not postgres.run("SELECT 1 FROM pg_collation WHERE collname = 'en-x-icu'"):
        pytest.skip("no ICU")
    script = f"""
    CREATE TABLE t (bytes text COLLATE "C", words text COLLATE "en-x-icu");
    INSERT INTO t SELECT v, v FROM unnest('{{a,a,a,Z,Z,M1,M2,M3}}'::text[]) v; {analyze}
    """
    with postgres.scratch(script) as db, serve(db.env) as client:
        rows = read_table(client.ok("kb_table_stats", table="t"))[1:]
    assert [row[-2:] for row in rows] == [["M1", "a"], ["a", "Z"]]


def test_constraints_that_rows_may_break_say_so(postgres):
    if postgres.version < 18:
        pytest.skip("no NOT ENFORCED, and no NOT NULL that is NOT VALID")
    script = """
    CREATE TABLE t (id int PRIMARY KEY, a int, b int NOT NULL, c int REFERENCES t NOT ENFORCED, d int);
    ALTER TABLE t ADD CONSTRAINT later NOT NULL a NOT VALID, ADD FOREIGN KEY (d) REFERENCES t NOT VALID,
      ADD CHECK (a > 0) NOT ENFORCED, ADD CHECK (b > 0) NOT VALID;
    """
    with postgres.scratch(script) as db, serve(db.env) as client:
        assert client.ok("kb_describe_table", table="t").splitlines()[2:9] == [
            "a integer",
            "b integer not null",
            "c integer references t(id) NOT ENFORCED",
            "d integer references t(id) NOT VALID",
            "NOT NULL a NOT VALID",
            "CHECK (a > 0) NOT ENFORCED",
            "CHECK (b > 0) NOT VALID",
        ]
        assert ["later", "NOT NULL a NOT VALID"] in read_table(client.ok("kb_list_constraints", table="t"))
