"""What a write would change, or has changed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

from kingbase_mcp.model.images import Pair, Recording, RowImage, TableImages, match
from kingbase_mcp.model.result import Result

if TYPE_CHECKING:  # Start-up has no use for it.
    from kingbase_mcp.model.reversal import Reversal

SAMPLED_TABLES = 3
SAMPLED_ROWS = 3
MOST_COLUMNS = 8
FAR_OVER = 10
SMALLEST_SKIPPED_TRIAL = 10_000
"""A trial leaves a dead copy of each row, which below this is cheap."""


class Basis(Enum):
    """Where a preview's row counts come from."""

    MEASURED = auto()
    """A trial run that was rolled back."""
    LISTED = auto()
    """The rows that an INSERT spells out."""
    COUNTED = auto()
    """A query for the rows that meet the statement's condition."""
    ESTIMATED = auto()
    NONE = auto()
    """Nothing was run, and only what DDL destroys was counted."""


@dataclass(slots=True)
class Change:
    """What happens to the rows of one table."""

    table: str
    """As SQL would name it."""
    name: str
    """Without its schema or quotes."""
    part_of: str = ""
    """The name of the topmost table that it is a partition or child of."""
    oid: str = ""
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    merged: int = 0
    """Inserted, updated or deleted: only running the statement would tell."""
    destroyed: int = 0
    """Rows that TRUNCATE or DROP removes, or that lose a value to DROP COLUMN."""
    unasked: int = 0
    """How many of the deleted rows the caller's own DELETEs do not account for."""
    every_row: bool = False
    sample: Result | None = None
    partitioned_table: str = ""
    """As SQL would name it, if this is a partition."""
    fingerprints: list[int] | None = None
    """Which rows were updated, deleted or destroyed, if that is known."""

    @property
    def whole_table(self) -> str:
        return self.partitioned_table or self.table

    @property
    def rows(self) -> int:
        return self.inserted + self.existing_rows

    @property
    def existing_rows(self) -> int:
        return self.updated + self.deleted + self.merged + self.destroyed


@dataclass(slots=True)
class Effects:
    changes: list[Change] = field(default_factory=list)
    results: Sequence[Result] = ()
    """One for each statement that was run."""
    notes: list[str] = field(default_factory=list)
    """What the counts do not say, as sentences."""
    basis: Basis = Basis.MEASURED
    was_rehearsed: bool = False
    """Its DDL was run and rolled back, whatever the basis of the counts."""
    notices: tuple[str, ...] = ()
    """The database's notices and warnings."""
    may_change: frozenset[str] | None = frozenset()
    """For a write that was not run: lower-case names of the tables that it may change. None for any."""
    counts_losses: bool = True
    """Even if it was not run, `destroyed` is exact and no other table is emptied or dropped."""
    uncounted: str = ""
    """Why it changes rows that no count covers."""
    recording: Recording | None = None
    reversal: "Reversal | None" = None
    """For DDL that can be undone. The recording's script is made from it."""
    no_undo: str = ""
    """Why it cannot be undone."""
    undo_leaves: list[str] = field(default_factory=list)
    """What an undo would not put back."""

    @property
    def rows(self) -> int:
        """The statements' own counts cover what is counted in no table, such as a foreign one."""
        return max(sum(change.rows for change in self.changes), sum(map(tagged_rows, self.results)))

    @property
    def only_destroys(self) -> bool:
        """No row is inserted, updated or deleted, as by a cascade."""
        return self.rows == sum(change.destroyed for change in self.changes)


def summed(changes: Iterable[Change]) -> list[Change]:
    """One for each table."""
    tables: dict[str, Change] = {}
    for change in changes:
        if not (total := tables.get(change.table)):
            tables[change.table] = replace(change)
            continue
        total.every_row, total.sample = total.every_row or change.every_row, total.sample or change.sample
        total.fingerprints = None
        for kind in "inserted", "updated", "deleted", "merged", "destroyed":
            setattr(total, kind, getattr(total, kind) + getattr(change, kind))
    return list(tables.values())


def far_over(limit: int, basis: Basis) -> int:
    """Above this many rows a write is not even tried. An estimate is often far off, so it gets more room."""
    return max(FAR_OVER * limit, SMALLEST_SKIPPED_TRIAL * (FAR_OVER if basis is Basis.ESTIMATED else 1))


def tagged_rows(result: Result) -> int:
    verb, *_, count = result.tag.split() if " " in result.tag else ("", "")
    return int(count) if verb in ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE") else 0


def sample(images: TableImages, change: Change) -> Result | None:
    """A few of the rows. Each starts with a label that says what becomes of it."""
    columns, (pairs, others) = images.layout.columns, _labelled(images, change)
    pairs = pairs[:SAMPLED_ROWS]
    rows = [row for old, new in pairs for row in (("before", *old.values), ("after", *new.values))]
    rows += [(label, *row.values) for label, found in others.items() for row in found[:SAMPLED_ROWS]]
    if not rows:
        return None
    # Of a wide table, the columns that change, and as many of the first ones as there is room for.
    compared = (
        pairs or list(zip(others.get("before", ()), others.get("after", ()), strict=False))[:SAMPLED_ROWS]
    )
    changed = [
        at for at in range(len(columns)) if any(old.values[at] != new.values[at] for old, new in compared)
    ]
    unchanged = [at for at in range(len(columns)) if at not in changed]
    kept = sorted(changed + unchanged[: max(MOST_COLUMNS - len(changed), 2)])
    return Result(
        ["row", *(columns[at] for at in kept)], [(row[0], *(row[at + 1] for at in kept)) for row in rows]
    )


def _labelled(images: TableImages, change: Change) -> tuple[list[Pair], dict[str, list[RowImage]]]:
    old, new, key = images.before, images.after, images.key
    if not change.updated:
        return [], {"deleted": old, "inserted": new}
    if key:
        pairs, deleted, inserted = match(old, new, key)
        # If more rows than that lack a partner, keys have changed, and one row may now have another's.
        if pairs and len(deleted) <= change.deleted:
            return pairs, {"deleted": deleted, "inserted": inserted}
    return [], {"before": old, "after": new}
