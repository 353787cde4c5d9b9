"""The operator's Python functions: finding one, reading its signature, and running it for a call."""

import asyncio
import inspect
import logging
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple, get_type_hints

from anyio import to_thread
from pydantic import BeforeValidator
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from kingbase_mcp.access import Mode
from kingbase_mcp.declared.file import ConfigError, advise
from kingbase_mcp.declared.parameters import Json, Parameter, from_json_text
from kingbase_mcp.declared.statements import guarded, read_whole
from kingbase_mcp.engines.base import Checked
from kingbase_mcp.errors import DatabaseError, Failure, Refusal
from kingbase_mcp.render.preview import undo_line
from kingbase_mcp.tools.base import MAX_SQL_CHARACTERS, Call, Reply

_ARGUMENTS_HEADING = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t].*\n?)+)", re.MULTILINE)
_PARAM_FIELD = re.compile(r"^:param (?:[^:\n]+ )?(\w+):(.*(?:\n[ \t]+.*)*)", re.MULTILINE)

logger = logging.getLogger(__name__)


class ToolError(Failure):
    """Raise it in a handler to fail with a message for the caller. Other errors go to the log only."""


class _Interruption(BaseException):
    """Ends a handler whose write was not made. `except Exception` must not let it go on as if it had been."""

    def __init__(self, outcome: Reply | Failure) -> None:
        self.outcome = outcome


class Database:
    """Every statement passes the guard, within the tool's access mode and the database's limits."""

    def __init__(self, call: Call, level: Mode, confirmed: bool, deadline: asyncio.Timeout) -> None:
        self._call, self._level, self._confirmed, self._deadline = call, level, confirmed, deadline
        self._statements: dict[str, None] = {}
        self._has_executed = False
        self.notes: dict[str, None] = {}
        self.committed: str | None = None
        """The report of this call's write, once it is made."""

    async def query(self, sql: str, *params: Any) -> list[dict[str, str | None]]:
        """All the rows of a read, by column name. A value is the database's own text, or None."""
        checked = await self._check(sql, params)
        self.notes |= dict.fromkeys(checked.notes)
        result = await read_whole(self._call, checked)
        if not self.committed:
            self._call.rows = len(result.rows)
        if len(set(result.columns)) < len(result.columns):
            raise Failure("Two columns of the handler's query have the same name. Rename one with AS.")
        return [dict(zip(result.columns, row, strict=True)) for row in result.rows]

    async def execute(self, sql: str, *params: Any) -> str:
        """Makes the call's one write, and returns its report.

        Until the write is confirmed the handler ends here, and is then run again from the top.
        """
        if self._has_executed:
            # Confirming a second one would run the handler again, and the first one with it.
            raise Refusal("A handler may write once a call. Join the changes in one statement, with WITH.")
        self._has_executed = True
        checked = await self._check(sql, params)
        if not checked.level:
            raise Refusal("The handler gave a read to execute(). Reads go to query().")
        self._deadline.reschedule(None)  # A person may be asked, and the write has limits of its own.
        try:
            report = await self._call.write(checked, self._confirmed, has_sequel=True)
        except DatabaseError:
            raise
        except Failure as failure:
            raise _Interruption(failure) from None
        finally:
            self._deadline.reschedule(_deadline_of(self._call))
        if not self._call.wrote:
            raise _Interruption(report)
        self.committed = report.text
        return report.text

    async def _check(self, sql: str, params: tuple[Any, ...]) -> Checked:
        self._statements[sql] = None
        try:
            return await guarded(self._call, sql, params, self._level)
        finally:
            self._call.statement = "\n;".join(self._statements)[:MAX_SQL_CHARACTERS]


class Function(NamedTuple):
    call: Callable[..., Any]
    description: str
    parameters: list[Parameter]
    handle: str | None
    """The name of its `Database` parameter."""


