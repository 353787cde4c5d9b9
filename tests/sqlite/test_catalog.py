import json

import pytest

from kingbase_mcp.errors import Failure, Refusal
from kingbase_mcp.model.result import Budget
from kingbase_mcp.model.schema import Column, Constraint, Name, Referrer
from kingbase_mcp.render.description import describe_table, short_index
from kingbase_mcp.sql.syntax import SQLITE

pytestmark = pytest.mark.anyio

BUDGET = Budget(1000, 50_000)
SCRIPT = """
CREATE TABLE [客户 x] (id INTEGER PRIMARY KEY AUTOINCREMENT);
CREATE TABLE item ( -- Things, sold
    -- The buyer
    owner INT NOT NULL REFERENCES `客户 X` (id) ON UPDATE NO ACTION ON DELETE SET DEFAULT,
    "a, b" TEXT COLLATE NOCASE DEFAULT 'x--y' UNIQUE, -- Odd (name
    price REAL CONSTRAINT positive CHECK (price > 0) /* In USD */,
    twice REAL GENERATED ALWAYS AS (price * 2) STORED,
    half REAL AS (price / 2),
    CONSTRAINT pk PRIMARY KEY (OWNER, price DESC) CHECK (price IN (1, 2)),
    FOREIGN KEY (price) REFERENCES item DEFERRABLE INITIALLY DEFERRED
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX "by (name" ON item (lower("a, b"), price DESC) WHERE price > 1;
CREATE TRIGGER noted AFTER UPDATE OF price ON ITEM BEGIN SELECT 1; END;
CREATE VIEW cheap (p) AS SELECT price FROM item WHERE price < 2;
CREATE TABLE gone (a); CREATE VIEW broken AS SELECT a FROM gone; DROP TABLE gone;
CREATE VIRTUAL TABLE notes USING fts5(body, tokenize = 'porter');
"""


def filled(rows, key="i"):
    return f"""
        CREATE TABLE big (id INTEGER PRIMARY KEY, status TEXT, note);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
        INSERT INTO big SELECT {key}, CASE WHEN i > {rows} * 0.8 THEN 'new' ELSE 'old' END, NULL FROM n;"""


async def describe(database, name):
    [table] = await database.catalog.describe([Name(None, name)])
    return table


async def test_a_table_is_described_in_full(sqlite):
    item = await describe(sqlite(SCRIPT), "item")
    assert (item.comment, item.estimated_rows, item.row_order) == ("Things, sold", 0, ["owner", "price"])
    assert item.columns == [
        Column("owner", "INT", True, comment="The buyer"),
        Column("a, b", "TEXT", collation="NOCASE", default="'x--y'", comment="Odd (name"),
        Column("price", "REAL", True, comment="In USD"),
        Column("twice", "REAL", generated="price * 2", stored=True),
        Column("half", "REAL", generated="price / 2"),
    ]
    assert item.constraints == [
        Constraint(
            "", "foreign key", ["owner"], 'FOREIGN KEY (owner) REFERENCES "客户 X"(id) ON DELETE SET DEFAULT'
        ),
        Constraint("", "unique", ["a, b"], 'UNIQUE ("a, b")'),
        Constraint("positive", "check", ["price"], "CHECK (price > 0)"),
        Constraint("pk", "primary key", ["owner", "price"], "PRIMARY KEY (owner, price)"),
        Constraint("", "check", [], "CHECK (price IN (1, 2))"),
        Constraint(
            "", "foreign key", ["price"], "FOREIGN KEY (price) REFERENCES item DEFERRABLE INITIALLY DEFERRED"
        ),
    ]
    indexes = [(index.name, short_index(index, SQLITE), index.unique) for index in item.indexes]
    assert ("by (name", '(lower("a, b"), price DESC) WHERE price > 1', True) in indexes
    assert ("sqlite_autoindex_item_1", '("a, b")', True) in indexes
    assert describe_table(item, SQLITE).splitlines()[-2:] == [
        "STRICT, WITHOUT ROWID",
        "trigger noted AFTER UPDATE OF price ON ITEM BEGIN SELECT 1; END",
    ]
    assert '"a, b" TEXT COLLATE NOCASE default' in describe_table(item, SQLITE)
    assert all(f"{sql};" in SCRIPT for sql in (item.source, item.triggers[0].definition))


@pytest.mark.parametrize("collation", ["BINARY", "NOCASE", '"nocase"', "RTRIM"])
async def test_a_range_follows_the_collation(sqlite, collation):
    database = sqlite(f"""
        CREATE TABLE t (a TEXT COLLATE {collation}, b TEXT COLLATE {collation});
        INSERT INTO t VALUES ('a', 'x '), ('B', 'x' || char(1)), ('_', 'x' || char(2));""")
    figures = (await database.catalog.statistics(Name(None, "t"))).columns.rows
    assert [figures[0][-2:] + figures[1][-2:]] == await database.rows(
        "SELECT min(a), max(a), min(b), max(b) FROM t"
    )


