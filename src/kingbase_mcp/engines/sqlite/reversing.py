"""The statements that would bring back a table or a column that is about to be dropped."""

import sqlite3
from collections.abc import Sequence
from itertools import takewhile
from math import isinf

from kingbase_mcp.engines.sqlite.ddl import span_of
from kingbase_mcp.engines.sqlite.layouts import (
    Layouts,
    SqliteLayout,
    quoted,
    read_images,
    rowid_of,
    stored_value,
)
from kingbase_mcp.engines.sqlite.values import StoredValue
from kingbase_mcp.engines.writing import reversible
from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.images import MOST_CAPTURED_ROWS, RowImage, TooLarge
from kingbase_mcp.model.reversal import MOST_VALUES, Reversal
from kingbase_mcp.sql.quoting import quote_literal
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import SQLITE

_PARTS = "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND type <> 'table' AND sql NOTNULL"
_ORPHANS = "SELECT 1 FROM pragma_foreign_key_check(?) LIMIT 1"
_COUNTER = "SELECT seq FROM sqlite_sequence WHERE name = ?"


class _Inexact(Exception):
    """No literal gives this value."""


def reversal_of(connection: sqlite3.Connection, statements: Sequence[Statement]) -> Reversal | None:
    """Inside the transaction, before they run. None if they cannot be undone."""
    if not (found := reversible(statements)):
        return None
    (subject, column), layouts = found, Layouts(connection)
    wanted = subject.names[0].name.lower()
    table = next((each for each in layouts.listed.values() if each.name.lower() == wanted), None)
    if not table or table.kind != "table":
        return None
    try:
        layout = layouts[table.name]
        most = min(MOST_CAPTURED_ROWS, MOST_VALUES // len(layout.columns))
        rows = read_images(
            connection, f"SELECT {layout.selected('t')} FROM {layout.source} t LIMIT {most + 1}"
        )
        # A row without its parent could not be inserted again.
        if layout.obstacle or len(rows) > most or connection.execute(_ORPHANS, [table.name]).fetchall():
            return None
        if column:
            steps = _column_steps(connection, layout, table.sql, column, rows)
        else:
            steps = [table.sql, *_table_steps(connection, layout, rows)]
    except (sqlite3.OperationalError, Refusal, TooLarge, _Inexact):
        return None
    # A stored definition may end in a line comment.
    ended = [f"{step}\n" for step in steps]
    count = len(rows) + (0 if column else 2 * layout.has_sequence)
    return Reversal(ended, count, by_key=bool(column)) if steps else None


def _table_steps(connection: sqlite3.Connection, layout: SqliteLayout, rows: Sequence[RowImage]) -> list[str]:
    stored = [at for at in range(len(layout.columns)) if at not in layout.generated]
    names = [*filter(None, [layout.rowid]), *(quoted(layout.columns[at]) for at in stored)]
    values = ", ".join(_row(connection, row, stored, with_rowid=bool(layout.rowid)) for row in rows)
    steps = [f"INSERT INTO {layout.source} ({', '.join(names)}) VALUES {values}"] if rows else []
    for (last,) in connection.execute(_COUNTER, [layout.id]).fetchall() if layout.has_sequence else ():
        name = quote_literal(layout.id, SQLITE)
        steps += (
            f"DELETE FROM sqlite_sequence WHERE name = {name}",
            f"INSERT INTO sqlite_sequence VALUES ({name}, {int(last)})",
        )
    return steps + [sql for (sql,) in connection.execute(_PARTS, [layout.id]).fetchall()]


def _column_steps(
    connection: sqlite3.Connection, layout: SqliteLayout, sql: str, column: str, rows: Sequence[RowImage]
) -> list[str]:
    at = next((at for at, name in enumerate(layout.columns) if name.lower() == column.lower()), None)
    if at is None or not layout.key or any(row.values[key] is None for row in rows for key in layout.key):
        return []
    # Putting the values back would fire it, and it could skip a row or overwrite other columns.
    if any(_fires_on_update(part) for (part,) in connection.execute(_PARTS, [layout.id]).fetchall()):
        return []
    definition = span_of(sql).find("(").inside.split(",")[at]
    default = definition.after("DEFAULT")
    # ADD COLUMN takes none of these, or checks the default before the values are back.
    if (
        definition.has("CHECK", "AS", "UNIQUE")
        or (definition.has("NOT NULL") and not default)
        or (
            default
            and (default.key == "(" or default.key.startswith("CURRENT_") or definition.has("REFERENCES"))
        )
    ):
        return []
    values = ", ".join(_row(connection, row, [at, *layout.key], with_rowid=False) for row in rows)
    tests = (
        f"t.{quoted(layout.columns[key])} = v.column{number}" for number, key in enumerate(layout.key, 2)
    )
    update = (
        f"UPDATE {layout.source} AS t SET {quoted(column)} = v.column1 FROM (VALUES {values}) v "
        f"WHERE {' AND '.join(tests)}"
    )
    return [f"ALTER TABLE {layout.source} ADD COLUMN {definition.source(sql)}", *[update] * bool(rows)]


def _fires_on_update(sql: str) -> bool:
    return "UPDATE" in takewhile(lambda key: key != "ON", (token.key for token in span_of(sql).tokens))


def _row(connection: sqlite3.Connection, row: RowImage, positions: Sequence[int], with_rowid: bool) -> str:
    values = [rowid_of(row)] if with_rowid else list[StoredValue]()
    values += [stored_value(row.values[at]) for at in positions]
    return f"({', '.join(_literal(connection, value) for value in values)})"


def _literal(connection: sqlite3.Connection, value: StoredValue) -> str:
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, str):
        if any("\udc80" <= character <= "\udcff" for character in ("" if value.isascii() else value)):
            raise _Inexact
        return " || char(0) || ".join(quote_literal(piece, SQLITE) for piece in value.split("\0"))
    if not isinstance(value, float):
        return "NULL" if value is None else str(value)
    # Some releases of SQLite misread the last digit of a float.
    for text in [f"{'-' * (value < 0)}9e999"] if isinf(value) else [repr(value), f"{value:.20e}"]:
        if connection.execute(f"SELECT {text}").fetchone() == (value,):
            return text
    raise _Inexact
