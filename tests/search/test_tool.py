import re
import sqlite3
from contextlib import closing

import pytest

from kingbase_mcp.search import searcher
from tests.support.client import serve


def search(client, query, **arguments):
    return client.ok("kb_search", query=query, **arguments).split("\n")


def test_hits_have_rows_and_columns_and_come_with_their_link_table(client):
    assert search(client, "email of customers and price of products", schema="public", limit=2) == [
        "public.product: id, title, list_price",
        "public.customer ~250 rows: id, full_name, email",
        "link tables: public.x9",
        "joins:",
        "x9.buyer = customer.id",
        "x9.thing = product.id",
    ]


def test_a_key_of_two_columns_is_one_condition(client):
    assert "x10.b = x9.buyer AND x10.t = x9.thing" in search(client, "stars")


def test_chinese_comments_find_cryptic_tables_and_their_join(client):
    assert search(client, "挂号费最高的患者是谁") == [
        "his.t02: f01, f02 (患者编号), f03 (挂号费) -- 门诊挂号记录",
        "his.t01: f01 (患者编号), f02 (联系电话) -- 患者信息表",
        "joins guessed from names:",
        "t02.f02 = t01.f01",
    ]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("who churned?", "public.f17(since date) function"),
        ("newsletters", "public.newsletter_audience view: email"),
        ("warehouse bins", 'public."WarehouseBin": "BinCode"'),
        ("his.customer", "his.customer: id, insurer"),
    ],
)
def test_every_kind_of_hit_is_spelled_as_sql_needs(client, query, first):
    assert search(client, query)[0] == first


def test_tables_of_one_name_are_qualified_in_conditions(client):
    assert "x9.buyer = public.customer.id" in search(client, "customer")


def test_schema_narrows_the_search(client):
    assert search(client, "customer", schema="HIS") == ["his.customer: id, insurer"]
    assert "his" in client.error("kb_search", query="customer", schema="hiss")


@pytest.mark.parametrize("query", ["zzzqqq", "%", "'; --", "\0", "pg_authid"])
def test_no_match_says_what_to_try(client, query):
    assert "kb_list_tables" in search(client, query)[0]


@pytest.mark.parametrize("arguments", [{"query": " "}, {"query": "a" * 10_001}, {"query": "a", "limit": -1}])
def test_bad_arguments_are_named(client, arguments):
    assert list(arguments)[-1] in client.error("kb_search", **arguments)


def test_only_what_the_account_may_read_is_searched(shop):
    grants = "GRANT SELECT (full_name) ON customer TO {role}; GRANT SELECT ON x9, his.t01 TO {role}"
    with shop.account(grants) as reader, serve(reader.env) as client:
        assert search(client, "customer email product buyer 患者") == [
            "public.customer ~250 rows: full_name",
            "public.x9: buyer, thing",
            "(not searched: 7 tables or views without SELECT privilege)",
            "nothing matched: email, product, 患者",
        ]


def test_every_change_shows_in_the_next_search(blank):
    changes = [
        ("CREATE TABLE zebra (id int PRIMARY KEY)", "zebra", "public.zebra"),
        ("ALTER TABLE zebra ADD stripes int", "stripes", "stripes"),
        ("ALTER TABLE zebra RENAME stripes TO bands", "bands", "bands"),
        ("COMMENT ON TABLE zebra IS 'savanna'", "savanna", "-- savanna"),
        ("COMMENT ON TABLE zebra IS 'steppe'", "steppe", "-- steppe"),
        ("ALTER TABLE zebra ADD FOREIGN KEY (bands) REFERENCES zebra", "zebra", "zebra.bands = zebra.id"),
        ("ALTER TABLE zebra RENAME TO okapi", "okapi", "public.okapi"),
        ("INSERT INTO okapi VALUES (1), (2); ANALYZE okapi", "okapi", "~2 rows"),
        ("DROP TABLE okapi", "okapi", "No name"),
    ]
    with serve(blank.env) as client:
        for change, query, expected in changes:
            assert expected not in client.ok("kb_search", query=query).partition("nothing matched")[0]
            blank.run(change)
            assert expected in client.ok("kb_search", query=query).partition("nothing matched")[0]


def test_a_large_catalog_shows_new_tables_at_once_and_comments_after_a_while(blank, monkeypatch):
    monkeypatch.setattr(searcher, "LARGE_COLUMNS", -1)
    with serve(blank.env) as client:
        search(client, "zebra")
        blank.run("CREATE TABLE zebra ()")
        assert search(client, "zebra") == ["public.zebra"]
        blank.run("COMMENT ON TABLE zebra IS 'savanna'")
        assert search(client, "zebra") == ["public.zebra"]
        monkeypatch.setattr(searcher, "LARGE_CHECK_SECONDS", 0)
        assert search(client, "zebra") == ["public.zebra -- savanna"]


