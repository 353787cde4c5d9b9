"""SQLite's values as text."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import NoneType
from typing import Any

from kingbase_mcp.model.result import (
    UNKNOWN_TYPE,
    Budget,
    Clipped,
    ColumnType,
    Result,
    Row,
    TypedColumns,
    clip,
)

StoredValue = str | int | float | bytes | None
_ToText = Callable[[Any], str | None]

# SQLite's values have types and its columns do not, so a column is typed by what it is seen to hold.
_TYPE_OF_VALUES = {
    frozenset([int]): ColumnType("INTEGER", "integer"),
    frozenset([float]): ColumnType("REAL", "number"),
    frozenset([int, float]): ColumnType("NUMERIC", "number"),
    frozenset([str]): ColumnType("TEXT", "text"),
    frozenset([bytes]): ColumnType("BLOB", "binary"),
}


def _real(value: float) -> str:
    """As SQLite prints it, with more than its 15 digits where those would be another number."""
    if 1e-4 <= abs(value) < 1e15:
        return repr(value)
    short = f"{value:.15g}"
    digits, e, exponent = (short if float(short) == value else repr(value)).partition("e")
    if digits.endswith("inf"):
        return digits.title()
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"


def _blob(value: bytes) -> str:
    return f"X'{value.hex().upper()}'"


_TEXT: dict[type, _ToText] = {
    str: str,
    int: str,
    float: _real,
    bytes: _blob,
    NoneType: lambda _: None,
}


class _Columns(list[str]):
    """A result's column names, with the rows as they are stored, from which types are told on request."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.values: list[Sequence[StoredValue]] = []


def as_text(value: StoredValue, longest: int) -> str | None:
    if isinstance(value, bytes) and 2 * len(value) + 3 > longest:
        return Clipped(_blob(value[:longest])[:longest], len(value))
    text = _TEXT[type(value)](value)
    return text and clip(text, longest)


def column_names(cursor: sqlite3.Cursor) -> list[str]:
    return [column[0] for column in cursor.description or ()]


def collect(cursor: sqlite3.Cursor, budget: Budget) -> Result:
    """Reads row by row, since any one of them may be huge."""
    result = Result(columns := _Columns(column_names(cursor)))
    longest = budget.cell or budget.characters
    to_text = _TEXT | {bytes: partial(as_text, longest=longest)}
    for values in cursor:
        if len(result.rows) == budget.rows or result.characters > budget.characters:
            result.more = True
            break
        row = _row(values, to_text)
        size = _size(row)
        if size >= longest:
            row = tuple([cell and clip(cell, longest) for cell in row])
            size = _size(row)
            values = [type(value)() for value in values]  # Only their types are worth keeping.
        columns.values.append(values)
        result.rows.append(row)
        result.characters += size
    return result


def batches(cursor: sqlite3.Cursor, characters: int = 100_000) -> Iterator[tuple[TypedColumns, list[Row]]]:
    """All the rows, whole, each batch with the types of its own values. The last batch may be empty."""
    batch, stored, size = [], [], 0
    for values in cursor:
        stored.append(values)
        batch.append(row := _row(values, _TEXT))
        size += _size(row) + len(row)
        if size >= characters:
            yield _typed(column_names(cursor), stored), batch
            batch, stored, size = [], [], 0
    yield _typed(column_names(cursor), stored), batch


def with_types(columns: Sequence[str]) -> TypedColumns:
    return _typed(columns, columns.values if isinstance(columns, _Columns) else [])


def _row(values: Sequence[StoredValue], to_text: dict[type, _ToText]) -> Row:
    return tuple([v if v is None or type(v) is str else to_text[type(v)](v) for v in values])


def _typed(names: Sequence[str], rows: Sequence[Sequence[StoredValue]]) -> TypedColumns:
    held = (frozenset(map(type, column)) - {NoneType} for column in zip(*rows, strict=True))
    types = [_TYPE_OF_VALUES.get(each, UNKNOWN_TYPE) for each in held]
    return TypedColumns(names, types or [UNKNOWN_TYPE] * len(names))


def _size(row: Row) -> int:
    return sum(map(len, filter(None, row)))
