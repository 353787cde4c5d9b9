from typing import Annotated, Literal

from pydantic import Field

from kingbase_mcp.render.table import as_json
from kingbase_mcp.settings.fields import AnyCase
from kingbase_mcp.tools.base import Arguments, Call, Params, Reply, Schema, Sql, tool


class QueryArguments(Arguments):
    sql: Sql
    params: Params = Field(default_factory=list)
    schema_: Schema = None
    limit: int | None = Field(None, ge=1, description="Most rows")
    format: Annotated[Literal["table", "json"], AnyCase] = Field("table", description="Reply format")


@tool("kb_query", "Run a query")
async def query(call: Call, args: QueryArguments) -> Reply:
    """Run read-only SQL. Values are exact; long results are cut."""
    budget = call.budget(args.limit)
    result = await call.engine.query(await call.engine.check(args.sql, args.params, args.schema_), budget)
    if args.format == "table":
        return call.table(result, budget)
    text, call.rows = as_json(result, budget)
    return Reply(text, result)
