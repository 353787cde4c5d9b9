"""The catalog of a SQLite file, whose one schema is `main`."""

import sqlite3
from collections.abc import Sequence

from kingbase_mcp.engines.base import Catalog, TableType
from kingbase_mcp.engines.inventory import Glance, Inventory
from kingbase_mcp.engines.result import Budget, Result
from kingbase_mcp.engines.schema import Name, Statistics, Table
from kingbase_mcp.engines.sqlite.comments import TABLE, comments_in
from kingbase_mcp.engines.sqlite.describe import describe
from kingbase_mcp.engines.sqlite.estimates import Estimator
from kingbase_mcp.engines.sqlite.inventory import glance, inventory
from kingbase_mcp.engines.sqlite.pool import Pool
from kingbase_mcp.engines.sqlite.relations import SCHEMA, listed, named
from kingbase_mcp.engines.sqlite.statistics import statistics
from kingbase_mcp.engines.sqlite.unreadable import unless_unreadable
from kingbase_mcp.errors import Failure


class SqliteCatalog(Catalog):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def search_path(self) -> Sequence[str]:
        return (SCHEMA,)

    async def exact_schema(self, typed: str) -> str:
        if typed.strip('"`[] ').lower() != SCHEMA:
            raise Failure(f'There is no schema "{typed}": SQLite has only {SCHEMA}. Leave the schema out.')
        return SCHEMA

    async def schemas(self) -> Result:
        return Result(("schema", "tables"), [(SCHEMA, str(len(await self._pool.run(listed))))])

    async def tables(self, schema: str | None, kind: TableType, offset: int, budget: Budget) -> Result:
        if schema:
            await self.exact_schema(schema)

        def page(connection: sqlite3.Connection) -> Result:
            relations = [found for found in listed(connection) if kind == "all" or found.kind.endswith(kind)]
            result = Result(("name", "type", "~rows", "comment"), more=len(relations) > offset + budget.rows)
            estimator = Estimator(connection)
            for relation in relations[offset : offset + budget.rows]:
                rows, notes = None, list[str]()
                with unless_unreadable(notes):
                    rows = estimator.rows(relation)
                comment = comments_in(relation.sql).get(TABLE) if relation.kind == "table" else None
                comment = "; ".join(filter(None, [comment, *notes])) or None
                result.add(
                    [(relation.name, relation.kind, None if rows is None else str(rows), comment)], budget
                )
            return result

        return await self._pool.run(page)

    async def table_names(self) -> list[Name]:
        return [Name(SCHEMA, relation.name) for relation in await self._pool.run(listed)]

    async def describe(self, names: Sequence[Name]) -> list[Table | None]:
        wanted = [name.name for name in names]
        tables = await self._pool.run(lambda connection: describe(connection, wanted))
        return [tables.get(name.name) if _is_here(name) else None for name in names]

    async def statistics(self, name: Name) -> Statistics | None:
        def sample(connection: sqlite3.Connection) -> Statistics | None:
            relation = named(connection, [name.name]).get(name.name)
            return statistics(connection, relation) if relation else None

        return await self._pool.run(sample) if _is_here(name) else None

    async def inventory(self) -> Inventory:
        return await inventory(self._pool)

    async def glance(self, names: Sequence[Name], thorough: bool) -> Glance:
        return await self._pool.run(lambda connection: glance(connection, names))


def _is_here(name: Name) -> bool:
    return name.schema in (None, SCHEMA)
