"""The settings of one running server."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from kingbase_mcp.settings.database import DatabaseSettings
from kingbase_mcp.settings.fields import AnyCase, Group, Names
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.settings.state import StateSettings


class ServerSettings(Group):
    transport: Annotated[Literal["stdio", "http"], AnyCase] = Field("stdio", description="`stdio` or `http`.")
    config: Path | None = Field(
        None, description="A TOML file that declares databases, tools, resources and prompts."
    )
    tools: Names = Field(
        (), description="The tools to offer, comma-separated. By default, all that the mode allows."
    )
    audit_log: Path | None = Field(None, description="File for the audit log. By default it goes to stderr.")


class Settings(HttpSettings, StateSettings, ServerSettings, DatabaseSettings):
    _variables: Mapping[str, str] = {}

    def variable(self, name: str) -> str | None:
        """One that the configuration file names, from the environment or the env file."""
        return self._variables.get(name) or self._variables.get(name.lower())

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        self._variables = variables
        return self