def test_work_that_changes_no_name_keeps_the_index(blank, monkeypatch):
    blank.run("CREATE TABLE zebra (id int PRIMARY KEY)")
    with serve(blank.env) as client, blank.connect() as other:
        search(client, "zebra")
        monkeypatch.delattr(searcher.SearchIndex, "build")
        other.run("TRUNCATE zebra; ANALYZE zebra; CREATE TEMP TABLE scratch (id int PRIMARY KEY)")
        other.run("""
            COMMENT ON TABLE scratch IS 'x'; COMMENT ON COLUMN scratch.id IS 'x';
            CREATE TEMP TABLE more (id serial, up int REFERENCES scratch, body text UNIQUE);
            CREATE TEMP VIEW seen AS TABLE more;
            CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1';
            COMMENT ON FUNCTION pg_temp.f() IS 'x'""")
        assert search(client, "zebra scratch") == ["public.zebra: id", "nothing matched: scratch"]


def test_an_extensions_views_are_left_out(blank):
    if not blank.has_extension("pg_stat_statements"):
        pytest.skip("needs pg_stat_statements")
    blank.run("CREATE EXTENSION pg_stat_statements; CREATE TABLE calls ()")
    with serve(blank.env) as client:
        assert search(client, "total calls") == ["public.calls"]


def test_partitions_are_found_through_their_parent(blank):
    if blank.version < 10:
        pytest.skip("no partitions")
    blank.run("""
        CREATE TABLE reading (day int) PARTITION BY LIST (day);
        CREATE TABLE reading_1 PARTITION OF reading FOR VALUES IN (1)""")
    with serve(blank.env) as client:
        assert search(client, "readings") == ["public.reading partitioned table: day"]


def test_a_reply_keeps_to_the_limits_and_a_comment_to_its_line(blank):
    for number in range(30):
        blank.run(
            f"CREATE TABLE log{number} (c{number} int); COMMENT ON TABLE log{number} IS 'a\nb{'c' * 500}'"
        )
    with serve(blank.env | {"CHARACTER_LIMIT": "500"}) as client:
        *hits, last = search(client, "log")
        assert len("\n".join([*hits, last])) <= 500
        assert "truncated" in last
        assert hits and all(hit.startswith("public.log") for hit in hits)
    with serve(blank.env | {"MAX_ROWS": "3"}) as client:
        assert search(client, "log", limit=20)[3].startswith("(truncated at 3 hits")


def test_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "school.db")) as connection:
        connection.executescript("""
            CREATE TABLE Pupil (Id INTEGER PRIMARY KEY, Name);
            CREATE TABLE t7 ( -- 课程表
              k INTEGER PRIMARY KEY,
              v TEXT -- 学分
            );
            CREATE TABLE pc (p REFERENCES PUPIL, c REFERENCES t7(K), lost REFERENCES nowhere);
            CREATE VIEW broken AS SELECT * FROM nowhere;
            INSERT INTO Pupil VALUES (1, 'Ann');
        """)
        with serve({"DB_URL": f"sqlite:///{tmp_path}/school.db"}) as client:
            assert set(search(client, "pupil 学分", limit=2)) == {
                "main.Pupil ~1 rows: Id, Name",
                "main.t7 ~0 rows: k, v (学分) -- 课程表",
                "link tables: main.pc",
                "joins:",
                "pc.p = Pupil.Id",
                "pc.c = t7.k",
            }
            connection.executescript("CREATE TABLE zebra (id)")
            assert search(client, "zebras") == ["main.zebra ~0 rows: id"]


def test_sqlite_comments_go_to_the_same_columns_as_in_a_description(tmp_path):
    with closing(sqlite3.connect(tmp_path / "notes.db")) as connection:
        connection.execute("""CREATE TABLE t /* whole */ (
            -- above
            a text DEFAULT '-- no, (', /* before */ b numeric(5, 2), -- after
            "c,(" int /* inside */ NOT NULL, d int
        )""")
    with serve({"DB_URL": f"sqlite:///{tmp_path}/notes.db"}) as client:
        assert search(client, "t") == [
            'main.t ~0 rows: a (above), b (before after), "c,(" (inside), d -- whole'
        ]
        comments = re.findall(r".* -- (.*)", client.ok("kb_describe_table", table="t"))
        assert comments == ["whole", "above", "before after", "inside"]
