"""Health checks of the server as a whole: connections, transactions, settings and replication."""

from kingbase_mcp.engines.postgres.diagnosis.activity import LONG_SECONDS
from kingbase_mcp.engines.postgres.diagnosis.context import PAGE, DiagnosticContext, Rows, check
from kingbase_mcp.model.report import CRITICAL, NOTICE, WARNING, duration, size
from kingbase_mcp.sql.quoting import quote_literal

_CONNECTIONS = """
SELECT 'max_connections', NULL, sum(numbackends), CAST(current_setting('max_connections') AS int4)
  - CAST(current_setting('superuser_reserved_connections') AS int4) FROM pg_stat_database
UNION ALL SELECT 'DATABASE', datname, pg_stat_get_db_numbackends(oid), datconnlimit
FROM pg_database WHERE datconnlimit > 0 AND datname = current_database()
UNION ALL SELECT 'ROLE', r.rolname, count(*), r.rolconnlimit
FROM pg_roles r JOIN pg_stat_activity a ON a.usesysid = r.oid
WHERE r.rolconnlimit > 0 AND NOT r.rolsuper GROUP BY r.rolname, r.rolconnlimit
"""

_CACHE = f"""
SELECT blks_hit, blks_read,
  (SELECT CAST(setting AS int8) FROM pg_settings WHERE name = 'shared_buffers') * {PAGE}
FROM pg_stat_database WHERE datname = current_database()
"""

_AGES = """
SELECT CAST(NULL AS name), datname, age(datfrozenxid), mxid_age(datminmxid),
  current_setting('autovacuum_freeze_max_age'), current_setting('autovacuum_multixact_freeze_max_age')
FROM pg_database
UNION ALL (
  SELECT n.nspname, c.relname, greatest(age(c.relfrozenxid), age(t.relfrozenxid)),
    greatest(mxid_age(c.relminmxid), mxid_age(t.relminmxid)),
    current_setting('autovacuum_freeze_max_age'), current_setting('autovacuum_multixact_freeze_max_age')
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_class t ON t.oid = c.reltoastrelid
  WHERE c.relkind IN ('r', 'm')
  ORDER BY greatest(age(c.relfrozenxid), age(t.relfrozenxid), mxid_age(c.relminmxid), mxid_age(t.relminmxid))
    DESC LIMIT 5)
"""

_OLD_TRANSACTIONS = f"""
SELECT CAST(pid AS text), NULL, extract(epoch FROM now() - xact_start) FROM pg_stat_activity
WHERE state LIKE 'idle in%' AND extract(epoch FROM now() - xact_start) >= {LONG_SECONDS}
UNION ALL SELECT NULL, gid, extract(epoch FROM now() - prepared) FROM pg_prepared_xacts
WHERE extract(epoch FROM now() - prepared) >= {LONG_SECONDS}
"""

_RISKS = {
    ("fsync", "off"): (CRITICAL, "a crash can corrupt the data", "on"),
    ("full_page_writes", "off"): (CRITICAL, "a crash can corrupt the data", "on"),
    ("zero_damaged_pages", "on"): (CRITICAL, "damaged pages are wiped", "off"),
    ("ignore_checksum_failure", "on"): (CRITICAL, "corruption can spread", "off"),
    ("autovacuum", "off"): (WARNING, "tables bloat and statistics go stale", "on"),
    ("track_counts", "off"): (WARNING, "autovacuum and the checks of usage are blind", "on"),
    ("standard_conforming_strings", "off"): (NOTICE, "backslashes ease SQL injection", "on"),
    ("synchronous_commit", "off"): (NOTICE, "a crash loses the last commits", "on"),
    ("log_statement", "all"): (NOTICE, "slow, and puts data in the log", "ddl"),
    **{
        (f"enable_{step}", "off"): (WARNING, "the planner avoids good plans", "on")
        for step in ("seqscan", "indexscan", "bitmapscan", "hashjoin", "mergejoin", "nestloop", "sort")
    },
}
_HUGE_WORK_MEM_KB = 1024**2

_SETTINGS = f"""
SELECT name, reset_val, source, current_database(), current_user FROM pg_settings
WHERE name IN ('work_mem', {", ".join(f"'{name}'" for name, _ in _RISKS)})
"""


