"""Costs a statement with indexes that exist only for the planner: those of hypopg or sys_hypo."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from kingbase_mcp.engines.postgres.diagnosis.candidates import Candidate
from kingbase_mcp.engines.postgres.diagnosis.planner import Planner
from kingbase_mcp.engines.postgres.plan_tree import Node
from kingbase_mcp.engines.postgres.request import Step
from kingbase_mcp.engines.result import Result

# The costs of a parallel plan leave out what its workers do.
SERIAL = Step("SET LOCAL max_parallel_workers_per_gather = 0", own=True)


class Hypothetical(NamedTuple):
    """The extension's functions, as qualified names."""

    create: str
    size: str
    reset: str


class Outcome(NamedTuple):
    cost: float
    bytes: int
    """Of the last candidate's indexes."""


async def plan(planner: Planner) -> Node:
    (result,) = await planner.run([*_settings(planner), *planner.explain("VERBOSE, FORMAT JSON")])
    return _root(result)


async def try_out(
    planner: Planner, functions: Hypothetical, trials: Sequence[Sequence[Candidate]]
) -> list[Outcome]:
    """Each set of candidates by itself, all in one transaction."""
    text = planner.dialect.sql("pg_catalog.text")
    create = f"SELECT {functions.size}(indexrelid) FROM {functions.create}(CAST($1 AS {text}))"
    steps = _settings(planner)
    for trial in trials:
        steps += [
            Step(create, [f"CREATE INDEX ON {candidate.scan.table.target} {index.definition}"])
            for candidate in trial
            for index in candidate.missing
        ]
        steps += [*planner.explain("FORMAT JSON"), Step(f"SELECT {functions.reset}()")]
    results = iter(await planner.run(steps, hypothetical=True))
    outcomes = []
    for trial in trials:
        sizes = [sum(int(next(results).rows[0][0] or 0) for _ in candidate.missing) for candidate in trial]
        planned, _ = next(results), next(results)
        outcomes.append(Outcome(_root(planned)["Total Cost"], sizes[-1]))
    return outcomes


def _settings(planner: Planner) -> list[Step]:
    is_parallel = "max_parallel_workers_per_gather" in planner.dialect.settings
    return [SERIAL] if is_parallel else []


def _root(result: Result) -> Node:
    """A rule can make several statements of one, or none."""
    plans = [entry["Plan"] for entry in json.loads(result.rows[0][0] or "") if "Plan" in entry]
    root: Node = max(
        plans, key=lambda node: node["Total Cost"], default={"Node Type": "Result", "Total Cost": 0}
    )
    return root
