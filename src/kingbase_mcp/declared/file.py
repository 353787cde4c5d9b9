"""The configuration file's keys and errors. People keep these files, so a key never changes its meaning."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from kingbase_mcp.errors import Failure, SettingsError
from kingbase_mcp.settings.fields import AnyCase, Group, ModeName
from kingbase_mcp.settings.sources import first_problem
from kingbase_mcp.settings.toml import read_toml

M = TypeVar("M", bound=BaseModel)

FORMAT = 1
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What every client takes as the name of a tool or an argument."""

TomlTable = dict[str, Any]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Scalar = Literal["string", "integer", "number", "boolean", "date"]
Form = Literal["table", "json", "csv", "value"]


class ConfigError(Failure):
    def __init__(self, problem: str, *keys: str) -> None:
        super().__init__(f"{'.'.join(keys)}: {problem}" if keys else problem)
        self.problem, self.keys = problem, keys


@contextmanager
def under(*keys: str) -> Iterator[None]:
    """Whatever fails inside is a mistake under these keys."""
    keys = tuple(filter(None, keys))
    try:
        yield
    except ConfigError as mistake:
        raise ConfigError(mistake.problem, *keys, *mistake.keys) from None
    except ValidationError as error:
        key, problem = first_problem(error)
        raise ConfigError(problem, *keys, *filter(None, [key])) from None
    except (Failure, ValueError) as error:
        raise ConfigError(str(error), *keys) from None


def advise(typed: str, known: Iterable[str]) -> str:
    known = list(known)
    near = get_close_matches(typed.lower(), known, 1, cutoff=0.7)
    near += [name for name in known if name.startswith(typed.lower())]
    return f"did you mean {near[0]}?" if near else f"use one of {', '.join(known)}"


def refuse_unknown_keys(table: Mapping[str, Any], known: Iterable[str]) -> None:
    known = list(known)
    for key in table:
        if key not in known:
            raise ConfigError(f"no such key; {advise(key, known)}", key[:100])


def read_table(model: type[M], table: Mapping[str, Any]) -> M:
    refuse_unknown_keys(table, model.model_fields)
    for key, field in model.model_fields.items():
        if field.is_required() and key not in table:
            raise ConfigError(f'missing; add {key} = "..."', key)
    with under():
        return model.model_validate(table)


def _named_tables(value: Any) -> Any:
    if not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
        raise ValueError("give each one a heading with its name in single brackets, like [tools.orders_of]")
    return value


def _listed_tables(value: Any) -> Any:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        raise ValueError('should be a list like [{ name = "customer", description = "Customer id" }]')
    return value


NamedTables = Annotated[dict[str, TomlTable], BeforeValidator(_named_tables), Field(default_factory=dict)]
ListedTables = Annotated[list[TomlTable], BeforeValidator(_listed_tables), Field(default_factory=list)]


class ServerFile(Group):
    format: int = FORMAT
    built_in_tools: bool = True
    databases: NamedTables
    tools: NamedTables
    resources: NamedTables
    prompts: NamedTables


class ArgumentTable(Group):
    name: Text
    description: str = ""
    default: Any = None
    required: bool | None = None

    @field_validator("required")
    @classmethod
    def _not_with_a_default(cls, required: bool, info: ValidationInfo) -> bool:
        if required and info.data.get("default") is not None:
            raise ValueError("a default makes it optional; remove one of the two")
        return required

    @property
    def is_required(self) -> bool:
        return self.default is None and self.required is not False


class ParameterTable(ArgumentTable):
    type: Annotated[Literal[Scalar, "array"], AnyCase] = "string"
    items: Annotated[Scalar, AnyCase] = "string"
    enum: list[Any] | None = Field(None, min_length=1)
    minimum: Any = None
    maximum: Any = None
    max_length: int | None = Field(None, ge=1)


class ToolTable(Group):
    description: Text | None = None
    title: Text | None = None
    database: str | None = None
    sql: Text | None = None
    handler: Text | None = None
    parameters: ListedTables
    access_mode: ModeName | None = None
    bypass_policy: bool = False
    cache_seconds: Seconds = 0


class ResourceTable(Group):
    uri: Text
    sql: Text
    description: str = ""
    database: str | None = None
    mime_type: Text = "text/markdown"
    format: Annotated[Form | None, AnyCase] = None
    parameters: ListedTables
    cache_seconds: Seconds = 0


class PromptTable(Group):
    text: Text
    description: str = ""
    arguments: ListedTables


@contextmanager
def opened(path: Path) -> Iterator[ServerFile]:
    """A mistake that is found inside is reported with the file's name."""
    try:
        yield _read(path)
    except ConfigError as mistake:
        raise SettingsError(f"{path}: {mistake}") from None


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise ConfigError("a name has 1 to 64 ASCII letters, digits, _ or -")


def _read(path: Path) -> ServerFile:
    tables = read_toml(path)
    if not tables:
        raise ConfigError("it declares nothing; `kingbase-mcp-server new DIR` writes one to start from")
    if str(tables.get("format", FORMAT)) != str(FORMAT):
        raise ConfigError(f"this version reads format {FORMAT}; write that, or upgrade the server", "format")
    return read_table(ServerFile, tables)
