"""Replies that were declared with `cache_seconds`."""

import asyncio
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.tools.base import Call, CallBody

MOST_ENTRIES = 256

T = TypeVar("T")


@dataclass(slots=True)
class Entry:
    reply: asyncio.Future[Any]
    first_call: Call
    expires: float
    waiting: int = 0

    def is_good(self) -> bool:
        if not self.reply.done():
            return self.waiting > 0
        return not self.reply.cancelled() and not self.reply.exception() and monotonic() < self.expires


class Cache:
    """A reply is shared only by callers who were given the same scoped engine."""

    def __init__(self) -> None:
        self._entries: dict[tuple[CallBody[Any], Engine, str], Entry] = {}

    def keep(self, run: CallBody[T], seconds: float) -> CallBody[T]:
        async def cached(call: Call, arguments: Any) -> Any:
            key = run, call.engine, repr(arguments)
            entry = self._entries.pop(key, None)
            if not entry or not entry.is_good():
                entry = Entry(asyncio.ensure_future(run(call, arguments)), call, monotonic() + seconds)
            self._entries[key] = entry
            if len(self._entries) > MOST_ENTRIES:
                del self._entries[next(iter(self._entries))]
            return await _share(entry, call)

        return cached if seconds else run

    def clear_after_write(self, call: Call, outcome: str, seconds: float) -> None:
        """For all databases, since two names may lead to the same one."""
        if call.wrote:
            self._entries.clear()


async def _share(entry: Entry, call: Call) -> Any:
    """The query goes on for as long as anyone waits for it."""
    entry.waiting += 1
    try:
        return await asyncio.shield(entry.reply)
    finally:
        call.statement, call.rows = entry.first_call.statement, entry.first_call.rows
        call.relations |= entry.first_call.relations
        entry.waiting -= 1
        if not entry.waiting:
            entry.reply.cancel()
