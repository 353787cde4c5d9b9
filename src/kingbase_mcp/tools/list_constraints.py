from kingbase_mcp.engines.lookup import find_table
from kingbase_mcp.model.result import Result, Row
from kingbase_mcp.render.description import short_constraint
from kingbase_mcp.tools.base import Call, Reply, TableArguments, tool


@tool("kb_list_constraints", "List constraints")
async def list_constraints(call: Call, args: TableArguments) -> Reply:
    """A table's keys and checks with their names, as needed to alter one."""
    table = await find_table(call.engine.catalog, args.table, args.schema_)
    rows: list[Row] = [
        (constraint.name or None, short_constraint(constraint, table)) for constraint in table.constraints
    ]
    return call.table(Result(("name", "definition"), rows))
