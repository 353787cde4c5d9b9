from kingbase_mcp.access import Mode
from kingbase_mcp.tools.base import Arguments, Call, Reply, Schema, tool
from kingbase_mcp.tools.execute import Confirmed, Statements


class ExecuteDdlArguments(Arguments):
    sql: Statements
    schema_: Schema = None
    confirmed: Confirmed = False


@tool("kb_execute_ddl", "Change the schema", Mode.ADMIN)
async def execute_ddl(call: Call, args: ExecuteDdlArguments) -> Reply:
    """Change the schema or grants, or run maintenance. The first call only previews the effect."""
    return await call.write(await call.engine.check(args.sql, (), args.schema_), args.confirmed)
