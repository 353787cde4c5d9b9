"""A search's hits, a line each, and then how they join."""

from collections import Counter
from collections.abc import Iterator

from kingbase_mcp.model.schema import Item, Name
from kingbase_mcp.render.description import qualified
from kingbase_mcp.render.table import short_line
from kingbase_mcp.search.searcher import Condition, Hit, SearchResult, Selection
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax

COMMENT_CHARACTERS, REMARK_CHARACTERS, ARGUMENT_CHARACTERS = 120, 40, 200
NOTHING = (
    "No name or comment matches. Try other words or the schema's language, or browse with kb_list_tables."
)


def describe_search(findings: SearchResult, syntax: Syntax) -> str:
    found, rows, withheld = findings
    hits = [_hit(hit, rows.get(Name(hit.item.schema, hit.item.name)), syntax) for hit in found.hits]
    lines = [*(hits or [NOTHING]), *_joins(found, syntax)]
    if withheld:
        lines.append(f"(not searched: {withheld} tables or views without SELECT privilege)")
    return "\n".join(lines)


def _hit(hit: Hit, rows: int | None, syntax: Syntax) -> str:
    item = hit.item
    line = qualified(item.schema, item.name, syntax)
    if item.arguments is not None:
        line += f"({short_line(item.arguments, ARGUMENT_CHARACTERS)})"
    if item.kind != "table":
        line += f" {item.kind}"
    if rows is not None and item.arguments is None:
        line += f" ~{rows} rows"
    if hit.columns:
        columns = [_column(item, at, syntax) for at in hit.columns]
        others = len(item.columns) - len(columns)
        line += ": " + ", ".join(columns) + (f" +{others}" if others else "")
    return f"{line} -- {short_line(item.comment, COMMENT_CHARACTERS)}" if item.comment else line


def _column(item: Item, at: int, syntax: Syntax) -> str:
    name, remark = show_name(item.columns[at], syntax), item.remarks[at]
    return f"{name} ({short_line(remark, REMARK_CHARACTERS)})" if remark else name


def _joins(found: Selection, syntax: Syntax) -> Iterator[str]:
    uses = Counter(item.name for item in [*(hit.item for hit in found.hits), *found.links])

    def table(item: Item) -> str:
        return qualified(item.schema if uses[item.name] > 1 else None, item.name, syntax)

    def sql(condition: Condition) -> str:
        source, target, join = condition
        return " AND ".join(
            f"{table(source)}.{show_name(own, syntax)} = {table(target)}.{show_name(theirs, syntax)}"
            for own, theirs in zip(join.columns, join.target_columns, strict=True)
        )

    if found.links:
        yield "link tables: " + ", ".join(qualified(item.schema, item.name, syntax) for item in found.links)
    for heading, guessed in ("joins:", False), ("joins guessed from names:", True):
        if conditions := [sql(each) for each in found.conditions if each.join.guessed == guessed]:
            yield from (heading, *dict.fromkeys(conditions))
