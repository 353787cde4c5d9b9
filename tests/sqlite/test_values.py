import sqlite3
from contextlib import closing

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kingbase_mcp.engines.sqlite.values import as_text
from kingbase_mcp.errors import Failure
from kingbase_mcp.model.result import Budget

pytestmark = pytest.mark.anyio

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("9223372036854775807", "9223372036854775807"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("0.1 + 0.2", "0.30000000000000004"),
        ("9e999", "Inf"),
        ("-9e999", "-Inf"),
        ("x'00ff'", "X'00FF'"),
        ("x''", "X''"),
        ("''", ""),
        ("NULL", None),
        ("'中文😀'", "中文😀"),
        ("CAST(x'610062' AS TEXT)", "a\0b"),
        ("CAST(x'61ff62' AS TEXT)", "a\\xffb"),
    ],
)
async def test_values_are_exact(sqlite, expression, text):
    assert await sqlite().rows(f"SELECT {expression}") == [(text,)]


@pytest.mark.parametrize("literal", ["0.0", "1.0", "-2.5", "1e-4", "1e-5", "1.5e-7", "1e14", "1e15", "1e20"])
def test_short_reals_look_as_sqlite_prints_them(literal):
    with closing(sqlite3.connect(":memory:")) as connection:
        value, text = connection.execute(f"SELECT {literal}, printf('%!.15g', {literal})").fetchone()
    assert as_text(value, 100) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(allow_nan=False))
@example(1234567890123456.5)
def test_reals_lose_no_digit(value):
    assert float(as_text(value, 100)) == value


async def test_equal_names_and_empty_results_keep_their_columns(sqlite):
    result = await sqlite().query("SELECT 1 AS a, 2 AS a WHERE 0")
    assert (result.columns, result.rows, result.more) == (["a", "a"], [], False)


@pytest.mark.parametrize(("tail", "more"), [("", True), ("LIMIT 4", True), ("LIMIT 3", False)])
async def test_reading_stops_at_the_row_budget(sqlite, tail, more):
    result = await sqlite().query(f"{ENDLESS} SELECT i FROM n {tail}", budget=Budget(3, 1000))
    assert (result.rows, result.more) == ([("1",), ("2",), ("3",)], more)


async def test_reading_stops_at_the_character_budget(sqlite):
    result = await sqlite().query(f"{ENDLESS} SELECT hex(zeroblob(200)) FROM n", budget=Budget(10**9, 1000))
    assert (len(result.rows), result.more) == (3, True)


async def test_giant_cells_are_clipped_and_keep_their_size(sqlite):
    [(blob, text)] = await sqlite().rows("SELECT zeroblob(1000000), hex(zeroblob(1000000))")
    assert (len(blob), blob.size, len(text), text.size) == (50_000, 1_000_000, 50_000, 2_000_000)


async def test_a_value_past_the_limit_is_refused(sqlite):
    with pytest.raises(Failure, match="too big"):
        await sqlite().rows("SELECT zeroblob(900000000)")


@pytest.mark.parametrize("count", [0, 30_000])
async def test_stream_gives_every_row(sqlite, count):
    engine, calls = sqlite().engine, []
    checked = await engine.check(f"{ENDLESS} SELECT i FROM n LIMIT {count}")
    await engine.stream(checked, lambda columns, rows: calls.append((columns, rows)))
    assert calls[0][0] == ["i"]
    assert [row for _, rows in calls for row in rows] == [(str(i + 1),) for i in range(count)]


@pytest.mark.parametrize(
    ("sql", "params", "expected"),
    [
        ("SELECT ?2 || ?1", ["a", "b"], "ba"),
        ("SELECT ?", ["1.50"], "1.50"),
        ("SELECT ?", [2**70], str(2**70)),
        ("SELECT ?", [True], "1"),
        ("SELECT ?", ["'); DROP TABLE s; --"], "'); DROP TABLE s; --"),
        ("SELECT n FROM s WHERE n = ?", ["9007199254740993"], "9007199254740993"),
        ("SELECT code FROM s WHERE code = ?", ["007"], "007"),
        ("SELECT code FROM s WHERE code = ?", ["1.50"], "1.50"),
        ("SELECT code FROM s WHERE code = ?", ["42"], "42"),
        ("SELECT n FROM s ORDER BY n LIMIT ?", ["1"], "1"),
        ("SELECT count(*) FROM s GROUP BY day HAVING count(*) > ?", ["2"], "3"),
        ("SELECT count(*) AS c FROM s GROUP BY day HAVING ? <= c", ["2"], "3"),
        ("SELECT count(*) FROM s GROUP BY day HAVING count(*) IN (?, ?)", ["1", "3"], "3"),
        ("SELECT n FROM s WHERE n * 2 BETWEEN ? AND ?", ["3.50", "4.5"], "2"),
        ("SELECT n FROM s WHERE n + 1 = ?2 AND code = ?1", ["007", "2"], "1"),
        ("SELECT count(*) FROM s WHERE json_extract('[5]', '$[0]') = ?", [5], "3"),
        ("SELECT count(*) FROM s WHERE strftime('%Y', day) = ?", ["2024"], "3"),
        ("SELECT count(*) FROM s WHERE ? = substr(day, 1, 4)", ["2024"], "3"),
        ("SELECT count(*) FROM s WHERE substr(day, 1, 4) NOT BETWEEN ? AND ?", ["2020", "2025"], "0"),
        ("SELECT count(*) FROM s WHERE n || 0 IN (?, ?)", ["10", "20"], "2"),
        ("SELECT count(*) FROM (SELECT substr(day, 1, 4) AS y FROM s) WHERE y = ?", ["2024"], "3"),
    ],
)
async def test_parameters_sent_as_strings_compare_as_meant(sqlite, sql, params, expected):
    database = sqlite("""
        CREATE TABLE s (n INTEGER, code TEXT, day TEXT DEFAULT '2024-05-01');
        INSERT INTO s (n, code) VALUES (1, '007'), (2, '1.50'), (9007199254740993, '42')""")
    assert await database.rows(sql, *params) == [(expected,)]


@pytest.mark.parametrize(
    ("sql", "params", "message"),
    [
        ("SELECT ?, ?", ["1"], "takes 2"),
        ("SELECT 1", ["1"], "takes 0"),
        ("SELECT $2, $1", ["1", "2"], r"\?1"),
        ("SELECT :name", ["1"], r"\?1"),
        ("SELECT ?", ["\ud800"], "Unicode"),
    ],
)
async def test_bad_parameters_are_explained(sqlite, sql, params, message):
    with pytest.raises(Failure, match=message):
        await sqlite().rows(sql, *params)


async def test_columns_are_typed_by_their_values_also_when_streamed(sqlite):
    engine = sqlite().engine
    checked = await engine.check("VALUES (1, 1, 'a', X'00', 1, NULL), (NULL, 1.5, 'b', NULL, '007', NULL)")
    typed = [await engine.typed_columns(await engine.query(checked, Budget(5, 1000)))]
    await engine.stream(checked, lambda columns, rows: typed.append(columns))
    kinds = ["integer", "number", "text", "binary", "other", "other"]
    assert [[kind for _, kind in columns.types] for columns in typed] == [kinds, kinds]
