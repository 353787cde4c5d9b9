"""A configuration file's tools, resources and prompts, as what a server offers."""

import re
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from kingbase_mcp.access import Mode
from kingbase_mcp.declared.cache import Cache
from kingbase_mcp.declared.file import (
    ArgumentTable,
    ConfigError,
    Form,
    M,
    PromptTable,
    ResourceTable,
    TomlTable,
    ToolTable,
    advise,
    check_name,
    opened,
    read_table,
    under,
)
from kingbase_mcp.declared.handlers import Modules, run_handler
from kingbase_mcp.declared.parameters import (
    CONFIRMED,
    Json,
    Parameter,
    arguments_model,
    declared_parameters,
    values_of,
)
from kingbase_mcp.declared.statements import DeclaredSql, guarded, read_sql, read_whole, with_types
from kingbase_mcp.engines.base import Checked
from kingbase_mcp.errors import Failure
from kingbase_mcp.render.files import Csv
from kingbase_mcp.render.table import as_json
from kingbase_mcp.settings.sources import first_problem
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.tools.base import SCHEME, Arguments, Call, Prompt, PromptArgument, Reply, Resource, Tool

ToolBody = Callable[[Call, Json, bool], Awaitable[Reply]]
"""Takes the parameters' values, and whether the caller confirms a preview."""

VARIABLE = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
URI = re.compile(rf"[A-Za-z][A-Za-z0-9+.-]*:(?:[^\s{{}}]|{VARIABLE.pattern}(?!\{{))+", re.ASCII)
FORMS: dict[str, Form] = {
    "text/markdown": "table",
    "text/plain": "table",
    "application/json": "json",
    "text/csv": "csv",
}

PLACE = re.compile(r"\{\{ *([\w-]+) *\}\}|\{([\w-]+)\}")

T = TypeVar("T")


class Declarations(NamedTuple):
    tools: list[Tool]
    resources: list[Resource]
    prompts: list[Prompt]
    built_in_tools: bool
    cache: Cache
    statements: list[DeclaredSql]


def load_declarations(path: Path, syntaxes: Mapping[str, Syntax], taken: Container[str]) -> Declarations:
    """Runs the handlers' files, and asks no database anything."""
    loader = Loader(path.absolute().parent, syntaxes)

    def each(
        key: str, tables: Mapping[str, TomlTable], model: type[M], make: Callable[[str, M, Loader], T]
    ) -> list[T]:
        made = []
        for name, table in tables.items():
            with under(key, name):
                check_name(name)
                if name in taken:
                    raise ConfigError("this name is built in; choose another")
                made.append(make(name, read_table(model, table), loader))
        return made

    with opened(path) as file:
        tools = each("tools", file.tools, ToolTable, _declared_tool)
        resources = each("resources", file.resources, ResourceTable, _declared_resource)
        prompts = each("prompts", file.prompts, PromptTable, _declared_prompt)
        _refuse_equal_uris(resources)
    return Declarations(tools, resources, prompts, file.built_in_tools, loader.cache, loader.statements)


class Loader:
    def __init__(self, folder: Path, syntaxes: Mapping[str, Syntax]) -> None:
        self._syntaxes = syntaxes
        self.modules = Modules(folder)
        self.cache = Cache()
        self.statements: list[DeclaredSql] = []

    def database(self, name: str | None, needed: bool = True) -> str:
        if name is None:
            if needed and len(self._syntaxes) > 1:
                raise ConfigError(
                    f"missing, and there are several; name one of {', '.join(self._syntaxes)}", "database"
                )
            return next(iter(self._syntaxes))
        if name not in self._syntaxes:
            raise ConfigError(f"there is no [databases.{name}]; {advise(name, self._syntaxes)}", "database")
        return name

    def sql(
        self, key: str, text: str, parameters: Sequence[Parameter], database: str | None, mode: Mode | None
    ) -> DeclaredSql:
        """`mode` is for SQL that needs more than its words show, such as a function that writes."""
        database = self.database(database)
        syntax = self._syntaxes[database]
        statements = read_sql(text, len(parameters), syntax)
        if syntax.family != "sqlite":
            text = with_types(text, statements[0], [parameter.sql_type for parameter in parameters])
        highest = max(statements, key=lambda statement: statement.level)
        if mode is not None and mode < highest.level:
            raise ConfigError(
                f"{highest.cause} needs {highest.level}; raise it or leave it out", "access_mode"
            )
        self.statements.append(sql := DeclaredSql(key, text, database, statements, mode or highest.level))
        return sql


