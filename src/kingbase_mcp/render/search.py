"""A search's hits, a line each, then how they join, and where the match is weak, the other tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kingbase_mcp.model.schema import Item, Name
from kingbase_mcp.render.description import qualified
from kingbase_mcp.render.notes import describe_example, describe_filter
from kingbase_mcp.render.table import short_line
from kingbase_mcp.search.overview import CAPTION_CHARACTERS, Overview, caption
from kingbase_mcp.search.searcher import SearchResult
from kingbase_mcp.search.selection import Condition, Hit, Selection
from kingbase_mcp.sql.quoting import quote_literal, show_name
from kingbase_mcp.sql.syntax import Syntax

COMMENT_CHARACTERS, REMARK_CHARACTERS, ARGUMENT_CHARACTERS = 120, 40, 200
HEADINGS = {"declared": "joins:", "noted": "joins from the notes:", "guessed": "joins guessed from names:"}
NOTHING = (
    "No name or comment matches. Try other words or the schema's language, or browse with kb_list_tables."
)


def describe_search(findings: SearchResult, syntax: Syntax) -> str:
    found, rows, withheld, filters, examples = findings
    unmatched = short_line(", ".join(found.unmatched), COMMENT_CHARACTERS)
    lines = [] if found.hits else [NOTHING]
    if found.hits and found.is_weak:
        lines.append("Weak match: these may be the wrong tables.")
    for hit in found.hits:
        lines.append(_hit(hit, rows.get(Name(hit.item.schema, hit.item.name)), syntax))
        if condition := filters.get(hit.item):
            lines.append(f"  {describe_filter(condition)}")
    lines += [*_values(found, syntax), *_joins(found, syntax), *map(describe_example, examples)]
    if withheld:
        lines.append(f"(not searched: {withheld} tables or views without SELECT privilege)")
    if unmatched:
        lines.append(f"nothing matched: {unmatched}")
    return "\n".join([*lines, *_others(found.others, syntax)])


def _hit(hit: Hit, rows: int | None, syntax: Syntax) -> str:
    item = hit.item
    names = item.name.split(".", 1) if item.kind.startswith("package ") else [item.name]
    line = ".".join(show_name(name, syntax) for name in (item.schema, *names))
    if item.arguments is not None:
        line += f"({short_line(item.arguments, ARGUMENT_CHARACTERS)})"
    if item.kind != "table":
        line += f" {item.kind}"
    if rows is not None and item.arguments is None:
        line += f" ~{rows} rows"
    if hit.columns:
        columns = [_column(hit, at, syntax) for at in hit.columns]
        others = len(item.columns) - len(columns)
        line += ": " + ", ".join(columns) + (f" +{others}" if others else "")
    comment = hit.noted.about or item.comment
    return f"{line} -- {short_line(comment, COMMENT_CHARACTERS)}" if comment else line


def _column(hit: Hit, at: int, syntax: Syntax) -> str:
    column = hit.item.columns[at]
    name, remark = show_name(column, syntax), hit.noted.columns.get(column) or hit.item.remarks[at]
    return f"{name} ({short_line(remark, REMARK_CHARACTERS)})" if remark else name


def _values(found: Selection, syntax: Syntax) -> Iterator[str]:
    columns = defaultdict(list)
    for table, column, value in found.values:
        columns[value].append(f"{qualified(*table, syntax)}.{show_name(column, syntax)}")
    return (f"{quote_literal(value, syntax)} is in {', '.join(names)}" for value, names in columns.items())


def _joins(found: Selection, syntax: Syntax) -> Iterator[str]:
    uses = Counter(item.name for item in [*(hit.item for hit in found.hits), *found.links])

    def table(item: Item) -> str:
        return qualified(item.schema if uses[item.name] > 1 else None, item.name, syntax)

    def sql(alike: list[Condition]) -> str:
        _, target, join = alike[0]
        first, *others = dict.fromkeys(table(condition.source) for condition in alike)
        equalities = " AND ".join(
            f"{first}.{show_name(own, syntax)} = {table(target)}.{show_name(theirs, syntax)}"
            for own, theirs in zip(join.columns, join.target_columns, strict=True)
        )
        return f"{equalities} (also from {', '.join(others)})" if others else equalities

    if found.links:
        yield "link tables: " + ", ".join(qualified(item.schema, item.name, syntax) for item in found.links)
    for basis, heading in HEADINGS.items():
        # A tenant's or an author's column is said once, for all the tables that have it.
        groups: defaultdict[object, list[Condition]] = defaultdict(list)
        for each in (each for each in found.conditions if each.join.basis == basis):
            join = each.join
            groups[join.incidental or each.source, join.target, *join.columns, *join.target_columns].append(
                each
            )
        if groups:
            yield from (heading, *map(sql, groups.values()))


def _others(others: Overview, syntax: Syntax) -> Iterator[str]:
    names = defaultdict(list)
    for item in sorted(others.named, key=lambda item: (item.schema, item.name)):
        text = short_line(caption(item), CAPTION_CHARACTERS)
        names[item.schema].append(show_name(item.name, syntax) + (f" ({text})" if text else ""))
    heading = "other central tables" if others.unnamed else "all other tables"
    for schema, listed in names.items():
        yield f"{heading} in {show_name(schema, syntax)}: {', '.join(listed)}"
    if others.unnamed:
        groups = [
            f"{show_name(schema, syntax)}.{prefix}* ({count})" for schema, prefix, count in others.groups
        ]
        yield f"and {others.unnamed} more" + (f", such as {', '.join(groups)}" if groups else "")
