"""Writes to a SQLite file, each on a thread and a connection that last only for it."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.base import BeforeCommit, Checked, Writer
from kingbase_mcp.engines.sqlite.connection import connect, stamp
from kingbase_mcp.engines.sqlite.counter import ChangeCounter
from kingbase_mcp.engines.sqlite.definitions import (
    describe,
    dropped_table,
    rebuilds_table,
    runs_alone,
    steps_aside,
)
from kingbase_mcp.engines.sqlite.errors import not_unicode, timed_out, translate
from kingbase_mcp.engines.sqlite.pool import STEPS_BETWEEN_CHECKS
from kingbase_mcp.engines.sqlite.values import collect
from kingbase_mcp.engines.writing import (
    DDL_TIMEOUT_ADVICE,
    NO_ROWS,
    attribute,
    is_definition,
    require_single_statement,
)
from kingbase_mcp.errors import DatabaseError, Refusal
from kingbase_mcp.model.changes import Basis, Effects
from kingbase_mcp.model.result import Budget
from kingbase_mcp.settings.database import DatabaseSettings


class SqliteWriter(Writer):
    """Serves one preview or one run."""

    def __init__(self, path: Path, settings: DatabaseSettings) -> None:
        self._path, self._settings = path, settings
        self._connection: sqlite3.Connection | None = None
        self._stopped = False
        self._sql = ""
        """The statement in progress."""

    async def preview(self, checked: Checked) -> Effects:
        require_single_statement(checked, runs_alone)

        def preview(connection: sqlite3.Connection) -> Effects:
            # A rollback restores AUTOINCREMENT too, so even an INSERT is tried. DROP TABLE may cascade.
            if any(dropped_table(each) or not is_definition(each) for each in checked.statements):
                notes = self._notes(connection, checked)
                effects = self._run(connection, checked, NO_ROWS, sampling=True)
                effects.notes = notes
                if not effects.changes and all(map(is_definition, checked.statements)):
                    effects.basis = Basis.NONE
                return effects
            # Only the first can be compiled: each may depend on those before. A PRAGMA acts when compiled.
            if (first := checked.statements[0]).verb != "PRAGMA":
                self._sql = first.text
                connection.execute(f"EXPLAIN {first.text}").close()
            return Effects(notes=self._notes(connection, checked), basis=Basis.NONE)

        return await self._on_thread(preview, self._settings.statement_timeout_ms)

    async def execute(self, checked: Checked, budget: Budget, before_commit: BeforeCommit) -> Effects:
        require_single_statement(checked, runs_alone)

        def execute(connection: sqlite3.Connection) -> Effects:
            if runs_alone(statement := checked.statements[0]):
                before_commit(None)
                result = collect(connection.execute(statement.text), budget)
                result.tag = statement.verb
                return Effects(results=[result])
            effects = self._run(connection, checked, budget, sampling=False)
            before_commit(effects.rows)
            self._check_stop()
            connection.execute("COMMIT")
            return effects

        if checked.level is Mode.ADMIN:
            return await self._on_thread(execute, self._settings.ddl_timeout_ms, DDL_TIMEOUT_ADVICE)
        return await self._on_thread(execute, self._settings.statement_timeout_ms)

    def _notes(self, connection: sqlite3.Connection, checked: Checked) -> list[str]:
        return [note for statement in checked.statements for note in describe(connection, statement)]

    def _run(
        self, connection: sqlite3.Connection, checked: Checked, budget: Budget, sampling: bool
    ) -> Effects:
        """Leaves the transaction open. Closing the connection rolls it back."""
        # With foreign keys on, dropping the old table of a rebuild would delete the rows that refer to it.
        rebuilds = rebuilds_table(checked.statements)
        connection.execute(f"PRAGMA foreign_keys = {not rebuilds}")
        connection.execute("BEGIN IMMEDIATE")
        orphans = _orphans(connection) if rebuilds else 0
        watch, results = ChangeCounter(connection, checked, sampling), []
        for statement in checked.statements:
            self._check_stop()
            self._sql = statement.text
            if rebuilds:  # Foreign keys and views must not follow the old table to its new name.
                connection.execute(
                    f"PRAGMA legacy_alter_table = {steps_aside(statement, checked.statements)}"
                )
            results.append(watch.run(statement, budget))
        self._sql = ""
        if rebuilds and _orphans(connection) > orphans:
            raise DatabaseError(
                "Rows would be left referring to rows that are gone.",
                hint="While a table is rebuilt, nothing cascades. Copy all rows, and delete in another call.",
            )
        return attribute(checked, Effects(watch.finish(), results))

    async def _on_thread(
        self, work: Callable[[sqlite3.Connection], Effects], timeout_ms: int, timeout_advice: str = ""
    ) -> Effects:
        timer = asyncio.get_running_loop().call_later(timeout_ms / 1000, self._stop)
        try:
            return await asyncio.to_thread(self._connected, work)
        except sqlite3.Error as error:
            if not self._stopped:
                raise translate(error, self._path, self._sql) from None
            failure = timed_out(timeout_ms)
            failure.advice = timeout_advice
            raise failure from None
        except UnicodeError as error:
            raise not_unicode(error) from None
        finally:
            timer.cancel()
            self._stop()

    def _connected(self, work: Callable[[sqlite3.Connection], Effects]) -> Effects:
        if self._settings.sqlite_opening != "rw":
            raise Refusal("DB_URL opens this file for reading only, with mode=ro or immutable=1.")
        stamp(self._path)  # which says so if the file is missing
        with closing(connect(self._path, "rw")) as connection:
            self._connection = connection
            connection.set_progress_handler(lambda: self._stopped, STEPS_BETWEEN_CHECKS)
            connection.execute(f"PRAGMA busy_timeout = {self._settings.lock_timeout_ms}")
            return work(connection)

    def _stop(self) -> None:
        self._stopped = True
        if self._connection:
            with suppress(sqlite3.ProgrammingError):
                self._connection.interrupt()

    def _check_stop(self) -> None:
        """An interrupt that comes between two statements is lost."""
        if self._stopped:
            raise sqlite3.OperationalError("interrupted")


def _orphans(connection: sqlite3.Connection) -> int:
    return sum(1 for _ in connection.execute("PRAGMA foreign_key_check"))