def _declared_tool(name: str, table: ToolTable, loader: Loader) -> Tool:
    work: ToolBody
    if table.sql and not table.handler:
        parameters = declared_parameters(table.parameters)
        sql = loader.sql(f"tools.{name}", table.sql, parameters, table.database, table.access_mode)
        database, level, description, only_adds = sql.database, sql.level, table.description, sql.only_adds
        work = partial(_run_sql, sql)
        uses_database = True
    elif table.handler and not table.sql:
        if table.parameters:
            raise ConfigError("a handler's parameters come from its signature; remove this", "parameters")
        with under("handler"):
            function = loader.modules.function(table.handler)
        database = loader.database(table.database, needed=bool(function.handle))
        level, description = table.access_mode or Mode.READONLY, table.description or function.description
        parameters, only_adds = function.parameters, False
        work = partial(run_handler, function, level)
        uses_database = bool(function.handle)
    else:
        raise ConfigError('give either sql = "SELECT ..." or handler = "tools.py:function"')
    if not description:
        raise ConfigError(
            'missing; add description = "...", by which a model chooses the tool', "description"
        )
    if level and table.cache_seconds:
        raise ConfigError("only a read can be cached; remove this", "cache_seconds")
    asks = bool(level) and uses_database
    with under("parameters" if table.sql else "handler"):
        arguments = arguments_model([*parameters, CONFIRMED] if asks else parameters)

    async def run(call: Call, given: Arguments) -> Reply:
        if table.bypass_policy:
            call.engine = call.engine.without_rules()
        values = values_of(given)
        return await work(call, values, asks and values.pop(CONFIRMED.name))

    title = table.title or name.replace("_", " ").capitalize()
    cached = loader.cache.keep(run, table.cache_seconds)
    return Tool(
        name, title, description, arguments, cached, level, database, only_adds, uses_database=uses_database
    )


async def _run_sql(sql: DeclaredSql, call: Call, values: Json, confirmed: bool) -> Reply:
    checked = await guarded(call, sql.text, values.values(), sql.level)
    if checked.level:
        return await call.write(checked, confirmed)
    return call.table(await call.engine.query(checked, call.budget()))


def _declared_resource(name: str, table: ResourceTable, loader: Loader) -> Resource:
    variables = _variables(table.uri)
    parameters = declared_parameters(table.parameters or [{"name": variable} for variable in variables])
    if sorted(parameter.name for parameter in parameters) != sorted(variables):
        raise ConfigError(f"list just the URI's variables: {', '.join(variables) or 'none'}", "parameters")
    with under("parameters"):
        model = arguments_model(parameters)
    sql = loader.sql(f"resources.{name}", table.sql, parameters, table.database, None)
    if sql.level:
        raise ConfigError("a resource only reads; declare a write under [tools]", "sql")
    form = table.format or FORMS.get(table.mime_type.partition(";")[0].strip().lower(), "value")

    async def read(call: Call, given: Mapping[str, str]) -> Reply:
        try:
            values = values_of(model.model_validate(given))
        except ValidationError as error:
            raise Failure("Bad URI. {}: {}.".format(*first_problem(error))) from None
        checked = await guarded(call, sql.text, values.values(), sql.level)
        # A table and JSON have room for the notes in themselves.
        notes = () if form in ("table", "json") else checked.notes
        return Reply(await _contents(call, checked, form), notes=notes)

    cached = loader.cache.keep(read, table.cache_seconds)
    return Resource(table.uri, name, table.description, cached, table.mime_type, sql.database)


def _variables(uri: str) -> list[str]:
    variables = VARIABLE.findall(uri)
    if not URI.fullmatch(uri) or len(set(variables)) < len(variables):
        raise ConfigError(
            "write it like orders://open or orders://{customer}/{year}, with no name twice", "uri"
        )
    if uri.lower().startswith(SCHEME):
        raise ConfigError(f"{SCHEME} is for the built-in resources; choose another scheme", "uri")
    return variables


async def _contents(call: Call, checked: Checked, form: Form) -> str:
    if form == "table":
        return call.table(await call.engine.query(checked, call.budget())).text
    if form == "json":
        text, call.rows = as_json(await call.engine.query(checked, call.budget()), call.budget())
        return text
    result = await read_whole(call, checked)
    call.rows = len(result.rows)
    if form == "csv":
        writer = Csv(result.columns)
        text = writer.header + writer.lines(result.rows)
        if len(text) > call.budget().characters:
            raise Failure("The resource is over CHARACTER_LIMIT. Narrow its query, or raise the limit.")
        return text
    if not result.rows:
        raise Failure("Resource not found: its query gave no row.")
    if len(result.rows) > 1 or len(result.columns) != 1:
        raise Failure('The resource\'s query should give one value; for more, declare format = "table".')
    return result.rows[0][0] or ""


def _declared_prompt(name: str, table: PromptTable, loader: Loader) -> Prompt:
    used = {"".join(groups) for groups in PLACE.findall(table.text)}
    arguments, defaults = [], {}
    for position, entry in enumerate(table.arguments, 1):
        with under("arguments", str(entry.get("name") or position)):
            argument = read_table(ArgumentTable, entry)
            check_name(argument.name)
            if argument.name in defaults:
                raise ConfigError("this name is taken; choose another")
            if argument.name not in used:
                raise ConfigError(f"the text does not use it; write {{{argument.name}}} there")
        arguments.append(PromptArgument(argument.name, argument.description, argument.is_required))
        defaults[argument.name] = "" if argument.default is None else str(argument.default)

    async def render(call: Call, given: Mapping[str, str]) -> str:
        values = {key: given.get(key) or default for key, default in defaults.items()}
        # In one pass, so that braces in a value stay text. So do braces around any other word.
        return PLACE.sub(lambda place: values.get(place[1] or place[2], place[0]), table.text)

    return Prompt(name, table.description, tuple(arguments), render, reads_catalog=False)


def _refuse_equal_uris(resources: list[Resource]) -> None:
    owners: dict[str, str] = {}
    for resource in resources:
        owner = owners.setdefault(VARIABLE.sub("{}", resource.uri), resource.name)
        if owner != resource.name:
            raise ConfigError(f"resources.{owner} has it too; change one", "resources", resource.name, "uri")
