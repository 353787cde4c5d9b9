"""The diagnoses, for KingbaseES and PostgreSQL."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from inspect import isawaitable

from kingbase_mcp.engines.base import Diagnostics, Engine
from kingbase_mcp.engines.postgres.database import Postgres
from kingbase_mcp.engines.postgres.diagnosis import (
    activity,
    index_health,
    key_health,
    recorded,
    routine_health,
    server_health,
    table_health,
)
from kingbase_mcp.engines.postgres.diagnosis.advisor import Advisor, Suggestion
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext
from kingbase_mcp.engines.postgres.diagnosis.planner import UNTYPED, Planner, shown
from kingbase_mcp.engines.postgres.diagnosis.privileges import read_privileges
from kingbase_mcp.engines.postgres.requirements import Feature, require
from kingbase_mcp.errors import DatabaseError, Refusal
from kingbase_mcp.model.privileges import Privileges
from kingbase_mcp.model.report import WARNING, Report

_COSTED = "missing index (costed as a hypothetical one)"
_ESTIMATED = "missing index (estimate, from the plan and statistics)"
_SQL_CHARACTERS = 160

_Benefit = tuple[float, Suggestion, str]
"""The milliseconds that a suggestion may save, and the statement that spent them."""


class PostgresDiagnostics(Diagnostics):
    def __init__(self, engine: Engine, database: Postgres) -> None:
        self._engine, self._database = engine, database

    async def health(self) -> Report:
        return await self._report(_examine_health)

    async def slow_queries(self) -> Report:
        return await self._report(recorded.examine)

    async def activity(self) -> Report:
        return await self._report(activity.examine)

    async def indexes(self, sql: str | None) -> Report:
        await require(self._database, Feature.INDEX_ADVICE)
        return await self._report(
            lambda context: self._advise(context, sql) if sql else self._advise_recorded(context)
        )

    async def privileges(self) -> Privileges:
        return await read_privileges(DiagnosticContext(self._database, await self._database.dialect()))

    async def _report(self, examine: Callable[[DiagnosticContext], Awaitable[None]]) -> Report:
        context = DiagnosticContext(self._database, await self._database.dialect())
        await examine(context)
        return context.report

    async def _planner(self, sql: str) -> Planner:
        return await Planner.of(self._engine, self._database, await self._engine.check(sql))

    async def _advise(self, context: DiagnosticContext, sql: str) -> None:
        planner, advisor = await self._planner(sql), await Advisor.of(context)
        if planner.placeholders:
            context.report.facts.append("generic plan, for any values")
        for place, suggestion in enumerate(await advisor.advise(planner)):
            # Each cost starts where the one before it ended, so they keep their order.
            context.report.add(
                WARNING, _topic(suggestion), suggestion.evidence, advisor.fix(suggestion.candidate), -place
            )

    async def _advise_recorded(self, context: DiagnosticContext) -> None:
        statements = await recorded.slowest(context, recorded.PLANNABLE)
        if not statements:
            context.report.unseen.append("any statement, since none is recorded (give sql)")
            return
        advisor, planned = await Advisor.of(context), 0
        uses: defaultdict[str, list[_Benefit]] = defaultdict(list)
        for statement in statements:
            text = shown(statement.sql, context.dialect.syntax, _SQL_CHARACTERS)
            try:
                suggestions = await advisor.advise(await self._planner(statement.sql))
            except (DatabaseError, Refusal) as failure:
                context.report.unseen.append(f"{text} ({failure}{_remedy(failure)})")
                continue
            planned += 1
            for suggestion in suggestions:
                spent = f"{statement.total_ms:.0f} ms in {text}"
                use = statement.total_ms * suggestion.saving, suggestion, spent
                uses[advisor.fix(suggestion.candidate)].append(use)
        context.report.facts.append(f"generic plans of the {planned} slowest recorded statements")
        for fix, own in _without_prefixes(uses).items():
            _, suggestion, text = own[0]
            evidence = f"{suggestion.evidence}; {text}" + (f" (and {len(own) - 1} more)" if own[1:] else "")
            context.report.add(WARNING, _topic(suggestion), evidence, fix, sum(saving for saving, *_ in own))


def _topic(suggestion: Suggestion) -> str:
    return _COSTED if suggestion.costed else _ESTIMATED


def _remedy(failure: DatabaseError | Refusal) -> str:
    if not isinstance(failure, DatabaseError):
        return ""
    if failure.sqlstate == "42P01":
        return "; give it as sql, with its schemas"
    return "; give it as sql, with values" if failure.sqlstate in UNTYPED else ""


def _without_prefixes(uses: dict[str, list[_Benefit]]) -> dict[str, list[_Benefit]]:
    """An index on (a, b) does the work of one on (a)."""
    merged: dict[str, list[_Benefit]] = {}
    for fix in sorted(uses, key=len, reverse=True):
        wider = next((other for other in merged if other.startswith(fix.removesuffix(");") + ", ")), fix)
        merged.setdefault(wider, []).extend(uses[fix])
    return merged


CHECKS = (
    server_health.connections,
    server_health.cache,
    server_health.wraparound,
    server_health.old_transactions,
    server_health.settings,
    server_health.standbys,
    server_health.slots,
    server_health.replay,
    server_health.archiving,
    index_health.indexes,
    index_health.bloat,
    table_health.upkeep,
    table_health.bloat,
    table_health.constraints,
    key_health.sequences,
    key_health.integer_keys,
    key_health.lagging_sequences,
    routine_health.routines,
)


async def _examine_health(context: DiagnosticContext) -> None:
    """All queries go in one round trip. If one fails, each check asks alone, so that the rest still count."""
    try:
        answers = iter(await context.fetch(*(query for check in CHECKS for query in check.queries)))
    except DatabaseError:
        answers = None
    for subject, queries, judge in CHECKS:
        try:
            rows = [next(answers) for _ in queries] if answers else await context.fetch(*queries)
            if isawaitable(rest := judge(context, *rows)):
                await rest
        except DatabaseError as error:
            context.report.unseen.append(f"{subject} ({error.message})")