async def test_referrers_and_rowid_keys(sqlite):
    table = await describe(sqlite(SCRIPT), "客户 x")
    assert table.referrers == [Referrer(Name("main", "item"), ["owner"])]
    assert table.columns == [Column("id", "INTEGER", True, identity="autoincrement")]


async def test_views_and_virtual_tables(sqlite):
    names = [Name("main", name) for name in ("cheap", "notes", "broken", "gone")]
    cheap, notes, broken, gone = await sqlite(SCRIPT).catalog.describe(names)
    assert (cheap.definition, cheap.columns) == (
        "SELECT price FROM item WHERE price < 2",
        [Column("p", "REAL")],
    )
    assert (notes.kind, notes.module) == ("virtual table", "fts5(body, tokenize = 'porter')")
    assert [column.name for column in notes.columns] == ["body"]
    assert "no such table: main.gone" in broken.problems[0]
    assert gone is None


@pytest.mark.parametrize(
    ("columns", "order"),
    [
        ("id INTEGER PRIMARY KEY", ["id"]),
        ("id TEXT PRIMARY KEY", ["rowid"]),
        ("ROWID", ["_rowid_"]),
        ("rowid, _rowid_, oid", ()),
        ("'key' DECIMAL(1, 2), generated", ["rowid"]),
    ],
)
async def test_row_order(sqlite, columns, order):
    assert (await describe(sqlite(f"CREATE TABLE t ({columns})"), "t")).row_order == order


async def test_listing_pages_and_leaves_out_storage(sqlite):
    catalog = sqlite(SCRIPT).catalog
    assert [name.name for name in await catalog.table_names()] == [
        "broken",
        "cheap",
        "item",
        "notes",
        "客户 x",
    ]
    page = await catalog.tables(None, "all", 1, Budget(2, 1000))
    assert (page.rows, page.more) == (
        [("cheap", "view", None, None), ("item", "table", "0", "Things, sold")],
        True,
    )
    assert len((await catalog.tables("main", "view", 0, BUDGET)).rows) == 2


async def test_main_is_the_only_schema(sqlite):
    catalog = sqlite().catalog
    assert await catalog.exact_schema("MAIN") == "main"
    assert await catalog.describe([Name("public", "t")]) == [None]
    with pytest.raises(Failure, match="main"):
        await catalog.exact_schema("public")


@pytest.mark.parametrize(
    ("script", "rows"),
    [
        (filled(7, "i * i"), 7),
        (filled(5000), 5000),
        (filled(5000, "i * 1000000000"), 5000),
        (filled(5000, "i * i * i"), None),
        (filled(5000, "i * i * i") + "ANALYZE", 5000),
    ],
    ids=["small", "dense", "sparse", "uneven", "analyzed"],
)
async def test_row_estimates(sqlite, script, rows):
    assert (await describe(sqlite(script), "big")).estimated_rows == rows


async def test_statistics_of_a_small_table_are_exact(sqlite):
    database = sqlite("CREATE TABLE t (a); INSERT INTO t VALUES (2), (2), ('x'), (x'00'), (NULL)")
    found = await database.catalog.statistics(Name(None, "t"))
    assert found.basis.startswith("Exact")
    assert found.columns.rows == [("a", "20%", "3", "2 (40%), x (20%), X'00' (20%)", "2", "X'00'")]


async def test_statistics_of_a_big_table_are_sampled_throughout(sqlite):
    found = await sqlite(filled(50_000)).catalog.statistics(Name(None, "big"))
    assert "sample of 10000 rows" in found.basis
    assert found.columns.rows == [
        ("id", "0%", "10000+", None, "1", "50000"),
        ("status", "0%", "2", "old (80%), new (20%)", "new", "old"),
        ("note", "100%", "0", None, None, None),
    ]


async def explain(database, sql, analyze=False, form="text"):
    result = await database.engine.explain(await database.engine.check(sql), analyze, form, BUDGET)
    return [line for (line,) in result.rows]


async def test_plans_are_trees(sqlite):
    database, sql = sqlite(), "SELECT a FROM t UNION ALL SELECT a FROM t"
    lines = await explain(database, sql, analyze=True)
    assert lines[:2] == ["COMPOUND QUERY", "  LEFT-MOST SUBQUERY"]
    assert lines[-1].endswith("rows: 2")
    [text] = await explain(database, sql, form="json")
    assert json.loads(text)["plan"][0]["steps"][0]["detail"] == "LEFT-MOST SUBQUERY"
    assert (await explain(database, sql, form="yaml"))[:3] == [
        "plan:",
        '- detail: "COMPOUND QUERY"',
        "  steps:",
    ]


async def test_a_write_is_planned_but_never_run(sqlite):
    database = sqlite()
    assert (await explain(database, "DELETE FROM t WHERE a = 1"))[0].startswith("SCAN")
    with pytest.raises(Refusal):
        await explain(database, "DELETE FROM t", analyze=True)
    assert await database.rows("SELECT a FROM t") == [("1",)]
