from typing import Annotated

from pydantic import Field

from kingbase_mcp.model.result import Budget, ChartKind, Clipped, count_of
from kingbase_mcp.settings.fields import AnyCase
from kingbase_mcp.tools.base import Arguments, Call, Params, Reply, Schema, Sql, tool

VIEWER_CHARACTERS = 500_000
LONGEST_CELL = 2000


class ChartArguments(Arguments):
    sql: Sql
    params: Params = Field(default_factory=list)
    schema_: Schema = None
    kind: Annotated[ChartKind | None, AnyCase] = Field(None, description="Chart type")


@tool("kb_chart", "Show a chart", needs="apps")
async def chart(call: Call, args: ChartArguments) -> Reply:
    """Show the user a query as a chart. Select labels, then numbers."""
    budget = Budget(call.engine.settings.max_rows, VIEWER_CHARACTERS, LONGEST_CELL)
    checked = await call.engine.check(args.sql, args.params, args.schema_)
    result = await call.engine.query(checked, budget)
    columns = await call.engine.typed_columns(result)
    kinds = [each.kind for each in columns.types]
    call.rows = len(result.rows)
    text = f"The user sees {count_of(call.rows)} of {', '.join(columns)[:300]}."
    numbers = kinds.count("integer") + kinds.count("number")
    if result.rows and (numbers < 1 + (args.kind == "scatter") or len(kinds) < 2):
        text += " There is only a table: a chart needs labels and numbers, and a scatter two numbers."
    if result.more:
        text += " The result was cut, and the chart says so. Aggregate to show it all."
    rows = [[f"{cell}…" if isinstance(cell, Clipped) else cell for cell in row] for row in result.rows]
    view = {"columns": [*columns], "types": kinds, "rows": rows, "is_cut": result.more, "kind": args.kind}
    return Reply(text, notes=checked.notes, view=view)
