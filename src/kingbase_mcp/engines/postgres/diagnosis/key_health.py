"""Sequences and integer keys that are near their last value, and sequences that are behind their columns."""

from collections import defaultdict
from collections.abc import Sequence

from kingbase_mcp.engines.postgres.diagnosis.context import PAGE, DiagnosticContext, Rows, check
from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.model.report import CRITICAL, WARNING
from kingbase_mcp.sql.quoting import quote_literal

_NEAR_THE_END = 0.75
_BIGINT_MAX = 2**63 - 1
_READS_A_TRANSACTION = 500
"""Each read keeps a lock, and thousands at once would fill the lock table that all sessions share."""
_MOST_KEYS = 500
_SCANNED_BYTES = 2**20

_SEQUENCES = """
SELECT n.nspname, c.relname, c.oid,
  has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
  {needs pg_sequence: has_sequence_privilege(s.seqrelid, 'USAGE'),
    s.seqincrement, s.seqmin, s.seqmax, s.seqcycle | false}
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  {needs pg_sequence: JOIN pg_sequence s ON s.seqrelid = c.oid | }
WHERE c.relkind = 'S' AND (c.relpersistence = 'p' OR NOT pg_is_in_recovery())
"""

# By default or as an identity, and then through foreign keys.
_FILLED = """
SELECT d.refobjid AS source, f.adrelid AS relid, CAST(f.adnum AS int4) AS attnum
FROM pg_depend d JOIN pg_attrdef f ON f.oid = d.objid
WHERE d.classid = CAST('pg_attrdef' AS regclass) AND d.refclassid = CAST('pg_class' AS regclass)
  AND d.refobjsubid = 0
UNION ALL SELECT objid, refobjid, refobjsubid FROM pg_depend
WHERE classid = CAST('pg_class' AS regclass) AND refclassid = classid AND refobjsubid > 0 AND deptype = 'i'
"""

_NARROW_COLUMNS = f"""
WITH filled AS ({_FILLED}), reached AS (
  SELECT * FROM filled
  UNION ALL SELECT f.source, k.conrelid, k.own FROM filled f JOIN (
    SELECT conrelid, confrelid, unnest(conkey) AS own, unnest(confkey) AS theirs FROM pg_constraint
    WHERE contype = 'f') k ON k.confrelid = f.relid AND k.theirs = f.attnum)
SELECT r.source, n.nspname, c.relname, a.attname, a.attlen
FROM reached r JOIN pg_attribute a ON a.attrelid = r.relid AND a.attnum = r.attnum
  JOIN pg_class c ON c.oid = r.relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE a.attinhcount = 0 AND a.attlen IN (2, 4) AND a.atttypid IN (
  SELECT oid FROM pg_type WHERE CAST('int2' AS regtype) IN (oid, typbasetype)
    OR CAST('int4' AS regtype) IN (oid, typbasetype))
"""

# Keys that the application fills in. Row security would run a policy's functions.
_BARE_KEYS = f"""
SELECT n.nspname, c.relname, a.attname, a.attlen,
  has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT')
    AND NOT c.relrowsecurity
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = ANY(k.conkey)
WHERE k.contype = 'p' AND cardinality(k.conkey) = 1 AND c.relkind = 'r' AND c.oid >= 16384 AND NOT a.atthasdef
  AND a.atttypid IN (CAST('int2' AS regtype), CAST('int4' AS regtype))
  {{needs pg_attribute.attidentity: AND CAST(a.attidentity AS int4) = 0 | }}
ORDER BY greatest(c.reltuples, pg_stat_get_live_tuples(c.oid)) DESC LIMIT {_MOST_KEYS + 1}
"""