class Modules:
    """Runs each file once, so that its functions share its globals."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[Path, ModuleType] = {}

    def function(self, reference: str) -> Function:
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ConfigError('write it as "tools.py:function"')
        path = (self._folder / Path(file).expanduser()).resolve()
        if path not in self._loaded:
            self._loaded[path] = _load(path, f"kingbase_handlers_{len(self._loaded)}")
        functions = dict(inspect.getmembers(self._loaded[path], _is_function))
        if name not in functions:
            advice = advise(name, functions) if functions else "define it there"
            raise ConfigError(f"{file} has no function {name}; {advice}")
        return _read(functions[name])


async def run_handler(function: Function, level: Mode, call: Call, values: Json, confirmed: bool) -> Reply:
    deadline = asyncio.timeout_at(_deadline_of(call))
    database = Database(call, level, confirmed, deadline)
    if function.handle:
        values[function.handle] = database
    try:
        answer = await _answer(function, values, deadline)
        text = (database.committed or "Done.") if answer is None else _text(answer)
        undo = [undo_line(call.undo_id)] if call.undo_id and call.undo_id not in text else []
        return Reply(text, notes=(*database.notes, *undo))
    except _Interruption as interruption:
        if isinstance(interruption.outcome, Reply):
            return interruption.outcome
        raise interruption.outcome from None
    except Exception as error:
        if not database.committed:
            raise
        logger.exception("%s failed after its write", call.tool)
        cause = error if isinstance(error, Failure) else type(error).__name__
        raise Failure(
            f"{database.committed}\nThat write was made, so do not repeat it. Then the tool failed: {cause}"
        ) from None


async def _answer(function: Function, values: Json, deadline: asyncio.Timeout) -> Any:
    try:
        async with deadline:
            if inspect.iscoroutinefunction(function.call):
                return await function.call(**values)
            answer = await to_thread.run_sync(partial(function.call, **values), abandon_on_cancel=True)
            return await answer if inspect.isawaitable(answer) else answer
    except TimeoutError:
        if deadline.expired():
            raise Failure("Timeout: the tool ran past STATEMENT_TIMEOUT_MS.") from None
        raise
    except (SystemExit, BaseExceptionGroup) as error:  # Neither may end the server.
        raise RuntimeError("the handler ended abruptly") from error


def _text(answer: Any) -> str:
    return answer if isinstance(answer, str) else to_json(answer, inf_nan_mode="strings").decode()


def _deadline_of(call: Call) -> float:
    return asyncio.get_running_loop().time() + call.engine.settings.statement_timeout_ms / 1000


def _is_function(member: object) -> bool:
    """Also behind a decorator such as functools.cache."""
    return callable(member) and inspect.isfunction(getattr(member, "__wrapped__", member))


def _load(path: Path, name: str) -> ModuleType:
    spec = spec_from_file_location(name, path)
    if not (spec and spec.loader and path.is_file()):
        raise ConfigError(f"there is no file {path}; a path counts from the configuration file's folder")
    module = sys.modules[name] = module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that no neighbour stands in for a module of ours.
    try:
        with redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
        place = f"{path.name}, line {lines[-1]}" if lines else path.name
        raise ConfigError(f"{place}: {type(error).__name__}: {error}") from None
    return module


def _read(function: Callable[..., Any]) -> Function:
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError as error:
        raise ConfigError(f"in its type hints, {error}; import it at the top of the file") from None
    description, described = _read_docstring(inspect.getdoc(function) or "")
    parameters, handle = [], None
    for name, declared in inspect.signature(function).parameters.items():
        if name not in hints or declared.kind not in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
            raise ConfigError(
                f"make {name} a plain parameter with a type, like `{name}: str` or `db: Database`"
            )
        if hints[name] is Database:
            handle = name
        else:
            parameters.append(_parameter(name, hints[name], declared.default, described.get(name, "")))
    if handle and not inspect.iscoroutinefunction(function):
        raise ConfigError(
            f"a function that takes a Database is `async def`, and calls `await {handle}.query(...)`"
        )
    return Function(function, description, parameters, handle)


def _parameter(name: str, hint: Any, default: Any, description: str) -> Parameter:
    if isinstance(default, FieldInfo):
        raise ConfigError(f"write {name}: Annotated[type, Field(...)], with any default after it")
    notes = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
    if re.search(r"\b(list|set|tuple|Sequence)\[", str(hint), re.IGNORECASE):
        hint = Annotated[hint, BeforeValidator(from_json_text)]
    required = default is inspect.Parameter.empty
    return Parameter(name, hint, description or " ".join(notes), ... if required else default)


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The text without its `Args:` or `:param` parts, and what those say of each parameter."""
    section = _ARGUMENTS_HEADING.search(docstring)
    body = inspect.cleandoc("\n" + section[1]) if section else ""
    entries = re.findall(r"^(\w+)(?: \(.*?\))?:(.*(?:\n\s+.*)*)", body, re.MULTILINE)
    entries += _PARAM_FIELD.findall(docstring)
    text = _PARAM_FIELD.sub("", _ARGUMENTS_HEADING.sub("", docstring))
    return " ".join(text.split()), {name: " ".join(said.split()) for name, said in entries}
