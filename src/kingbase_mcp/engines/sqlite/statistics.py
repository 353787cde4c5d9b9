"""Column statistics from a bounded sample, since SQLite keeps none."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from kingbase_mcp.engines.figures import (
    HEADER,
    VALUE_CHARACTERS,
    common_values,
    distinct_values,
    most_common,
    share,
    short_value,
)
from kingbase_mcp.engines.lookup import unquote
from kingbase_mcp.engines.sqlite.ddl import TableDefinition
from kingbase_mcp.engines.sqlite.relations import (
    COUNTED_ROWS,
    SCHEMA,
    Estimator,
    Relation,
    rowid_range,
    usable_rowid,
)
from kingbase_mcp.engines.sqlite.values import StoredValue, as_text, column_names
from kingbase_mcp.model.result import Result, Row
from kingbase_mcp.model.schema import Column, Statistics
from kingbase_mcp.sql.lexer import ASCII_LOWER
from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.syntax import SQLITE

SAMPLE_ROWS = 10_000
SAMPLE_CELLS = 200_000
SAMPLE_BYTES = 16 * 2**20
STRETCHES = 50

Values = tuple[StoredValue, ...]


def statistics(connection: sqlite3.Connection, relation: Relation) -> Statistics:
    if relation.kind == "view":
        return Statistics(SCHEMA, relation.name, {}, Result(HEADER), "A view stores no rows; see its tables.")
    table = quote_name(relation.name, SQLITE)
    with closing(connection.execute(f"SELECT * FROM {table} LIMIT 0")) as cursor:
        columns = [Column(name, "") for name in column_names(cursor)]
    if relation.kind == "table":
        TableDefinition(relation.sql, columns)  # Adds their collations.
    limit = min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns))
    estimator = Estimator(connection)
    sample, complete = _take(connection, f"SELECT * FROM {table}", limit, SAMPLE_BYTES)
    rows = len(sample) if complete else estimator.rows(relation)
    if complete:
        basis = f"Exact, from all {rows} rows."
    elif relation.kind == "table" and (rowid := usable_rowid(connection, relation.name)):
        sample = list(_spread(connection, relation.name, rowid, limit))
        basis = (
            f"Estimates from a sample of {len(sample)} rows across the table, which may hold other values."
        )
    else:
        basis = f"Estimates from a sample of the first {len(sample)} rows; the rest may hold other values."
    facts = {"database size": f"{estimator.file_bytes} bytes"}
    if rows is not None:
        facts = {"rows": f"{rows}" if complete or rows <= COUNTED_ROWS else f"~{rows}"} | facts
    figures = [
        _figures(column, values, complete)
        for column, values in zip(columns, zip(*sample, strict=True), strict=False)
    ]
    return Statistics(SCHEMA, relation.name, facts, Result(HEADER, figures), basis)


def _take(connection: sqlite3.Connection, query: str, rows: int, size: int) -> tuple[list[Values], bool]:
    """The first rows within both limits, and whether they are all."""
    taken: list[Values] = []
    with closing(connection.execute(query)) as cursor:
        for row in cursor:
            if len(taken) == rows or size < 0:
                return taken, False
            taken.append(row)
            size -= sum([len(value) for value in row if isinstance(value, str | bytes)])
    return taken, True


def _spread(connection: sqlite3.Connection, table: str, rowid: str, limit: int) -> Iterator[Values]:
    """Short runs from all over the table: its first rows alone would miss whatever only new rows have."""
    first, last = rowid_range(connection, table, rowid)
    width = (last - first) // STRETCHES + 1
    for start in range(first, last + 1, width):
        # Read backwards, so that the last run ends on the newest row; the first runs from the oldest.
        order = "ASC" if start == first else "DESC"
        stretch = f"{rowid} BETWEEN {start} AND {min(start + width - 1, last)} ORDER BY {rowid} {order}"
        query = f"SELECT * FROM {quote_name(table, SQLITE)} WHERE {stretch}"
        yield from _take(connection, query, limit // STRETCHES, SAMPLE_BYTES // STRETCHES)[0]


def _figures(column: Column, values: Sequence[StoredValue], complete: bool) -> Row:
    counts = Counter(values)
    nulls = counts.pop(None, 0)
    common = common_values((_text(value), part) for value, part in most_common(counts, len(values)))
    order = partial(_sort_key, unquote(column.collation or "").upper())
    ends = [short_value(_text(end(counts, key=order))) if counts else None for end in (min, max)]
    return column.name, share(nulls / len(values)), distinct_values(counts, complete), common, *ends


def _text(value: StoredValue) -> str:
    return str(as_text(value, VALUE_CHARACTERS + 1))


def _sort_key(collation: str, value: StoredValue) -> tuple[bool, bool, StoredValue]:
    """SQLite's order: numbers, then text, then blobs."""
    if isinstance(value, str) and collation == "NOCASE":
        value = value.translate(ASCII_LOWER)
    elif isinstance(value, str) and collation == "RTRIM":
        value = value.rstrip(" ")
    return isinstance(value, bytes), isinstance(value, str), value
