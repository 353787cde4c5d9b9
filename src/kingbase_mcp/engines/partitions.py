"""Reads a table through a few of its partitions at a time, where locking them all fills the lock table."""

from collections.abc import Iterable, Sequence

from kingbase_mcp.model.schema import Name
from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.syntax import Syntax

GROUP = 50


def group_sources(
    table: str, columns: Iterable[str], partitions: Sequence[Name], syntax: Syntax
) -> list[str]:
    """What stands for the table after FROM, for each group. A partition's columns may be in any order."""
    listed = ", ".join(quote_name(column, syntax) for column in columns)
    selects = [
        f"SELECT {listed} FROM {quote_name(str(schema), syntax)}.{quote_name(name, syntax)}"
        for schema, name in partitions
    ]
    groups = (" UNION ALL ".join(selects[at : at + GROUP]) for at in range(0, len(selects), GROUP))
    return [f"({group}) {quote_name(table, syntax)}" for group in groups]
