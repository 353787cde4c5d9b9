"""Keeps long work from holding up the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kingbase_mcp.sql.lexer import LARGE

T = TypeVar("T")

_TURN_SECONDS, _HANDOVER_SECONDS = 0.002, 0.00002

# More threads would be no faster, and each would hold its tokens.
_large_sql_thread = ThreadPoolExecutor(1, "large-sql")


async def in_thread_if_large(characters: int, work: Callable[[], T]) -> T:
    if characters < LARGE:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_large_sql_thread, work)


async def paced(things: Iterable[T]) -> AsyncIterator[T]:
    """Lets other calls run during a long loop, with shorter waits than a thread would give them."""
    turn_ends = time.perf_counter() + _TURN_SECONDS
    for thing in things:
        yield thing
        if time.perf_counter() > turn_ends:
            # The event loop releases the GIL too briefly for a waiting thread to take it.
            time.sleep(_HANDOVER_SECONDS)
            await asyncio.sleep(0)
            turn_ends = time.perf_counter() + _TURN_SECONDS
