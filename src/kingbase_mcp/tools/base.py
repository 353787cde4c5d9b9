"""What tools, resources and prompts are made of, and what they are given."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from time import perf_counter
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeVar, get_type_hints

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from kingbase_mcp.access import Caller, Mode
from kingbase_mcp.engines.base import Checked, DataSource, Engine
from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.params import Param, json_text, read_json
from kingbase_mcp.model.result import Budget, Result
from kingbase_mcp.render.table import as_table
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.sql.relations import relations_in

MAX_SQL_CHARACTERS = 2_000_000
MAX_PARAMS = 32_766
MAX_NAME_CHARACTERS = 10_000

T = TypeVar("T")
Offset = Annotated[int, Field(ge=0, le=2**53, description="Rows to skip")]

SCHEME = "kingbase://"
"""That of the built-in resources."""
VIEWER_URI = "ui://kingbase/chart"


class Reply(NamedTuple):
    text: str
    result: Result | None = None
    """The rows that the text shows, where it shows some."""
    notes: tuple[str, ...] = ()
    """Sent apart from the text, which may be JSON."""
    failed: bool = False
    database: str = ""
    """The one that answered, where there are several."""
    link: str = ""
    """Where on this HTTP server a file can be downloaded."""
    view: Mapping[str, object] | None = None
    """What the chart viewer draws. It is for the user, and not for the model."""


class Decision(NamedTuple):
    ticket: str
    agreed: bool


class DecisionNeeded(BaseException):
    """Ends a call so that the client can ask. Like a cancellation, it is no failure for a tool to catch."""

    def __init__(self, question: str, ticket: str) -> None:
        self.question, self.ticket = question, ticket


class Person(Protocol):
    """Whoever sits at the client."""

    def is_reachable(self) -> bool: ...

    def earlier_answer(self) -> Decision | None:
        """The one that came with this call, if the client repeats a call in order to answer."""

    async def ask(self, question: str, ticket: str) -> bool:
        """It may raise DecisionNeeded instead; the client then repeats the call with the answer."""


class Writes(Protocol):
    async def run(self, call: "Call", checked: Checked, confirmed: bool, has_sequel: bool = False) -> Reply:
        """Returns the preview if that has yet to be confirmed, and otherwise what was committed.

        A write that `has_sequel` is confirmed even if it would change no row, since more hangs on the answer.
        """

    async def undo(self, call: "Call", name: str | None, confirmed: bool) -> Reply:
        """A write like any other. With no name, it lists the writes that can be undone."""


@dataclass(slots=True)
class Call:
    """One call in progress. A tool fills in the last fields, for the audit log."""

    tool: str
    caller: Caller
    database: str
    engine: Engine
    databases: Mapping[str, DataSource]
    state: Settings
    began: float = field(default_factory=perf_counter)
    write_flow: Writes | None = None
    """Only a tool that may write has it."""
    person: Person | None = None
    party: str = ""
    """Whose share of the server it counts towards, where several people use one."""
    ignored_arguments: Sequence[str] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """As they were sent."""
    statement: str | None = None
    relations: set[str] = field(default_factory=set)
    """As SQL would name them. The dispatcher adds what `statement` and `table` name."""
    rows: int | None = None
    confirmation: str | None = None
    outcome: str | None = None
    """Where a write knows better than ok or error: preview, declined or unknown."""
    write_id: str | None = None
    undo_id: str | None = None
    wrote: bool = False
    """A commit was attempted."""
    spans_databases: bool = False
    ticket: str | None = None
    """That of the question that a person agreed to."""
    details: dict[str, Any] | None = None
    """What the reply is made from, if the client has asked for it in order to draw the reply itself."""

    def detail(self, **parts: object) -> None:
        if self.details is not None:
            self.details.update(parts)

    @property
    def mode(self) -> Mode:
        return min(self.caller.mode, self.engine.settings.access_mode, self.engine.ceiling)

    def engine_of(self, database: str) -> Engine:
        self.spans_databases |= database != self.database
        return self.databases[database].engine_for(self.caller)

    def note_statement(self) -> None:
        self.relations |= relations_in(self.statement or "", self.engine.syntax)

    def budget(self, rows: int | None = None, cell: int | None = None) -> Budget:
        settings = self.engine.settings
        return Budget(min(rows or settings.max_rows, settings.max_rows), settings.character_limit, cell)

    @property
    def writes(self) -> Writes:
        if not self.write_flow:
            raise Refusal("Only a tool that is declared as writing can write.")
        return self.write_flow

    async def write(self, checked: Checked, confirmed: bool, has_sequel: bool = False) -> Reply:
        return await self.writes.run(self, checked, confirmed, has_sequel)

    def table(self, result: Result, budget: Budget | None = None, offset: int | None = None) -> Reply:
        text, self.rows = as_table(result, budget or self.budget(), offset)
        return Reply(text, result)


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


Need = Literal["files", "apps"]
"""FILES_DIR, or a client that shows MCP Apps."""
CallBody = Callable[[Call, Any], Awaitable[T]]
"""The body of a tool, a resource or a prompt."""
Run = CallBody[Reply]


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    arguments: type[Arguments]
    run: Run
    level: Mode = Mode.READONLY
    """The lowest mode in which it is offered."""
    database: str | None = None
    """The one that it is tied to. Otherwise the caller chooses."""
    only_adds: bool = False
    """It writes, but changes nothing that is there."""
    needs: Need | None = None
    """Without that, it is not offered."""
    on_sqlite: "Tool | None" = None
    """Offered in its place where every database is SQLite, to which less applies."""
    uses_database: bool = True
    """If it does not, nothing that it does has a preview."""


def tool(
    name: str, title: str, level: Mode = Mode.READONLY, needs: Need | None = None
) -> Callable[[Run], Tool]:
    """Declares `async def run(call, args)` as a tool. Its docstring is what a model reads."""

    def declare(run: Run) -> Tool:
        description = " ".join((inspect.getdoc(run) or "").split())
        return Tool(name, title, description, get_type_hints(run)["args"], run, level, needs=needs)

    return declare


def _only_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which SQL text cannot")
    text.encode()  # which refuses a lone surrogate
    return text


def _params(value: Any) -> list[Param]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = read_json(value)
    if not isinstance(value, list):
        raise ValueError('should be an array, such as ["42"]')
    if len(value) > MAX_PARAMS:
        raise ValueError(f"has {len(value):,} values, and the limit is {MAX_PARAMS:,}")
    try:
        params = [json_text(item) if isinstance(item, list | dict | Decimal) else item for item in value]
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    return [_only_text(item) if isinstance(item, str) else item for item in params]


SqlText = Annotated[str, Field(max_length=MAX_SQL_CHARACTERS), AfterValidator(_only_text)]
NameText = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS), AfterValidator(_only_text)]

Sql = Annotated[SqlText, Field(description="One statement")]
Params = Annotated[
    list[Any],
    BeforeValidator(_params),
    WithJsonSchema({"type": "array", "items": {"type": "string"}}),
    Field(description="Placeholder values"),
]
Schema = Annotated[NameText | None, Field(alias="schema", description="Schema")]
TableName = Annotated[NameText, Field(description="Table name")]


class TableArguments(Arguments):
    table: TableName
    schema_: Schema = None


Render = Callable[[Call, Mapping[str, str]], Awaitable[str | Reply]]
"""Makes the text from a URI's variables or a prompt's arguments."""


@dataclass(frozen=True)
class Resource:
    uri: str
    """A URI, or a template with {variables}."""
    name: str
    description: str
    render: Render
    mime_type: str = "text/plain"
    database: str | None = None


class PromptArgument(NamedTuple):
    name: str
    description: str
    required: bool = False


@dataclass(frozen=True)
class Prompt:
    name: str
    description: str
    arguments: tuple[PromptArgument, ...]
    render: Render
    reads_catalog: bool = True
    """Then its `database` argument says whose, and names of databases, schemas and tables are completed."""
