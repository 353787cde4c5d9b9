"""JSON-RPC lines on stdin and stdout.

The SDK's own transport passes each message through three threads, and leaves malformed lines unanswered.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from stat import S_ISFIFO, S_ISSOCK
from threading import Thread
from typing import Any, Self

import mcp_types as types
from mcp.server.lowlevel import Server

from kingbase_mcp.server.app import MAX_MESSAGE_BYTES
from kingbase_mcp.server.streams import BackgroundWriter
from kingbase_mcp.transport.sdk_adapter import (
    CANCELLED,
    Channel,
    Conversation,
    Malformed,
    RpcResponse,
    SdkLoop,
    cancelled_id,
    decode,
    encode,
    encode_batch,
    set_middleware,
    split_batch,
)

LAST_ANSWERS_SECONDS = 2
"""After stdin closes, calls in flight have this long, so that `echo … | server` gets its answer."""

PIECE = 1 << 16
KEPT_END = 200


async def serve_stdio(server: Server[Any]) -> None:
    set_middleware(server)
    await _Client(server).serve()


class _Client:
    """One that sends `initialize` gets a conversation. The SDK's own loop serves any other."""

    def __init__(self, server: Server[Any]) -> None:
        self._server = server
        self._pipes = _Pipes(self._receive)
        self._channel = Channel(self._send)
        self._listener: Conversation | SdkLoop | None = None
        self._earlier: Conversation | SdkLoop | None = None
        self._unanswered: set[types.RequestId | None] = set()
        self._batches: set[asyncio.Future[Any]] = set()

    async def serve(self) -> None:
        async with self._pipes:
            try:
                await self._pipes.ended.wait()
                with suppress(TimeoutError):
                    async with asyncio.timeout(LAST_ANSWERS_SECONDS):
                        while self._unanswered or self._batches:
                            await asyncio.sleep(0.005)
            finally:
                for listener in filter(None, [self._earlier, self._listener]):
                    await listener.end()

    def _receive(self, line: bytes) -> None:
        try:
            if self._listener and self._listener.takes_batches and (batch := split_batch(line)):
                self._start_batch(batch)
            else:
                self._route(decode(line), self._channel)
        except Malformed as malformed:
            self._send(malformed.reply)

    def _route(self, message: types.JSONRPCMessage, channel: Channel) -> asyncio.Task[None] | None:
        if isinstance(message, types.JSONRPCRequest):
            if message.id in self._unanswered:
                raise Malformed(b"", types.INVALID_REQUEST, f"The id {message.id!r} is still in use.")
            self._unanswered.add(message.id)
            return self._listener_for(message).start(message, channel)
        if self._listener:
            if isinstance(message, types.JSONRPCNotification) and message.method == CANCELLED:
                self._unanswered.discard(cancelled_id(message))
            self._listener.deliver(message, channel)
        return None

    def _start_batch(self, batch: list[bytes]) -> None:
        answers: list[RpcResponse] = []
        tasks = []

        def collect(message: types.JSONRPCMessage) -> None:
            if isinstance(message, RpcResponse):
                answers.append(message)
            else:
                self._send(message)

        def finish(done: asyncio.Future[Any]) -> None:
            self._batches.discard(done)
            self._unanswered.difference_update(answer.id for answer in answers)
            if answers:
                self._pipes.write(encode_batch(answers) + b"\n")

        for data in batch:
            try:
                tasks.append(self._route(decode(data), Channel(collect)))
            except Malformed as malformed:
                answers.append(malformed.reply)
        self._batches.add(done := asyncio.gather(*filter(None, tasks), return_exceptions=True))
        done.add_done_callback(finish)

    def _listener_for(self, request: types.JSONRPCRequest) -> Conversation | SdkLoop:
        # A client falls back to `initialize` when a slow start has made its `server/discover` time out.
        if request.method == "initialize" and not isinstance(self._listener, Conversation):
            self._earlier, self._listener = self._listener, Conversation(self._server)
        self._listener = self._listener or SdkLoop(self._server, self._send)
        return self._listener

    def _send(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, RpcResponse):
            self._unanswered.discard(message.id)
        self._pipes.write(encode(message) + b"\n")


class _Pipes:
    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        """Of a line that is too long, only enough is kept to show that, and its end."""
        self.ended = asyncio.Event()
        self._on_line = on_line
        self._start = bytearray()
        self._unsent = bytearray()
        self._background: BackgroundWriter | None = None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._input, self._output = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if _can_watch(self._input):
            self._loop.add_reader(self._input, self._read)
        else:
            Thread(target=self._read_in_thread, daemon=True).start()
        if _can_watch(self._output):
            os.set_blocking(self._output, False)
        else:
            self._background = BackgroundWriter(self._output)
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        """Waits for the last answers to be read, unless the server is being stopped."""
        try:
            while not error and (self._unsent or (self._background and not self._background.latest.done())):
                await asyncio.sleep(0.01)
        finally:
            if not self._background:
                self._loop.remove_writer(self._output)
                os.set_blocking(self._output, True)

    def write(self, data: bytes) -> None:
        """Never waits, or a client that writes much before it reads would deadlock with us."""
        if self._background:
            self._background.write(data).add_done_callback(self._end_if_failed)
            return
        waiting = bool(self._unsent)
        self._unsent += data
        if not waiting and not self._flush():
            self._loop.add_writer(self._output, self._flush_more)

    def _end_if_failed(self, written: Future[None]) -> None:
        if written.exception():
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.ended.set)

    def _flush(self) -> bool:
        try:
            while self._unsent:
                del self._unsent[: os.write(self._output, self._unsent)]
        except BlockingIOError:
            return False
        except OSError:  # The client has gone.
            self._unsent.clear()
            self.ended.set()
        return True

    def _flush_more(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._output)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if not (data := self._read_piece()):
                self._loop.remove_reader(self._input)
            self._take(data)

    def _read_in_thread(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while data := self._read_piece():
                self._loop.call_soon_threadsafe(self._take, data)
            self._loop.call_soon_threadsafe(self._take, b"")

    def _read_piece(self) -> bytes:
        try:
            return os.read(self._input, PIECE)
        except ConnectionError:
            return b""

    def _take(self, data: bytes) -> None:
        *lines, rest = (data or b"\n").split(b"\n")
        if lines and self._start:
            lines[0], self._start = bytes(self._start + lines[0]), bytearray()
        self._start += rest
        del self._start[MAX_MESSAGE_BYTES + 1 : -KEPT_END]
        for line in lines:
            if line.strip():
                self._on_line(line)
        if not data:
            self.ended.set()


def _can_watch(descriptor: int) -> bool:
    """The event loop cannot wait for files, or for pipes on Windows."""
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (S_ISFIFO(mode) or S_ISSOCK(mode))
