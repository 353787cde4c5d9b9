"""Counts and captures the rows that change in one table, with triggers that only our connection has."""

import sqlite3
from dataclasses import dataclass, field

from kingbase_mcp.engines.sqlite.layouts import SqliteLayout, quoted, read_images
from kingbase_mcp.model.images import TableImages

EVENTS = ("INSERT", "UPDATE", "DELETE")


@dataclass
class Watch:
    """Its log has a line for each place where a row was touched, with what was there at first."""

    connection: sqlite3.Connection
    table: str
    counter: str
    """The SQL function that is told of each row, and answers whether rows are still logged."""
    number: int
    layout: SqliteLayout | None = None
    """A virtual table has none, and is only counted."""
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(EVENTS, 0))
    rows_before: int | None = None
    """Known only where REPLACE may delete rows, for which no trigger fires."""
    _triggers: list[str] = field(default_factory=list)

    @property
    def _log(self) -> str:
        return f"{self.counter}_{self.number}"

    def start(self, layout: SqliteLayout, may_replace: bool) -> None:
        self.layout, table = layout, layout.source
        if may_replace:
            self.rows_before = self.rows()
        places = ", ".join(f"k{at}" for at in range(len(layout.locator) or 1))
        values = ", ".join(f"c{at}" for at in range(len(layout.columns)))
        self.connection.execute(f"CREATE TEMP TABLE {self._log} ({places}, existed, id, {values})")
        self.connection.execute(f"CREATE INDEX temp.{self._log}_places ON {self._log} ({places})")
        for event in EVENTS:
            before = [] if event == "INSERT" else [self._logged(layout, "OLD")]
            if may_replace and event != "DELETE":
                before += [self._logged(layout, "t", clash) for clash in _clashes(layout)]
            if event == "UPDATE":  # A cascade may reach the row in its new place before AFTER triggers do.
                before += self._logged(layout, "t", _same_place(layout)), self._logged(layout, "NEW")
            after = [] if event == "DELETE" else [self._logged(layout, "NEW")]
            if before and layout.locator:
                self._trigger(f"BEFORE {event}", table, f"{self.counter}(NULL, NULL)", before)
            self._trigger(f"AFTER {event}", table, self._counted(event), after if layout.locator else [])

    def start_on_storage(self, storage: str) -> None:
        """A virtual table can have no trigger, but the table that has a row for each of its own can."""
        table = f"main.{quoted(storage)}"
        is_new = f"NOT EXISTS (SELECT 1 FROM {table} WHERE rowid = NEW.rowid)"
        self._trigger("BEFORE INSERT", table, f"{is_new} AND {self._counted('INSERT')}", [])
        self._trigger("AFTER DELETE", table, self._counted("DELETE"), [])

    def stop(self) -> None:
        for trigger in self._triggers:
            self.connection.execute(f"DROP TRIGGER {trigger}")
        self.connection.execute(f"DROP TABLE IF EXISTS {self._log}")

    def totals(self) -> tuple[int, int, int]:
        """Inserted, updated and deleted."""
        inserted, updated, deleted = self.counts.values()
        if self.rows_before is not None:
            deleted = self.rows_before + inserted - self.rows()
        if not self.layout:  # Its update is a delete and an insert.
            updated = min(inserted, deleted)
            return inserted - updated, updated, deleted - updated
        return inserted, updated, deleted

    def images(self, layout: SqliteLayout, most: int = -1) -> TableImages:
        values = ", ".join(f"c{at}" for at in range(len(layout.columns)))
        first = f"(SELECT * FROM {self._log} LIMIT {most})" if most > 0 else self._log
        before = read_images(self.connection, f"SELECT id, {values} FROM {first} WHERE existed")
        # The first test uses the table's index, and the second is exact whatever the column's collation.
        tests = (f"t.{key} = l.k{at} AND l.k{at} = +t.{key}" for at, key in enumerate(layout.locator))
        rows = f"{first} l CROSS JOIN {layout.source} t ON {' AND '.join(tests) or 0}"
        images = TableImages(
            layout, before, read_images(self.connection, f"SELECT {layout.selected('t')} FROM {rows}")
        )
        return images if self.rows_before is None else images.without_unchanged_rows()

    def rows(self, most: int | None = None) -> int:
        table = f"main.{quoted(self.table)}"
        source = f"(SELECT 1 FROM {table} LIMIT {most})" if most else table
        return int(self.connection.execute(f"SELECT count(*) FROM {source}").fetchall()[0][0])

    def _counted(self, event: str) -> str:
        return f"{self.counter}({self.number}, '{event}')"

    def _logged(self, layout: SqliteLayout, row: str, clash: str = "") -> str:
        """A statement's own OR REPLACE would override an OR IGNORE here, hence the NOT EXISTS."""
        places = [f"{row}.{key}" for key in layout.locator]
        old = (
            ", ".join(["NULL"] * (len(layout.columns) + 2)) if row == "NEW" else f"1, {layout.selected(row)}"
        )
        seen = " AND ".join(f"k{at} = +{place}" for at, place in enumerate(places))
        source = f"FROM {layout.source} t WHERE {clash} AND" if clash else "WHERE"
        return (
            f"INSERT INTO {self._log} SELECT {', '.join(places)}, {old} "
            f"{source} NOT EXISTS (SELECT 1 FROM {self._log} WHERE {seen})"
        )

    def _trigger(self, moment: str, table: str, condition: str, statements: list[str]) -> None:
        self._triggers.append(name := f"{self._log}_{len(self._triggers)}")
        body = "; ".join(statements or ["SELECT 1"])
        self.connection.execute(
            f"CREATE TEMP TRIGGER {name} {moment} ON {table} WHEN {condition} BEGIN {body}; END"
        )


def _clashes(layout: SqliteLayout) -> list[str]:
    """Conditions for the rows that a new one may replace."""
    keys = [
        [f"t.{quoted(name)} = NEW.{quoted(name)} COLLATE {quoted(collation)}" for name, collation in index]
        for index in layout.unique
    ]
    return [_same_place(layout), *(" AND ".join(tests) for tests in keys if tests)]


def _same_place(layout: SqliteLayout) -> str:
    return " AND ".join(f"t.{key} = NEW.{key}" for key in layout.locator)
