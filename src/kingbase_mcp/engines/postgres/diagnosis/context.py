"""What the checks share: the server's dialect, and the report that they write to."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kingbase_mcp.engines.postgres.database import Postgres, Query, own_settings
from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.model.report import Report
from kingbase_mcp.model.result import Row
from kingbase_mcp.sql.quoting import show_name

Rows = list[tuple[str, ...]]
"""With an empty text for NULL."""

PAGE = "CAST(current_setting('block_size') AS int8)"


@dataclass(slots=True)
class DiagnosticContext:
    database: Postgres
    dialect: Dialect
    report: Report = field(default_factory=Report)

    def name(self, *parts: str) -> str:
        return ".".join(show_name(part, self.dialect.syntax) for part in parts)

    def create_index(self, table: str, definition: str, partitioned: bool) -> str:
        return f"CREATE INDEX {'' if partitioned else 'CONCURRENTLY '}ON {table} {definition};"

    def of_users(self, rows: Rows) -> Rows:
        """The rows whose first cell is a user's schema."""
        hidden = {schema for schema in {row[0] for row in rows} if self.dialect.is_built_in(schema)}
        return [row for row in rows if row[0] not in hidden]

    async def fetch(self, *queries: Query) -> list[Rows]:
        return list(map(_filled, await self.database.fetch(*queries)))

    async def read(self, steps: Sequence[Step]) -> list[Rows]:
        """For SQL with users' names in it, which must not be taken for a template."""
        results = await self.database.read(own_settings(self.dialect), steps)
        return [_filled(result.rows) for result in results]


class Check(NamedTuple):
    subject: str
    queries: tuple[Query, ...]
    judge: Callable[..., object]
    """Takes the context and each query's rows. It is a coroutine function if it has more to ask."""


def check(subject: str, *queries: str) -> Callable[[Callable[..., object]], Check]:
    return lambda judge: Check(subject, tuple(map(Query, queries)), judge)


def _filled(rows: Iterable[Row]) -> Rows:
    return [tuple([cell or "" for cell in row]) for row in rows]
