"""The calls in flight: how many there may be, and their end when the server stops."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from starlette.requests import Request

from kingbase_mcp.server.context import Context
from kingbase_mcp.transport.http.fairness import current_party
from kingbase_mcp.transport.http.rejection import RETRY_SOON, Rejection
from kingbase_mcp.transport.http.tokens import SHARED_NAMES


class Traffic:
    def __init__(self, most_calls: int) -> None:
        self.calls = 0
        self.stopping = False
        self._most = most_calls
        self._most_each = max(1, most_calls // 2)
        self._by_party: Counter[str] = Counter()
        self._handlers: set[anyio.CancelScope] = set()

    @contextmanager
    def admit(self, request: Request, session_id: str | None = None) -> Iterator[None]:
        party = request.scope["party"] = party_of(request, session_id)
        if self.stopping:
            raise Rejection(503, "The server is shutting down.", RETRY_SOON)
        if self._by_party[party] >= self._most_each:
            problem = (
                f"You have {self._most_each} calls in flight, half of MAX_CONCURRENT_CALLS. Wait for some."
            )
            raise Rejection(429, problem, RETRY_SOON)
        if self.calls >= self._most:
            raise Rejection(503, f"{self._most} calls are in flight (MAX_CONCURRENT_CALLS).", RETRY_SOON)
        self.calls += 1
        self._by_party[party] += 1
        try:
            yield
        finally:
            self.calls -= 1
            self._by_party[party] -= 1
            if not self._by_party[party]:
                del self._by_party[party]

    async def supervise(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Middleware for the SDK's server, so that a call that is stopped is answered on any transport."""
        current_party.set(ctx.request.scope.get("party", "") if ctx.request else "")
        with anyio.CancelScope() as handler:
            self._handlers.add(handler)
            try:
                return await call_next(ctx)
            finally:
                self._handlers.discard(handler)
        raise MCPError(types.CONNECTION_CLOSED, "The server is shutting down, and stopped this call.")

    async def drain(self, seconds: float) -> None:
        self.stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.calls:
                    await asyncio.sleep(0.01)

    def cancel(self) -> None:
        self.stopping = True
        for handler in self._handlers:
            handler.cancel()


def party_of(request: Request, session_id: str | None = None) -> str:
    """A person. Those who share a name are told apart by their session, or else by their address."""
    name: str = request.scope["caller"].name
    if name not in SHARED_NAMES:
        return name
    return f"{name}:{session_id or (request.client and request.client.host)}"
