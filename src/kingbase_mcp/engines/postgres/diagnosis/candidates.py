"""The indexes that might serve a scan, each with an estimate of the rows that it would leave to read."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from kingbase_mcp.engines.postgres.diagnosis.conditions import KeyUse, Term
from kingbase_mcp.engines.postgres.diagnosis.scans import Scan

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
