"""uvicorn's HTTP/1.1, with a time limit on a request."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

SENDING_SECONDS = 30
"""A client has between once and twice this to send a request's head, and again for its body."""


class Protocol(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_stuck(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def _close_if_stuck(self, last_seen: object) -> None:
        """Looks now and then, which costs a request nothing. uvicorn times only the pause between two."""
        state = self.conn.their_state
        is_sending = state in (h11.IDLE, h11.SEND_BODY) and not self.timeout_keep_alive_task
        seen = (self.cycle, state) if is_sending else None
        self._next_look = self.loop.call_later(SENDING_SECONDS, self._close_if_stuck, seen)
        if seen and seen == last_seen:
            self.transport.abort()
