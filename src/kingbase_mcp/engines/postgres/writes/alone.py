"""Statements that cannot run in a transaction."""

from contextlib import suppress

from kingbase_mcp.engines.clauses import Clause
from kingbase_mcp.engines.postgres.request import SYNC, Step
from kingbase_mcp.engines.postgres.writes.transaction import COMMIT, Transaction
from kingbase_mcp.engines.result import Budget, Result
from kingbase_mcp.errors import DatabaseError, Failure
from kingbase_mcp.sql.statements import Statement

SETTINGS = ("search_path", "standard_conforming_strings", "statement_timeout", "lock_timeout")
KEEP_FOR_SESSION = "SELECT pg_catalog.set_config($1, pg_catalog.current_setting($1), false)"
INVALID_INDEXES = """
SELECT pg_catalog.format('%I.%I', n.nspname, c.relname) FROM pg_catalog.pg_index i
JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) i.indexrelid
JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) c.relnamespace WHERE NOT i.indisvalid
"""


def runs_alone(statement: Statement) -> bool:
    """The usual ones. The server knows of more, such as REINDEX of a partitioned table, and says so."""
    clause = Clause(statement.tokens)
    if clause.take("CREATE", "DROP") and clause.take("DATABASE", "TABLESPACE"):
        return True
    is_concurrent = statement.verb in ("CREATE", "DROP", "REINDEX", "ALTER") and clause.has("CONCURRENTLY")
    return is_concurrent or statement.verb == "VACUUM"


async def run_alone(tx: Transaction, budget: Budget) -> Result:
    """Takes the settings of `tx` for the session, ends it, and then runs the statement."""
    statement = tx.checked.statements[0]
    # A concurrent build waits for all older transactions, but nobody queues behind it meanwhile.
    builds = statement.verb in ("CREATE", "REINDEX") and Clause(statement.tokens).has("CONCURRENTLY")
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
