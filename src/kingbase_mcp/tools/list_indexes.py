from kingbase_mcp.engines.lookup import find_table
from kingbase_mcp.model.result import Result, Row
from kingbase_mcp.render.description import short_index
from kingbase_mcp.tools.base import Call, Reply, TableArguments, tool


@tool("kb_list_indexes", "List indexes")
async def list_indexes(call: Call, args: TableArguments) -> Reply:
    """Only a table's indexes, each with its definition."""
    table = await find_table(call.engine.catalog, args.table, args.schema_)
    rows: list[Row] = []
    for index in table.indexes:
        definition = ("UNIQUE " if index.unique else "") + short_index(index, call.engine.syntax)
        rows.append((index.name, definition if index.valid else f"{definition} INVALID"))
    return call.table(Result(("name", "definition"), rows))
