"""What one server offers, and on which databases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from kingbase_mcp.access import Caller, Mode
from kingbase_mcp.engines.base import DataSource
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.tools.base import Call, Prompt, Resource, Tool

if TYPE_CHECKING:
    from kingbase_mcp.declared.statements import DeclaredSql

Observer = Callable[[Call, str, float], None]
"""Is told of each call that ends: its outcome, as docs/audit.md lists them, and its seconds."""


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

    def mode_of(self, caller: Caller, database: str) -> Mode:
        engine = self.databases[database].engine_for(caller)
        return min(caller.mode, engine.settings.access_mode, engine.ceiling)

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
