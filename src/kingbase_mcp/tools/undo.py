from typing import Annotated

from pydantic import Field

from kingbase_mcp.access import Mode
from kingbase_mcp.tools.base import Arguments, Call, NameText, Reply, tool
from kingbase_mcp.tools.execute import Confirmed


class UndoArguments(Arguments):
    id: Annotated[NameText | None, Field(description="From the write's reply")] = None
    confirmed: Confirmed = False


@tool("kb_undo", "Undo a write", Mode.READWRITE)
async def undo(call: Call, args: UndoArguments) -> Reply:
    """Take back a committed write, after a preview. With no id, list recent writes."""
    return await call.writes.undo(call, args.id and args.id.strip().lower(), args.confirmed)
