from contextlib import suppress
from typing import Literal

from pydantic import Field

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.engines.lookup import (
    UnknownName,
    find_table,
    guess_tables,
    read_name,
    search_for_table,
    split_names,
)
from kingbase_mcp.errors import Failure, Refusal, Unavailable
from kingbase_mcp.render.description import describe_routine
from kingbase_mcp.render.notes import describe_with_notes
from kingbase_mcp.tools.base import Call, NameText, Reply, TableArguments, tool

MOST_NAMES = 100


class DescribeArguments(TableArguments):
    table: NameText = Field(description="Names, comma-separated")
    format: Literal["summary", "ddl", "dependents"] = Field("summary", description="Output")
    column: NameText | None = Field(None, description="For dependents")


@tool("kb_describe_table", "Describe tables")
async def describe(call: Call, args: DescribeArguments) -> Reply:
    """Describe tables or other objects before writing SQL."""
    if args.format == "summary" and not args.column:
        if call.details is not None:
            call.detail(tables=await guess_tables(call.engine.catalog, _names(args.table), args.schema_))
        return Reply(await describe_names(call.engine, args.table, args.schema_))
    from kingbase_mcp.tools import objects  # Most sessions never need its code.

    names = _names(args.table)
    if args.format == "dependents":
        texts = [await objects.dependents(call.engine, name, args.schema_, args.column) for name in names]
        return Reply("\n\n".join(texts))
    if args.column:
        raise Failure("column goes with format=dependents. Give that, or leave column out.")
    return Reply(await objects.ddl(call.engine, names, args.schema_))


def _names(typed: str) -> list[str]:
    names = split_names(typed)
    if len(names) > MOST_NAMES:
        raise Refusal(f"That is {len(names)} names, and the limit is {MOST_NAMES} a call.")
    return names


async def describe_names(engine: Engine, typed: str, schema: str | None) -> str:
    """One name that fails does not spoil the others."""
    names = _names(typed)
    tables = await guess_tables(engine.catalog, names, schema)
    if len(names) > 1 and not all(tables):
        with suppress(UnknownName):  # The comma may be part of a name.
            return await describe_with_notes(engine, await find_table(engine.catalog, typed, schema))
    texts, failures = [], []
    for name, table in zip(names, tables, strict=True):
        try:
            texts.append(
                await describe_with_notes(engine, table)
                if table
                else await _look_further(engine, name, schema)
            )
        except Unavailable:
            raise
        except Failure as failure:
            failures.append(str(failure))
    if not texts:
        raise Failure("\n".join(failures))
    return "\n\n".join(texts + failures)


async def _look_further(engine: Engine, typed: str, schema: str | None) -> str:
    try:
        return await describe_with_notes(engine, await search_for_table(engine.catalog, typed, schema))
    except UnknownName:
        if routines := await engine.catalog.routines(read_name(typed.partition("(")[0], schema)):
            return "\n\n".join(map(describe_routine, routines))
        from kingbase_mcp.tools.objects import summary

        if text := await summary(engine, typed, schema):
            return text
        raise
