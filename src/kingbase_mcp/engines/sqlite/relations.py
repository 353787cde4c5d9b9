"""What is in the file, and about how many rows each table has."""

import json
import re
import sqlite3
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.syntax import SQLITE, words

SCHEMA = "main"

# The tables in which FTS and R*Tree keep their data are left out of listings, with SQLite's own.
_STORAGE = {
    "fts5": words("config content data docsize idx"),
    "fts[34]": words("content docsize segdir segments stat"),
    "rtree|geopoly": words("node parent rowid"),
}
_RELATIONS = """
    SELECT name, CASE WHEN type = 'table' AND rootpage = 0 THEN 'virtual table' ELSE type END, sql
    FROM sqlite_master WHERE type IN ('table', 'view')"""

COUNTED_ROWS = 1000
SMALLEST_ROW_BYTES = 6
ROWID_NAMES = ("rowid", "_rowid_", "oid")


class Relation(NamedTuple):
    name: str
    kind: str
    sql: str


def listed(connection: sqlite3.Connection) -> list[Relation]:
    """The user's own, by name."""
    query = f"{_RELATIONS} AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name COLLATE NOCASE"
    return without_storage(list(map(Relation._make, connection.execute(query).fetchall())))


def without_storage(relations: list[Relation]) -> list[Relation]:
    storage = {
        f"{relation.name}_{suffix}"
        for relation in relations
        if relation.kind == "virtual table"
        for module, suffixes in _STORAGE.items()
        if re.search(rf"\bUSING\W+({module})", relation.sql, re.IGNORECASE)
        for suffix in suffixes
    }
    return [relation for relation in relations if relation.name not in storage]


def row_storage(connection: sqlite3.Connection, virtual: Relation) -> str | None:
    """The table that has a row for each row of an FTS or R*Tree table, if there is one."""
    if not re.search(rf"\bUSING\W+({'|'.join(_STORAGE)})", virtual.sql, re.IGNORECASE):
        return None
    names = [f"{virtual.name}_{suffix}" for suffix in ("docsize", "content", "rowid")]
    found = named(connection, names)
    return next((name for name in names if name in found), None)


def named(connection: sqlite3.Connection, names: Iterable[str]) -> dict[str, Relation]:
    """In one pass over the schema table, which has no index."""
    query = f"{_RELATIONS} AND name IN (SELECT value FROM json_each(?))"
    return {row[0]: Relation(*row) for row in connection.execute(query, [json.dumps(list(names))]).fetchall()}


def rowid_name(columns: Iterable[str]) -> str | None:
    """A column may have taken any of the rowid's names."""
    taken = {column.lower() for column in columns}
    return next((name for name in ROWID_NAMES if name not in taken), None)


def usable_rowid(connection: sqlite3.Connection, table: str) -> str | None:
    """None for a table WITHOUT ROWID, which alone answers to `index_info` as if it were an index."""
    if connection.execute("SELECT 1 FROM pragma_index_info(?)", [table]).fetchall():
        return None
    return rowid_name(
        name for (name,) in connection.execute("SELECT name FROM pragma_table_xinfo(?)", [table]).fetchall()
    )


def rowid_range(connection: sqlite3.Connection, table: str, rowid: str) -> tuple[int, int]:
    source = quote_name(table, SQLITE)
    query = f"SELECT (SELECT min({rowid}) FROM {source}), (SELECT max({rowid}) FROM {source})"
    [(first, last)] = connection.execute(query).fetchall()
    return first or 0, last or 0


class Estimator:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, relation: Relation) -> int | None:
        """Exact for a small table. Otherwise what ANALYZE found, or else what the rowids suggest."""
        if relation.kind != "table":
            return None
        table = quote_name(relation.name, SQLITE)
        counted = self._number(f"SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {COUNTED_ROWS + 1})")
        if counted <= COUNTED_ROWS:
            return counted
        analyzed = self.analyzed.get(relation.name, 0)
        return analyzed if analyzed > COUNTED_ROWS else self._by_rowid(relation.name)

    @cached_property
    def file_bytes(self) -> int:
        return self._number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")

    @cached_property
    def analyzed(self) -> dict[str, int]:
        if not self._number("SELECT count(*) FROM pragma_table_info('sqlite_stat1')"):
            return {}
        return dict(
            self._connection.execute("SELECT tbl, max(CAST(stat AS INTEGER)) FROM sqlite_stat1 GROUP BY tbl")
        )

    def _by_rowid(self, table: str) -> int | None:
        """Takes the rowids to be as dense throughout as at both ends, if the ends agree."""
        if not (rowid := usable_rowid(self._connection, table)):
            return None
        first, last = rowid_range(self._connection, table, rowid)
        in_order = f"SELECT {rowid} FROM {quote_name(table, SQLITE)} ORDER BY 1"
        head = self._number(f"{in_order} LIMIT 1 OFFSET {COUNTED_ROWS}") - first
        tail = last - self._number(f"{in_order} DESC LIMIT 1 OFFSET {COUNTED_ROWS}")
        rows = (last - first) * 2 * COUNTED_ROWS // (head + tail) + 1
        plausible = max(head, tail) <= 4 * min(head, tail) and rows * SMALLEST_ROW_BYTES <= self.file_bytes
        return rows if plausible else None

    def _number(self, query: str) -> int:
        rows = self._connection.execute(query).fetchall()
        return rows[0][0] if rows else 0
