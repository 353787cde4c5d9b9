"""The process's stdin and stdout as lines, kept from whatever else might read or print."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from stat import S_ISFIFO, S_ISSOCK
from threading import Thread
from typing import Self

from kingbase_mcp.server.streams import BackgroundWriter

PIECE = 1 << 16
KEPT_END = 200


class Pipes:
    def __init__(self, longest_line: int, on_line: Callable[[bytes], None]) -> None:
        """Of a longer line, only enough is kept to show that it is too long, and its end."""
        self.ended = asyncio.Event()
        self._longest = longest_line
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
        del self._start[self._longest + 1 : -KEPT_END]
        for line in lines:
            if line.strip():
                self._on_line(line)
        if not data:
            self.ended.set()


def _can_watch(descriptor: int) -> bool:
    """The event loop cannot wait for files, or for pipes on Windows."""
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (S_ISFIFO(mode) or S_ISSOCK(mode))
