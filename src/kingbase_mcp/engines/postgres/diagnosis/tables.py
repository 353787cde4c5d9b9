"""What index advice needs to know of the tables in a plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kingbase_mcp.engines.postgres.database import Query
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext

UNKNOWN_DISTINCT = 200
"""The planner's own guess."""

# Like the planner, it scales the rows by how much the table has grown since they were counted.
TABLE = """
SELECT rn.nspname, r.relname, r.relkind,
  CASE WHEN c.relpages > 0 AND c.reltuples > 0 THEN c.reltuples / c.relpages ELSE 80 END
    * pg_relation_size(c.oid) / CAST(current_setting('block_size') AS int4),
  (SELECT string_agg(pg_get_indexdef(indexrelid), chr(31)) FROM pg_index
   WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL),
  has_table_privilege(c.oid, 'SELECT') AND NOT c.relrowsecurity
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_class r ON r.oid = {needs pg_partition_root():
    coalesce(CAST(pg_partition_root(c.oid) AS oid), c.oid) | c.oid}
  JOIN pg_namespace rn ON rn.oid = r.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'm')
"""

COLUMNS = """
SELECT a.attname, y.typcategory, lower(y.typname), (
  SELECT n_distinct FROM pg_stats WHERE schemaname = $1 AND tablename = $2 AND attname = a.attname LIMIT 1)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
  JOIN pg_type y ON y.oid = a.atttypid
WHERE n.nspname = $1 AND c.relname = $2 AND a.attnum > 0
"""


class ColumnStatistics(NamedTuple):
    category: str
    type: str
    distinct: float


@dataclass(slots=True)
class TableStatistics:
    target: str
    """The name to put an index on. For a partition, that of the whole table."""
    partitioned: bool
    rows: float
    columns: dict[str, ColumnStatistics]
    indexes: list[str]
    analyzed: bool
    is_open: bool
    """Otherwise its statistics may be hidden from the account."""

    def has_index(self, method: str, keys: Sequence[str]) -> bool:
        """Whether one starts with these keys."""
        start = _comparable(f" USING {method} {','.join(keys)},")
        return any(
            start in _comparable(re.sub(r"\)( INCLUDE | WITH | NULLS NOT |$).*", ",", own))
            for own in self.indexes
        )


async def read_tables(
    context: DiagnosticContext, names: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], TableStatistics]:
    """Those of `names` that can be given an index."""
    names = [name for name in names if not context.dialect.is_built_in(name[0])]
    results = await context.fetch(*(Query(sql, name) for name in names for sql in (TABLE, COLUMNS)))
    tables = {}
    for name, found, columns in zip(names, results[::2], results[1::2], strict=True):
        for schema, root, kind, count, indexes, is_open in found:
            rows = max(float(count), 1)
            tables[name] = TableStatistics(
                context.name(schema, root),
                kind == "p",
                rows,
                {
                    own: ColumnStatistics(category, type_, _distinct(n, rows))
                    for own, category, type_, n in columns
                },
                indexes.split("\x1f"),
                any(column[-1] for column in columns),
                is_open == "t",
            )
    return tables


def _distinct(figure: str, rows: float) -> float:
    """A negative figure is a share of the rows."""
    count = float(figure or 0) or UNKNOWN_DISTINCT
    return max(count if count > 0 else -count * rows, 1)


def _comparable(definition: str) -> str:
    return re.sub(r"[() ]", "", definition).lower()
