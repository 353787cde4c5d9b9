"""Tables that need VACUUM or ANALYZE, and constraints that were never validated."""

from kingbase_mcp.engines.index_rules import SMALL_TABLE_ROWS
from kingbase_mcp.engines.postgres.diagnosis.context import PAGE, DiagnosticContext, Rows, check
from kingbase_mcp.model.report import NOTICE, WARNING, size

_OVERDUE_SHARE = 0.25
"""Past the 10% and 20% of a table at which autovacuum analyzes and vacuums it."""

# Sessions report their counts late. So if every change ever made seems to have come after an ANALYZE
# that did see rows, those rows are among them.
_UPKEEP = f"""
SELECT nspname, relname, known, live, dead,
  CASE WHEN analyzed >= coalesce(vacuumed, analyzed) AND changed >= written
    THEN changed - known ELSE changed END,
  date_trunc('second', vacuumed), date_trunc('second', analyzed), neglected,
  analyzed IS NULL AND readable
    AND NOT EXISTS (SELECT 1 FROM pg_stats WHERE schemaname = nspname AND tablename = relname)
FROM (
  SELECT n.nspname, c.relname, CAST(greatest(c.reltuples, 0) AS int8) AS known,
    pg_stat_get_live_tuples(c.oid) AS live, pg_stat_get_dead_tuples(c.oid) AS dead,
    pg_stat_get_mod_since_analyze(c.oid) AS changed,
    pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)
      AS written,
    greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid)) AS vacuumed,
    greatest(pg_stat_get_last_analyze_time(c.oid), pg_stat_get_last_autoanalyze_time(c.oid)) AS analyzed,
    array_to_string(c.reloptions, ' ') ~* '(^| )autovacuum_enabled=(f|of|n|0)' AS neglected,
    has_table_privilege(c.oid, 'SELECT') AND NOT c.relrowsecurity AS readable
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'm') AND c.oid >= 16384) t
WHERE greatest(dead, changed, CASE WHEN analyzed IS NULL THEN known END) >= {SMALL_TABLE_ROWS} OR neglected
"""

# A row has 28 bytes besides its values.
_BLOAT = f"""
SELECT n.nspname, c.relname, c.relpages * {PAGE},
  greatest(c.reltuples, 0) * (28 + 8 * ceil(w.width / 8)) * 100
    / CAST(coalesce(substring(array_to_string(c.reloptions, ' ') FROM 'fillfactor=([0-9]+)'), '100') AS int4),
  w.known = (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
  has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
  SELECT sum(avg_width * (1 - null_frac)) AS width, count(*) AS known FROM pg_stats
  WHERE schemaname = n.nspname AND tablename = c.relname AND NOT inherited AND c.relpages >= 128) w
WHERE c.relkind IN ('r', 'm') AND c.relpages >= 128
"""

_CONSTRAINTS = """
SELECT n.nspname, CASE WHEN k.conrelid = 0 THEN 'DOMAIN' ELSE 'TABLE' END,
  coalesce((SELECT relname FROM pg_class WHERE oid = k.conrelid),
    (SELECT typname FROM pg_type WHERE oid = k.contypid)), k.conname
FROM pg_constraint k JOIN pg_namespace n ON n.oid = k.connamespace
WHERE NOT k.convalidated AND k.conislocal {needs pg_constraint.conenforced: AND k.conenforced | }
"""


@check("vacuum and statistics", _UPKEEP)
def upkeep(context: DiagnosticContext, rows: Rows) -> None:
    for schema, name, *counts, vacuumed, analyzed, neglected, bare in context.of_users(rows):
        table, (known, live, dead, changed) = context.name(schema, name), map(int, counts)
        overdue = max(_OVERDUE_SHARE * known, SMALL_TABLE_ROWS)
        if dead >= overdue:
            evidence = f"~{dead} dead and ~{live} live rows, last vacuum {vacuumed or 'unknown'}"
            context.report.add(WARNING, "dead rows bloat a table", evidence, f"VACUUM ANALYZE {table};", dead)
        if bare == "t" and max(known, live) >= SMALL_TABLE_ROWS:
            evidence = f"~{max(known, live)} rows, never analyzed"
            context.report.add(WARNING, "stale statistics", evidence, f"ANALYZE {table};", max(known, live))
        elif changed >= overdue:
            evidence = f"~{changed} rows changed since the last analyze {analyzed}".rstrip()
            context.report.add(WARNING, "stale statistics", evidence, f"ANALYZE {table};", changed)
        if neglected == "t":
            fix = f"ALTER TABLE {table} RESET (autovacuum_enabled);"
            context.report.add(NOTICE, "autovacuum is off for a table", f"~{live} rows", fix, live)


@check("table bloat", _BLOAT)
def bloat(context: DiagnosticContext, rows: Rows) -> None:
    rows = context.of_users(rows)
    if hidden := sum(readable == "f" for *_, readable in rows):
        context.report.unseen.append(f"bloat of {hidden} tables (no SELECT privilege)")
    for schema, name, actual, expected, is_measured, _ in rows:
        if is_measured == "t" and int(actual) > 1.8 * float(expected):
            context.report.add(
                WARNING if int(actual) > 2.5 * float(expected) else NOTICE,
                "table bloat (estimate; the fix locks the table)",
                f"takes {size(int(actual))} and needs ~{size(float(expected))}",
                f"VACUUM FULL {context.name(schema, name)};",
                int(actual) - float(expected),
            )


@check("constraints", _CONSTRAINTS)
def constraints(context: DiagnosticContext, rows: Rows) -> None:
    for schema, kind, owner, name in context.of_users(rows):
        fix = f"ALTER {kind} {context.name(schema, owner)} VALIDATE CONSTRAINT {context.name(name)};"
        context.report.add(
            WARNING, "unvalidated constraint (older rows may break it)", context.name(name), fix
        )
