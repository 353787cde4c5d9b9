from typing import Literal

from pydantic import Field

from kingbase_mcp.tools.base import Arguments, Call, NameText, Reply, tool


class DiffArguments(Arguments):
    source: NameText = Field(description="schema, database:schema or snapshot")
    target: NameText = Field(description="Likewise")
    format: Literal["summary", "sql"] = Field("summary", description="sql turns target into source")
    data: bool = Field(False, description="Also rows")


@tool("kb_diff", "Compare schemas")
async def diff(call: Call, args: DiffArguments) -> Reply:
    """Compare two schemas."""
    from kingbase_mcp.tools.comparison import compare_sides  # Most sessions never need its code.

    return Reply(await compare_sides(call, args.source, args.target, args.format == "sql", args.data))
