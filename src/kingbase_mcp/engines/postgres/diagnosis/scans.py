"""What a plan asks of each table that it reads: filters, joins and order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kingbase_mcp.engines.postgres.diagnosis.conditions import ConditionReader, IndexKey, KeyUse, Term
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext
from kingbase_mcp.engines.postgres.diagnosis.tables import TableStatistics, read_tables
from kingbase_mcp.engines.postgres.plan_tree import PlanNode, nodes
from kingbase_mcp.sql.tree import Span

_MOST_SCANS = 40
_TYPICAL_LIMIT = 100
"""For `LIMIT $1`, which the planner takes to be a tenth of the rows."""


@dataclass(slots=True)
class Scan:
    table: TableStatistics
    node: PlanNode
    filters: list[Term] = field(default_factory=list)
    other_filters: int = 0
    """How many no single index can serve."""
    alternatives: list[list[Term]] = field(default_factory=list)
    """For each OR, a term of each branch."""
    joins: list[tuple[list[IndexKey], float]] = field(default_factory=list)
    """The keys, and the rows on the other side."""
    order: list[IndexKey] = field(default_factory=list)
    limit: float = 0
    """How many of the first rows in that order are wanted."""

    @property
    def is_sequential(self) -> bool:
        return bool(self.node["Node Type"] == "Seq Scan")


async def read_scans(context: DiagnosticContext, plan: PlanNode, generic: bool) -> list[Scan]:
    """Of a table's partitions, the costliest stands for all."""
    reads = [
        node
        for node in nodes(plan)
        if "Schema" in node and "Relation Name" in node and "Scan" in node["Node Type"]
    ]
    reads = sorted(reads, key=lambda node: -node["Total Cost"])
    names = [(node["Schema"], node["Relation Name"]) for node in reads]
    tables = await read_tables(context, list(dict.fromkeys(names))[:_MOST_SCANS])
    scans: dict[tuple[str, str], Scan] = {}
    by_alias: dict[str, Scan] = {}
    for name, node in zip(names, reads, strict=True):
        if table := tables.get(name):
            alias = node["Alias"]
            scan = by_alias[alias] = scans.setdefault(
                (table.target, "" if table.partitioned else alias), Scan(table, node)
            )
            if table.partitioned:  # The nodes above know it by its parent's alias.
                by_alias.setdefault(re.sub(r"_\d+$", "", alias), scan)
    reader = ConditionReader({alias: scan.table for alias, scan in by_alias.items()}, context.dialect.syntax)
    for scan in scans.values():
        _add_filters(scan, reader)
    for node in nodes(plan):
        _add_joins(node, by_alias, reader)
        _add_order(node, by_alias, reader, generic)
    return list(scans.values())


def _conditions(node: PlanNode, reader: ConditionReader, *labels: str) -> Iterator[Span]:
    for label in labels:
        yield from reader.conjuncts(node[label]) if label in node else ()


def _add_filters(scan: Scan, reader: ConditionReader) -> None:
    def own(comparison: Span) -> list[Term]:
        return [term for term in reader.terms(comparison) if term.key.alias == scan.node["Alias"]]

    for condition in _conditions(scan.node, reader, "Index Cond", "Recheck Cond", "Filter"):
        branches = [
            [term for part in branch.unwrapped().split("AND") for term in own(part)]
            for branch in condition.unwrapped().split("OR")
        ]
        if len(branches) == 1 and branches[0]:
            scan.filters += [term for term in branches[0] if term not in scan.filters]
            continue
        scan.other_filters += 1
        if all(branches):
            best = (max(terms, key=lambda term: term.key.column.distinct) for terms in branches)
            scan.alternatives.append(list(dict.fromkeys(best)))


def _add_joins(node: PlanNode, by_alias: dict[str, Scan], reader: ConditionReader) -> None:
    conditions = _conditions(node, reader, "Hash Cond", "Merge Cond", "Join Filter")
    keys = [
        term.key for condition in conditions for term in reader.terms(condition) if term.use is KeyUse.EQUAL
    ]
    sides = [child for child in node.get("Plans", ()) if child["Parent Relationship"] in ("Outer", "Inner")]
    for alias in dict.fromkeys(key.alias for key in keys):
        scan = by_alias[alias]
        rows = [side["Plan Rows"] for side in sides if all(below is not scan.node for below in nodes(side))]
        # Every row of an outer join's kept side is read, whatever indexes it has.
        kept = {"Left": 0, "Anti": 0, "Right": 1, "Right Anti": 1}.get(node["Join Type"])
        if len(rows) == 1 and (kept is None or all(below is not scan.node for below in nodes(sides[kept]))):
            scan.joins.append((list(dict.fromkeys(key for key in keys if key.alias == alias)), rows[0]))


def _add_order(node: PlanNode, by_alias: dict[str, Scan], reader: ConditionReader, generic: bool) -> None:
    if node["Node Type"] == "Limit":
        below = node["Plans"][-1]
        while below["Node Type"] in ("Result", "LockRows") and "Plans" in below:
            below = below["Plans"][-1]
        keys = list(map(reader.sort_key, below.get("Sort Key", ())))
        limit = min(node["Plan Rows"], _TYPICAL_LIMIT) if generic else node["Plan Rows"]
    elif node["Node Type"] == "Aggregate" and node["Strategy"] == "Plain":
        keys, limit = list(set(map(reader.extreme, node.get("Output", ())))), 1
        keys = keys if len(keys) == 1 else []
    else:
        return
    order = [key for key in keys if key and key.alias == (keys[0] or key).alias]
    if order and order == keys:
        scan = by_alias[order[0].alias]
        scan.order, scan.limit = order, limit
