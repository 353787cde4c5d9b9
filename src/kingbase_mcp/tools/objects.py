"""The part of `kb_describe_table` that is about any kind of object: DDL, dependents and summaries."""

from collections.abc import Sequence
from itertools import accumulate

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.engines.lookup import UnknownName, identify, nearest, read_name, unquote
from kingbase_mcp.errors import Failure
from kingbase_mcp.migration.comments import comment
from kingbase_mcp.migration.scripts import creation
from kingbase_mcp.model.objects import Definitions, Key, SchemaObject, parts_by_parent
from kingbase_mcp.render.objects import describe_dependents, summarize

_NAMED_PARTS = ("index", "trigger")


async def summary(engine: Engine, typed: str, schema: str | None) -> str:
    """Empty if nothing has that name."""
    found, targets = await _look_up(engine, typed, schema)
    parts = parts_by_parent(found.objects)
    return "\n\n".join(summarize(target, parts.get(target.key, [])) for target in targets)


async def ddl(engine: Engine, names: Sequence[str], schema: str | None) -> str:
    """One script for all the names, so that each object comes after those that it uses."""
    objects: dict[Key, SchemaObject] = {}
    failures = []
    for typed in names:
        try:
            found, targets = await _require(engine, typed, schema)
        except UnknownName as unknown:
            failures.append(str(unknown))
        else:
            objects |= {one.key: one for one in (targets if targets[0].parent else found.objects)}
    if not objects:
        raise Failure("\n".join(failures))
    steps = [*map(comment, failures), *creation(list(objects.values()), found, engine.syntax)]
    limit = engine.settings.character_limit
    if len(script := "\n".join(steps)) <= limit:
        return script
    fitting = sum(end <= limit - 200 for end in accumulate(len(step) + 1 for step in steps))
    cut = f"INCOMPLETE: {len(steps) - fitting:,} more steps need CHARACTER_LIMIT={len(script)}."
    return "\n".join([*steps[:fitting], comment(cut)])


async def dependents(engine: Engine, typed: str, schema: str | None, column: str | None) -> str:
    found, targets = await _require(engine, typed, schema)
    keys = [target.key for target in targets]
    if column:
        keys = [_column(found, keys, column)]
    reader = engine.schema_reader
    return "\n\n".join([describe_dependents(key, await reader.dependents(key)) for key in keys])


def _column(found: Definitions, tables: Sequence[Key], typed: str) -> Key:
    columns = {c.key.name: c.key for c in found.objects if c.kind == "column" and c.parent in tables}
    alike = [name for name in columns if name.lower() == unquote(typed).lower()]
    for name in typed, unquote(typed), *alike:
        if name in columns:
            return columns[name]
    close = nearest(typed, columns)
    advice = f" Nearest columns: {', '.join(close)}." if close else ""
    raise UnknownName(f"{tables[0].name} has no column {typed[:200]!r}.{advice}")


async def _require(engine: Engine, typed: str, schema: str | None) -> tuple[Definitions, list[SchemaObject]]:
    found, targets = await _look_up(engine, typed, schema)
    if not targets:
        # It finds a table whose name needs quotes that were left out, or else says which are nearest.
        name = await identify(engine.catalog, typed, schema)
        found = await engine.schema_reader.named(name, ())
        targets = _with_name(found, name.name)
    if not targets:
        raise UnknownName(f"The definition of {typed[:200]!r} cannot be read.")
    return found, targets


async def _look_up(engine: Engine, typed: str, schema: str | None) -> tuple[Definitions, list[SchemaObject]]:
    """What was read, and the objects in it that have the name. A routine's arguments choose an overload."""
    bare, _, arguments = typed.partition("(") if typed.endswith(")") else (typed, "", "")
    name = read_name(bare, schema)
    found = await engine.schema_reader.named(name, await engine.catalog.search_path())
    targets = _with_name(found, name.name)
    wanted = "".join(arguments[:-1].lower().split())
    if chosen := [one for one in targets if arguments and "".join(one.key.arguments.split()) == wanted]:
        found.objects = targets = chosen
    return found, targets


def _with_name(found: Definitions, name: str) -> list[SchemaObject]:
    alike = [one for one in found.objects if one.key.name.lower() == name.lower()]
    # A key's index has the name of its constraint.
    parts = [one for one in alike if one.kind in (*_NAMED_PARTS, "constraint")]
    return [one for one in alike if not one.parent] or parts
