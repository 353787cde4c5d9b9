"""What the other sessions are doing, and who waits for whom."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kingbase_mcp.engines.postgres.database import Query
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext
from kingbase_mcp.engines.postgres.diagnosis.planner import shown
from kingbase_mcp.model.report import CRITICAL, NOTICE, WARNING, duration

LONG_SECONDS = 60
SQL_CHARACTERS = 200
MOST_FOLDED_PIDS = 5
PREPARED = "0"
"""What stands for a prepared transaction among the pids that block."""

# Locks are public, where the wait events of other accounts' sessions are not.
_SESSIONS = """
SELECT a.pid, a.usename, nullif(a.datname, current_database()), a.application_name, a.state,
  extract(epoch FROM clock_timestamp() - a.xact_start),
  extract(epoch FROM clock_timestamp() - a.state_change),
  a.query, w.wanted,
  CASE WHEN w.pid IS NOT NULL THEN array_to_string(pg_blocking_pids(a.pid), ' ') END,
  a.usesysid IS NOT NULL AND a.datname IS NOT NULL
    {needs pg_stat_activity.backend_type: AND (a.backend_type = 'client backend') IS NOT FALSE | }
FROM pg_stat_activity a LEFT JOIN (
  SELECT l.pid, min(CASE WHEN l.locktype IN ('transactionid', 'tuple') THEN 'a row lock'
    ELSE concat(l.mode, ' on ', CASE WHEN l.locktype = 'relation' AND d.datname = current_database()
      THEN CAST(CAST(l.relation AS regclass) AS text) ELSE l.locktype END) END) AS wanted
  FROM pg_locks l LEFT JOIN pg_database d ON d.oid = l.database WHERE NOT l.granted GROUP BY l.pid
) w ON w.pid = a.pid
WHERE a.pid <> pg_backend_pid() ORDER BY a.state_change, a.pid
"""


class _Backend(NamedTuple):
    pid: str
    user: str = ""
    other_database: str = ""
    application: str = ""
    state: str = ""
    transaction_seconds: str = ""
    state_seconds: str = ""
    sql: str = ""
    wanted: str = ""
    blockers: str = ""
    is_client: str = ""

    @property
    def is_idle(self) -> bool:
        return self.state.startswith("idle")

    @property
    def age(self) -> float:
        """A transaction that has failed has no start any more."""
        return float(self.transaction_seconds or self.state_seconds or 0)


async def examine(context: DiagnosticContext) -> None:
    (rows,) = await context.fetch(Query(_SESSIONS))
    sessions = {row[0]: _Backend(*row) for row in rows}
    clients = [session for session in sessions.values() if session.is_client == "t"]
    states = Counter("waiting for a lock" if client.blockers else client.state for client in clients)
    if hidden := states.pop("", 0):
        needs = context.dialect.sql("needs pg_read_all_stats or a superuser")
        context.report.unseen.append(f"the state and SQL of {hidden} sessions of other accounts ({needs})")
    context.report.facts += [f"{count} {state}" for state, count in states.most_common()]
    in_tree = _add_waits(context, sessions)
    for client in clients:
        if client.pid not in in_tree and client.state not in ("", "idle", "disabled"):
            is_long = client.age >= LONG_SECONDS
            context.report.add(
                WARNING if is_long else NOTICE,
                "idle in transaction" if client.is_idle else "long transaction" if is_long else "running",
                _describe(context, client),
                _stop(context, client) if is_long or client.is_idle else "",
                client.age,
            )


def _add_waits(context: DiagnosticContext, sessions: dict[str, _Backend]) -> set[str]:
    """Each waiting session comes once, as near to a root as it can. Gives the pids in the tree."""
    waiters: defaultdict[str, list[str]] = defaultdict(list)
    for session in sessions.values():
        for pid in dict.fromkeys(session.blockers.split()):
            waiters[pid].append(session.pid)
    blockers = [sessions.get(pid) or _Backend(pid) for pid in waiters]
    placed: set[str] = set()
    # Sessions in a deadlock have no root, so any one that waits serves as the root.
    for root in sorted(blockers, key=lambda blocker: (bool(blocker.blockers), -len(waiters[blocker.pid]))):
        if root.pid in placed:
            continue
        paths: list[tuple[str, ...]] = [(root.pid,)]
        placed.add(root.pid)
        for path in paths:
            below = [pid for pid in waiters.get(path[-1], ()) if pid not in placed]
            placed.update(below)
            paths += [(*path, pid) for pid in below]
        context.report.waits += _tree_lines(context, paths, {root.pid: root} | sessions)
        blocked = {*waiters[root.pid], *(path[-1] for path in paths[1:])}
        longest = max(float(sessions[pid].state_seconds or 0) for pid in blocked)
        context.report.add(
            CRITICAL if longest >= LONG_SECONDS else WARNING,
            "blocking",
            f"pid {root.pid} holds up {len(blocked)}" + (f" for {duration(longest)}" if longest else ""),
            _stop(context, root),
            len(blocked),
        )
    return placed


def _tree_lines(
    context: DiagnosticContext, paths: Sequence[tuple[str, ...]], sessions: dict[str, _Backend]
) -> Iterator[tuple[int, str]]:
    """Waiters that hold nobody up and are alike share the line of the one that has waited longest."""
    parents = {path[:-1] for path in paths}
    groups: dict[object, list[tuple[str, ...]]] = {}
    for path in paths:
        own = sessions[path[-1]]
        likeness = path[:-1], own.user, own.other_database, own.application, own.wanted, own.sql
        groups.setdefault(path if path in parents else likeness, []).append(path)
    for first, *others in sorted(groups.values()):
        line = _describe(context, sessions[first[-1]])
        pids = ", ".join(path[-1] for path in others[:MOST_FOLDED_PIDS]) + ", …" * bool(
            others[MOST_FOLDED_PIDS:]
        )
        yield len(first) - 1, f"{len(others) + 1} alike (also {pids}): {line}" if others else line


def _describe(context: DiagnosticContext, session: _Backend) -> str:
    if session.pid == PREPARED:
        return "pid 0, a prepared transaction"
    who = ", ".join(filter(None, [session.user, session.other_database, session.application]))
    line = f"pid {session.pid}" + (f" ({who})" if who else "")
    line += f" waits for {session.wanted}" if session.blockers else f" {session.state}".rstrip()
    if not session.state:
        return line
    in_state = float(session.state_seconds or 0)
    line += f" {duration(in_state)}"
    if session.age > in_state + 1:
        line += f", transaction {duration(session.age)}"
    return f"{line}: {shown(session.sql, context.dialect.syntax, SQL_CHARACTERS)}"


def _stop(context: DiagnosticContext, session: _Backend) -> str:
    if session.pid == PREPARED:
        return context.dialect.sql("SELECT gid FROM pg_prepared_xacts; -- then ROLLBACK PREPARED")
    # A cancel does nothing to a session that runs no statement.
    signal = "cancel" if session.state == "active" else "terminate"
    return context.dialect.sql(f"SELECT pg_{signal}_backend") + f"({session.pid});"
