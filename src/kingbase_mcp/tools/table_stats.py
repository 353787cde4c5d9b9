from kingbase_mcp.engines.lookup import UnknownName, identify, read_name
from kingbase_mcp.render.description import qualified
from kingbase_mcp.tools.base import Call, Reply, TableArguments, tool


@tool("kb_table_stats", "Table statistics")
async def table_stats(call: Call, args: TableArguments) -> Reply:
    """A table's size and vacuum state, and each column's common values, range and nulls. Use to learn
    how values are spelled."""
    catalog = call.engine.catalog
    found = await catalog.statistics(read_name(args.table, args.schema_))
    found = found or await catalog.statistics(await identify(catalog, args.table, args.schema_))
    if not found:
        raise UnknownName(f"The table {args.table!r} has just been dropped.")
    facts = "; ".join(f"{label}: {value}" for label, value in found.facts.items())
    name = qualified(found.schema, found.name, call.engine.syntax)
    head = "\n".join(filter(None, [name, facts, found.basis]))
    if not found.columns.rows:
        return Reply(head)
    budget = call.budget()
    rest = budget._replace(characters=budget.characters - len(head) - 1)
    return Reply(f"{head}\n{call.table(found.columns, rest).text}", found.columns)
