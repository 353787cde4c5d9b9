"""Reads request bodies, within a limit on the memory that they take together."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.types import Message

from kingbase_mcp.server.app import MAX_MESSAGE_BYTES
from kingbase_mcp.transport.http.rejection import RETRY_SOON, Rejection
from kingbase_mcp.transport.http.traffic import party_of
from kingbase_mcp.transport.messages import TOO_LONG, check_size

MOST_BYTES = 4 * MAX_MESSAGE_BYTES
"""One caller gets half, which holds the largest message and its values."""
SMALL_BYTES = 32 * 2**10
"""A message this small is not counted, so that large ones never hold up ordinary calls."""
BYTES_PER_VALUE = 64


class Bodies:
    def __init__(self) -> None:
        self._held: Counter[str] = Counter()

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Request]:
        """Gives the request with its whole body at hand. That counts until the request is answered."""
        party, held = party_of(request), 0

        def hold(size: int) -> None:
            nonlocal held
            if size > max(held, SMALL_BYTES):
                self._reserve(party, size - held)
                held = size

        try:
            # The stated length is refused before a byte is read. A chunked body states none.
            hold(_within_limit(int(request.headers.get("content-length", 0))))
            buffer = bytearray()
            async for chunk in request.stream():
                hold(_within_limit(len(buffer) + len(chunk)))
                buffer += chunk
            body = bytes(buffer)
            buffer.clear()
            hold(len(body) + BYTES_PER_VALUE * check_size(body))
            yield _with_body(request, body)
        finally:
            if held:
                self._held -= Counter({party: held})

    def _reserve(self, party: str, size: int) -> None:
        if self._held[party] + size > MOST_BYTES // 2:
            problem = f"Your messages in flight would take over {MOST_BYTES // 2**21} MiB. Wait for some."
            raise Rejection(429, problem, RETRY_SOON)
        if self._held.total() + size > MOST_BYTES:
            raise Rejection(503, f"Messages in flight would take over {MOST_BYTES // 2**20} MiB.", RETRY_SOON)
        self._held[party] += size


def _within_limit(size: int) -> int:
    if size > MAX_MESSAGE_BYTES:
        raise Rejection(413, TOO_LONG)
    return size


def _with_body(request: Request, body: bytes) -> Request:
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return Request(request.scope, receive)
