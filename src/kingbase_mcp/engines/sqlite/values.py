"""SQLite's values as text."""

import operator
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


def as_text(value: StoredValue, longest: int) -> str | None:
    if isinstance(value, bytes) and 2 * len(value) + 3 > longest:
        return Clipped(_blob(value[:longest])[:longest], len(value))
    text = _TEXT[type(value)](value)
    return text and clip(text, longest)


def column_names(cursor: sqlite3.Cursor) -> list[str]:
    return [column[0] for column in cursor.description or ()]


def collect(cursor: sqlite3.Cursor, budget: Budget) -> Result:
    """Reads row by row, since any one of them may be huge."""
    result = Result()
    longest = budget.cell or budget.characters
    rows = _RowConverter(_TEXT | {bytes: partial(as_text, longest=longest)})
    for values in cursor:
        if len(result.rows) == budget.rows or result.characters > budget.characters:
            result.more = True
            break
        row = rows.as_text(values)
        size = _size(row)
        if size > longest:
            row = tuple([cell and clip(cell, longest) for cell in row])
            size = _size(row)
        result.rows.append(row)
        result.characters += size
    result.columns = rows.typed_columns(cursor)
    return result


def batches(cursor: sqlite3.Cursor, characters: int = 100_000) -> Iterator[tuple[TypedColumns, list[Row]]]:
    """All the rows, whole, each batch with the types of its own values. The last batch may be empty."""
    rows = _RowConverter(_TEXT)
    batch: list[Row] = []
    size = 0
    for values in cursor:
        row = rows.as_text(values)
        batch.append(row)
        size += _size(row) + len(row)
        if size >= characters:
            yield rows.typed_columns(cursor), batch
            batch, size, rows = [], 0, _RowConverter(_TEXT)
    yield rows.typed_columns(cursor), batch


class _RowConverter:
    """Turns rows into text, and remembers which types of values it has met in each column."""

    def __init__(self, by_type: dict[type, _ToText]) -> None:
        self._by_type = by_type
        self._by_row_types: dict[tuple[type, ...], list[_ToText]] = {}

    def as_text(self, values: Sequence[StoredValue]) -> Row:
        types = tuple(map(type, values))
        if not (converters := self._by_row_types.get(types)):
            converters = self._by_row_types[types] = [self._by_type[each] for each in types]
        return tuple(map(operator.call, converters, values))

    def typed_columns(self, cursor: sqlite3.Cursor) -> TypedColumns:
        names = column_names(cursor)
        held = [frozenset(types) - {NoneType} for types in zip(*self._by_row_types, strict=True)]
        types = [_TYPE_OF_VALUES.get(each, UNKNOWN_TYPE) for each in held]
        return TypedColumns(names, types or [UNKNOWN_TYPE] * len(names))


def _size(row: Row) -> int:
    return sum(map(len, filter(None, row)))
