"""What a write would change, or has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from kingbase_mcp.model.result import Budget, Result, Row


class Basis(Enum):
    """Where a preview's row counts come from."""

    MEASURED = auto()
    """A trial run that was rolled back."""
    LISTED = auto()
    """The rows that an INSERT spells out."""
    ESTIMATED = auto()
    NONE = auto()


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
    unasked: int = 0
    """How many of the deleted rows the caller's own DELETEs do not account for."""
    every_row: bool = False
    sample: Result | None = None

    @property
    def rows(self) -> int:
        return self.inserted + self.updated + self.deleted + self.merged


@dataclass(slots=True)
class Effects:
    changes: list[Change] = field(default_factory=list)
    results: Sequence[Result] = ()
    """One for each statement that was run."""
    notes: list[str] = field(default_factory=list)
    """What the counts do not say, as sentences."""
    basis: Basis = Basis.MEASURED
    notices: tuple[str, ...] = ()
    """The database's notices and warnings."""

    @property
    def rows(self) -> int:
        """The statements' own counts cover what is counted in no table, such as a foreign one."""
        return max(sum(change.rows for change in self.changes), sum(map(tagged_rows, self.results)))


def tagged_rows(result: Result) -> int:
    verb, *_, count = result.tag.split() if " " in result.tag else ("", "")
    return int(count) if verb in ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE") else 0


def count_of(rows: int, exact: bool = True) -> str:
    return f"{'' if exact else 'about '}{rows} row{'' if rows == 1 else 's'}"


SAMPLED_TABLES = 3
SAMPLED_ROWS = 3
MOST_COLUMNS = 8
CANDIDATES = Budget(rows=100, characters=2_000_000, cell=4000)
"""Far more than is shown: rows have to be paired, and cells compared."""


def sample(
    columns: Sequence[str], pairs: Sequence[tuple[Row, Row]], **others: Sequence[Row]
) -> Result | None:
    """`pairs` are updated rows, and `others` any more by their labels. Each row starts with its label."""
    pairs = pairs[:SAMPLED_ROWS]
    rows = [row for old, new in pairs for row in (("before", *old), ("after", *new))]
    rows += [(label, *row) for label, found in others.items() for row in found[:SAMPLED_ROWS]]
    if not rows:
        return None
    # Of a wide table, the columns that change, and as many of the first ones as there is room for.
    compared = pairs or list(zip(others.get("before", ()), others.get("after", ()), strict=False))
    changed = [at for at in range(len(columns)) if any(old[at] != new[at] for old, new in compared)]
    unchanged = [at for at in range(len(columns)) if at not in changed]
    kept = sorted(changed + unchanged[: max(MOST_COLUMNS - len(changed), 2)])
    return Result(
        ["row", *(columns[at] for at in kept)], [(row[0], *(row[at + 1] for at in kept)) for row in rows]
    )
