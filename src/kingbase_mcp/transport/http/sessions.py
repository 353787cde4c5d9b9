"""Sessions of clients that begin with `initialize`.

The SDK's own sessions reply either always in JSON, and cannot ask a person or report progress, or always
in event streams, at half the speed. They also let a statement run on when its client has gone.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from starlette.requests import Request
from starlette.types import Receive, Send

from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.transport.http.authentication import SHARED_NAMES
from kingbase_mcp.transport.http.network import RETRY_SOON, Rejection
from kingbase_mcp.transport.sdk_adapter import (
    REQUEST_CANCELLED,
    Channel,
    Conversation,
    RpcResponse,
    encode,
    error_reply,
)

PING_SECONDS = 15
"""Keeps a proxy from closing a quiet stream, and finds out when its client has gone."""
UNWATCHED_SECONDS = 0.1
"""Most calls end sooner, and are spared a task that watches for the client going away."""
MOST_UNREAD = 1000
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Outbox:
    """Messages and ready-made events on their way to a client, as one HTTP response. None is the end."""

    _watcher: asyncio.TimerHandle | asyncio.Task[None]

    def __init__(self, can_stream: bool = True) -> None:
        self.can_stream = can_stream
        self._items: asyncio.Queue[types.JSONRPCMessage | bytes | None] = asyncio.Queue()
        self._closed = False

    def put(self, item: types.JSONRPCMessage | bytes) -> None:
        if self._items.qsize() >= MOST_UNREAD:
            self.close()
        elif not self._closed and (self.can_stream or isinstance(item, RpcResponse)):
            self._items.put_nowait(item)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._items.put_nowait(None)

    async def get(self) -> types.JSONRPCMessage | bytes | None:
        return await self._items.get()

    async def respond(self, receive: Receive, send: Send) -> None:
        """Plain JSON, which is quicker, if an answer comes first. Otherwise an event stream."""
        self._watcher = asyncio.get_running_loop().call_later(
            UNWATCHED_SECONDS, self._begin_watching, receive
        )
        try:
            item = await self.get()
            if isinstance(item, RpcResponse):
                body = encode(item)
                headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": body})
                return
            await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
            while item is not None:
                event = item if isinstance(item, bytes) else b"event: message\ndata: %s\n\n" % encode(item)
                await send({"type": "http.response.body", "body": event, "more_body": True})
                item = await self.get()
            await send({"type": "http.response.body", "body": b""})
        finally:
            self._watcher.cancel()

    def _begin_watching(self, receive: Receive) -> None:
        self._watcher = asyncio.create_task(self._watch(receive))

    async def _watch(self, receive: Receive) -> None:
        while True:
            try:
                async with asyncio.timeout(PING_SECONDS):
                    if (await receive())["type"] == "http.disconnect":
                        return self.close()
            except TimeoutError:
                self.put(b": ping\n\n")


class Session:
    def __init__(
        self, server: Server[Any], owner: str, idle_seconds: float, forget: Callable[[str], object]
    ) -> None:
        self.id = secrets.token_hex(16)
        self.owner = owner
        self.stream: Outbox | None = None
        """Open while the client listens. Only the older SSE transport sends messages on it."""
        self._conversation = Conversation(server, self.id)
        self._forget = forget
        self._idle_seconds = idle_seconds
        self._last_active = monotonic()
        self._expiry = asyncio.get_running_loop().call_later(idle_seconds, self._expire_if_idle)

    @property
    def takes_batches(self) -> bool:
        return self._conversation.takes_batches

    def close(self) -> None:
        self._forget(self.id)
        self._expiry.cancel()
        self._conversation.cancel_all()
        if self.stream:
            self.stream.close()

    @contextmanager
    def call(self, message: types.JSONRPCRequest, request: Request, can_stream: bool) -> Iterator[Outbox]:
        """Gives what the call sends, up to its answer. Leaving before that cancels it."""

        def settle(task: asyncio.Task[None]) -> None:
            self._last_active = monotonic()
            if task.cancelled():
                outbox.put(error_reply(message.id, REQUEST_CANCELLED, "Request cancelled"))
            outbox.close()

        if message.id in self._conversation.calls:
            raise Rejection(400, "A request with this id is still running in this session.")
        outbox = Outbox(can_stream)
        task = self._conversation.start(message, Channel(outbox.put, can_stream, request))
        task.add_done_callback(settle)
        try:
            yield outbox
        finally:
            if not task.done():
                self._conversation.cancel(message.id)

    def deliver(self, message: types.JSONRPCNotification | RpcResponse, request: Request) -> None:
        self._last_active = monotonic()
        self._conversation.deliver(message, Channel(lambda _: None, False, request))

    @contextmanager
    def listen(self) -> Iterator[Outbox]:
        """A new stream takes over, since the client may have lost the old one without our noticing."""
        if self.stream:
            self.stream.close()
        stream = self.stream = Outbox()
        try:
            yield stream
        finally:
            self._last_active = monotonic()
            if self.stream is stream:
                self.stream = None

    def _expire_if_idle(self) -> None:
        idle = 0 if self._conversation.calls or self.stream else monotonic() - self._last_active
        if (left := self._idle_seconds - idle) > 0:
            self._expiry = asyncio.get_running_loop().call_later(left, self._expire_if_idle)
        else:
            self.close()


class Sessions:
    def __init__(self, server: Server[Any], settings: HttpSettings) -> None:
        self._server = server
        self._settings = settings
        self._open: dict[str, Session] = {}

    def __len__(self) -> int:
        return len(self._open)

    def open(self, request: Request) -> Session:
        if len(self) >= self._settings.max_sessions:
            raise Rejection(503, f"All {len(self)} sessions (MAX_SESSIONS) are in use.", RETRY_SOON)
        owner, idle_seconds = request.scope["caller"].name, self._settings.session_timeout_ms / 1000
        if self._has_their_share(owner):
            raise Rejection(429, "You hold nine tenths of MAX_SESSIONS. Close some sessions.", RETRY_SOON)
        session = Session(self._server, owner, idle_seconds, lambda key: self._open.pop(key, None))
        self._open[session.id] = session
        return session

    def find(self, session_id: str | None, request: Request) -> Session:
        if not session_id:
            raise Rejection(400, "The session id is missing. Send initialize first, then the id it gives.")
        session = self._open.get(session_id)
        if not session or session.owner != request.scope["caller"].name:
            raise Rejection(404, "Session not found: it may have expired. Send initialize again.")
        return session

    def close(self) -> None:
        for session in [*self._open.values()]:
            session.close()

    def _has_their_share(self, owner: str) -> bool:
        """The last tenth is for others, whom one client that leaks sessions would otherwise lock out."""
        share = self._settings.max_sessions - self._settings.max_sessions // 10
        return owner not in SHARED_NAMES and sum(each.owner == owner for each in self._open.values()) >= share