@check("connections", _CONNECTIONS)
def connections(context: DiagnosticContext, rows: Rows) -> None:
    for scope, name, used, limit in rows:
        taken = int(used) / int(limit)
        if not name:
            context.report.facts.append(f"{used} of {limit} connections")
        if taken >= 0.8:
            owner = f"{scope} {context.name(name)}" if name else scope
            change = f"{owner} CONNECTION LIMIT" if name else f"SYSTEM SET {scope} ="
            context.report.add(
                CRITICAL if taken >= 0.95 else WARNING,
                "connections near their limit (close idle ones, pool them, or raise it)",
                f"{used} of {limit} for {owner}",
                f"ALTER {change} {2 * int(limit)};" + ("" if name else " -- then restart"),
                taken,
            )


@check("cache hits", _CACHE)
def cache(context: DiagnosticContext, rows: Rows) -> None:
    hits, reads, buffers = map(int, rows[0])
    if not hits + reads:
        return
    ratio = hits / (hits + reads)
    context.report.facts.append(f"{ratio:.1%} cache hits")
    # A cache starts empty, so the first reads say nothing.
    if ratio < 0.9 and reads >= 10_000:
        context.report.add(
            WARNING if reads >= 1_000_000 else NOTICE,
            "low cache hit ratio (look at slow_queries, or give it more memory)",
            f"{ratio:.1%}, with {reads} blocks read and shared_buffers of {size(buffers)}",
            f"ALTER SYSTEM SET shared_buffers = '{max(2 * buffers // 2**20, 128)}MB'; -- then restart",
        )


@check("wraparound", _AGES)
def wraparound(context: DiagnosticContext, rows: Rows) -> None:
    context.report.facts.append(
        f"oldest transaction id {max(int(row[2]) for row in rows) / 2**31:.0%} to wraparound"
    )
    for schema, name, xids, multixacts, *freeze_ages in rows:
        for kind, age, freeze_age in zip(
            ("transaction", "multixact"), (xids, multixacts), freeze_ages, strict=True
        ):
            # Autovacuum starts at the freeze age, so only an age well past it shows that it falls behind.
            if int(age) > min(1.5 * int(freeze_age), 1.2e9):
                target = context.name(schema, name) if schema else f"database {context.name(name)}"
                context.report.add(
                    CRITICAL if int(age) > 1.2e9 else WARNING,
                    f"{kind} id wraparound (writes stop at an age of 2.1 billion)",
                    f"{target} has age {age}",
                    f"VACUUM FREEZE {target};" if schema else "VACUUM FREEZE; -- in that database",
                    int(age),
                )


@check("old transactions", _OLD_TRANSACTIONS)
def old_transactions(context: DiagnosticContext, rows: Rows) -> None:
    for pid, prepared, seconds in rows:
        context.report.add(
            WARNING,
            "forgotten transaction (holds its locks, and holds back vacuum)",
            f"{f'pid {pid} is idle' if pid else 'prepared'}, open for {duration(float(seconds))}",
            context.dialect.sql("SELECT pg_terminate_backend") + f"({pid});"
            if pid
            else f"ROLLBACK PREPARED {quote_literal(prepared, context.dialect.syntax)};",
            float(seconds),
        )


@check("settings", _SETTINGS)
def settings(context: DiagnosticContext, rows: Rows) -> None:
    for name, value, source, database, user in rows:
        risk = _RISKS.get((name, value))
        if name == "work_mem" and int(value) >= _HUGE_WORK_MEM_KB:
            risk = WARNING, "each sort of each session may take that much", "64MB"
            value = size(int(value) * 1024)
        if not risk:
            continue
        severity, harm, safe = risk
        change = f"SET {name} = '{safe}';"
        fixes = {
            "database": f"ALTER DATABASE {context.name(database)} {change}",
            "user": f"ALTER ROLE {context.name(user)} {change}",
            "database user": f"ALTER ROLE {context.name(user)} IN DATABASE {context.name(database)} {change}",
            "command line": "-- take it off the server's command line",
        }
        fix = fixes.get(source) or context.dialect.sql(f"ALTER SYSTEM {change} SELECT pg_reload_conf();")
        context.report.add(severity, "risky setting", f"{name} = {value}: {harm}", fix)


_LAG_BYTES, _GRAVE_BYTES, _LAG_SECONDS = 16 * 2**20, 10 * 2**30, 60

