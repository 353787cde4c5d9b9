"""Which indexes a table has too many of, and which it lacks, whatever the engine."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kingbase_mcp.model.report import NOTICE, WARNING, Finding

SMALL_TABLE_ROWS = 1000
"""Below this, reading a whole table is as quick as using an index."""


class IndexShape(NamedTuple):
    name: str
    keys: tuple[tuple[Hashable, ...], ...]
    """Each is a column, and then whatever else sets its order, such as a collation."""
    unique: bool
    required: bool
    """A constraint needs it, so it cannot be dropped."""
    variety: Hashable = None
    """None for a plain B-tree. Otherwise all that sets it apart: method, predicate, expressions."""
    partial: bool = False


def redundant(indexes: Sequence[IndexShape]) -> Iterator[tuple[IndexShape, IndexShape]]:
    """Each index of one table that can be dropped, with the one that stays and does its work."""
    kept: list[IndexShape] = []
    for index in sorted(indexes, key=lambda index: (-len(index.keys), not index.required, not index.unique)):
        other = next((other for other in kept if _stands_in(other, index)), None)
        if other and not index.required:
            yield index, other
        else:
            kept.append(index)


def redundancy(
    index: IndexShape, other: IndexShape, names: tuple[str, str], fix: str, weight: float = 0
) -> Finding:
    """`names` are how the two are shown. A shorter index is smaller, and may have been meant."""
    if index.keys == other.keys:
        return Finding(WARNING, "duplicate index", " repeats ".join(names), fix, weight)
    return Finding(NOTICE, "redundant index", " is the start of ".join(names), fix, weight)


def unindexed_key(name: str, rows: int, fix: str) -> Finding:
    severity = WARNING if rows >= SMALL_TABLE_ROWS else NOTICE
    return Finding(severity, "foreign key without an index", f"{name}, ~{rows} rows", fix, rows)


def supporting(indexes: Iterable[IndexShape], columns: Collection[Hashable]) -> list[IndexShape]:
    """The indexes that find the rows of a foreign key with these columns."""
    return [index for index in indexes if index.keys[0][0] in columns and not index.partial]


def _stands_in(other: IndexShape, index: IndexShape) -> bool:
    if other.variety != index.variety:
        return False
    if other.keys == index.keys:
        return other.unique or not index.unique
    return index.variety is None and not index.unique and other.keys[: len(index.keys)] == index.keys
