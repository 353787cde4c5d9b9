"""What it takes to bring back a dropped table or column, or a replaced view or routine."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from kingbase_mcp.model.objects import Definitions
from kingbase_mcp.model.schema import Name

MOST_VALUES = 200_000
"""They go into one script, which the guard has to read."""


class Transition(NamedTuple):
    """DDL that has yet to be written: that which turns `present` into `wanted`."""

    present: Definitions
    wanted: Definitions


class Reversal(NamedTuple):
    steps: Sequence[str | Transition]
    """A text is one statement."""
    rows: int
    """How many they write."""
    name: Name | None = None
    left: str = ""
    """The fingerprint of what the write left under that name, which an undo must still find there."""
    by_key: bool = False
    """They put values into the rows that have the old keys."""


def exactly_named(found: Definitions, name: Name) -> Definitions:
    """A reader falls back on another letter case, which here would be another object."""
    is_exact = any((each.key.schema, each.key.name) == name and not each.parent for each in found.objects)
    return found if is_exact else replace(found, objects=[])


def fingerprint(found: Definitions) -> str:
    state = sorted((each.key, sorted(each.properties.items()), each.grants) for each in found.objects)
    return sha256(ascii(state).encode()).hexdigest()
