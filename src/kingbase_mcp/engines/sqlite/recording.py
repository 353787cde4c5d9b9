"""Runs a write, and records its rows: for samples, the check of the commit, and a later undo."""

import re
import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from math import inf

from kingbase_mcp.engines.base import Checked
from kingbase_mcp.engines.sqlite import guard, relations
from kingbase_mcp.engines.sqlite.capture import Watch
from kingbase_mcp.engines.sqlite.connection import authorize
from kingbase_mcp.engines.sqlite.definitions import add_losses, dropped_table
from kingbase_mcp.engines.sqlite.layouts import Layouts, SqliteLayout, stored_value
from kingbase_mcp.engines.sqlite.params import typed_params
from kingbase_mcp.engines.sqlite.values import as_text, collect
from kingbase_mcp.engines.writing import is_definition, left_by_undo, stays_after_undo
from kingbase_mcp.model.changes import SAMPLED_ROWS, Change, Effects, sample, summed
from kingbase_mcp.model.images import HAS_DDL, MOST_CAPTURED_ROWS, TOO_LARGE, Recording, TableImages, TooLarge
from kingbase_mcp.model.params import Param
from kingbase_mcp.model.result import Budget, Result
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import SQLITE

SAMPLED_CHARACTERS = 100_000
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_REPLACE = re.compile(r"\bREPLACE\b(?!\s*\()", re.IGNORECASE)


