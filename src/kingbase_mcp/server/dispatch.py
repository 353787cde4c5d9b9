"""The one place that picks a tool, validates its arguments, audits, and turns failures into replies."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from time import perf_counter
from typing import Any

from pydantic import ValidationError

from kingbase_mcp.access import LOCAL_CALLER, Caller, Mode
from kingbase_mcp.engines.lookup import suggest_names
from kingbase_mcp.engines.pacing import in_thread_if_large
from kingbase_mcp.errors import DatabaseError, Failure, ModeNeeded, Refusal
from kingbase_mcp.render.errors import explain_failure
from kingbase_mcp.render.table import notice_lines, within
from kingbase_mcp.server.audit import Audit, note_relations
from kingbase_mcp.server.service import Observer, Service
from kingbase_mcp.sql.lexer import LARGE
from kingbase_mcp.tools.base import (
    MAX_SQL_CHARACTERS,
    VIEWER_URI,
    Arguments,
    Call,
    DecisionNeeded,
    Person,
    Reply,
    Tool,
    Writes,
)

logger = logging.getLogger(__name__)
LONGEST_NOTE = 300

LISTED_SCHEMA_KEYS = ("type", "enum", "items", "description")
"""Gemini, OpenAI and VS Code each reject something richer, and bounds are not worth their tokens."""
MOST_PROBLEMS = 5
MOST_UNKNOWN = 100
FILLERS: tuple[object, ...] = ("", 0, [], {})
"""What clients put into an optional argument that they have no value for."""
CLIENT_NOISE = {"toolCallId", "tool_call_id", "sessionId", "chatInput", "random_string", "_meta"}
LEAST_SIMILARITY = 0.7


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self.service = service
        only_sqlite = all(database.settings.sqlite_path for database in service.databases.values())
        self.tools = {tool.name: (only_sqlite and tool.on_sqlite) or tool for tool in service.tools}
        self.audit = Audit(service.settings)
        self.observers: list[Observer] = [self.audit.record, *service.observers]
        self._default = next(iter(service.databases))

    def definitions(self, caller: Caller, shows_apps: bool = False) -> list[dict[str, Any]]:
        """The tools that this caller may use, as MCP lists them."""
        tools = (tool for tool in self.tools.values() if shows_apps or tool.needs != "apps")
        return [self._definition(tool) for tool in tools if self._offers(tool, caller)]

    def find(self, name: str, caller: Caller) -> Tool:
        if not (tool := self.tools.get(name)):
            self.audit.record(self.begin(name[:100], caller), "refused", 0)
            offered = ", ".join(definition["name"] for definition in self.definitions(caller))
            raise Failure(f"Unknown tool {name[:100]!r}. There are: {offered}.")
        return tool

    def input_schema(self, tool: Tool) -> dict[str, Any]:
        schema = input_schema(tool.arguments)
        if not self._chooses_database(tool):
            return schema
        database = {"type": "string", "enum": [*self.service.databases], "description": "Database"}
        # A write has to name its database, so that it cannot go to the default one by mistake.
        required = {"required": [*schema.get("required", ()), "database"]} if tool.level else {}
        return schema | {"properties": schema["properties"] | {"database": database}} | required

    def begin(self, name: str, caller: Caller, database: str | None = None) -> Call:
        database, databases = database or self._default, self.service.databases
        return Call(
            name, caller, database, databases[database].engine_for(caller), databases, self.service.settings
        )

    async def call_tool(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        caller: Caller,
        person: Person | None = None,
        details: dict[str, Any] | None = None,
    ) -> Reply:
        named = arguments.get("database")
        chosen = named if isinstance(named, str) and named in self.service.databases else None
        call = self.begin(tool.name, caller, tool.database or chosen)
        call.details = details
        if tool.level:
            call.write_flow, call.person = self._writes, person
        reply = await self.run(call, self._run_tool(tool, arguments, call))
        if details is not None:
            details.update(call=call, reply=reply)
        # A call that names an unknown database has reached none.
        has_one = tool.uses_database and not call.spans_databases and (chosen or not reply.failed)
        if has_one and len(self.service.databases) > 1:
            reply = reply._replace(database=call.database)
        room = min(call.engine.settings.character_limit - len(reply.text) - 1, LONGEST_NOTE)
        if call.ignored_arguments and not tool.level and room > 0:
            note = f"Ignored unknown arguments: {', '.join(call.ignored_arguments)}"
            return reply._replace(notes=(*reply.notes, note[:room]))
        return reply

    async def run(self, call: Call, work: Awaitable[Reply]) -> Reply:
        outcome = "cancelled"
        try:
            reply, outcome = await work, "ok"
        except Failure as failure:
            outcome = "refused" if isinstance(failure, Refusal) else "error"
            reply = Reply(await self._explain(failure, call), failed=True)
        except DecisionNeeded:
            outcome = "preview"
            raise
        except Exception as error:
            logger.exception("%s failed", call.tool)
            outcome = "error"
            text = f"Internal error ({type(error).__name__}); the server's log has the details."
            reply = Reply(text, failed=True)
        finally:
            await self._report(call, call.outcome or outcome, perf_counter() - call.began)
        limit = call.engine.settings.character_limit
        return reply if len(reply.text) <= limit else reply._replace(text=within(reply.text, limit))

    async def _report(self, call: Call, outcome: str, seconds: float) -> None:
        """An ordinary read is reported just after its reply has gone out, and anything else before."""

        def observe() -> None:
            for observer in self.observers:
                observer(call, outcome, seconds)

        size = len(call.statement or "")
        if not call.write_flow and size < LARGE:
            loop = asyncio.get_running_loop()
            loop.call_soon(note_relations, call)
            loop.call_soon(observe)
            return
        try:
            await in_thread_if_large(size, lambda: note_relations(call))
        finally:
            observe()

    @cached_property
    def _writes(self) -> Writes:
        from kingbase_mcp.writes.flow import WriteFlow  # Most sessions never write.

        return WriteFlow(self.audit.announce, self.service.settings)

    async def _run_tool(self, tool: Tool, arguments: Mapping[str, Any], call: Call) -> Reply:
        known = self.input_schema(tool)["properties"]
        if "sql" in known and isinstance(sql := arguments.get("sql"), str):
            call.statement = sql[:MAX_SQL_CHARACTERS]
        named = arguments.get("database")
        if self._chooses_database(tool) and named != call.database and (named or tool.level):
            raise Failure(f"Bad arguments. database: should be one of {', '.join(self.service.databases)}.")
        if tool.level > call.mode:
            raise ModeNeeded(
                f"{tool.name} needs access mode {tool.level}, and this call has {call.mode}.", tool.level
            )
        own, unknown = _without_unknown(arguments, known, bool(tool.level))
        # To ignore it would be to answer from another database than the one that was asked.
        if "database" in unknown and named not in (call.database, *FILLERS):
            raise Failure(f"Bad arguments. database: no such argument (this tool reads {call.database}).")
        if self._chooses_database(tool):
            own.pop("database", None)
        call.ignored_arguments = unknown
        valid, call.arguments = _validate(tool.arguments, own), own
        return await tool.run(call, valid)

    async def _explain(self, failure: Failure, call: Call) -> str:
        if isinstance(failure, DatabaseError) and not failure.advice:
            with suppress(Failure):
                failure.advice = await suggest_names(call.engine.catalog, failure)
        if isinstance(failure, ModeNeeded) and failure.level > call.mode:
            failure.add_note(f"That takes {' and '.join(self._ways_to(failure.level, call))}.")
        notices = notice_lines(getattr(failure, "notices", ()), call.engine.settings.character_limit)
        return "\n".join([explain_failure(failure), *getattr(failure, "__notes__", ()), *notices])

    def _ways_to(self, level: Mode, call: Call) -> Iterator[str]:
        """Each ceiling that keeps the call below `level`, as the operator would raise it."""
        server, database = self.service.settings, call.engine.settings
        is_declared = database is not server
        if call.caller.mode < level:
            yield f"a token for {level}"
        if call.engine.ceiling < level:
            yield "a data policy with no rule, role or setting"
        if server.access_mode < level and (not is_declared or "access_mode" in server.model_fields_set):
            yield f"ACCESS_MODE={level} on the server"
        if is_declared and database.access_mode < level:
            yield f'access_mode = "{level}" in the server\'s [databases.{call.database}]'

    def _chooses_database(self, tool: Tool) -> bool:
        return len(self.service.databases) > 1 and not tool.database

    def _offers(self, tool: Tool, caller: Caller) -> bool:
        names = [tool.database] if tool.database else self.service.databases
        return tool.level <= max(self.service.mode_of(caller, name) for name in names)

    def _definition(self, tool: Tool) -> dict[str, Any]:
        reads = not tool.level and tool.needs != "files"
        viewer = {"_meta": {"ui": {"resourceUri": VIEWER_URI}}} if tool.needs == "apps" else {}
        return viewer | {
            "name": tool.name,
            "title": tool.title,
            "description": tool.description,
            "inputSchema": self.input_schema(tool),
            "annotations": {
                "readOnlyHint": reads,
                "destructiveHint": bool(tool.level) and not tool.only_adds,
                "idempotentHint": reads,
                "openWorldHint": False,
            },
        }


def caller_of(request: Any) -> Caller:
    """Over HTTP, authentication has put the caller into the request's scope."""
    caller: Caller = LOCAL_CALLER if request is None else request.scope["caller"]
    return caller


