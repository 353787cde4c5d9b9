"""What operators and their tools ask: /health, /ready, /tools and /metrics."""

import asyncio
import logging
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import accumulate
from time import monotonic

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from kingbase_mcp.engines.base import DataSource
from kingbase_mcp.errors import Failure
from kingbase_mcp.server.dispatch import Dispatcher
from kingbase_mcp.tools.base import Call
from kingbase_mcp.transport.http.admission import Admission
from kingbase_mcp.transport.http.network import Rejection
from kingbase_mcp.transport.http.sessions import Sessions

logger = logging.getLogger(__name__)

PREFIX = "kingbase_mcp_"
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30)
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, Mapping[str, object], float]
"""What follows the family's name, the labels and the value."""


READY_SECONDS = 3


class Metrics:
    """Figures for Prometheus, in its text format."""

    def __init__(self, databases: Mapping[str, DataSource]) -> None:
        self.rejections: Counter[int] = Counter()
        self._databases = databases
        self._calls: Counter[tuple[str, str, str]] = Counter()
        self._buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def observe(self, call: Call, outcome: str, seconds: float) -> None:
        self._calls[call.tool, call.database, outcome] += 1
        self._buckets[call.tool][bisect_left(BUCKETS, seconds)] += 1
        self._seconds[call.tool] += seconds

    def render(self, sessions: int, calls_in_flight: int) -> str:
        calls = (
            ("", {"tool": tool, "database": database, "outcome": outcome}, count)
            for (tool, database, outcome), count in self._calls.items()
        )
        rejections = (("", {"status": status}, count) for status, count in self.rejections.items())
        connections = (
            ("", {"database": name, "state": state}, count)
            for name, database in self._databases.items()
            for state, count in database.connections().items()
        )
        sizes = (("", {"database": name}, e.settings.db_pool_size) for name, e in self._databases.items())
        return "".join(
            [
                *_family("calls_total", "counter", "Calls that have ended.", calls),
                *_family("call_duration_seconds", "histogram", "How long calls took.", self._durations()),
                *_family(
                    "calls_in_flight", "gauge", "Calls running or waiting.", [("", {}, calls_in_flight)]
                ),
                *_family("http_rejections_total", "counter", "Requests turned away.", rejections),
                *_family("pool_connections", "gauge", "Connections to the database.", connections),
                *_family("pool_size", "gauge", "Most connections to the database.", sizes),
                *_family("sessions", "gauge", "Open sessions.", [("", {}, sessions)]),
            ]
        )

    def _durations(self) -> Iterator[Sample]:
        for tool, counts in self._buckets.items():
            for limit, count in zip((*BUCKETS, "+Inf"), accumulate(counts), strict=True):
                yield "_bucket", {"tool": tool, "le": limit}, count
            yield "_sum", {"tool": tool}, self._seconds[tool]
            yield "_count", {"tool": tool}, sum(counts)


def _family(name: str, kind: str, meaning: str, samples: Iterable[Sample]) -> Iterator[str]:
    yield f"# HELP {PREFIX}{name} {meaning}\n# TYPE {PREFIX}{name} {kind}\n"
    for suffix, labels, value in samples:
        pairs = ",".join(f'{key}="{str(text).translate(ESCAPES)}"' for key, text in labels.items())
        yield f"{PREFIX}{name}{suffix}{pairs and '{' + pairs + '}'} {value}\n"


class StatusPages:
    def __init__(
        self, dispatcher: Dispatcher, sessions: Sessions, admission: Admission, metrics: Metrics
    ) -> None:
        self._dispatcher = dispatcher
        self._sessions = sessions
        self._admission = admission
        self._metrics = metrics
        self._started = monotonic()
        self._probe: asyncio.Future[list[bool]] | None = None

    async def health(self, request: Request) -> Response:
        return JSONResponse(
            {
                "status": "ok",
                "activeSessions": len(self._sessions),
                "maxSessions": self._dispatcher.service.settings.max_sessions,
                "uptime": round(monotonic() - self._started, 3),
                "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            }
        )

    async def ready(self, request: Request) -> Response:
        """Anybody may ask, so it names nothing, and those who ask at once share one probe."""
        if self._admission.stopping:
            return JSONResponse({"status": "stopping"}, 503)
        if not self._probe or self._probe.done():
            databases = self._dispatcher.service.databases
            self._probe = asyncio.gather(*(_answers(name, database) for name, database in databases.items()))
        up = await asyncio.shield(self._probe)
        # One database that is down is no reason for a load balancer to take the others away.
        status = "ready" if all(up) else "degraded" if any(up) else "unavailable"
        return JSONResponse({"status": status}, 200 if any(up) else 503)

    async def tools(self, request: Request) -> Response:
        listed = [
            {key: tool[key] for key in ("name", "title")}
            | {"description": tool["description"].partition("\n")[0], "annotations": tool["annotations"]}
            for tool in self._dispatcher.definitions(request.scope["caller"])
        ]
        return JSONResponse({"count": len(listed), "tools": listed})

    async def tool(self, request: Request) -> Response:
        for tool in self._dispatcher.definitions(request.scope["caller"]):
            if tool["name"] == request.path_params["name"]:
                return JSONResponse(tool)
        raise Rejection(404, "No such tool; /tools lists them.")

    async def metrics(self, request: Request) -> Response:
        text = self._metrics.render(len(self._sessions), self._admission.calls)
        return Response(text, media_type="text/plain; version=0.0.4")


async def _answers(name: str, database: DataSource) -> bool:
    try:
        async with asyncio.timeout(READY_SECONDS):
            await database.ping()
    except (Failure, TimeoutError) as failure:
        logger.warning("%s is not ready: %s", name, str(failure) or f"no answer in {READY_SECONDS} s")
        return False
    return True
