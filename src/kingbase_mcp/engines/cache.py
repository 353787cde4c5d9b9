"""A small cache for facts about a schema, which anybody may change at any time."""

from time import monotonic
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class TtlCache(Generic[K, V]):
    def __init__(self, seconds: float = 5, size: int = 10_000) -> None:
        self._seconds, self._size = seconds, size
        self._entries: dict[K, tuple[float, V]] = {}

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > monotonic() else None

    def put(self, key: K, value: V) -> V:
        if len(self._entries) >= self._size:
            self._entries.clear()
        self._entries[key] = (monotonic() + self._seconds, value)
        return value

    def clear(self) -> None:
        self._entries.clear()
