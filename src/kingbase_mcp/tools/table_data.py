from pydantic import Field

from kingbase_mcp.engines.figures import left_out
from kingbase_mcp.engines.lookup import find_table
from kingbase_mcp.engines.pacing import in_thread_if_large
from kingbase_mcp.model.schema import Table
from kingbase_mcp.sql.quoting import quote_name, require_fragment, show_name
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.tools.base import Call, Offset, Reply, SqlText, TableArguments, tool

LONGEST_CELL = 200
FIRST_LOOK_CHARACTERS = 8000
"""Where a page stops if no limit was given."""
MOST_TIE_BREAKERS = 32


class TableDataArguments(TableArguments):
    limit: int = Field(100, ge=1, description="Rows, up to 100 by default")
    offset: Offset = 0
    where: SqlText = Field("", description="Condition, without WHERE")
    order_by: SqlText = Field("", description="Columns, without ORDER BY")


@tool("kb_table_data", "Browse a table")
async def table_data(call: Call, args: TableDataArguments) -> Reply:
    """Look at a table's rows, a page at a time, with long cells shortened."""
    engine = call.engine
    table = await find_table(engine.catalog, args.table, args.schema_)
    unreadable = sum(not column.readable for column in table.columns)
    head = f"{left_out(unreadable)}\n" if unreadable else ""
    budget = call.budget(args.limit, LONGEST_CELL)
    if "limit" not in args.model_fields_set:
        # A very wide table needs more, or some of its columns would be left out.
        room = max(FIRST_LOOK_CHARACTERS, len(table.columns) * LONGEST_CELL // 4)
        budget = budget._replace(characters=min(budget.characters, room))
    budget = budget._replace(characters=budget.characters - len(head))
    size = len(args.where) + len(args.order_by)
    select = await in_thread_if_large(size, lambda: _select(table, args, engine.syntax))
    # One row more than is shown tells whether there is a next page.
    call.statement = f"{select}LIMIT {budget.rows + 1} OFFSET {args.offset}"
    checked = await engine.check(call.statement, schema=args.schema_)
    reply = call.table(await engine.browse(checked, budget), budget, args.offset)
    return reply._replace(text=head + reply.text)


def _select(table: Table, args: TableDataArguments, syntax: Syntax) -> str:
    readable = [column.name for column in table.columns if column.readable]
    is_partial = 0 < len(readable) < len(table.columns)
    listed = ", ".join(quote_name(name, syntax) for name in readable) if is_partial else "*"
    sql = f"SELECT {listed} FROM {quote_name(table.schema, syntax)}.{quote_name(table.name, syntax)}\n"
    if args.where.strip():
        require_fragment(args.where, syntax, "where")
        sql += f"WHERE (\n{args.where}\n)\n"
    order = [show_name(column, syntax) for column in table.row_order]
    if args.order_by.strip():
        require_fragment(args.order_by, syntax, "order_by")
        # Without a key, ties are broken by the rows' text, since not every type can be sorted.
        texts = (f"CAST({show_name(name, syntax)} AS text)" for name in readable[:MOST_TIE_BREAKERS])
        order = [args.order_by + "\n", *(order or texts)]
    return f"{sql}ORDER BY {', '.join(order)}\n" if order else sql
