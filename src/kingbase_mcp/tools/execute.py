from typing import Annotated

from pydantic import Field

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import Refusal
from kingbase_mcp.tools.base import Arguments, Call, Params, Reply, Schema, SqlText, tool

Statements = Annotated[SqlText, Field(description="One or more statements")]
Confirmed = Annotated[bool, Field(description="True once the user has approved the preview")]


class ExecuteArguments(Arguments):
    sql: Statements
    params: Params = Field(default_factory=list)
    schema_: Schema = None
    confirmed: Confirmed = False


@tool("kb_execute", "Change rows", Mode.READWRITE)
async def execute(call: Call, args: ExecuteArguments) -> Reply:
    """INSERT, UPDATE or DELETE, in one transaction. The first call only previews the effect."""
    checked = await call.engine.check(args.sql, args.params, args.schema_)
    checked.require(call.mode)
    for statement in checked.statements:
        # CALL is let through because only this tool takes params.
        if statement.level is Mode.ADMIN and statement.verb != "CALL":
            raise Refusal(f"{statement.cause} needs kb_execute_ddl.")
    return await call.write(checked, args.confirmed)
