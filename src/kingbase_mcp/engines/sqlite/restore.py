"""Reads and sets rows for an undo. Foreign keys are off meanwhile, and are checked afterwards."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from kingbase_mcp.engines.sqlite.errors import unless_unreadable
from kingbase_mcp.engines.sqlite.layouts import (
    Layouts,
    SqliteLayout,
    place_of,
    quoted,
    read_images,
    rowid_of,
    stored_value,
)
from kingbase_mcp.engines.sqlite.values import StoredValue
from kingbase_mcp.engines.undo import UNIQUE_VIOLATION, Edit, Lookup, RowStore, changed_columns, conflict
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.model.images import Layout, RowImage, TooLarge, pick

_DUPLICATES = ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY")


class SqliteRows(RowStore):
    """Its coroutines block, and are run on the write's own thread."""

    def __init__(self, connection: sqlite3.Connection, layouts: Layouts) -> None:
        self._connection, self._layouts = connection, layouts

    async def layouts(self, ids: Collection[str]) -> Mapping[str, Layout]:
        listed = self._layouts.listed
        return {name: self._layouts[name] for name in ids if name in listed and listed[name].kind == "table"}

    async def find(self, lookups: Sequence[Lookup]) -> list[list[RowImage]]:
        try:
            return list(map(self._find, lookups))
        except TooLarge:
            raise conflict("far more rows than it changed now depend on them") from None

    async def apply(self, edits: Sequence[Edit]) -> set[str]:
        tables = [(self._layouts[edit.layout.id], edit) for edit in edits]
        self._connection.execute("SAVEPOINT restoring")
        try:
            for layout, row in ((layout, row) for layout, edit in tables for row in edit.deletes):
                self._connection.execute(*_at(f"DELETE FROM {layout.source}", layout, row, []))
            places = {self._update(layout, *pair) for layout, edit in tables for pair in edit.updates}
            for layout, row in ((layout, row) for layout, edit in tables for row in edit.inserts):
                self._insert(layout, row)
        except sqlite3.IntegrityError as error:
            if not self._connection.in_transaction:  # A trigger has rolled it all back.
                raise
            self._connection.execute("ROLLBACK TO restoring")
            raise DatabaseError(
                str(error), UNIQUE_VIOLATION if error.sqlite_errorname in _DUPLICATES else "23000"
            ) from None
        self._connection.execute("RELEASE restoring")
        return places

    def position(self, row: RowImage) -> object:
        return row.place.partition(":")[0]

    def writes_of(self, tables: Iterable[str]) -> Iterator[str]:
        """Statements that set off every trigger that an undo in these tables may."""
        for layout in map(self._layouts.__getitem__, tables):
            columns = [quoted(name) for at, name in enumerate(layout.columns) if at not in layout.generated]
            yield f"DELETE FROM {layout.source} WHERE 0"
            yield f"UPDATE {layout.source} SET {', '.join(f'{name} = NULL' for name in columns)}"
            yield f"INSERT INTO {layout.source} DEFAULT VALUES"

    def orphans(self, tables: Collection[str]) -> Counter[tuple[str, str]]:
        """By child and parent, in these tables and their children."""
        found: Counter[tuple[str, str]] = Counter()
        for table in {*tables, *(each.child for name in tables for each in self._layouts[name].references)}:
            with unless_unreadable():
                rows = self._connection.execute(f"PRAGMA main.foreign_key_check({quoted(table)})")
                found.update((child, parent) for child, _, parent, _ in rows)
        return found

    def _find(self, lookup: Lookup) -> list[RowImage]:
        layout, execute = self._layouts[lookup.table.id], self._connection.execute
        positions = lookup.columns or range(len(layout.columns))
        wanted = {pick(row, lookup.like_columns or positions) for row in lookup.rows}
        own, names = (
            [f"t.{quoted(layout.columns[at])}" for at in positions],
            [f"c{at}" for at in range(len(positions))],
        )
        execute(f"CREATE TEMP TABLE kb_wanted ({', '.join(names)})")
        for values in wanted:
            params: list[StoredValue] = []
            execute(
                f"INSERT INTO temp.kb_wanted VALUES ({', '.join(_bound(each, params) for each in values)})",
                params,
            )
        condition = f"({', '.join(own)}) IN (SELECT * FROM temp.kb_wanted)"
        if not lookup.columns:
            execute(f"CREATE INDEX temp.kb_wanted_rows ON kb_wanted ({', '.join(names)})")
            tests = " AND ".join(f"w.{name} IS +{column}" for name, column in zip(names, own, strict=True))
            condition = f"EXISTS (SELECT 1 FROM temp.kb_wanted w WHERE {tests})"
        found = read_images(
            self._connection, f"SELECT {layout.selected('t')} FROM {layout.source} t WHERE {condition}"
        )
        execute("DROP TABLE temp.kb_wanted")
        return found if lookup.columns else [row for row in found if row.values in wanted]

    def _update(self, layout: SqliteLayout, now: RowImage, wanted: RowImage) -> str:
        changed, params = changed_columns(layout, [(now, wanted)]), list[StoredValue]()
        settings = ", ".join(
            f"{quoted(layout.columns[at])} = {_bound(wanted.values[at], params)}" for at in changed
        )
        self._connection.execute(
            *_at(f"UPDATE {_aborting(layout)} {layout.source} SET {settings}", layout, now, params)
        )
        moved = wanted._replace(place=now.place)
        query, params = _at(f"SELECT {layout.selected('t')} FROM {layout.source} t", layout, moved, [])
        # Triggers act after the update. If one took back all of it, another try would be of no use.
        for row in read_images(self._connection, query, params):
            if all(row.values[at] != wanted.values[at] for at in changed):
                return row.place
        return place_of(now.place.partition(":")[0], wanted.values)

    def _insert(self, layout: SqliteLayout, row: RowImage) -> None:
        params: list[StoredValue] = []
        columns = {
            quoted(name): _bound(row.values[at], params)
            for at, name in enumerate(layout.columns)
            if at not in layout.generated
        }
        if layout.rowid:  # The old one if it is free, since it decides the order of rows.
            is_taken = f"EXISTS (SELECT 1 FROM {layout.source} WHERE {layout.rowid} = {rowid_of(row)})"
            columns[layout.rowid] = f"CASE WHEN NOT {is_taken} THEN {rowid_of(row)} END"
        names, values = ", ".join(columns), ", ".join(columns.values())
        self._connection.execute(
            f"INSERT {_aborting(layout)} INTO {layout.source} ({names}) VALUES ({values})", params
        )


def _aborting(layout: SqliteLayout) -> str:
    """A table's own ON CONFLICT REPLACE would remove later work. It overrides triggers' clauses too."""
    return "OR ABORT" if layout.has_conflict_clause else ""


def _at(
    sql: str, layout: SqliteLayout, row: RowImage, params: list[StoredValue]
) -> tuple[str, list[StoredValue]]:
    """`sql` for this one row."""
    if layout.rowid:
        return f"{sql} WHERE {layout.rowid} = ?", [*params, rowid_of(row)]
    # The first test uses the index, and the second is exact whatever the column's collation.
    tests = [
        f"{quoted(layout.columns[at])} = {_bound(row.values[at], params)}{exact}"
        for at in layout.key
        for exact in ("", " COLLATE BINARY")
    ]
    return f"{sql} WHERE {' AND '.join(tests)}", params


def _bound(text: str | None, params: list[StoredValue]) -> str:
    """Adds an image's value to `params`, and returns its placeholder."""
    value = stored_value(text)
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # SQLite stores whatever bytes it is given as text.
            params.append(value.encode(errors="surrogateescape"))
            return "CAST(? AS TEXT)"
    params.append(value)
    return "?"
