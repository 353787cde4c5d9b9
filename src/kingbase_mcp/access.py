"""Who may do how much."""

from enum import IntEnum
from typing import NamedTuple


class Mode(IntEnum):
    """An access mode, or the level that a statement needs. Each includes those before it."""

    READONLY = 0
    READWRITE = 1
    FULL = 2
    ADMIN = 3

    def __str__(self) -> str:
        return self.name.lower()


class Caller(NamedTuple):
    """`mode` is the caller's own ceiling; a database's access mode may be lower."""

    name: str
    mode: Mode = Mode.ADMIN
    policy: str | None = None
    """Their own in POLICY_FILE. With none, they get the one that POLICY names."""


LOCAL_CALLER = Caller("local")
