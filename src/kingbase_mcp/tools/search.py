from pydantic import Field

from kingbase_mcp.errors import Failure
from kingbase_mcp.render.table import within
from kingbase_mcp.sql.relations import show_relation
from kingbase_mcp.tools.base import Arguments, Call, Reply, Schema, tool

MAX_QUERY_CHARACTERS = 10_000
MAX_HITS = 100


class SearchArguments(Arguments):
    query: str = Field(max_length=MAX_QUERY_CHARACTERS, description="Keywords or question")
    schema_: Schema = None
    limit: int = Field(10, ge=1, description="Max hits")


@tool("kb_search", "Search the schema")
async def search(call: Call, args: SearchArguments) -> Reply:
    """Find the tables, views and functions for a question, with their joins. Use first. Use the schema's
    own language, with synonyms. Quote a 'value' to find its column."""
    # Imported here to keep the start of the server quick.
    from kingbase_mcp.render.search import describe_search
    from kingbase_mcp.search import searcher

    if not args.query.strip():
        raise Failure("The query is empty. Give keywords or a question, or browse with kb_list_tables.")
    catalog, budget = call.engine.catalog, call.budget(min(args.limit, MAX_HITS))
    schema = await catalog.exact_schema(args.schema_) if args.schema_ else None
    findings = await searcher.search(call.engine, args.query, schema, budget.rows)
    call.rows = len(findings.answer.hits)
    found = (hit.item for hit in findings.answer.hits if hit.item.arguments is None)
    call.relations.update(show_relation((item.schema, item.name), call.engine.syntax) for item in found)
    text = describe_search(findings, call.engine.syntax)
    if args.limit > call.rows == budget.rows:
        text += f"\n(truncated at {budget.rows} hits: use more exact words, or a schema)"
    return Reply(within(text, budget.characters, "lower the limit"))
