"""Holds the real run of a write to what its preview showed."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from kingbase_mcp.model.changes import Basis, Change, Effects
from kingbase_mcp.model.result import count_of

TOLERANCE = 10
"""One row in this many may be a surprise, so that a write on a busy table still goes through."""
AGAIN = "Preview it again"


class Hit(NamedTuple):
    """The existing rows of one table that a write updates, deletes or destroys."""

    rows: int
    fingerprints: Sequence[int] | None

    def beyond(self, shown: "Hit") -> tuple[int, int]:
        """How many `shown` does not cover, and of how many. Without fingerprints, only numbers compare."""
        if self.fingerprints is None or shown.fingerprints is None:
            return self.rows - shown.rows, self.rows
        # A row that a trigger updates once more is counted twice, and has one fingerprint.
        return (Counter(self.fingerprints) - Counter(shown.fingerprints)).total(), len(self.fingerprints)


@dataclass(frozen=True)
class PreviewedChanges:
    """What a preview said. The defaults stand for no preview, which binds a write to nothing."""

    rows: int = 0
    measured: bool = False
    hits: dict[str, Hit] = field(default_factory=dict)
    may_change: frozenset[str] | None = None
    counts_losses: bool = False
    is_uncounted: bool = False
    promises_undo: bool = False

    @classmethod
    def of(cls, effects: Effects) -> Self:
        return cls(
            effects.rows,
            effects.basis is Basis.MEASURED,
            _hits(effects.changes),
            effects.may_change,
            effects.counts_losses,
            bool(effects.uncounted),
            not effects.no_undo,
        )

    def ceiling(self, limit: int, by_person: bool) -> int:
        """The most rows that the real run may affect. A person's approval lifts the limit."""
        tolerated = self.rows + self.rows // TOLERANCE
        return (
            tolerated if (self.measured and tolerated < limit) or (by_person and self.rows > limit) else limit
        )

    def breach(self, effects: Effects, limit: int, by_person: bool) -> str:
        """Why the real run must not be committed, if that is so."""
        if effects.uncounted and not (by_person and (self.is_uncounted or not self.measured)):
            remedy = AGAIN if by_person else "That needs a person's approval"
            return f"its rows cannot be counted, because {effects.uncounted}. {remedy}"
        if effects.rows > (ceiling := self.ceiling(limit, by_person)):
            reason = f"over 10% more than the {self.rows} of its preview. {AGAIN}"
            if ceiling == limit:
                reason = f"over the limit of {limit} (MAX_AFFECTED_ROWS). Change fewer at a time"
            return f"it affected {count_of(effects.rows)}, {reason}"
        for table, hit in _hits(filter(self._is_bound, effects.changes)).items():
            if table not in self.hits:
                return (
                    f"it changed {count_of(hit.rows)} of {table}, of which its preview showed none. {AGAIN}"
                )
            surprises, rows = hit.beyond(self.hits[table])
            if surprises * TOLERANCE > rows:
                return (
                    f"it changed {count_of(rows)} of {table}, {surprises} of them not in its preview. {AGAIN}"
                )
        return ""

    def _is_bound(self, change: Change) -> bool:
        """Without a trial, a preview tells which tables may change, and how many rows DDL destroys."""
        if self.measured or (change.destroyed and self.counts_losses):
            return True
        is_named = self.may_change is None or not self.may_change.isdisjoint(
            {change.name.lower(), change.part_of.lower()}
        )
        return not is_named and change.whole_table not in self.hits


def _hits(changes: Iterable[Change]) -> dict[str, Hit]:
    """Partitions count together, since a row may be in another one by the time of the commit."""
    parts: dict[str, list[Change]] = {}
    for change in changes:
        if change.existing_rows:
            parts.setdefault(change.whole_table, []).append(change)
    hits = {}
    for table, own in parts.items():
        prints = array("q", [each for change in own for each in change.fingerprints or ()])
        is_known = all(change.fingerprints is not None for change in own)
        rows = sum(change.existing_rows for change in own)
        hits[table] = Hit(rows, prints if is_known else None)
    return hits
