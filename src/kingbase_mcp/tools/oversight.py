"""What watches over writes: the person who is asked, the previews that await an answer, the audit log."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

APPROVAL_SECONDS = 600
MOST_APPROVALS = 10_000


class Answer(NamedTuple):
    ticket: str
    agreed: bool


class AnswerNeeded(BaseException):
    """Ends a call so that the client can ask. Like a cancellation, it is no failure for a tool to catch."""

    def __init__(self, question: str, ticket: str) -> None:
        self.question, self.ticket = question, ticket


class Person(Protocol):
    """Whoever sits at the client."""

    def is_reachable(self) -> bool: ...

    def earlier_answer(self) -> Answer | None:
        """The one that came with this call, if the client repeats a call in order to answer."""

    async def ask(self, question: str, ticket: str) -> bool:
        """It may raise AnswerNeeded instead; the client then repeats the call with the answer."""


class Promise(NamedTuple):
    """What a preview said."""

    rows: int
    measured: bool


class _Pending(NamedTuple):
    made_at: float
    promise: Promise
    party: str


class Approvals:
    """Previews that may be confirmed: each once, and for a short time."""

    def __init__(self) -> None:
        self._pending: dict[bytes, _Pending] = {}
        """Oldest first."""
        self._counts: Counter[str] = Counter()

    def put(self, key: bytes, promise: Promise, party: str = "") -> None:
        if key in self._pending:
            self._remove(key)
        self._pending[key] = _Pending(time.perf_counter(), promise, party)
        self._counts[party] += 1
        if len(self._pending) > MOST_APPROVALS:
            self._remove(self._first_to_go())

    def take(self, key: bytes, asked_at: float) -> Promise | None:
        """A call cannot confirm a preview made after it arrived, which its sender has not seen."""
        if key not in self._pending or self._pending[key].made_at > asked_at:
            return None
        made_at, promise, _ = self._remove(key)
        return promise if asked_at - made_at <= APPROVAL_SECONDS else None

    def _first_to_go(self) -> bytes:
        """One that has expired, or else the oldest of whoever has most, so a flood hurts only its sender."""
        [(busiest, _)] = self._counts.most_common(1)
        expired = time.perf_counter() - APPROVAL_SECONDS
        return next(
            key for key, each in self._pending.items() if each.made_at < expired or each.party == busiest
        )

    def _remove(self, key: bytes) -> _Pending:
        pending = self._pending.pop(key)
        self._counts[pending.party] -= 1
        if not self._counts[pending.party]:
            del self._counts[pending.party]
        return pending


class Oversight(NamedTuple):
    approvals: Approvals
    record: Callable[[], None]
    """Puts the call in the audit log as about to write, or raises a Refusal."""
    person: Person | None
    party: str = ""
    """Whose previews these count as, where several people share the server."""
