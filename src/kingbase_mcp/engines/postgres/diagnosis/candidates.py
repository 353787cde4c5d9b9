"""What a plan asks of each table that it reads, and the indexes that might serve it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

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


_MOST_EQUALITIES, _MOST_RANGES, _MOST_ALTERNATIVES = 3, 3, 4
_LIST_LENGTH = 3
_UNKNOWN_SHARE = 1 / 3
TRIGRAMS = "gin_trgm_ops"


class ProposedIndex(NamedTuple):
    method: str
    keys: tuple[str, ...]

    @property
    def definition(self) -> str:
        return ("" if self.method == "btree" else f"USING {self.method} ") + f"({', '.join(self.keys)})"


class Candidate(NamedTuple):
    scan: Scan
    indexes: tuple[ProposedIndex, ...]
    """An OR needs one for each branch."""
    rows: float

    @property
    def width(self) -> int:
        return sum(len(index.keys) for index in self.indexes)

    @property
    def missing(self) -> list[ProposedIndex]:
        return [index for index in self.indexes if not self.scan.table.has_index(*index)]

    @property
    def is_btree(self) -> bool:
        return all(index.method == "btree" for index in self.missing)


def candidates(scan: Scan) -> list[Candidate]:
    """The most promising first. A further column has to save enough rows to justify its cost."""
    found = sorted(_candidates(scan), key=lambda candidate: (candidate.rows + 10) * 1.3**candidate.width)
    best: dict[tuple[ProposedIndex, ...], Candidate] = {}
    for candidate in found:
        best.setdefault(candidate.indexes, candidate)
    return list(best.values())


def _candidates(scan: Scan) -> Iterator[Candidate]:
    def having(*uses: KeyUse) -> list[Term]:
        return sorted((term for term in scan.filters if term.use in uses), key=_share)

    def candidate(
        terms: Sequence[Term], rows: float, before: Sequence[str] = (), after: Sequence[str] = ()
    ) -> Candidate:
        keys = dict.fromkeys([*before, *map(_key, terms), *after])
        return Candidate(scan, (ProposedIndex(_method(terms[0]) if terms else "btree", tuple(keys)),), rows)

    equal = having(KeyUse.EQUAL, KeyUse.LIST)[:_MOST_EQUALITIES]
    starts = [equal[:count] for count in range(len(equal) + 1)] + [[term] for term in equal[1:]]
    ends = [[], *([term] for term in having(KeyUse.RANGE, KeyUse.PREFIX)[:_MOST_RANGES])]
    served = [start + end for start in starts for end in ends if start or end]
    for terms in *served, *([term] for term in having(KeyUse.PATTERN, KeyUse.CONTAINS)):
        yield candidate(terms, _rows(scan, terms))
    for start in starts:
        if scan.order and all(term.use is KeyUse.EQUAL for term in start):
            # It reads on until enough rows have passed the other filters.
            rows = _rows(scan, start) * min(scan.limit / max(scan.node["Plan Rows"], 1), 1)
            yield candidate(start, rows, after=[key.sql for key in scan.order])
    for keys, outer_rows in scan.joins:
        share = outer_rows / min(prod(key.column.distinct for key in keys), scan.table.rows)
        for terms in [], *([equal] if equal else []):
            yield candidate(terms, share * _rows(scan, terms), before=[key.sql for key in keys])
    for terms in scan.alternatives:
        if len(terms) <= _MOST_ALTERNATIVES:
            indexes = tuple(dict.fromkeys(ProposedIndex(_method(term), (_key(term),)) for term in terms))
            rest = prod(map(_share, scan.filters)) * _UNKNOWN_SHARE ** (scan.other_filters - 1)
            yield Candidate(scan, indexes, scan.node["Plan Rows"] / rest)


def _rows(scan: Scan, served: Sequence[Term]) -> float:
    """The planner has estimated all the filters together; the ones not served are taken out of that."""
    if not served:
        return scan.table.rows
    rest = (
        prod(_share(term) for term in scan.filters if term not in served) * _UNKNOWN_SHARE**scan.other_filters
    )
    rows: float = scan.node["Plan Rows"] / rest
    if rest < 1 and all(term.use in (KeyUse.EQUAL, KeyUse.LIST) for term in served):
        # That says too little where the others ask for rare values, and too much once it is down to a row.
        by_statistics = scan.table.rows * prod(map(_share, served))
        rows = by_statistics if scan.node["Plan Rows"] <= 1 else max(rows, by_statistics)
    return min(rows, scan.table.rows)


def _share(term: Term) -> float:
    values = {KeyUse.EQUAL: 1, KeyUse.LIST: _LIST_LENGTH}.get(term.use)
    return min(values / term.key.column.distinct, 1) if values else _UNKNOWN_SHARE


def _method(term: Term) -> str:
    if term.use in (KeyUse.PATTERN, KeyUse.CONTAINS):
        return "gist" if term.key.column.category == "R" else "gin"
    return "btree"


def _key(term: Term) -> str:
    return term.key.sql + {KeyUse.PREFIX: " text_pattern_ops", KeyUse.PATTERN: f" {TRIGRAMS}"}.get(
        term.use, ""
    )
