"""What one server offers, and on which databases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from kingbase_mcp.access import Caller
from kingbase_mcp.engines.base import Engine
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.tools.base import Call, Prompt, Resource, Tool

if TYPE_CHECKING:
    from kingbase_mcp.declared.statements import DeclaredSql

Observer = Callable[[Call, str, float], None]
"""Is told of each call that ends: its outcome, as docs/audit.md lists them, and its seconds."""


class DataSource:
    """One database. Its engine is private, so nothing can be read from it except on behalf of a caller."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.settings = engine.settings

    def engine_for(self, caller: Caller) -> Engine:
        return self._engine.scoped(caller)

    @property
    def syntax(self) -> Syntax:
        return self._engine.syntax

    @property
    def introduction(self) -> str:
        return self._engine.introduction

    def connections(self) -> dict[str, int]:
        return self._engine.connections()

    def warm_up(self) -> None:
        self._engine.warm_up()

    async def ping(self) -> None:
        """Raises a Failure if the database does not answer."""
        await self._engine.status()

    async def close(self) -> None:
        await self._engine.close()


@dataclass(frozen=True)
class Service:
    settings: Settings
    databases: dict[str, DataSource]
    """By the name that calls and the audit log use. The first is the default."""
    tools: Sequence[Tool]
    resources: Sequence[Resource]
    prompts: Sequence[Prompt]
    observers: Sequence[Observer] = ()
    statements: Sequence["DeclaredSql"] = ()

    def with_chosen_tools(self) -> Self:
        """Without the tools that TOOLS leaves out."""
        names = [tool.name for tool in self.tools]
        if unknown := [name for name in self.settings.tools if name not in names]:
            raise SettingsError(f"TOOLS: no tool {unknown[0]!r}; there are {', '.join(names)}")
        chosen = self.settings.tools or names
        return replace(self, tools=[tool for tool in self.tools if tool.name in chosen])

    async def close(self) -> None:
        for database in self.databases.values():
            await database.close()
