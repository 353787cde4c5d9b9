"""Finds the indexes that would speed a statement up, and costs them with hypopg or sys_hypo if it can."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

from kingbase_mcp.engines.index_rules import SMALL_TABLE_ROWS
from kingbase_mcp.engines.postgres.database import Query
from kingbase_mcp.engines.postgres.diagnosis.candidates import (
    TRIGRAMS,
    Candidate,
    Scan,
    candidates,
    read_scans,
)
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext
from kingbase_mcp.engines.postgres.diagnosis.planner import Planner
from kingbase_mcp.engines.postgres.diagnosis.ranges import add_ranges
from kingbase_mcp.engines.postgres.plan_tree import PlanNode
from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.model.report import NOTICE, size
from kingbase_mcp.model.result import Result

_MOST_TRIALS, _MOST_ROUNDS = 24, 4
_WORTHWHILE_SHARE = 0.05
"""Of a table. Past that, reading it all is about as quick."""
_WORTHWHILE_COST = 200
"""What a new index must save where one is in use already."""
_ROW_COST = 4

_EXTENSION = """
SELECT n.nspname, e.extname FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
WHERE lower(e.extname) IN ('hypopg', 'sys_hypo') AND has_schema_privilege(n.oid, 'USAGE') ORDER BY 2 LIMIT 1
"""

# The costs of a parallel plan leave out what its workers do.
_SERIAL = Step("SET LOCAL max_parallel_workers_per_gather = 0", own=True)


class _Outcome(NamedTuple):
    cost: float
    bytes: int
    """Of the last candidate's indexes."""


class Suggestion(NamedTuple):
    candidate: Candidate
    costed: bool
    evidence: str
    saving: float
    """A share of the statement's cost."""


class Advisor:
    def __init__(self, context: DiagnosticContext, extension: str | None) -> None:
        """`extension` is qualified by its schema, and the names of its functions begin with it."""
        self._context, self._extension = context, extension

    @classmethod
    async def of(cls, context: DiagnosticContext) -> Self:
        (found,) = await context.fetch(Query(_EXTENSION))
        if not found:
            name = "sys_hypo" if context.dialect.syntax.kingbase else "hypopg"
            context.report.unseen.append(f"costs with each index (needs CREATE EXTENSION {name})")
            return cls(context, None)
        ((schema, name),) = found
        return cls(context, f"{context.name(schema)}.{name}")

    async def advise(self, planner: Planner) -> list[Suggestion]:
        (result,) = await planner.run([*_settings(planner), *planner.explain("VERBOSE, FORMAT JSON")])
        plan = _root(result)
        cost = plan["Total Cost"]
        scans = await read_scans(self._context, plan, bool(planner.placeholders))
        scans = list(filter(self._is_large, scans))
        for scan in scans:
            add_ranges(self._context, scan)
        options = list(map(candidates, scans))
        costed: list[Suggestion] = []
        if self._extension:
            try:
                costed = await _costed(planner, self._extension, options, cost)
            except DatabaseError as error:
                self._context.report.unseen.append(f"costs with each index ({error.message})")
            else:
                # Only B-trees can be hypothetical, so the other methods remain estimates.
                served = [suggestion.candidate.scan.node for suggestion in costed]
                options = [
                    own for own in options if own and not own[0].is_btree and own[0].scan.node not in served
                ]
        return costed + [_estimated(own[0], cost) for own in options if own and _is_worthwhile(own[0], cost)]

    def fix(self, candidate: Candidate) -> str:
        table, dialect = candidate.scan.table, self._context.dialect
        fixes = [
            self._context.create_index(table.target, index.definition, table.partitioned)
            for index in candidate.missing
        ]
        if any(index.keys[0].endswith(TRIGRAMS) for index in candidate.missing):
            extension = "sys_trgm" if dialect.syntax.kingbase else "pg_trgm"
            fixes.insert(0, f"CREATE EXTENSION IF NOT EXISTS {extension};")
        return " ".join(fixes)

    def _is_large(self, scan: Scan) -> bool:
        table, report = scan.table, self._context.report
        if table.rows < SMALL_TABLE_ROWS:
            return False
        if table.is_open and not table.analyzed:
            report.add(NOTICE, "no statistics", "the estimates are guesses", f"ANALYZE {table.target};")
        elif not table.analyzed:
            report.unseen.append(f"statistics of {table.target} (no SELECT privilege, or row security)")
        return True