# PostgreSQL 10 renamed xlog to wal, and location to lsn.
_DISTANCE = "{needs pg_wal_lsn_diff(): pg_wal_lsn_diff | pg_xlog_location_diff}"
_WRITTEN = "{needs pg_wal_lsn_diff(): pg_current_wal_lsn() | pg_current_xlog_location()}"
_RECEIVED = "{needs pg_wal_lsn_diff(): pg_last_wal_receive_lsn() | pg_last_xlog_receive_location()}"
_REPLAYED = "{needs pg_wal_lsn_diff(): pg_last_wal_replay_lsn() | pg_last_xlog_replay_location()}"
_PAUSED = "{needs pg_wal_lsn_diff(): pg_is_wal_replay_paused() | pg_is_xlog_replay_paused()}"
_RESUME = "SELECT{needs pg_wal_lsn_diff(): pg_wal_replay_resume| pg_xlog_replay_resume}();"
_NEWEST = f"CASE WHEN pg_is_in_recovery() THEN {_REPLAYED} ELSE {_WRITTEN} END"

_STANDBYS = f"""
SELECT concat_ws(' at ', application_name, host(client_addr)), state,
  {_DISTANCE}({_NEWEST}, {{needs pg_stat_replication.replay_lsn: replay_lsn | replay_location}}),
  {{needs pg_stat_replication.replay_lag: extract(epoch FROM replay_lag) | NULL}}
FROM pg_stat_replication
"""

_SLOTS = f"""
SELECT slot_name, active, {_DISTANCE}({_NEWEST}, restart_lsn),
  {{needs pg_replication_slots.wal_status: wal_status | NULL}}
FROM pg_replication_slots WHERE true {{needs pg_replication_slots.synced: AND NOT synced | }}
"""

_REPLAY = f"""
SELECT {_PAUSED}, {_DISTANCE}({_RECEIVED}, {_REPLAYED}),
  extract(epoch FROM now() - pg_last_xact_replay_timestamp()), (SELECT count(*) FROM pg_stat_wal_receiver)
WHERE pg_is_in_recovery()
"""

_ARCHIVING = """
SELECT failed_count, last_failed_wal FROM pg_stat_archiver
WHERE current_setting('archive_mode') <> 'off'
  AND last_failed_time > coalesce(last_archived_time, '-infinity')
"""


@check("replication", _STANDBYS)
def standbys(context: DiagnosticContext, rows: Rows) -> None:
    if any(not state for _, state, *_ in rows):
        context.report.unseen.append(context.dialect.sql("replication lag (needs pg_monitor or a superuser)"))
    for name, _, distance, seconds in rows:
        behind, late = float(distance or 0), float(seconds or 0)
        if behind >= _LAG_BYTES or (behind and late >= _LAG_SECONDS):
            context.report.add(
                CRITICAL if behind >= _GRAVE_BYTES else WARNING,
                "replication lag (run health on the standby)",
                f"{name} is {size(behind)}{f' and {duration(late)}' if late >= 1 else ''} behind",
                weight=behind,
            )


@check("replication slots", _SLOTS)
def slots(context: DiagnosticContext, rows: Rows) -> None:
    drop = context.dialect.sql("SELECT pg_drop_replication_slot")
    for name, active, distance, status in rows:
        kept = float(distance or 0)
        if active == "f":
            context.report.add(
                CRITICAL if kept >= _GRAVE_BYTES else WARNING,
                "idle replication slot (keeps WAL until the disk is full; drop it if its reader is gone)",
                f"{name} has lost its WAL" if status == "lost" else f"{name} keeps {size(kept)}",
                f"{drop}({quote_literal(name, context.dialect.syntax)});",
                kept,
            )
        elif kept >= _GRAVE_BYTES:
            context.report.add(
                WARNING, "slow reader of a replication slot", f"{name} keeps {size(kept)}", weight=kept
            )


@check("replay", _REPLAY)
def replay(context: DiagnosticContext, rows: Rows) -> None:
    for paused, distance, seconds, receivers in rows:
        context.report.facts.append("standby")
        context.report.unseen.append("unused indexes, vacuum and statistics (the primary counts those)")
        behind = max(float(distance or 0), 0)
        evidence = f"{size(behind)} received and not replayed"
        if paused == "t":
            context.report.add(WARNING, "replay is paused", evidence, context.dialect.sql(_RESUME))
        elif behind >= _LAG_BYTES:
            since = f", last commit {duration(float(seconds))} ago" if seconds else ""
            context.report.add(WARNING, "replication lag", evidence + since)
        if receivers == "0":
            context.report.add(
                WARNING, "standby is not streaming", "no WAL receiver runs; the server's log says why"
            )


@check("archiving", _ARCHIVING)
def archiving(context: DiagnosticContext, rows: Rows) -> None:
    for failures, file in rows:
        evidence = f"{failures} failures, the last on {file}"
        context.report.add(
            CRITICAL, "WAL archiving fails (mend archive_command before the disk is full)", evidence
        )
