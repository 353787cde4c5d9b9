from kingbase_mcp.tools.base import Arguments, Call, Reply, tool


@tool("kb_list_schemas", "List schemas")
async def list_schemas(call: Call, args: Arguments) -> Reply:
    """List schemas with their table counts. Use to get your bearings."""
    if call.details is not None:
        catalog = call.engine.catalog
        call.detail(names=await catalog.table_names(), search_path=await catalog.search_path())
    return call.table((await call.engine.catalog.schemas()).without_empty_columns())