async def _costed(
    planner: Planner, extension: str, options: Sequence[Sequence[Candidate]], total: float
) -> list[Suggestion]:
    """Takes the index that saves the most, then the one that saves the most beside it, and so on."""
    ranked = sorted(
        ((rank, candidate) for own in options for rank, candidate in enumerate(own)), key=lambda pair: pair[0]
    )
    triable = [candidate for _, candidate in ranked if candidate.missing and candidate.is_btree]
    remaining = triable[:_MOST_TRIALS]
    chosen: list[Suggestion] = []
    cost = total
    while remaining and len(chosen) < _MOST_ROUNDS:
        kept = [suggestion.candidate for suggestion in chosen]
        outcomes = await _try_out(planner, extension, [[*kept, candidate] for candidate in remaining])
        gains = [
            (candidate, outcome)
            for candidate, outcome in zip(remaining, outcomes, strict=True)
            if outcome.cost <= 0.9 * cost
            and (candidate.scan.is_sequential or cost - outcome.cost >= _WORTHWHILE_COST)
        ]
        if not gains:
            break
        # A further column has to save more than it costs to maintain.
        best, outcome = min(gains, key=lambda gain: gain[1].cost * 1.01 ** gain[0].width)
        evidence = f"cost from {cost:.0f} to {outcome.cost:.0f}, ~{size(outcome.bytes)}"
        chosen.append(Suggestion(best, True, evidence, (cost - outcome.cost) / total))
        remaining = [candidate for candidate in remaining if candidate.scan is not best.scan]
        cost = outcome.cost
    return chosen


def _is_worthwhile(candidate: Candidate, total: float) -> bool:
    scan = candidate.scan
    cost = min(scan.node["Total Cost"], total)
    if not candidate.missing:
        return False
    if scan.is_sequential and cost == scan.node["Total Cost"]:
        return candidate.rows <= _WORTHWHILE_SHARE * scan.table.rows
    return bool(2 * _ROW_COST * candidate.rows + _WORTHWHILE_COST <= cost)


def _estimated(candidate: Candidate, total: float) -> Suggestion:
    scan = candidate.scan
    now = (
        f"a {scan.node['Node Type']} of ~{scan.table.rows:.0f}"
        if scan.is_sequential
        else f"a cost of {scan.node['Total Cost']:.0f}"
    )
    evidence = f"would read ~{max(candidate.rows, 1):.0f} rows, instead of {now}"
    return Suggestion(candidate, False, evidence, min(scan.node["Total Cost"] / total, 1))


async def _try_out(planner: Planner, extension: str, trials: Sequence[Sequence[Candidate]]) -> list[_Outcome]:
    """Each set of candidates by itself, all in one transaction."""
    text = planner.dialect.sql("pg_catalog.text")
    create = f"SELECT {extension}_relation_size(indexrelid) FROM {extension}_create_index(CAST($1 AS {text}))"
    steps = _settings(planner)
    for trial in trials:
        steps += [
            Step(create, [f"CREATE INDEX ON {candidate.scan.table.target} {index.definition}"])
            for candidate in trial
            for index in candidate.missing
        ]
        steps += [*planner.explain("FORMAT JSON"), Step(f"SELECT {extension}_reset()")]
    results = iter(await planner.run(steps, hypothetical=True))
    outcomes = []
    for trial in trials:
        sizes = [sum(int(next(results).rows[0][0] or 0) for _ in candidate.missing) for candidate in trial]
        planned, _ = next(results), next(results)
        outcomes.append(_Outcome(_root(planned)["Total Cost"], sizes[-1]))
    return outcomes


def _settings(planner: Planner) -> list[Step]:
    is_parallel = "max_parallel_workers_per_gather" in planner.dialect.settings
    return [_SERIAL] if is_parallel else []


def _root(result: Result) -> PlanNode:
    """A rule can make several statements of one, or none."""
    plans = [entry["Plan"] for entry in json.loads(result.rows[0][0] or "") if "Plan" in entry]
    root: PlanNode = max(
        plans, key=lambda node: node["Total Cost"], default={"Node Type": "Result", "Total Cost": 0}
    )
    return root
