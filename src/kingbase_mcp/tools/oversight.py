"""What watches over writes: the person who is asked, the previews that await an answer, the audit log."""

import time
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


class ApprovalKey(NamedTuple):
    caller: str
    digest: bytes


class Approvals:
    """Previews that may be confirmed: each once, and for a short time."""

    def __init__(self) -> None:
        self._pending: dict[str, dict[bytes, tuple[float, Promise]]] = {}
        """By caller, oldest first."""
        self._count = 0

    def put(self, key: ApprovalKey, promise: Promise) -> None:
        self._remove(key)
        self._pending.setdefault(key.caller, {})[key.digest] = time.perf_counter(), promise
        self._count += 1
        if self._count > MOST_APPROVALS:
            # Whoever has most loses one, so that a flood of previews pushes out only its sender's.
            caller = max(self._pending, key=lambda name: len(self._pending[name]))
            self._remove(ApprovalKey(caller, next(iter(self._pending[caller]))))

    def take(self, key: ApprovalKey, asked_at: float) -> Promise | None:
        """A call cannot confirm a preview made after it arrived, which its sender has not seen."""
        made_at, promise = self._pending.get(key.caller, {}).get(key.digest, (0, None))
        if made_at > asked_at:
            return None
        self._remove(key)
        return promise if asked_at - made_at <= APPROVAL_SECONDS else None

    def _remove(self, key: ApprovalKey) -> None:
        if self._pending.get(key.caller, {}).pop(key.digest, None):
            self._count -= 1
            if not self._pending[key.caller]:
                del self._pending[key.caller]


class Oversight(NamedTuple):
    approvals: Approvals
    record: Callable[[], None]
    """Puts the call in the audit log as about to write, or raises a Refusal."""
    person: Person | None
