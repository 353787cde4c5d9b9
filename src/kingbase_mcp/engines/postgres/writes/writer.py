"""KingbaseES's and PostgreSQL's writes behind the writer interface."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.base import BeforeCommit, Checked, Writer
from kingbase_mcp.engines.postgres.database import Postgres, PostgresChecked, ours
from kingbase_mcp.engines.postgres.guard.guard import Guard
from kingbase_mcp.engines.postgres.params import fit_params
from kingbase_mcp.engines.postgres.wire.protocol import SYNC, Step
from kingbase_mcp.engines.postgres.writes.counting import run_counted
from kingbase_mcp.engines.postgres.writes.definitions import runs_alone
from kingbase_mcp.engines.postgres.writes.preview import preview
from kingbase_mcp.engines.postgres.writes.transaction import COMMIT, Transaction, transaction
from kingbase_mcp.engines.writing import ALONE, DDL_TIMEOUT_ADVICE, is_definition, require_single_statement
from kingbase_mcp.errors import DatabaseError, Failure
from kingbase_mcp.model.changes import Effects
from kingbase_mcp.model.result import Budget, Result

NEEDS_NO_TRANSACTION, CANCELLED = "25001", "57014"
ADVICE = {
    "55P03": "Another session held a lock past LOCK_TIMEOUT_MS. kb_diagnose with check=activity shows which.",
    "25006": "The database or this account is read-only, as a standby is.",
    "2D000": "A call is one transaction, so code in it cannot commit. Send each batch as a call of its own.",
    NEEDS_NO_TRANSACTION: f"It {ALONE}. Send it in a call of its own.",
}


class PostgresWriter(Writer):
    def __init__(self, database: Postgres, guard: Guard) -> None:
        self._database, self._guard = database, guard

    async def preview(self, checked: Checked) -> Effects:
        require_single_statement(checked, runs_alone)
        checked = await fit_params(self._database, ours(checked))
        with _explained(ADVICE):
            effects = await preview(self._database, self._guard, checked)
        for sample in filter(None, (change.sample for change in effects.changes)):
            self._guard.mask(checked, sample)
        return effects

    async def execute(self, checked: Checked, budget: Budget, before_commit: BeforeCommit) -> Effects:
        require_single_statement(checked, runs_alone)
        checked = await fit_params(self._database, ours(checked))
        if checked.level < Mode.ADMIN:
            with _explained(ADVICE):
                return await self._commit(checked, budget, before_commit)
        try:
            with _explained(ADVICE | {CANCELLED: DDL_TIMEOUT_ADVICE}):
                return await self._administer(checked, budget, before_commit)
        finally:
            self._guard.forget()
            self._database.forget()

    async def _administer(
        self, checked: PostgresChecked, budget: Budget, before_commit: BeforeCommit
    ) -> Effects:
        first, *others = checked.statements
        if not runs_alone(first):
            try:
                return await self._commit(checked, budget, before_commit)
            except DatabaseError as error:
                # The server says this before it starts on the statement, so nothing is run twice.
                if error.sqlstate != NEEDS_NO_TRANSACTION or others or not is_definition(first):
                    raise
        async with transaction(self._database, checked, self._database.settings.ddl_timeout_ms) as tx:
            before_commit(None)
            result = await run_alone(tx, budget)
        return Effects(results=[result], notices=result.notices)

    async def _commit(self, checked: PostgresChecked, budget: Budget, before_commit: BeforeCommit) -> Effects:
        settings, administers = self._database.settings, checked.level is Mode.ADMIN
        timeout_ms = settings.ddl_timeout_ms if administers else settings.statement_timeout_ms
        async with transaction(self._database, checked, timeout_ms) as tx:
            effects = await run_counted(tx, budget)
            before_commit(effects.rows)
            (ended,) = await tx.run(COMMIT, ends=True)
        effects.notices += ended.notices
        for result in effects.results:
            self._guard.mask(checked, result)
        return effects


@contextmanager
def _explained(advice: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        error.advice = advice.get(error.sqlstate, error.advice)
        raise


SETTINGS = ("search_path", "standard_conforming_strings", "statement_timeout", "lock_timeout")
KEEP_FOR_SESSION = "SELECT pg_catalog.set_config($1, pg_catalog.current_setting($1), false)"
INVALID_INDEXES = """
SELECT pg_catalog.format('%I.%I', n.nspname, c.relname) FROM pg_catalog.pg_index i
JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) i.indexrelid
JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) c.relnamespace WHERE NOT i.indisvalid
"""


async def run_alone(tx: Transaction, budget: Budget) -> Result:
    """Takes the settings of `tx` for the session, ends it, and then runs the statement."""
    statement = tx.checked.statements[0]
    # A concurrent build waits for all older transactions, but nobody queues behind it meanwhile.
    builds = statement.verb in ("CREATE", "REINDEX") and statement.span().has("CONCURRENTLY")
    invalid_before = await tx.fetch(INVALID_INDEXES)
    await tx.run(*tx.as_caller(), *[Step("SET LOCAL lock_timeout TO DEFAULT")] * builds)
    keep = [tx.own(KEEP_FOR_SESSION, name) for name in SETTINGS]
    if tx.dialect.may_limit_temp_files:
        keep.append(tx.own(KEEP_FOR_SESSION, "temp_file_limit"))
    try:
        # In one batch, so that a pooler keeps the session ours until it has been reset.
        results = await tx.run(*keep, COMMIT, SYNC, Step(statement.text, budget=budget), ends=True)
    except DatabaseError as error:
        with suppress(Failure):
            (invalid,) = await tx.run(tx.own(INVALID_INDEXES))
            for (index,) in set(invalid.rows).difference(invalid_before):
                error.add_note(
                    f"It left the invalid index {index}. Remove it with DROP INDEX CONCURRENTLY {index}."
                )
        raise
    return results[len(keep) + 2]