@cache
def input_schema(model: type[Arguments]) -> dict[str, Any]:
    full = model.model_json_schema()
    properties = {}
    for name, declared in full["properties"].items():
        merged = declared.get("anyOf", [{}])[0] | declared
        properties[name] = {key: merged[key] for key in LISTED_SCHEMA_KEYS if key in merged}
    required = {"required": full["required"]} if "required" in full else {}
    return {"type": "object", "properties": properties} | required


def _without_unknown(
    given: Mapping[str, Any], known: Collection[str], writes: bool
) -> tuple[dict[str, Any], list[str]]:
    """The tool's own arguments, and the names of the others, if it is safe to ignore those."""
    own = {name: value for name, value in given.items() if name in known and value is not None}
    unknown = [name for name, value in given.items() if name not in known and value is not None]
    if len(unknown) > MOST_UNKNOWN:
        raise _bad_arguments([f"{len(unknown):,} are unknown, and the limit is {MOST_UNKNOWN}"])
    if refused := [
        f"{name[:100]}: no such argument (this tool takes {', '.join(known) or 'none'})"
        for name in unknown
        if not _is_noise(name, given[name]) and (writes or any(_resembles(name, real) for real in known))
    ]:
        raise _bad_arguments(refused)
    return own, unknown


def _validate(model: type[Arguments], given: Mapping[str, Any]) -> Arguments:
    """Filler counts as unset only where it is no valid value, and so cannot have been meant."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = [
            (str(problem["loc"][0]) if problem["loc"] else "arguments", problem["msg"])
            for problem in error.errors(include_input=False)
        ]
    invalid = {name for name, _ in problems}.difference(input_schema(model).get("required", ()))
    if filled := {name for name in invalid if given.get(name) in FILLERS}:
        return _validate(model, {name: value for name, value in given.items() if name not in filled})
    raise _bad_arguments([f"{name}: {message.removeprefix('Value error, ')}" for name, message in problems])


def _bad_arguments(problems: list[str]) -> Failure:
    return Failure("Bad arguments. " + "; ".join(problems[:MOST_PROBLEMS]) + ".")


def _is_noise(name: str, value: object) -> bool:
    # n8n passes on its chat's action. Any other could be meant for the tool.
    return name in CLIENT_NOISE or (name, value) == ("action", "sendMessage")


def _resembles(typed: str, real: str) -> bool:
    from difflib import SequenceMatcher  # Imported here to keep the start of the server quick.

    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", typed[:100])
    typed, real = (re.sub(r"[\W_]", "", name[:100].lower()) for name in (typed, real))
    return (
        real in map(str.lower, words)
        or (len(typed) > 2 and real.startswith(typed))
        or (real == "database" and typed.startswith("db"))
        or sorted(typed) == sorted(real)
        or SequenceMatcher(None, typed, real).ratio() >= LEAST_SIMILARITY
    )
