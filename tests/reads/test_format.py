"""Whatever the cells and the budget, a reader gets back exactly what is shown."""

import json
import re
from struct import pack

from hypothesis import given
from hypothesis import strategies as st

from kingbase_mcp.engines.postgres.wire.protocol import SYNC, BatchReply, Step
from kingbase_mcp.model.result import Budget, Result
from kingbase_mcp.render.table import as_json, as_table
from tests.support.client import read_table

AWKWARD = [
    "|",
    "\\",
    '"',
    " ",
    "\n",
    "\r",
    "\t",
    "\x7f",
    "\x85",
    "\u3000",
    "NULL",
    "a",
    "D",
    "C",
    "字",
    "ÿ",
    "\x01",
]
texts = st.lists(st.sampled_from(AWKWARD), max_size=4).map("".join) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=20
)
long_texts = st.builds(str.__mul__, texts, st.sampled_from([1, 1, 1, 64, 255, 256, 700]))


@st.composite
def results(draw, cells=texts, widths=(1, 2, 3, 5)):
    width = draw(st.sampled_from(widths))
    rows = draw(st.lists(st.tuples(*[st.none() | cells] * width), max_size=12))
    result = Result(draw(st.tuples(*[texts] * width)))
    result.add(rows, Budget(100, 10**9))
    return result


@given(results())
def test_a_result_survives_the_round_trip(result):
    text, count = as_table(result, Budget(100, 50_000))
    assert read_table(text) == [[*result.columns], *map(list, result.rows)]
    assert re.fullmatch(rf"\({count} rows?\)", text.split("\n")[-1])


@given(results(long_texts), st.integers(500, 3000))
def test_the_budget_holds_and_every_cut_is_said(result, characters):
    table, _ = as_table(result, Budget(100, characters))
    document, _ = as_json(result, Budget(100, characters))
    assert max(len(table), len(document)) <= characters
    whole = [[*result.columns], *map(list, result.rows)]
    loaded = json.loads(document)
    for shown, cut in [
        (read_table(table), "truncated" in table.split("\n")[-1]),
        ([loaded["columns"], *loaded["rows"]], loaded["truncated"]),
    ]:
        assert cut == (shown != whole)
        for row, original in zip(shown, whole, strict=False):
            for cell, value in zip(row, original, strict=False):
                assert cell == value or value.startswith(cell.rpartition("…[")[0] or "\0")


def test_a_header_over_the_budget_loses_columns():
    result = Result([f"column_{n}" for n in range(1600)], [("1",) * 1600])
    text, _ = as_table(result, Budget(100, 2000))
    assert len(text) <= 2000
    assert "truncated to 100 columns" in text


def message(kind, body):
    return kind + pack("!i", len(body) + 4) + body


@given(results(long_texts), st.integers(1, 5000), st.integers(1, 30))
def test_rows_are_read_wherever_the_stream_is_split(result, piece, repeats):
    def data_row(row):
        cells = (
            pack("!i", -1) if cell is None else pack("!i", len(cell.encode())) + cell.encode() for cell in row
        )
        return message(b"D", pack("!H", len(row)) + b"".join(cells))

    stream = (
        b"".join(map(data_row, result.rows)) * repeats + message(b"C", b"SELECT 1\0") + message(b"Z", b"I")
    )
    reply = BatchReply([Step("SELECT"), SYNC])
    piece = max(piece, len(stream) // 500)
    for at in range(0, len(stream), piece):
        reply.feed(stream[at : at + piece])
    assert reply.done
    assert reply.results[0].rows == result.rows * repeats
