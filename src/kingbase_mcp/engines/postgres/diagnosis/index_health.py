"""Indexes that are broken, repeated, unused, missing or bloated.

Sizes come from the catalog, since the size functions lock each relation.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from kingbase_mcp.engines.index_rules import IndexShape, redundancy, redundant, supporting, unindexed_key
from kingbase_mcp.engines.postgres.diagnosis.context import PAGE, DiagnosticContext, Rows, check
from kingbase_mcp.model.report import NOTICE, WARNING, size

_UNUSED_BYTES = 100 * 1024
# In indoption, 1 is DESC and 2 is NULLS FIRST.
_DESCENDING, _MIRRORED = ("1", "3"), {"0": "3", "1": "2", "2": "1", "3": "0"}

# The trees hold places in the text of their CREATE INDEX, which differ between equal indexes.
_INDEXES = f"""
SELECT n.nspname, c.relname, i.indrelid, t.relname, c.relkind, c.relpages * {PAGE},
  concat_ws(',', i.indkey, i.indclass, i.indcollation, i.indoption),
  md5(regexp_replace(CAST(i.indexprs AS text), ':location [-0-9]+', ' ', 'g')),
  regexp_replace(CAST(i.indpred AS text), ':location [-0-9]+', ' ', 'g'),
  (SELECT amname FROM pg_am WHERE oid = c.relam),
  concat_ws(' ', CASE WHEN NOT i.indisvalid THEN 'invalid' END, CASE WHEN i.indisunique THEN 'unique' END,
    CASE WHEN i.indisreplident OR i.indexrelid IN (SELECT conindid FROM pg_constraint)
      {{needs pg_class.relispartition: OR c.relispartition | }} THEN 'required' END,
    CASE WHEN pg_stat_get_numscans(i.indexrelid) = 0 AND NOT pg_is_in_recovery()
      AND current_setting('track_counts') = 'on' THEN 'unused' END,
    CASE WHEN NOT i.indisvalid AND EXISTS (
      SELECT 1 FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
      WHERE l.relation = i.indrelid AND l.mode = 'ShareUpdateExclusiveLock' AND a.usesysid IS NOT NULL
        AND a.query NOT LIKE 'autovacuum:%') THEN 'building' END)
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_class t ON t.oid = i.indrelid
  JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE i.indexrelid >= 16384 AND t.relkind <> 't' ORDER BY i.indexrelid
"""

_FOREIGN_KEYS = """
SELECT n.nspname, t.relname, k.conrelid, t.relkind, k.conname, array_to_string(k.conkey, ' '),
  (SELECT string_agg(CAST(a.attname AS text), chr(31) ORDER BY array_position(k.conkey, a.attnum))
   FROM pg_attribute a WHERE a.attrelid = k.conrelid AND a.attnum = ANY(k.conkey)),
  CAST(CASE WHEN t.relkind = 'p' THEN (
      SELECT sum(greatest(p.reltuples, 0)) FROM pg_inherits h JOIN pg_class p ON p.oid = h.inhrelid
      WHERE h.inhparent = t.oid)
    WHEN t.reltuples > 0 THEN t.reltuples ELSE pg_stat_get_live_tuples(t.oid) END AS int8)
FROM pg_constraint k JOIN pg_class t ON t.oid = k.conrelid JOIN pg_namespace n ON n.oid = t.relnamespace
WHERE k.contype = 'f' {needs pg_constraint.conparentid: AND k.conparentid = 0 | }
"""

# An entry has 12 bytes besides its keys, and a new index fills 90% of each page.
_BLOAT = f"""
SELECT n.nspname, c.relname, c.relpages * {PAGE},
  greatest(c.reltuples, 0) * (12 + 8 * ceil(w.width / 8.0)) / 0.9
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_class t ON t.oid = i.indrelid
  JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
    SELECT sum(s.avg_width) AS width, count(*) AS known FROM pg_attribute a, LATERAL (
      SELECT avg_width FROM pg_stats
      WHERE schemaname = n.nspname AND tablename = t.relname AND attname = a.attname LIMIT 1) s
    WHERE a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey) AND c.relpages >= 128) w
WHERE c.relpages >= 128 AND i.indisvalid AND c.reloptions IS NULL AND w.known = i.indnatts
  AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
