"""How the figures of a column's statistics are written."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

HEADER = ("column", "nulls", "distinct", "common", "min", "max")
COMMON_VALUES = 8
VALUE_CHARACTERS = 40

T = TypeVar("T")


def share(fraction: float) -> str:
    """Rounding never turns some into none, or most into all."""
    percent = round(100 * fraction)
    if 0 < fraction < 1 and percent in (0, 100):
        return ">99%" if percent else "<1%"
    return f"{percent}%"


def short_value(value: str) -> str:
    return value if len(value) <= VALUE_CHARACTERS else value[:VALUE_CHARACTERS] + "…"


def common_values(shares: Iterable[tuple[str, float]]) -> str | None:
    """A value is quoted where its ends would not be seen otherwise."""

    def show(value: str) -> str:
        return f"'{value}'" if value != value.strip() or not value or ", " in value else value

    return ", ".join(f"{show(short_value(value))} ({share(fraction)})" for value, fraction in shares) or None


def left_out(columns: int) -> str:
    return f"Left out: {columns} column{'' if columns == 1 else 's'} that this account may not read."


def distinct_values(counts: Counter[T], complete: bool) -> str:
    """In a sample, values seen only once mean that the rest of the table has more of them."""
    return f"{len(counts)}{'+' if not complete and 1 in counts.values() else ''}"


def most_common(counts: Counter[T], rows: int) -> list[tuple[T, float]]:
    """A value that occurs once is common only among a few."""
    few = len(counts) <= COMMON_VALUES
    return [(value, count / rows) for value, count in counts.most_common(COMMON_VALUES) if count > 1 or few]
