"""Counts the rows that statements change in each table, with triggers that only our connection has."""

import re
import secrets
import sqlite3
from collections.abc import Hashable
from contextlib import closing
from dataclasses import dataclass, field

from kingbase_mcp.engines.base import Checked
from kingbase_mcp.engines.sqlite import guard, relations
from kingbase_mcp.engines.sqlite.connection import authorize
from kingbase_mcp.engines.sqlite.definitions import dropped_table
from kingbase_mcp.engines.sqlite.params import typed_params
from kingbase_mcp.engines.sqlite.relations import usable_rowid
from kingbase_mcp.engines.sqlite.values import collect
from kingbase_mcp.engines.writing import is_definition
from kingbase_mcp.model.changes import CANDIDATES, SAMPLED_ROWS, Change, sample
from kingbase_mcp.model.result import Budget, Result
from kingbase_mcp.sql.quoting import quote_name, show_name
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import SQLITE

MOST_REMEMBERED = 200_000
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_REPLACE = re.compile(r"\bREPLACE\b(?!\s*\()", re.IGNORECASE)
_EVENTS = {
    "INSERT": {"inserted": "NEW"},
    "UPDATE": {"before": "OLD", "after": "NEW"},
    "DELETE": {"deleted": "OLD"},
}


@dataclass(slots=True)
class _Tally:
    table: str
    prefix: str
    """Of the names of its triggers, and the name of the table of its samples."""
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_EVENTS, 0))
    touched: set[Hashable] = field(default_factory=set)
    """The keys of the rows that were updated or deleted: a trigger may update one a second time."""
    rows_before: int | None = None
    """Known only where REPLACE may delete rows, for which no trigger fires."""


