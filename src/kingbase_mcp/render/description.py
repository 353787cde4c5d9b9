"""Tables and routines in few words, with each name spelled as SQL needs it."""

from collections.abc import Iterable, Iterator

from kingbase_mcp.model.schema import Column, Constraint, Index, Routine, Table
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax

MOST_REFERRERS = 50


def qualified(schema: str | None, name: str, syntax: Syntax) -> str:
    return f"{show_name(schema, syntax)}.{show_name(name, syntax)}" if schema else show_name(name, syntax)


def describe_table(table: Table, syntax: Syntax) -> str:
    return "\n".join(_table_lines(table, syntax))


def describe_routine(routine: Routine) -> str:
    return f"--{_remark(routine.comment)[3:]}\n{routine.source}" if routine.comment else routine.source


def _table_lines(table: Table, syntax: Syntax) -> Iterator[str]:
    def names(columns: Iterable[str]) -> str:
        return ", ".join(show_name(column, syntax) for column in columns)

    size = "" if table.estimated_rows is None else f", ~{table.estimated_rows} rows"
    yield f"{table.kind} {qualified(table.schema, table.name, syntax)}{size}{_remark(table.comment)}"
    # A key of one column is said on that column's line.
    keys: dict[str, list[str]] = {}
    others = []
    for constraint in table.constraints:
        if short := _short_key(constraint):
            keys.setdefault(constraint.columns[0], []).append(short)
        else:
            others.append(constraint.definition)
    some_readable = any(column.readable for column in table.columns)
    for column in table.columns:
        mark = ["(no SELECT privilege)"] if some_readable and not column.readable else []
        yield _column_line(column, [*keys.get(column.name, []), *mark], syntax)
    if table.columns and not some_readable:
        yield "(no SELECT privilege on any column)"
    yield from others
    backing = {c.name for c in table.constraints if c.kind in ("primary key", "unique", "exclusion")}
    if table.indexes:
        listed = (i.name if i.name in backing and i.valid else _index(i) for i in table.indexes)
        yield "indexes: " + "; ".join(listed)
    if table.referrers:
        referrers = [
            f"{qualified(None if schema == table.schema else schema, name, syntax)}({names(columns)})"
            for (schema, name), columns in table.referrers[:MOST_REFERRERS]
        ]
        unlisted = len(table.referrers) - len(referrers)
        yield "referenced by: " + ", ".join(referrers) + (f" and {unlisted} more" if unlisted else "")
    yield from table.notes
    if table.definition:
        yield "AS " + table.definition.strip()


def _short_key(constraint: Constraint) -> str | None:
    if len(constraint.columns) != 1 or constraint.kind in ("check", "exclusion", "not null"):
        return None
    if constraint.kind == "foreign key":
        _, found, target = constraint.definition.partition(") REFERENCES ")
        return f"references {target}" if found else None
    is_plain = constraint.definition.endswith(")") and constraint.definition.count("(") == 1
    return constraint.kind if is_plain and "NULLS" not in constraint.definition else None


def _column_line(column: Column, keys: list[str], syntax: Syntax) -> str:
    labels = ",".join("'" + label.replace("'", "''") + "'" for label in column.labels)
    words = [
        show_name(column.name, syntax),
        column.type,
        labels and f"({labels})",
        "not null" if column.not_null and "primary key" not in keys else None,
        column.generated,
        column.default and f"default {column.default}",
        *keys,
    ]
    return " ".join(filter(None, words)) + _remark(column.comment)


def _index(index: Index) -> str:
    words = [
        index.name,
        "unique" if index.unique else None,
        index.definition,
        None if index.valid else "INVALID",
    ]
    return " ".join(filter(None, words))


def _remark(comment: str | None) -> str:
    """On one line, so that a comment cannot pass for a column."""
    return " -- " + " ".join(comment.split()) if comment else ""
