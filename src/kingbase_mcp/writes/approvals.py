"""Previews that wait to be confirmed."""

import time
from collections import Counter
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Start-up has no use for it.
    from kingbase_mcp.writes.binding import PreviewedChanges

APPROVAL_SECONDS = 600
MOST_APPROVALS = 10_000


class _Pending(NamedTuple):
    made_at: float
    promise: "PreviewedChanges"
    party: str


class Approvals:
    """Previews that may be confirmed: each once, and for a short time."""

    def __init__(self) -> None:
        self._pending: dict[bytes, _Pending] = {}
        """Oldest first."""
        self._counts: Counter[str] = Counter()

    def put(self, key: bytes, promise: "PreviewedChanges", party: str = "") -> None:
        if key in self._pending:
            self._remove(key)
        self._pending[key] = _Pending(time.perf_counter(), promise, party)
        self._counts[party] += 1
        expired = time.perf_counter() - APPROVAL_SECONDS
        for old in list(takewhile(lambda key: self._pending[key].made_at < expired, self._pending)):
            self._remove(old)
        if len(self._pending) > MOST_APPROVALS:
            self._remove(self._first_to_go())

    def take(self, key: bytes, asked_at: float) -> "PreviewedChanges | None":
        """A call cannot confirm a preview made after it arrived, which its sender has not seen."""
        if key not in self._pending or self._pending[key].made_at > asked_at:
            return None
        made_at, promise, _ = self._remove(key)
        return promise if asked_at - made_at <= APPROVAL_SECONDS else None

    def _first_to_go(self) -> bytes:
        """The oldest of whoever has most, so that a flood hurts only its sender."""
        [(busiest, _)] = self._counts.most_common(1)
        return next(key for key, each in self._pending.items() if each.party == busiest)

    def _remove(self, key: bytes) -> _Pending:
        pending = self._pending.pop(key)
        self._counts[pending.party] -= 1
        if not self._counts[pending.party]:
            del self._counts[pending.party]
        return pending
