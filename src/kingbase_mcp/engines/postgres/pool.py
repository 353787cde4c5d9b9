"""Lends connections, and takes back only those that are idle."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from time import monotonic

from kingbase_mcp.engines.postgres.connection import Connection
from kingbase_mcp.errors import Overloaded

WAIT_SECONDS = 10
IDLE_SECONDS = 30
REST_SECONDS = 1


class Pool:
    def __init__(self, connect: Callable[[bool], Awaitable[Connection]], size: int) -> None:
        self.size = size
        self.busy = 0
        self._connect = connect
        self._on_primary = False
        """Reads follow a write to the primary, since a standby may not have its changes yet."""
        self._places = asyncio.Semaphore(size)
        self._idle: deque[tuple[float, Connection]] = deque()
        self._settling: set[asyncio.Task[None]] = set()
        self._sweep: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def is_full(self) -> bool:
        return self._places.locked()

    async def take(self, write: bool = False) -> Connection:
        """Pair it with `give_back` in a `finally`. `write` asks for the primary."""
        if self.is_full:
            await self._wait_for_place()
        else:
            await self._places.acquire()
        self.busy += 1
        while self._idle:
            since, connection = self._idle.pop()
            if connection.standby and (write or self._on_primary):
                connection.close()
            if not connection.closed:
                connection.rested |= monotonic() - since > REST_SECONDS
                return connection
        try:
            connection = await self._connect(write)
        except BaseException:
            self._free_place()
            raise
        self._on_primary = not connection.standby
        return connection

    def give_back(self, connection: Connection) -> None:
        """Never waits: a statement or transaction that is still open is ended in the background."""
        if connection.idle:
            self._idle.append((monotonic(), connection))
            if not self._sweep:
                self._sweep = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close_stale)
        elif not connection.closed:
            task = asyncio.create_task(self._settle(connection))
            self._settling.add(task)
            task.add_done_callback(self._settling.discard)
            return
        self._free_place()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def close(self) -> None:
        await asyncio.gather(*self._settling)
        self.drop_idle()

    async def _wait_for_place(self) -> None:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._places.acquire()
        except TimeoutError:
            raise Overloaded(
                f"All {self.size} connections (DB_POOL_SIZE) were busy for {WAIT_SECONDS} s. Try again."
            ) from None

    async def _settle(self, connection: Connection) -> None:
        await connection.settle()
        self.give_back(connection)

    def _free_place(self) -> None:
        self.busy -= 1
        self._places.release()

    def _close_stale(self) -> None:
        self._sweep = None
        while self._idle and not self._sweep:
            left = self._idle[0][0] + IDLE_SECONDS - monotonic()
            if left > 0:
                self._sweep = asyncio.get_running_loop().call_later(left, self._close_stale)
            else:
                self._idle.popleft()[1].close()