# Columns that take a sequence's values as they are, and whose last value is quick to find.
_NUMBERED_COLUMNS = f"""
SELECT n.nspname, c.relname, a.attname, sn.nspname, s.relname,
  {{needs pg_sequence: (SELECT concat_ws(',', seqincrement, seqmin, seqmax, CAST(seqcycle AS text))
    FROM pg_sequence WHERE seqrelid = s.oid) | 'increment_by, min_value, max_value, is_cycled'}},
  has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT')
    AND NOT c.relrowsecurity AND has_schema_privilege(sn.oid, 'USAGE')
    AND has_table_privilege(s.oid, 'SELECT')
FROM ({_FILLED}) f JOIN pg_class s ON s.oid = f.source JOIN pg_namespace sn ON sn.oid = s.relnamespace
  JOIN pg_class c ON c.oid = f.relid JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = f.attnum
  LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
WHERE s.relkind = 'S' AND c.relkind IN ('r', 'p') AND a.attinhcount = 0
  AND (c.relpersistence = 'p' OR (c.relpersistence = 'u' AND NOT pg_is_in_recovery()))
  AND a.atttypid IN (CAST('int2' AS regtype), CAST('int4' AS regtype), CAST('int8' AS regtype),
    CAST('numeric' AS regtype))
  AND (d.oid IS NULL OR lower(CAST(d.adbin AS text)) LIKE '_funcexpr%' AND lower(CAST(d.adbin AS text))
    NOT LIKE '%opexpr%')
  AND NOT EXISTS (SELECT 1 FROM pg_inherits JOIN pg_class k ON k.oid = inhrelid
    WHERE inhparent = c.oid AND k.relkind = 'f')
  AND (EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND indisunique AND indpred IS NULL
      AND split_part(CAST(indkey AS text), ' ', 1) = CAST(a.attnum AS text))
    OR NOT c.relhassubclass AND c.relpages * {PAGE} < {_SCANNED_BYTES})
ORDER BY 1, 2, 3
"""


@check("sequences behind their columns", _NUMBERED_COLUMNS)
async def lagging_sequences(context: DiagnosticContext, rows: Rows) -> None:
    rows = context.of_users(rows)
    readable = [row for row in rows if row[-1] == "t"]
    if hidden := len(rows) - len(readable):
        context.report.unseen.append(
            f"the last ids of {hidden} columns (no SELECT privilege, or row security)"
        )
    found = await _first_rows(context, [_lag_query(context, row) for row in readable])
    for (schema, table, column, *sequence, _, _), (following, last, is_taken) in zip(
        readable, found, strict=True
    ):
        if last:
            name, holder = context.name(*sequence), context.name(schema, table)
            extreme = "max" if float(last) >= float(following) else "min"
            literal = quote_literal(name, context.dialect.syntax)
            context.report.add(
                CRITICAL if is_taken == "t" else WARNING,
                "sequence behind its column (inserts will repeat ids)",
                f"{name} gives {following} next, and {holder}.{context.name(column)} has {last}",
                f"SELECT setval({literal}, CAST({extreme}({context.name(column)}) AS bigint)) FROM {holder};",
                abs(float(last) - float(following)),
            )


def _lag_query(context: DiagnosticContext, row: Sequence[str]) -> str:
    """The sequence's next value, the column's last one if that is still ahead, and whether they clash."""
    table, column, sequence = context.name(*row[:2]), f"t.{context.name(row[2])}", context.name(*row[3:5])
    return f"""
SELECT following, CASE WHEN cycles THEN NULL
    WHEN step > 0 THEN (SELECT max({column}) FROM {table} t WHERE {column} BETWEEN s.following AND s.high)
    ELSE (SELECT min({column}) FROM {table} t WHERE {column} BETWEEN s.low AND s.following) END,
  EXISTS (SELECT 1 FROM {table} t WHERE {column} = s.following)
FROM (SELECT CASE WHEN NOT called THEN given WHEN CAST(given AS numeric) + step BETWEEN low AND high
    THEN given + step END AS following, step, low, high, cycles
  FROM (SELECT last_value, is_called, {row[5]} FROM {sequence})
    q(given, called, step, low, high, cycles)) s"""


