"""Says which limit a read ran into, and who held it up."""

import re
from contextlib import suppress

from kingbase_mcp.engines.postgres.database import Postgres, Query
from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.wire.session import lowest
from kingbase_mcp.errors import DatabaseError, Failure

LOCK_NOT_AVAILABLE, CANCELLED, OVER_CONFIGURED_LIMIT = "55P03", "57014", "53400"
MOST_BLOCKERS = 3

# Only this mode stops a read, and it does so while it is still waiting too.
EXCLUSIVE_LOCKS = """
SELECT l.pid, c.relname, CASE WHEN NOT l.granted THEN array_to_string(pg_blocking_pids(l.pid), ', ') END
FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_database d ON d.oid = l.database
WHERE l.mode = 'AccessExclusiveLock' AND d.datname = current_database() AND c.relpersistence <> 't'
ORDER BY c.relkind IN ('i', 't'), l.granted DESC, l.pid
"""


async def advise_on_limits(database: Postgres, dialect: Dialect, error: DatabaseError) -> None:
    ours = database.limits.statement_ms
    timeout = lowest(dialect, "statement_timeout", ours)
    if error.sqlstate == LOCK_NOT_AVAILABLE:
        error.advice = f"{await _blockers(database, error.sql)} kb_diagnose with check=activity shows more."
    elif error.sqlstate == OVER_CONFIGURED_LIMIT and "temp_file_limit" in error.message:
        error.advice = "It sorts or joins too much (TEMP_FILE_LIMIT_MB). Narrow it, or look at kb_explain."
    elif error.lock_table_is_full:
        error.advice = (
            "The server's lock table is full: a statement locks each partition that it may read, and each "
            "index of those. Filter on the partition key with constants, or read one partition."
        )
    elif error.sqlstate == CANCELLED and timeout < ours:
        error.advice = f"It ran past the account's statement_timeout of {timeout} ms or was cancelled."


async def _blockers(database: Postgres, sql: str) -> str:
    """Asked after the wait, so locks on the tables that the SQL names are taken for the cause."""
    blockers: dict[str, str] = {}
    with suppress(Failure):
        (locks,) = await database.for_diagnosis().fetch(Query(EXCLUSIVE_LOCKS))
        named = [lock for lock in locks if re.search(rf"(?i)(?<!\w){re.escape(str(lock[1]))}(?!\w)", sql)]
        for pid, table, ahead in named or locks:
            who = f"pid {pid}" if pid else "a prepared transaction"
            blockers.setdefault(
                who, f"is waiting behind pid {ahead} to lock {table}" if ahead else f"has locked {table}"
            )
    told = "; ".join(f"{who} {does}" for who, does in [*blockers.items()][:MOST_BLOCKERS])
    return f"It waited for a lock past LOCK_TIMEOUT_MS{': ' if told else ''}{told}."
