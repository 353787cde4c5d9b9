"""KingbaseES's and PostgreSQL's writes behind the writer interface."""

from collections.abc import Iterator
from contextlib import contextmanager

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.checked import Checked
from kingbase_mcp.engines.postgres.database import Database
from kingbase_mcp.engines.postgres.guard import Guard, mask_error, mask_secrets
from kingbase_mcp.engines.postgres.params import fit_params
from kingbase_mcp.engines.postgres.writes.alone import run_alone, runs_alone
from kingbase_mcp.engines.postgres.writes.counting import run_counted
from kingbase_mcp.engines.postgres.writes.preview import preview
from kingbase_mcp.engines.postgres.writes.transaction import COMMIT, transaction
from kingbase_mcp.engines.result import Budget
from kingbase_mcp.engines.writing import (
    ALONE,
    DDL_TIMEOUT_ADVICE,
    BeforeCommit,
    Effects,
    Writer,
    is_definition,
    refuse_company,
)
from kingbase_mcp.errors import DatabaseError

NEEDS_NO_TRANSACTION, CANCELLED = "25001", "57014"
ADVICE = {
    "55P03": "Another session held a lock past LOCK_TIMEOUT_MS. kb_diagnose with check=activity shows which.",
    "25006": "The database or this account is read-only, as a standby is.",
    "2D000": "A call is one transaction, so code in it cannot commit. Send each batch as a call of its own.",
    NEEDS_NO_TRANSACTION: f"It {ALONE}. Send it in a call of its own.",
}


class PostgresWriter(Writer):
    def __init__(self, database: Database, guard: Guard) -> None:
        self._database, self._guard = database, guard

    async def preview(self, checked: Checked) -> Effects:
        refuse_company(checked, runs_alone)
        with _explained(ADVICE):
            effects = await preview(self._database, self._guard, await fit_params(self._database, checked))
        effects.notices = tuple(map(mask_secrets, effects.notices))
        for sample in filter(None, (change.sample for change in effects.changes)):
            self._guard.mask(checked, sample)
        return effects

    async def execute(self, checked: Checked, budget: Budget, before_commit: BeforeCommit) -> Effects:
        refuse_company(checked, runs_alone)
        checked = await fit_params(self._database, checked)
        if checked.level < Mode.ADMIN:
            with _explained(ADVICE):
                return await self._commit(checked, budget, before_commit)
        try:
            with _explained(ADVICE | {CANCELLED: DDL_TIMEOUT_ADVICE}):
                return await self._administer(checked, budget, before_commit)
        finally:
            self._guard.forget()
            self._database.forget()

    async def _administer(self, checked: Checked, budget: Budget, before_commit: BeforeCommit) -> Effects:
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
        return Effects(results=[result], notices=tuple(map(mask_secrets, result.notices)))

    async def _commit(self, checked: Checked, budget: Budget, before_commit: BeforeCommit) -> Effects:
        settings, administers = self._database.settings, checked.level is Mode.ADMIN
        timeout_ms = settings.ddl_timeout_ms if administers else settings.statement_timeout_ms
        async with transaction(self._database, checked, timeout_ms) as tx:
            effects = await run_counted(tx, budget)
            before_commit(effects.rows)
            (ended,) = await tx.run(COMMIT, ends=True)
        effects.notices += ended.notices
        effects.notices = tuple(map(mask_secrets, effects.notices))
        for result in effects.results:
            self._guard.mask(checked, result)
        return effects


@contextmanager
def _explained(advice: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        mask_error(error)
        error.notices = tuple(map(mask_secrets, error.notices))
        error.advice = advice.get(error.sqlstate, error.advice)
        raise
