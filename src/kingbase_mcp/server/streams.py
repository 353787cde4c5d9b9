"""Writing to stdout and stderr, whose reader may stop reading."""

import logging
import os
import select
import sys
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

STDOUT, STDERR = 1, 2
CAN_POLL = sys.platform != "win32"
WAIT_SECONDS = 1
UNREAD = "nothing reads stderr; set AUDIT_LOG"


class BackgroundWriter:
    """Writes in order, on a daemon thread, so that a full pipe holds up neither a signal nor the exit."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: SimpleQueue[tuple[bytes, Future[None]]] = SimpleQueue()
        self._thread = Thread(target=self._serve, daemon=True)
        self.latest: Future[None] = Future()
        """Is done when all that was given has been written, or has failed to be."""
        self.latest.set_result(None)

    def write(self, data: bytes) -> Future[None]:
        if not self._thread.ident:
            self._thread.start()
        self.latest = Future()
        self.latest.set_running_or_notify_cancel()
        self._queue.put((data, self.latest))
        return self.latest

    def _serve(self) -> None:
        while True:
            data, written = self._queue.get()
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                written.set_exception(error)
            else:
                written.set_result(None)


class _Stderr:
    """A client that never reads our stderr must not stop the server, so a line may fail with OSError."""

    def __init__(self) -> None:
        self._line_is_unfinished = False
        self._background = BackgroundWriter(STDERR)

    def write(self, line: bytes) -> None:
        if CAN_POLL:
            self._write_while_ready(line)
        elif not (self._background.latest.done() and self._write_in_time(line)):
            raise BlockingIOError(0, UNREAD)

    def _write_while_ready(self, line: bytes) -> None:
        rest, seconds = b"\n" + line if self._line_is_unfinished else line, 0
        while rest:
            if not select.select((), (STDERR,), (), seconds)[1]:
                raise BlockingIOError(0, UNREAD)
            rest, seconds = rest[os.write(STDERR, rest[: select.PIPE_BUF]) :], WAIT_SECONDS
            self._line_is_unfinished = bool(rest)

    def _write_in_time(self, line: bytes) -> bool:
        with suppress(TimeoutError):
            self._background.write(line).result(WAIT_SECONDS)
            return True
        return False


stderr = _Stderr()


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            stderr.write(f"{self.format(record)}\n".encode(errors="backslashreplace"))