"""


class _IndexUsage(NamedTuple):
    schema: str
    name: str
    table_id: str
    table: str
    kind: str
    bytes: str
    keys: str
    expressions: str
    predicate: str
    method: str
    traits: str

    def shape(self) -> IndexShape:
        columns, *orders = map(str.split, self.keys.split(","))
        if orders[-1][0] in _DESCENDING:  # An index is read backwards as well as forwards.
            orders[-1] = [_MIRRORED.get(option, option) for option in orders[-1]]
        keys = tuple(zip_longest(columns, *orders))
        oddities = self.expressions, self.predicate, self.method != "btree" and self.method
        # `WHERE key IS NOT NULL` leaves out no row that a foreign key looks for.
        partial = bool(self.predicate) and not self._skips_only_nulls(columns[0])
        unique, required = "unique" in self.traits, "required" in self.traits
        if unique and len(orders[0]) < len(columns):
            oddities = self.expressions, self.predicate, f"unique on {len(orders[0])}"
        return IndexShape(self.name, keys, unique, required, oddities if any(oddities) else None, partial)

    def _skips_only_nulls(self, column: str) -> bool:
        start = f"{{NULLTEST :arg {{VAR :varno 1 :varattno {column} "
        return self.predicate.startswith(start) and ":nulltesttype 1" in self.predicate


@check("indexes and foreign keys", _INDEXES, _FOREIGN_KEYS)
def indexes(context: DiagnosticContext, index_rows: Rows, key_rows: Rows) -> None:
    by_table: defaultdict[str, dict[IndexShape, _IndexUsage]] = defaultdict(dict)
    for index in map(_IndexUsage._make, context.of_users(index_rows)):
        if "invalid" not in index.traits:
            by_table[index.table_id][index.shape()] = index
        elif "building" not in index.traits:
            _invalid(context, index)
    needed: set[_IndexUsage] = set()
    for schema, table, table_id, kind, name, numbers, columns, rows in context.of_users(key_rows):
        own = by_table[table_id]
        found = supporting(own, numbers.split())
        needed.update(own[shape] for shape in found)
        if not found:
            target, listed = context.name(schema, table), ", ".join(map(context.name, columns.split("\x1f")))
            fix = context.create_index(target, f"({listed})", kind == "p")
            context.report.findings.append(unindexed_key(context.name(name), int(rows or 0), fix))
    for own in by_table.values():
        _needless(context, own, needed)


@check("index bloat", _BLOAT)
def bloat(context: DiagnosticContext, rows: Rows) -> None:
    for schema, name, actual, expected in context.of_users(rows):
        # Pages that are half full are normal after random inserts.
        if int(actual) > 3 * float(expected):
            context.report.add(
                WARNING,
                "index bloat (estimate)",
                f"{context.name(name)} takes {size(int(actual))} and needs ~{size(float(expected))}",
                _reindex(context, (schema, name)),
                int(actual) - float(expected),
            )


def _invalid(context: DiagnosticContext, index: _IndexUsage) -> None:
    name = context.name(index.schema, index.name)
    if index.kind == "I":
        fix = f"ALTER INDEX {name} ATTACH PARTITION ...; -- for each partition's index"
    elif index.name.rstrip("0123456789").endswith(("_ccnew", "_ccold")):
        fix = _drop(context, index)
    else:
        fix = _reindex(context, (index.schema, index.name))
    context.report.add(
        WARNING, "invalid index (no query can use it)", _evidence(context, index), fix, int(index.bytes)
    )


def _needless(
    context: DiagnosticContext, own: dict[IndexShape, _IndexUsage], needed: set[_IndexUsage]
) -> None:
    paired = set()
    for shape, other in redundant(list(own)) if len(own) > 1 else ():
        paired |= {shape, other}
        index = own[shape]
        names = _evidence(context, index), context.name(other.name)
        context.report.findings.append(
            redundancy(shape, other, names, _drop(context, index), int(index.bytes))
        )
    for shape, index in own.items():
        has_duty = shape.unique or shape.required or index in needed or shape in paired
        if "unused" in index.traits and int(index.bytes) >= _UNUSED_BYTES and not has_duty:
            topic = "unused index (no scans since the statistics began; standbys count their own)"
            context.report.add(
                NOTICE, topic, _evidence(context, index), _drop(context, index), int(index.bytes)
            )


def _evidence(context: DiagnosticContext, index: _IndexUsage) -> str:
    return f"{context.name(index.name)} on {context.name(index.table)} ({size(int(index.bytes))})"


def _drop(context: DiagnosticContext, index: _IndexUsage) -> str:
    return (
        f"DROP INDEX {'' if index.kind == 'I' else 'CONCURRENTLY '}{context.name(index.schema, index.name)};"
    )


def _reindex(context: DiagnosticContext, name: Sequence[str]) -> str:
    # The view came in the same release as REINDEX CONCURRENTLY.
    concurrently = "CONCURRENTLY " if context.dialect.has("pg_stat_progress_create_index") else ""
    return f"REINDEX INDEX {concurrently}{context.name(*name)};"