@check("sequences", _SEQUENCES, _NARROW_COLUMNS)
async def sequences(context: DiagnosticContext, rows: Rows, columns: Rows) -> None:
    rows = context.of_users(rows)
    readable = [row for row in rows if "t" in row[3:5]]
    if hidden := len(rows) - len(readable):
        context.report.unseen.append(f"{hidden} sequences (no SELECT privilege)")
    filled: defaultdict[str, Rows] = defaultdict(list)
    for row in columns:
        filled[row[0]].append(row[1:])
    states = await _first_rows(context, [_state_query(context, row) for row in readable])
    for (schema, name, oid, _, _, *declared), state in zip(readable, states, strict=True):
        if state[0]:
            _judge_sequence(context, context.name(schema, name), (*state, *declared), filled[oid])


@check("integer keys", _BARE_KEYS)
async def integer_keys(context: DiagnosticContext, rows: Rows) -> None:
    if len(rows) > _MOST_KEYS:
        context.report.unseen.append(f"integer keys without a sequence, past the {_MOST_KEYS} largest tables")
    rows = context.of_users(rows[:_MOST_KEYS])
    readable = [row for row in rows if row[-1] == "t"]
    if hidden := len(rows) - len(readable):
        context.report.unseen.append(f"{hidden} integer keys (no SELECT privilege, or row security)")
    queries = [
        f"SELECT min({context.name(column)}), max({context.name(column)}) "
        f"FROM ONLY {context.name(schema, table)}"
        for schema, table, column, *_ in readable
    ]
    for column, (lowest, highest) in zip(readable, await _first_rows(context, queries), strict=True):
        end = _largest(column[3])
        # Keys from both ends of the range are hashes, which never run out.
        if highest and int(lowest) > -end // 2:
            _report(
                context, "integer key", f"at {highest} of {end}", int(highest) / end, _widen(context, column)
            )


def _state_query(context: DiagnosticContext, sequence: Sequence[str]) -> str:
    schema, name, oid, may_select, *_ = sequence
    if may_select == "f":
        return context.dialect.sql("SELECT pg_sequence_last_value") + f"({oid})"
    limits = "" if context.dialect.has("pg_sequence") else ", increment_by, min_value, max_value, is_cycled"
    return f"SELECT last_value{limits} FROM {context.name(schema, name)}"


def _judge_sequence(context: DiagnosticContext, name: str, state: Sequence[str], columns: Rows) -> None:
    """A sequence's limit is that of the narrowest column that it fills. A descending one is negated."""
    last, step, low, high = map(int, state[:4])
    sign, start, end = (1, low, high) if step > 0 else (-1, -high, -low)
    limit = min([end, *(_largest(column[3]) for column in columns)])
    if limit == end and state[4] == "t":  # It cycles.
        return
    fixes = [_widen(context, column) for column in columns if _largest(column[3]) == limit]
    if limit == end < _BIGINT_MAX:
        wider = "AS bigint " if context.dialect.has("pg_sequence") else ""
        fixes.append(f"ALTER SEQUENCE {name} {wider}NO {'MAX' if step > 0 else 'MIN'}VALUE;")
    first = min(max(start, -limit), limit - 1)
    used = (sign * last - first) / (limit - first)
    _report(context, "sequence", f"{name} is at {last} of {sign * limit}", used, " ".join(fixes))


def _report(context: DiagnosticContext, kind: str, evidence: str, used: float, fix: str) -> None:
    if used >= _NEAR_THE_END:
        topic = f"{kind} near its end (inserts will fail; a new type rewrites the table)"
        context.report.add(CRITICAL if used >= 0.9 else WARNING, topic, f"{evidence} ({used:.0%})", fix, used)


def _widen(context: DiagnosticContext, column: Sequence[str]) -> str:
    return f"ALTER TABLE {context.name(*column[:2])} ALTER COLUMN {context.name(column[2])} TYPE bigint;"


def _largest(size: str) -> int:
    return (1 << (8 * int(size) - 1)) - 1


async def _first_rows(context: DiagnosticContext, queries: Sequence[str]) -> Rows:
    found: Rows = []
    for start in range(0, len(queries), _READS_A_TRANSACTION):
        results = await context.read([Step(sql) for sql in queries[start : start + _READS_A_TRANSACTION]])
        found += [rows[0] for rows in results]
    return found
