from typing import Annotated

from pydantic import Field

from kingbase_mcp.engines.base import TableType
from kingbase_mcp.settings.fields import AnyCase
from kingbase_mcp.tools.base import Arguments, Call, Offset, Reply, Schema, tool


class ListTablesArguments(Arguments):
    schema_: Schema = None
    type: Annotated[TableType, AnyCase] = Field("all", description="Which to list")
    offset: Offset = 0


@tool("kb_list_tables", "List tables")
async def list_tables(call: Call, args: ListTablesArguments) -> Reply:
    """List a schema's tables and views, with row estimates and comments. To find one, prefer kb_search."""
    result = await call.engine.catalog.tables(args.schema_, args.type, args.offset, call.budget())
    reply = call.table(result.without_empty_columns(), offset=args.offset)
    if result.rows or args.schema_:
        return reply
    return reply._replace(text=f"{reply.text} kb_list_schemas shows the other schemas.")
