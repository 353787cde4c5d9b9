"""The diagnoses that apply to a file: it records no statements, and has no sessions."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from kingbase_mcp.engines.base import Diagnostics, Engine
from kingbase_mcp.engines.date_ranges import TOPIC, date_range
from kingbase_mcp.engines.index_rules import SMALL_TABLE_ROWS
from kingbase_mcp.engines.sqlite.connection import authorize
from kingbase_mcp.engines.sqlite.diagnosis.health import CHECKS, DAMAGE, create_index, examine
from kingbase_mcp.engines.sqlite.diagnosis.sandbox import Sandbox, Trial
from kingbase_mcp.engines.sqlite.guard import require_real_names
from kingbase_mcp.engines.sqlite.pool import ReaderPool
from kingbase_mcp.errors import DatabaseError, Failure, Refusal
from kingbase_mcp.model.params import Param
from kingbase_mcp.model.report import CRITICAL, NOTICE, WARNING, Finding, Report
from kingbase_mcp.sql.lexer import STRING
from kingbase_mcp.sql.statements import Statement

_INSTEAD = "Use check=health, or check=indexes with sql."


class SqliteDiagnostics(Diagnostics):
    def __init__(self, engine: Engine, pool: ReaderPool) -> None:
        self._engine, self._pool = engine, pool

    async def health(self) -> Report:
        """Each check has its own time limit, so one that reads a huge file does not hide the others."""
        report = Report()
        for subject in CHECKS:
            try:
                report.findings += await self._pool.run(partial(examine, subject))
            except DatabaseError as error:
                if "SQLITE_CORRUPT" in error.message:
                    report.add(CRITICAL, DAMAGE, error.message)
                else:
                    report.unseen.append(f"{subject} ({error.message})")
            else:
                report.facts.append(subject)
        report.facts = [f"checked {', '.join(report.facts)}"] if report.facts else []
        return report

    async def slow_queries(self) -> Report:
        raise Failure(f"SQLite records no statements. {_INSTEAD}")

    async def activity(self) -> Report:
        raise Failure(f"SQLite has no sessions to show. {_INSTEAD}")

    async def privileges(self) -> None:
        return None

    async def indexes(self, sql: str | None) -> Report:
        if not sql:
            return await self.slow_queries()
        checked = await self._engine.check_unbound(sql)
        statement = checked.single()
        if statement.verb not in ("SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE"):
            raise Refusal(f"{statement.verb} has no plan. Give a SELECT, INSERT, UPDATE or DELETE by itself.")
        return Report(
            findings=await self._pool.run(partial(_advise, statement, checked.params), statement.text)
        )


_MOST_COLUMNS, _MOST_EQUALITIES, _MOST_ROUNDS = 200, 3, 3
_WORTHWHILE_SHARE = 0.1
_UNITS = {"%Y": "year", "%Y-%m": "month", "%Y-%m-%d": "day"}
_TOPIC = "missing index (estimate, from the plan and a sample)"


def _advise(statement: Statement, params: Sequence[Param], connection: sqlite3.Connection) -> list[Finding]:
    require_real_names(connection, statement, params)
    columns, relations = _columns_read(connection, statement, params)
    with closing(Sandbox(connection, statement, params)) as sandbox:
        sandbox.fill(relations)
        singles = [
            Trial(table, (own,)) for table, own in columns if sandbox.rows.get(table, 0) >= SMALL_TABLE_ROWS
        ]
        # The columns that are only selected come first.
        trials = [
            trial for trial in _candidates(sandbox, singles[-_MOST_COLUMNS:]) if not sandbox.has_index(trial)
        ]
        steps = sandbox.plan(trials, with_statistics=True).steps if trials else {}
        findings = [finding for trial, step in steps.items() for finding in _judge(sandbox, trial, step)]
        return [*_ranges(sandbox, statement, singles), *findings]


def _ranges(sandbox: Sandbox, statement: Statement, singles: Sequence[Trial]) -> Iterator[Finding]:
    """For `date(created) = '2024-05-01'`, and the same with strftime()."""
    tree = statement.span().tree
    for at, token in enumerate(tree.tokens):
        if token.key not in ("DATE", "STRFTIME") or tree.key(at + 1) != "(":
            continue
        arguments, rest = tree.inside(at + 1).split(","), tree.span(tree.closer(at + 1) + 1)
        form = "".join(each.name for each in arguments[:-1]) if token.key == "STRFTIME" else "%Y-%m-%d"
        is_plain = len(arguments) == (1 if token.key == "DATE" else 2) and form in _UNITS
        if not (is_plain and rest.take("=", "==") and rest.first.kind is STRING):
            continue
        column, value = arguments[-1], rest.take_node().name
        for single in (each for each in singles if each.columns[0].lower() == column.name.lower()):
            if better := date_range(column.text, _UNITS[form], value):
                fix = "" if sandbox.has_index(single) else create_index(single.table, list(single.columns))
                evidence = f"if {single.table} holds ISO text with no time zone, use {better}"
                yield Finding(WARNING, TOPIC, evidence, fix)


def _candidates(sandbox: Sandbox, singles: Sequence[Trial]) -> Iterator[Trial]:
    equal, last = _uses(sandbox, singles)
    for table in dict.fromkeys(single.table for single in singles):
        own = sorted((single for single in equal if single.table == table), key=sandbox.rows_a_key)
        columns = tuple(single.columns[0] for single in own)
        starts = [columns[:count] for count in range(min(len(columns), _MOST_EQUALITIES) + 1)]
        starts += [single.columns for single in own[1:]]
        ends = [(), *(single.columns for single in last if single.table == table)]
        beside = [single for single in equal if single.table != table]
        for trial in (Trial(table, start + end) for start in starts for end in ends if start or end):
            if len(trial.columns) == 1 or _uses_last_column(sandbox, trial, beside):
                yield trial


def _uses_last_column(sandbox: Sandbox, trial: Trial, beside: Sequence[Trial]) -> bool:
    plan = sandbox.plan_alone(trial, beside)
    if any(f"{trial.columns[-1]}{operator}?" in plan.steps.get(trial, "") for operator in "=<>"):
        return True
    return plan.sorts < sandbox.plan_alone(trial._replace(columns=trial.columns[:-1]), beside).sorts


def _uses(sandbox: Sandbox, singles: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
    """The columns that are compared for equality, and those that give a range or an order.

    In a join, an index on one table may pay only once another table has one, so it takes several rounds.
    """
    # An OR needs an index on each branch at once.
    equal = [single for single, step in sandbox.plan(singles).steps.items() if step.endswith("=?)")]
    last: list[Trial] = []
    sorts = sandbox.plan([]).sorts
    for _ in range(min(len(sandbox.rows), _MOST_ROUNDS)):
        for single in [single for single in singles if single not in (*equal, *last)]:
            plan = sandbox.plan_alone(single, [other for other in equal if other.table != single.table])
            step = plan.steps.get(single, "")
            if step.endswith("=?)"):
                equal.append(single)
            elif step.startswith("SEARCH") or (step and plan.sorts < sorts):
                last.append(single)
    return equal, last


def _judge(sandbox: Sandbox, trial: Trial, step: str) -> Iterator[Finding]:
    found, rows = sandbox.rows_a_key(trial), sandbox.rows[trial.table]
    is_lookup = step.count("=?") == len(trial.columns)
    fix = create_index(trial.table, list(trial.columns))
    if step.count("?") == 1 and not is_lookup and len(trial.columns) == 1:
        yield Finding(NOTICE, "index that helps only if few rows match (estimate)", step, fix, rows)
    elif not is_lookup or found <= _WORTHWHILE_SHARE * rows:
        evidence = f"the plan becomes {step}, {f'for ~{found} of' if is_lookup else 'among'} ~{rows} rows"
        yield Finding(WARNING, _TOPIC, evidence, fix, rows)


def _columns_read(
    connection: sqlite3.Connection, statement: Statement, params: Sequence[Param]
) -> tuple[list[tuple[str, str]], set[str]]:
    """By table, and the names of all the relations that the statement needs."""
    columns: dict[tuple[str, str], None] = {}
    relations: set[str] = set()

    def note(action: int, table: str | None, column: str | None, schema: str | None, view: str | None) -> int:
        if action == sqlite3.SQLITE_READ and table and column and column != "ROWID":
            columns[table, column] = None
        relations.update(filter(None, (table, view)))
        return authorize(action, table, column, schema, view)

    connection.set_authorizer(note)
    try:
        connection.execute(f"EXPLAIN QUERY PLAN {statement.text}", params).fetchall()
    finally:
        connection.set_authorizer(authorize)
    return list(columns), relations
