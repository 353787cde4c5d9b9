"""SQLite's values as text."""

import sqlite3
from collections.abc import Callable, Iterator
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


_TEXT: dict[type, Callable[[Any], str | None]] = {
    str: str,
    int: str,
    float: _real,
    bytes: _blob,
    type(None): lambda _: None,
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
    seen = set()
    longest = budget.cell or budget.characters
    for values in cursor:
        if len(result.rows) == budget.rows or result.characters > budget.characters:
            result.more = True
            break
        row = tuple(
            [
                _TEXT[type(value)](value) if type(value) is not bytes else as_text(value, longest)
                for value in values
            ]
        )
        seen.add(tuple(map(type, values)))
        size = _size(row)
        if size > longest:
            row = tuple([cell and clip(cell, longest) for cell in row])
            size = _size(row)
        result.rows.append(row)
        result.characters += size
    result.columns = _typed_columns(cursor, seen)
    return result


def batches(cursor: sqlite3.Cursor, characters: int = 100_000) -> Iterator[tuple[TypedColumns, list[Row]]]:
    """All the rows, whole, with the types of the values so far. The last batch may be empty."""
    seen = set()
    batch: list[Row] = []
    size = 0
    for values in cursor:
        row = tuple([_TEXT[type(value)](value) for value in values])
        seen.add(tuple(map(type, values)))
        batch.append(row)
        size += _size(row) + len(row)
        if size >= characters:
            yield _typed_columns(cursor, seen), batch
            batch, size = [], 0
    yield _typed_columns(cursor, seen), batch


def _typed_columns(cursor: sqlite3.Cursor, seen: set[tuple[type, ...]]) -> TypedColumns:
    """`seen` has the Python types of each row's values."""
    names = column_names(cursor)
    held = (frozenset(row[at] for row in seen) - {type(None)} for at in range(len(names)))
    return TypedColumns(names, [_TYPE_OF_VALUES.get(types, UNKNOWN_TYPE) for types in held])


def _size(row: Row) -> int:
    return sum(map(len, filter(None, row)))
