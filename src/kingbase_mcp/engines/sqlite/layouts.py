"""A table's layout, and its rows as images from which exactly the same values can be made again."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby

from kingbase_mcp.engines.sqlite import relations
from kingbase_mcp.engines.sqlite.errors import unless_unreadable
from kingbase_mcp.engines.sqlite.values import StoredValue
from kingbase_mcp.model.images import MOST_CAPTURED_CHARACTERS, Layout, Reference, RowImage, TooLarge
from kingbase_mcp.model.result import Row
from kingbase_mcp.sql.quoting import quote_name, show_name
from kingbase_mcp.sql.syntax import SQLITE

FOREIGN_KEYS = 'SELECT id, "table", "from", "to", on_update, on_delete FROM pragma_foreign_key_list(?)'
_INERT = {"NO ACTION", "RESTRICT"}


@dataclass(eq=False)
class SqliteLayout(Layout):
    rowid: str | None = None
    """What the rowid is called, if it is none of the columns."""
    locator: Sequence[str] = ()
    """SQL for what tells every row from every other."""
    has_conflict_clause: bool = False
    unique: list[list[tuple[str, str]]] = field(default_factory=list)
    """Each unique index, as columns with their collations. An expression is left out."""

    @property
    def source(self) -> str:
        return f"main.{quoted(self.id)}"

    def selected(self, alias: str) -> str:
        """What `read_images` expects."""
        rowid = f"{alias}.{self.rowid}" if self.rowid else "NULL"
        return ", ".join([rowid, *(f"{alias}.{quoted(column)}" for column in self.columns)])


class Layouts:
    """Serves until the next DDL."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._known: dict[str, SqliteLayout] = {}

    def __getitem__(self, table: str) -> SqliteLayout:
        if table not in self._known:
            self._known[table] = self._read(table)
        return self._known[table]

    @cached_property
    def listed(self) -> dict[str, relations.Relation]:
        return {relation.name: relation for relation in relations.listed(self._connection)}

    def _read(self, table: str) -> SqliteLayout:
        execute, sql = self._connection.execute, self.listed[table].sql
        described = execute(
            "SELECT name, type, pk, hidden FROM pragma_table_xinfo(?, 'main')", [table]
        ).fetchall()
        layout = SqliteLayout(
            table, show_name(table, SQLITE), [name for name, *_ in described], repr(described)
        )
        layout.key = [at for at, (_, _, in_key, _) in enumerate(described) if in_key]
        layout.generated = [at for at, (*_, hidden) in enumerate(described) if hidden]
        layout.has_sequence = "AUTOINCREMENT" in sql.upper()
        layout.has_conflict_clause = "CONFLICT" in sql.upper()
        indexes = execute(
            "SELECT name, origin FROM pragma_index_list(?, 'main') WHERE \"unique\"", [table]
        ).fetchall()
        for index, _ in indexes:
            parts = execute(
                "SELECT name, coll FROM pragma_index_xinfo(?, 'main') WHERE key AND name NOTNULL", [index]
            )
            layout.unique.append(parts.fetchall())
        # A primary key that needs no index is the rowid itself.
        if not layout.key or any(origin == "pk" for _, origin in indexes):
            layout.rowid = relations.usable_rowid(self._connection, table)
        layout.locator = [layout.rowid] if layout.rowid else [quoted(layout.columns[at]) for at in layout.key]
        layout.obstacle = "" if layout.locator else f"the columns of {layout.name} hide its rowid"
        layout.references = self._references(layout, sorted((n, name) for name, _, n, _ in described if n))
        return layout

    def _references(self, parent: SqliteLayout, key: list[tuple[int, str]]) -> list[Reference]:
        found, spelled = [], {column.lower(): column for column in parent.columns}
        mention = re.compile(re.escape(re.split(r"\W", parent.id)[0]), re.IGNORECASE)
        for child in self.listed.values():
            if child.kind != "table" or not mention.search(child.sql.upper().partition("REFERENCES")[2]):
                continue
            # A key that names no real column of its parent fails every write, and so protects nothing.
            with unless_unreadable(), suppress(KeyError):
                rows = self._connection.execute(FOREIGN_KEYS, [child.name]).fetchall()
                for _, group in groupby(
                    (row for row in rows if row[1].lower() == parent.id.lower()), lambda row: row[0]
                ):
                    _, _, own, theirs, on_update, on_delete = zip(*group, strict=True)
                    columns = (
                        [spelled[name.lower()] for name in theirs] if theirs[0] else [name for _, name in key]
                    )
                    found.append(Reference(child.name, own, columns, not {*on_update, *on_delete} <= _INERT))
        return found


def read_images(
    connection: sqlite3.Connection, query: str, params: Sequence[StoredValue] = ()
) -> list[RowImage]:
    """`query` selects what `SqliteLayout.selected` gives."""
    usual, connection.text_factory = (
        connection.text_factory,
        partial(str, encoding="utf-8", errors="surrogateescape"),
    )
    found, room = [], MOST_CAPTURED_CHARACTERS
    try:
        with closing(connection.execute(query, params)) as cursor:
            for rowid, *stored in cursor:
                values = tuple(map(_spelled, stored))
                if (room := room - sum(map(len, filter(None, values)))) < 0:
                    raise TooLarge
                found.append(RowImage(values, place_of(rowid, values)))
    finally:
        connection.text_factory = usual
    return found


def place_of(rowid: object, values: Row) -> str:
    """SQLite updates a row where it is, so only its values tell one version from the next."""
    return f"{rowid}:{hash(values)}"


def rowid_of(row: RowImage) -> int:
    return int(row.place.partition(":")[0])


def _spelled(value: StoredValue) -> str | None:
    if isinstance(value, str):
        return f"'{value}'"
    return f"X'{value.hex()}'" if isinstance(value, bytes) else None if value is None else repr(value)


def stored_value(text: str | None) -> StoredValue:
    """The reverse of an image's spelling. Any other text stands for itself."""
    if not text:
        return text
    if text[-1] == "'":
        return text[1:-1] if text[0] == "'" else bytes.fromhex(text[2:-1])
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return text


def quoted(name: str) -> str:
    return quote_name(name, SQLITE)
