"""One transaction on the primary, over several round trips. Unless it is committed, it is rolled back."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.postgres.database import GRACE_SECONDS, Postgres, PostgresChecked, caller_settings
from kingbase_mcp.engines.postgres.wire.connection import Connection
from kingbase_mcp.engines.postgres.wire.protocol import SYNC, BindValue, Step
from kingbase_mcp.engines.postgres.wire.session import lowest
from kingbase_mcp.errors import DatabaseError, Failure
from kingbase_mcp.model.result import Result
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax

BEGIN_WRITE = "BEGIN TRANSACTION"
COMMIT = Step("COMMIT TRANSACTION", own=True)
TRY_QUERY_MS = 500


class Transaction:
    def __init__(
        self, connection: Connection, checked: PostgresChecked, opening: Sequence[Step], timeout_ms: int
    ) -> None:
        self.connection, self.dialect, self.checked = connection, connection.dialect, checked
        self._opening = opening
        """Goes out with the first batch."""
        self._seconds = timeout_ms / 1000 + GRACE_SECONDS

    async def run(self, *steps: Step, ends: bool = False) -> list[Result]:
        """`ends` says that the steps end the transaction, so that the session is reset in the same trip."""
        opening, self._opening = self._opening, ()
        batch = [*opening, *steps, SYNC, *(self.connection.reset() if ends else ())]
        return (await self.connection.run(batch, self._seconds))[len(opening) :][: len(steps)]

    def own(self, template: str, *params: BindValue) -> Step:
        return Step(self.dialect.sql(template), params, own=True)

    def as_ourselves(self) -> Step:
        """After this, nothing that a user has defined can stand in for a built-in."""
        return self.own("SET LOCAL search_path = pg_catalog, pg_temp")

    def as_caller(self) -> list[Step]:
        return [self.own("SET LOCAL search_path TO DEFAULT"), *caller_settings(self.dialect, self.checked)]

    async def fetch(self, template: str, *params: BindValue) -> list[tuple[str, ...]]:
        """Our own query, with empty text for NULL."""
        _, result = await self.run(self.as_ourselves(), self.own(template, *params))
        return [tuple(cell or "" for cell in row) for row in result.rows]

    async def try_query(
        self, step: Step, as_caller: bool = False, timeout_ms: int = TRY_QUERY_MS
    ) -> Result | None:
        """For what is nice to know: None if it fails or takes long, and the transaction goes on."""
        path = self.as_caller() if as_caller else [self.as_ourselves()]
        timeout_ms = lowest(self.dialect, "statement_timeout", timeout_ms)
        with suppress(DatabaseError):
            async with self.savepoint():
                await self.run(Step(f"SET LOCAL statement_timeout = {timeout_ms}"), *path)
                return (await self.run(step))[0]
        return None

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """What is done in it is undone, an error of the database's included."""
        undo = Step("ROLLBACK TO SAVEPOINT inner_work"), Step("RELEASE SAVEPOINT inner_work")
        await self.run(Step("SAVEPOINT inner_work"))
        try:
            yield
        except DatabaseError:
            await self.run(*undo)
            raise
        await self.run(*undo)


@asynccontextmanager
async def transaction(
    database: Postgres, checked: PostgresChecked, timeout_ms: int, command: str = BEGIN_WRITE
) -> AsyncIterator[Transaction]:
    connection = await database.pool.take(write=True)
    try:
        limits = database.limits._replace(statement_ms=timeout_ms)
        if checked.level is Mode.ADMIN:
            limits = limits._replace(temp_file_mb=None)
        opening = database.begin(connection, command, limits)
        connection.needs_reset = command == BEGIN_WRITE
        yield Transaction(connection, checked, opening, timeout_ms)
        # Waited for, so that no lock is left when the caller reads the reply.
        await connection.settle()
    except Failure:
        await connection.settle()
        raise
    finally:
        # Unknown code may leave behind what no reset reaches, such as a connection of dblink's.
        if command == BEGIN_WRITE and (checked.level is Mode.ADMIN or checked.escapes) and connection.idle:
            connection.close()
        database.pool.give_back(connection)


def qualified(schema: str, name: str, syntax: Syntax) -> str:
    return f"{show_name(schema, syntax)}.{show_name(name, syntax)}"