class Recorder:
    """Serves one transaction. It interrupts a write that passes `most_rows`."""

    def __init__(
        self, connection: sqlite3.Connection, checked: Checked, sampling: bool, most_rows: float = inf
    ) -> None:
        self.effects, self.layouts = Effects(), Layouts(connection)
        self.direct: set[str] = set()
        """The tables that are written with no trigger on the way."""
        self._connection, self._checked, self._sampling = connection, checked, sampling
        self._counter = f"kb_{secrets.token_hex(8)}"
        self._rows, self._most_rows = 0, most_rows
        self._written: set[str] = set()
        self._watches: list[Watch] = []
        self._images: dict[str, TableImages] = {}
        self._virtual: set[str] = set()
        connection.create_function(self._counter, 2, self._count)
        sources = [
            sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master WHERE sql LIKE '%replace%'")
        ]
        self._may_replace = any(map(_REPLACE.search, [*sources, *(each.text for each in checked.statements)]))

    @property
    def was_stopped(self) -> bool:
        return self._rows > self._most_rows

    @property
    def watched(self) -> list[str]:
        """The ordinary tables that may be written."""
        return [watch.table for watch in self._watches if watch.layout]

    def run(self, statement: Statement, budget: Budget) -> Result:
        connection, params = self._connection, self._checked.params
        if is_definition(statement):
            self._unwatch()  # Our triggers would stand in the way of ALTER TABLE.
            add_losses(connection, statement, self.effects)
            self.effects.no_undo = HAS_DDL
        connection.set_authorizer(self._authorize)
        try:
            if not is_definition(statement):
                guard.require_real_names(connection, statement, params)
            if statement.level and (not is_definition(statement) or dropped_table(statement)):
                self.watch([statement.text], params, dropped_table(statement))
            connection.set_authorizer(self._authorize)
            values = typed_params(connection, statement, params)
            with closing(connection.execute(statement.text, values)) as cursor:
                result = collect(cursor, budget)
                for _ in cursor:
                    pass
        finally:
            connection.set_authorizer(None)
        [(changes,)] = connection.execute("SELECT changes()")
        result.tag = (
            f"{statement.verb} {changes}"
            if statement.level and not is_definition(statement)
            else statement.verb
        )
        if is_definition(statement):
            self._unwatch()
        return result

    def watch(self, statements: Iterable[str], params: Sequence[Param] = (), dropped: str = "") -> None:
        """Compiling a statement shows the authorizer each table that it, a trigger or a cascade may write."""
        self._written.clear()
        self._connection.set_authorizer(self._authorize)
        try:
            for sql in statements:
                self._connection.execute(f"EXPLAIN {sql}", params).close()
        finally:
            self._connection.set_authorizer(None)
        listed = self.layouts.listed
        written = [
            listed[name] for name in sorted(self._written & listed.keys()) if name.lower() != dropped.lower()
        ]
        if any(each.kind == "view" and each.name in self.direct for each in written):
            self.direct |= self._written  # A view's trigger is how it is written, and no side effect.
        watched = {watch.table for watch in self._watches}
        for relation in (each for each in written if each.name not in watched and each.kind != "view"):
            self._watches.append(
                watch := Watch(self._connection, relation.name, self._counter, len(self._watches))
            )
            if relation.kind == "table":
                watch.start(self.layouts[relation.name], self._may_replace)
                continue
            self._virtual.add(relation.name)
            if storage := relations.row_storage(self._connection, relation):
                watch.start_on_storage(storage)
            else:
                self.effects.uncounted = f"it may change the virtual table {relation.name}"

    def finish(self, results: Sequence[Result], database: str) -> Effects:
        self._unwatch()
        effects, images = self.effects, self._images
        effects.changes, effects.results = summed(effects.changes), results
        changes = [change for change in effects.changes if change.name not in self._virtual]
        virtual = [change for change in effects.changes if change.name in self._virtual]
        obstacles = [
            effects.no_undo,
            effects.uncounted,
            *(f"{each.table} is a virtual table" for each in virtual if each.name in self.direct),
            "it changes SQLite's own tables"
            if effects.rows > sum(each.rows for each in effects.changes)
            else "",
        ]
        effects.no_undo = next(filter(None, obstacles), "")
        if not effects.no_undo:
            staying = stays_after_undo(
                [(each, images[each.name].layout) for each in changes if each.name not in self.direct],
                [images[each.name].layout for each in changes if each.inserted],
            )
            tables = [images[each.name] for each in changes if each not in staying]
            effects.recording = Recording(
                [each if each.by_trigger else each.without_unchanged_rows() for each in tables], database
            )
            undone = [(each, images[each.name].layout) for each in changes if each not in staying]
            effects.undo_leaves = left_by_undo((), staying, undone)
            effects.undo_leaves += [f"{each.table}, unless triggers keep it in step" for each in virtual]
        return effects

    def _authorize(self, action: int, first: str | None, second: str | None, *where: str | None) -> int:
        if action in _WRITES and first and where[0] == "main":
            self._written.add(first)
            if not where[1]:
                self.direct.add(first)
        # The guard has judged the PRAGMA, and nothing temporary outlives this connection.
        if action == sqlite3.SQLITE_PRAGMA:
            return sqlite3.SQLITE_OK
        return authorize(action, first, second, None, None)

    def _count(self, watch: int | None, event: str) -> bool:
        if watch is not None:
            self._watches[watch].counts[event] += 1
            self._rows += 1
            if self.was_stopped:
                self._connection.interrupt()
        return self._rows <= MOST_CAPTURED_ROWS

    def _unwatch(self) -> None:
        for watch in self._watches:
            self._book(watch)
            watch.stop()
        self._watches.clear()
        self.layouts = Layouts(self._connection)

    def _book(self, watch: Watch) -> None:
        inserted, updated, deleted = watch.totals()
        if not (inserted or updated or deleted):
            return
        own = Change(
            show_name(watch.table, SQLITE),
            watch.table,
            oid=watch.table,
            inserted=inserted,
            updated=updated,
            deleted=deleted,
        )
        if watch.layout:
            images = self._capture(watch, watch.layout, own)
            hit = len(images.before) if images and watch.rows_before is None else updated + deleted
            if self._sampling:
                own.every_row = hit >= watch.rows(most=hit + inserted + 1) - inserted + deleted > 0
                with suppress(TooLarge):
                    own.sample = _shown(sample(images or watch.images(watch.layout, 2 * SAMPLED_ROWS), own))
        self.effects.changes.append(own)

    def _capture(self, watch: Watch, layout: SqliteLayout, change: Change) -> TableImages | None:
        effects = self.effects
        try:
            if self._rows > MOST_CAPTURED_ROWS:
                raise TooLarge
            images = watch.images(layout)
        except TooLarge:
            effects.no_undo = effects.no_undo or TOO_LARGE
            return None
        if layout.obstacle or len(images.after) - len(images.before) != change.inserted - change.deleted:
            effects.no_undo = (
                effects.no_undo
                or layout.obstacle
                or f"not all rows that it replaces in {layout.name} were found"
            )
            return None
        images.only_updates, images.by_trigger = change.rows == change.updated, watch.table not in self.direct
        if images.key or not images.by_trigger:
            change.fingerprints = images.fingerprints()
        self._images[watch.table] = images
        return images


def _shown(found: Result | None) -> Result | None:
    """With values as a query would show them."""

    def shown(text: str | None) -> str | None:
        value = stored_value(text)
        if isinstance(value, str):
            value = value.encode(errors="surrogateescape").decode(errors="backslashreplace")
        return as_text(value, SAMPLED_CHARACTERS)

    return found and Result(found.columns, [(label, *map(shown, values)) for label, *values in found.rows])
