"""The built-in resources and prompts."""

import json
from collections.abc import Mapping

from kingbase_mcp import __version__
from kingbase_mcp.engines.lookup import find_table
from kingbase_mcp.errors import Unavailable
from kingbase_mcp.render.notes import describe_with_notes
from kingbase_mcp.settings.database import DatabaseSettings
from kingbase_mcp.settings.sources import is_secret
from kingbase_mcp.tools.base import Call, Prompt, PromptArgument, Resource
from kingbase_mcp.tools.describe_table import describe_names

PUBLIC_SETTINGS = {name for name, field in DatabaseSettings.model_fields.items() if not is_secret(field)}


async def _config(call: Call, _: Mapping[str, str]) -> str:
    settings = call.engine.settings.model_dump(mode="json", include=PUBLIC_SETTINGS, exclude_none=True)
    return json.dumps({"version": __version__, **settings, "access_mode": str(call.mode)}, ensure_ascii=False)


async def _status(call: Call, _: Mapping[str, str]) -> str:
    try:
        status = {"connected": True, **await call.engine.status()}
    except Unavailable as failure:
        status = {"connected": False, "error": str(failure)}
    return json.dumps(status | {"access mode": str(call.mode)}, ensure_ascii=False)


async def _table(call: Call, variables: Mapping[str, str]) -> str:
    table = await find_table(call.engine.catalog, variables["table"], variables["schema"])
    return await describe_with_notes(call.engine, table)


async def _diagram(call: Call, variables: Mapping[str, str]) -> str:
    # Imported here to keep the start of the server quick.
    from kingbase_mcp.render.diagram import diagram
    from kingbase_mcp.search.searcher import current_index

    schema = await call.engine.catalog.exact_schema(variables["schema"])
    return diagram(await current_index(call.engine), schema, call.budget().characters)


BUILT_IN_RESOURCES = (
    Resource("kingbase://config", "config", "The settings, without secrets", _config, "application/json"),
    Resource(
        "kingbase://status", "status", "What the database is, and if it is up", _status, "application/json"
    ),
    Resource("kingbase://tables/{schema}/{table}", "table", "A table's description", _table),
    Resource("kingbase://schemas/{schema}/diagram", "diagram", "A schema's Mermaid ER diagram", _diagram),
)


async def _query(call: Call, arguments: Mapping[str, str]) -> str:
    if table := arguments.get("table"):
        context = await describe_names(call.engine, table, None)
    else:
        context = "Find the tables with kb_search, and read them with kb_describe_table first."
    return (
        f"Answer this from the database: {arguments['description']}\n\n{call.engine.introduction} "
        f"Run the query with kb_query, and show it with the answer.\n\n{context}"
    )


async def _overview(call: Call, arguments: Mapping[str, str]) -> str:
    tables = await call.engine.catalog.tables(arguments.get("schema"), "all", 0, call.budget())
    listing = call.table(tables.without_empty_columns(), offset=0).text
    return (
        "Give an overview of this schema: what it is for, its main tables and how they relate. "
        f"Read the ones that matter with kb_describe_table.\n\n{listing}"
    )


BUILT_IN_PROMPTS = (
    Prompt(
        "kb_query_prompt",
        "Answer a question with SQL",
        (
            PromptArgument("description", "What you want to know", True),
            PromptArgument("table", "A table to use"),
        ),
        _query,
    ),
    Prompt("kb_schema_overview", "Explain a schema", (PromptArgument("schema", "The schema"),), _overview),
)