class ChangeCounter:
    def __init__(self, connection: sqlite3.Connection, checked: Checked, sampling: bool) -> None:
        self._connection, self._checked, self._sampling = connection, checked, sampling
        self._secret = f"kb_{secrets.token_hex(8)}"
        self._written: set[str] = set()
        self._tallies: dict[str, _Tally] = {}
        self._changes: dict[str, Change] = {}
        connection.create_function(self._secret, 3, self._count)
        sources = [
            sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master WHERE sql LIKE '%replace%'")
        ]
        self._may_replace = any(map(_REPLACE.search, [*sources, *(each.text for each in checked.statements)]))

    def run(self, statement: Statement, budget: Budget) -> Result:
        connection, params = self._connection, self._checked.params
        if is_definition(statement):
            self._unwatch()  # Our triggers would stand in the way of ALTER TABLE.
        connection.set_authorizer(self._authorize)
        try:
            if not is_definition(statement):
                guard.require_real_names(connection, statement, params)
            if not is_definition(statement) or dropped_table(statement):
                self._watch_targets(statement)
            values = typed_params(connection, statement, params)
            with closing(connection.execute(statement.text, values)) as cursor:
                result = collect(cursor, budget)
                for _ in cursor:
                    pass
        finally:
            connection.set_authorizer(None)
        counts_rows = statement.level and not is_definition(statement)
        result.tag = f"{statement.verb} {self._number('SELECT changes()')}" if counts_rows else statement.verb
        return result

    def finish(self) -> list[Change]:
        self._unwatch()
        return list(self._changes.values())

    def _authorize(self, action: int, first: str | None, second: str | None, *where: str | None) -> int:
        if action in _WRITES and first and where[0] == "main":
            self._written.add(first)
        # The guard has judged the PRAGMA, and nothing temporary outlives this connection.
        if action == sqlite3.SQLITE_PRAGMA:
            return sqlite3.SQLITE_OK
        return authorize(action, first, second, None, None)

    def _watch_targets(self, statement: Statement) -> None:
        """Compiling a statement shows the authorizer each table that it, a trigger or a cascade may write."""
        self._written.clear()
        if statement.level:
            self._connection.execute(f"EXPLAIN {statement.text}", self._checked.params).close()
        if new := self._written - self._tallies.keys():
            for relation in relations.listed(self._connection):
                is_dropped = relation.name.lower() == dropped_table(statement).lower()
                if relation.name in new and relation.kind == "table" and not is_dropped:
                    self._watch(relation.name)

    def _watch(self, table: str) -> None:
        execute = self._connection.execute
        tally = self._tallies[table] = _Tally(table, f"{self._secret}_{len(self._tallies)}")
        if self._may_replace:
            tally.rows_before = self._rows(table)
        described = execute("SELECT name, pk FROM pragma_table_xinfo(?, 'main')", [table]).fetchall()
        columns = [_quoted(name) for name, _ in described]
        rowid = usable_rowid(self._connection, table)
        keys = [rowid] if rowid else [_quoted(name) for name, in_key in described if in_key]
        key = " || ',' || ".join(f"quote(OLD.{each})" for each in keys) or "random()"
        execute(f"CREATE TEMP TABLE {tally.prefix} ({self._secret}, {', '.join(columns)})")
        for event, versions in _EVENTS.items():
            rows = (
                f"('{label}', {', '.join(f'{row}.{each}' for each in columns)})"
                for label, row in versions.items()
            )
            row_key = "NULL" if event == "INSERT" else key
            execute(f"""
                CREATE TEMP TRIGGER {tally.prefix}_{event} AFTER {event} ON main.{_quoted(table)}
                WHEN {self._secret}(X'{table.encode().hex()}', '{event}', {row_key})
                BEGIN INSERT INTO {tally.prefix} VALUES {", ".join(rows)}; END""")

    def _count(self, table: bytes, event: str, key: Hashable) -> bool:
        """Returns whether the row is wanted as a sample."""
        tally = self._tallies[table.decode()]
        tally.counts[event] += 1
        if self._sampling and key is not None and len(tally.touched) < MOST_REMEMBERED:
            tally.touched.add(key)
        return self._sampling and tally.counts[event] <= SAMPLED_ROWS

    def _unwatch(self) -> None:
        for tally in self._tallies.values():
            self._book(tally)
            for event in _EVENTS:
                self._connection.execute(f"DROP TRIGGER {tally.prefix}_{event}")
            self._connection.execute(f"DROP TABLE {tally.prefix}")
        self._tallies.clear()

    def _book(self, tally: _Tally) -> None:
        inserted, updated, deleted = tally.counts.values()
        if tally.rows_before is not None:
            deleted = tally.rows_before + inserted - self._rows(tally.table)
        if not (inserted or updated or deleted):
            return
        change = self._changes.setdefault(tally.table, Change(show_name(tally.table, SQLITE), tally.table))
        change.inserted += inserted
        change.updated += updated
        change.deleted += deleted
        if self._sampling:
            hit = len(tally.touched) if len(tally.touched) < MOST_REMEMBERED else updated + deleted
            rows_before = self._rows(tally.table, most=hit + inserted + 1) - inserted + deleted
            change.every_row |= hit >= rows_before > 0
            change.sample = change.sample or self._sample(tally)

    def _sample(self, tally: _Tally) -> Result | None:
        found = collect(self._connection.execute(f"SELECT * FROM {tally.prefix}"), CANDIDATES)
        before, after, deleted, inserted = (
            [row[1:] for row in found.rows if row[0] == label]
            for label in ("before", "after", "deleted", "inserted")
        )
        return sample(
            found.columns[1:], list(zip(before, after, strict=False)), deleted=deleted, inserted=inserted
        )

    def _rows(self, table: str, most: int | None = None) -> int:
        source = f"main.{_quoted(table)}"
        if most:
            source = f"(SELECT 1 FROM {source} LIMIT {most})"
        return self._number(f"SELECT count(*) FROM {source}")

    def _number(self, query: str) -> int:
        return int(self._connection.execute(query).fetchall()[0][0])


def _quoted(name: str) -> str:
    return quote_name(name, SQLITE)
