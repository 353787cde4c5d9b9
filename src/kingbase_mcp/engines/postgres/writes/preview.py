"""Decides how a write can be previewed, and does it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.postgres.database import BEGIN_READ, Postgres, PostgresChecked
from kingbase_mcp.engines.postgres.guard.guard import Guard
from kingbase_mcp.engines.postgres.writes.definitions import describe
from kingbase_mcp.engines.postgres.writes.plans import PLANNABLE, Plans
from kingbase_mcp.engines.postgres.writes.reach import Event, Reach, event_triggers, find_reach
from kingbase_mcp.engines.postgres.writes.transaction import Transaction, transaction
from kingbase_mcp.engines.postgres.writes.trial import trial
from kingbase_mcp.engines.writing import attribute, fills_table, is_definition
from kingbase_mcp.errors import DatabaseError, Failure
from kingbase_mcp.model.changes import Basis, Effects
from kingbase_mcp.sql.redaction import mask_secrets
from kingbase_mcp.sql.references import References
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import Syntax

SMALLEST_SKIPPED_TRIAL = 100_000
"""A trial leaves a dead copy of each row. Below this that is cheap, and estimates are often far off."""
ESCAPES = "a function, trigger or foreign table on its way could act outside the transaction"

# Sequences ignore a rollback, and code that the same call defines or enables has not been judged.
_CODE = (
    "FUNCTION",
    "PROCEDURE",
    "ROUTINE",
    "PACKAGE",
    "AGGREGATE",
    "OPERATOR",
    "CAST",
    "EXTENSION",
    "FOREIGN",
)
_UNSAFE_DEFINITIONS = (
    *("RESTART", "ALTER SEQUENCE", "ENABLE", "IMPORT"),
    *(f"{verb} {kind}" for verb in ("CREATE", "REPLACE", "ALTER") for kind in _CODE),
)


async def preview(database: Postgres, guard: Guard, checked: PostgresChecked) -> Effects:
    settings, plans = database.settings, Plans()
    async with transaction(database, checked, settings.statement_timeout_ms, BEGIN_READ) as tx:
        if checked.signalled_pid is not None:
            return Effects(notes=await describe_session(tx, checked.signalled_pid), basis=Basis.NONE)
        notes = [note for statement in checked.statements async for note in describe(tx, statement)]
        if all(map(is_definition, checked.statements)):
            reach = await find_reach(tx, {}, _calls(filter(fills_table, checked.statements)))
            return Effects(notes=notes + _uncounted(reach), basis=Basis.NONE)
        called = await find_reach(tx, {}, _calls(checked.statements)) if checked.escapes else Reach()
    # The guard needs a connection too, and the pool may have only one.
    may_plan = not (called.run_by_planner and await guard.may_escape(called.run_by_planner))

    async with transaction(database, checked, settings.statement_timeout_ms, BEGIN_READ) as tx:
        unplanned = await _plan(tx, plans) if may_plan else list(checked.statements)
        names = {name for statement in unplanned for name in References.in_statement(statement).names}
        calls = _calls(checked.statements)
        calls |= await event_triggers(tx) if checked.level is Mode.ADMIN else set()
        reach = await find_reach(tx, plans.targets | dict.fromkeys(names, Event.ANY), calls)

    if _is_plain_insert(checked, plans):
        basis = Basis.LISTED if plans.is_listed else Basis.ESTIMATED
        return Effects(plans.changes, notes=_uncounted(reach), basis=basis)
    if plans.rows > max(10 * settings.max_affected_rows, SMALLEST_SKIPPED_TRIAL):
        obstacle = "it is too large"
    elif (
        checked.escapes
        or reach.has_foreign_table
        or (reach.functions and await guard.may_escape(reach.functions))
    ):
        obstacle = ESCAPES
    elif any(map(_draws_on_sequence, checked.statements)):
        obstacle = "it would use up values of a sequence"
    elif checked.level is Mode.ADMIN and not _can_be_undone(checked, tx.dialect.syntax):
        obstacle = "a rollback might not undo all of it"
    elif effects := await _try(database, checked, plans):
        effects.notes += notes
        return effects
    else:
        obstacle = "it would hold locks for too long"
    notes += [f"There was no trial run, because {obstacle}.", *_uncounted(reach)]
    if any(statement.verb in ("DO", "CALL") for statement in checked.statements):
        notes.append("WARNING: what its code would change is not known. Read the code.")
    basis = Basis.ESTIMATED if plans.changes else Basis.NONE
    return attribute(checked, Effects(plans.changes, notes=notes, basis=basis))


async def _plan(tx: Transaction, plans: Plans) -> list[Statement]:
    """Returns the statements that have no plan."""
    unplanned: list[Statement] = []
    for statement in tx.checked.statements:
        if statement.verb not in PLANNABLE or statement.level is Mode.ADMIN:
            unplanned.append(statement)
        elif not unplanned:
            await plans.add(tx, statement)
        else:
            # It may depend on what an earlier statement creates.
            unplanned.append(statement)
            with suppress(DatabaseError):
                async with tx.savepoint():
                    await plans.add(tx, statement)
    return unplanned


async def _try(database: Postgres, checked: PostgresChecked, plans: Plans) -> Effects | None:
    """DDL that nobody has agreed to yet may hold others up no longer than a write may wait."""
    settings, defines = database.settings, checked.level is Mode.ADMIN
    # No rollback undoes what ANALYZE notes of a table's size, and the application's plans depend on that.
    tried = tuple(each for each in checked.statements if each.verb not in ("ANALYZE", "ANALYSE"))
    # For DDL the server's own timeout is only a backstop, should this process die.
    timeout_ms = 2 * settings.lock_timeout_ms if defines else settings.statement_timeout_ms
    async with transaction(database, replace(checked, statements=tried), timeout_ms) as tx:
        with suppress(TimeoutError):
            return await trial(tx, plans, settings.lock_timeout_ms / 1000 if defines else None)
    return None


def _is_plain_insert(checked: PostgresChecked, plans: Plans) -> bool:
    first, *others = checked.statements
    is_insert = first.verb == "INSERT" and checked.level is Mode.READWRITE and not others
    return is_insert and plans.only_inserts and len(plans.changes) == 1


def _uncounted(reach: Reach) -> list[str]:
    notes = []
    if reach.has_side_effects:
        notes.append("What cascades, triggers and functions do is not counted here.")
    if reach.deletes:
        notes.append(
            f"WARNING: a trigger, rule or function may delete from {', '.join(sorted(reach.deletes))}."
        )
    return notes


def _can_be_undone(checked: PostgresChecked, syntax: Syntax) -> bool:
    """Whether KingbaseES rolls DDL back in its other modes is not documented."""
    code = (
        References.in_statement(statement)
        for statement in checked.statements
        if statement.level is Mode.ADMIN
    )
    return syntax.family in ("pg", "oracle") and not any(each.has(*_UNSAFE_DEFINITIONS) for each in code)


def _draws_on_sequence(statement: Statement) -> bool:
    """Ids for new rows aside: a trial of those is worth the gap that it leaves."""
    code = References.in_statement(statement)
    return code.has("NEXTVAL") and not code.has("INSERT") and not is_definition(statement)


def _calls(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in References.in_statement(statement).calls}


LONGEST_QUERY = 500
SESSION = """
SELECT usename, datname, application_name, client_addr, state,
  date_trunc('second', clock_timestamp() - xact_start), query
FROM pg_stat_activity WHERE pid = CAST($1 AS int8)
"""
LABELS = ("user", "database", "application", "client", "state", "transaction open for")


async def describe_session(tx: Transaction, pid: int) -> list[str]:
    rows = await tx.fetch(SESSION, pid)
    if not rows:
        raise Failure(f"There is no session {pid}. kb_diagnose with check=activity lists them.")
    *facts, query = rows[0]
    ends = "TERMINATE" in tx.checked.statements[0].text.upper()
    return [
        f"It ends session {pid}, and rolls back its transaction."
        if ends
        else f"It cancels what session {pid} is running.",
        ", ".join(f"{label}: {fact}" for label, fact in zip(LABELS, facts, strict=True) if fact),
        f"Its latest statement: {' '.join(mask_secrets(query).split())[:LONGEST_QUERY]}",
    ]
