"""One session, driven from the event loop: a batch of statements in one write, its reply as it comes."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from struct import pack

from kingbase_mcp.engines.postgres.pitfalls import advise
from kingbase_mcp.engines.postgres.probe import Findings
from kingbase_mcp.engines.postgres.reply import Reply
from kingbase_mcp.engines.postgres.request import DISCARD_ALL, SYNC, TERMINATE, Step, encode
from kingbase_mcp.engines.result import Result
from kingbase_mcp.errors import ConnectionLost, Unavailable

ROLLBACK = Step("ROLLBACK TRANSACTION", own=True)
BEGIN = Step("BEGIN TRANSACTION", own=True)
CANCEL_REQUEST = 80877102
NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
PIECE = 1 << 16
DRAIN_SECONDS = 0.01
SETTLE_SECONDS = 3
KNOCK = b"C\0\0\0\x06P\0H\0\0\0\x04"
"""Close of the unnamed portal, and Flush: it does nothing, and is answered before the batch is begun."""
KNOCK_SECONDS = 3


class Interrupted(ConnectionLost):
    """The server had begun on the batch, so somebody may have ended the session on purpose."""


class Connection:
    def __init__(self, sock: socket.socket, cancel_key: bytes, findings: Findings) -> None:
        self.dialect, self.direct, self.standby = findings
        self.closed = False
        self.tainted = False
        """The session may hold something that a rollback does not undo."""
        self.needs_reset = False
        """Users' code has run, and may have changed the session. `settle` puts that right."""
        self.setup: Sequence[Step] = ()
        """Goes out before the first batch, and again after a reset."""
        self.rested = False
        """It has not been used for a while, and its other end may have vanished without a word."""
        self._socket, self._cancel_key = sock, cancel_key
        self._is_set_up = False
        self._address = sock.family, sock.getpeername()
        self._prepared: set[str] | None = set() if self.direct else None
        self._status = b"I"
        self._reply: Reply | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._impatient = False
        self._unsent = memoryview(b"")
        self._loop = asyncio.get_running_loop()
        sock.setblocking(False)
        # Watched while idle too, so that a connection which the server ends is never lent.
        self._loop.add_reader(sock.fileno(), self._receive)

    @property
    def idle(self) -> bool:
        return (
            self._reply is None
            and self._status == b"I"
            and not (self.closed or self.tainted or self.needs_reset)
        )

    def reset(self) -> list[Step]:
        """Steps for after a transaction, which keep whatever it did to the session from later calls."""
        self.needs_reset = False
        # A pooler's session holds the pooler's own settings. Left inside a transaction, it is replaced.
        self.tainted |= not self.direct
        return [DISCARD_ALL if self.direct else BEGIN, SYNC]

    async def run(
        self, steps: Sequence[Step], seconds: float, impatient: bool = False, codec: str = "utf-8"
    ) -> list[Result]:
        """A result for each step, or the first error. `impatient` returns once a budget is full."""
        if self.closed:
            raise ConnectionLost("The connection to the database broke.")
        setup = () if self._is_set_up else self.setup
        steps = [*setup, *steps] if setup else steps
        reply = self._reply = Reply(steps, codec)
        self._impatient = impatient
        request = encode(steps, None if self.needs_reset else self._prepared, codec)
        if self.rested:
            request = KNOCK + request
            self._loop.call_later(min(KNOCK_SECONDS, seconds / 2), self._break_if_unanswered, reply)
        self._unsent = memoryview(request)
        waiter = self._waiter = self._loop.create_future()
        self._send()
        deadline = self._loop.call_later(seconds, self._give_up, seconds)
        try:
            await waiter
        finally:
            deadline.cancel()
        if reply.error and not (impatient and reply.satisfied):
            reply.error.advice = advise(self.dialect, reply.error)
            raise reply.error
        return reply.results[len(setup) :]

    async def settle(self) -> None:
        """Stops what is still running and rolls back. Afterwards the connection is idle or closed."""
        with suppress(Exception):
            async with asyncio.timeout(SETTLE_SECONDS):
                patience = DRAIN_SECONDS
                # A cancel that arrives between two steps is ignored, so it may take several.
                while not await self._finishes_within(patience):
                    await self._cancel()
                    if not self.direct:
                        self.close()
                    patience = 0.25
                if not (self.idle or self.tainted):
                    await self.run(
                        [ROLLBACK, SYNC, *(self.reset() if self.needs_reset else ())], SETTLE_SECONDS
                    )
        if not self.idle:
            self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        if self._reply is None:
            with suppress(OSError):
                self._socket.send(TERMINATE)
        self._socket.close()

    async def _finishes_within(self, seconds: float) -> bool:
        if self._reply and not self.closed:
            self._impatient, self._waiter = False, self._loop.create_future()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._waiter, seconds)
        return self._reply is None or self.closed

    async def _cancel(self) -> None:
        family, address = self._address
        with socket.socket(family) as sock:
            sock.setblocking(False)
            await self._loop.sock_connect(sock, address)
            request = pack("!ii", 8 + len(self._cancel_key), CANCEL_REQUEST) + self._cancel_key
            await self._loop.sock_sendall(sock, request)
            # PgBouncer forgets a request whose sender hangs up first.
            await self._loop.sock_recv(sock, 1)

    def _send(self, waited: bool = False) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent[:PIECE]) :]
        except NOT_YET:
            self._loop.add_writer(self._socket.fileno(), self._send, True)
        except OSError as error:
            self._break(error)
        else:
            if waited:
                self._loop.remove_writer(self._socket.fileno())

    def _receive(self) -> None:
        try:
            data = self._socket.recv(PIECE)
        except NOT_YET:
            pass
        except OSError as error:
            self._break(error)
        else:
            if data and self._reply:
                self._read(self._reply, data)
            else:
                self._break("the server closed it")

    def _read(self, reply: Reply, data: bytes) -> None:
        self.rested = False
        try:
            reply.feed(data)
        except Exception as error:  # The rest of the reply can no longer be followed.
            self.close()
            self._wake(error)
        if reply.done:
            self._note_end(reply)
        if reply.done or (self._impatient and reply.satisfied):
            self._wake()

    def _note_end(self, reply: Reply) -> None:
        self._reply, self._status = None, reply.status
        if self._prepared is None:
            return
        if len(reply.steps) > 1 and reply.steps[-2] is DISCARD_ALL:
            self.tainted |= not reply.results[-2].tag
            self._is_set_up = False
            self._prepared.clear()
        elif not reply.error:
            self._is_set_up = True
            if not self.needs_reset:
                self._prepared.update([step.sql for step in reply.steps if step.own])

    def _break(self, cause: object) -> None:
        reply = self._reply
        kind = Interrupted if reply and reply.results[0].tag else ConnectionLost
        self.close()
        self._wake(kind(f"The connection to the database broke: {(reply and reply.error) or cause}."))

    def _break_if_unanswered(self, reply: Reply) -> None:
        if self.rested and self._reply is reply:
            self._break("the server went silent")

    def _give_up(self, seconds: float) -> None:
        self._wake(Unavailable(f"Timeout: the database did not answer in {seconds:g} s."))

    def _wake(self, error: Exception | None = None) -> None:
        if self._waiter and not self._waiter.done():
            if error:
                self._waiter.set_exception(error)
            else:
                self._waiter.set_result(None)
