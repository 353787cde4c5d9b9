"""Runs the caller's statements, and counts the rows that they change in each table."""

from itertools import groupby
from operator import itemgetter

from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.engines.postgres.writes.transaction import Transaction, qualified
from kingbase_mcp.engines.writing import attribute, is_definition
from kingbase_mcp.model.changes import Change, Effects
from kingbase_mcp.model.result import Budget, Result

# They do not start at zero in a new transaction, so only differences mean anything.
# Of an equality the planner expects few rows, which keeps it from compiling the query.
COUNTERS = """
SELECT oid, nspname, relname, (
    WITH RECURSIVE ancestors AS (
      SELECT counted.oid AS id, 0 AS height
      UNION ALL SELECT inhparent, height + 1 FROM ancestors JOIN pg_inherits ON inhrelid = id)
    SELECT (SELECT relname FROM pg_class WHERE oid = id) FROM ancestors WHERE height > 0
    ORDER BY height DESC LIMIT 1),
  inserted, updated, deleted
FROM (
  SELECT c.oid, n.nspname, c.relname, pg_stat_get_xact_tuples_inserted(c.oid) AS inserted,
    pg_stat_get_xact_tuples_updated(c.oid) AS updated, pg_stat_get_xact_tuples_deleted(c.oid) AS deleted
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind = 'r' AND c.oid >= 16384
) counted WHERE least(inserted + updated + deleted, 1) = 1 ORDER BY 2, 3
"""
IS_COUNTING = "SELECT current_setting('track_counts')"
RUN_DEFERRED = Step("SET CONSTRAINTS ALL IMMEDIATE", own=True)
NOT_COUNTED = (
    "track_counts is off, so only the statements' own rows are counted, without CTEs, cascades and triggers."
)


async def run_counted(tx: Transaction, budget: Budget) -> Effects:
    """In one round trip."""
    checked, counters = tx.checked, tx.own(COUNTERS)
    work = [
        (is_definition(each), Step(each.text, checked.params, budget=budget)) for each in checked.statements
    ]
    # DDL is counted apart, since TRUNCATE sets the counters back, and the rows that it copies are no change.
    steps, spans = [tx.as_ourselves(), counters], []
    for defines, group in groupby([*work, (False, RUN_DEFERRED)], itemgetter(0)):
        start = len(steps) - 1
        steps += *tx.as_caller(), *map(itemgetter(1), group), tx.as_ourselves(), counters
        spans.append((defines, start, len(steps) - 1))
    *results, counting = await tx.run(*steps, tx.own(IS_COUNTING))

    tables: dict[str, Change] = {}
    for defines, before, after in spans:
        _add_differences(tx, tables, results[before], results[after], defines)
    effects = Effects(
        list(tables.values()), [result for step, result in zip(steps, results, strict=True) if step.budget]
    )
    for step, result in zip(steps, results, strict=True):
        if step.budget or step is RUN_DEFERRED:
            effects.notices, result.notices = effects.notices + result.notices, ()
    if counting.rows == [("off",)] and not all(defines for defines, _ in work):
        effects.notes.append(NOT_COUNTED)
    parts = [change for change in attribute(checked, effects).changes if change.part_of]
    if {part.part_of for part in parts if part.unasked} & {part.part_of for part in parts if part.inserted}:
        effects.notes.append("A row that moves between partitions counts as deleted and as inserted.")
    return effects


def _add_differences(
    tx: Transaction, tables: dict[str, Change], before: Result, after: Result, defines: bool
) -> None:
    earlier = {row[0]: row[4:] for row in before.rows}
    for oid, schema, name, whole, *counts in ([cell or "" for cell in row] for row in after.rows):
        inserted, updated, deleted = (
            max(int(now) - int(then or 0), 0)
            for now, then in zip(counts, earlier.get(oid, (None,) * 3), strict=True)
        )
        inserted = 0 if defines else inserted
        if inserted or updated or deleted:
            table = qualified(schema, name, tx.dialect.syntax)
            change = tables.setdefault(oid, Change(table, name, whole, oid))
            change.inserted += inserted
            change.updated += updated
            change.deleted += deleted
