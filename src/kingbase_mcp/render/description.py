"""Tables and routines in few words, with each name spelled as SQL needs it."""

import re
from collections.abc import Iterable, Iterator

from kingbase_mcp.engines.lookup import unquote
from kingbase_mcp.model.schema import Column, Constraint, Index, Routine, RowPolicy, Table, Trigger
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.sql.tree import Span

MOST_REFERRERS = 50
TRIGGER_CHARACTERS = 500
IDENTITIES = {"always": "identity always", "by default": "identity"}
SHORT_TYPES = {
    "character varying": "varchar",
    "character": "char",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
    "time without time zone": "time",
    "time with time zone": "timetz",
}
_TYPE = re.compile(r"(character(?: varying)?|time(?:stamp)?)(\(\d+\))?( with(?:out)? time zone)?(\[\])?")
_PART = r'(?:"(?:[^"]|"")*"|`(?:[^`]|``)*`|[^\s."`]+)'
_INDEX_START = re.compile(
    rf"CREATE .*?INDEX {_PART} ON (?:ONLY )?(?:{_PART}\.)?{_PART} USING (?:btree )?", re.I
)
_CAST_LITERAL = re.compile(r"('(?:[^']|'')*')::[\w .\"]+(?:\[\])?")
_REFERENCED_SCHEMA = re.compile(rf"(?<=\) REFERENCES )({_PART})\.")


def qualified(schema: str | None, name: str, syntax: Syntax) -> str:
    return f"{show_name(schema, syntax)}.{show_name(name, syntax)}" if schema else show_name(name, syntax)


def describe_table(table: Table, syntax: Syntax) -> str:
    return "\n".join(_table_lines(table, syntax))


def describe_routine(routine: Routine) -> str:
    return f"--{_remark(routine.comment)[3:]}\n{routine.source}" if routine.comment else routine.source


def short_constraint(constraint: Constraint, table: Table) -> str:
    """Without the schema of a referenced table, if that is the table's own."""
    if constraint.kind != "foreign key":
        return constraint.definition
    return _REFERENCED_SCHEMA.sub(
        lambda found: "" if unquote(found[1]) == table.schema else found[0], constraint.definition, count=1
    )


def short_index(index: Index, syntax: Syntax) -> str:
    """What follows the table's name, without the usual method: `(a, b) WHERE c`, `gin (tags)`."""
    if not index.definition:
        return f"({_names(index.columns, syntax)})"
    if syntax.family == "sqlite":
        return _sqlite_span(index.definition).find("(").text
    return _INDEX_START.sub("", index.definition, count=1)


def _table_lines(table: Table, syntax: Syntax) -> Iterator[str]:
    size = "" if table.estimated_rows is None else f", ~{table.estimated_rows} rows"
    yield f"{table.kind} {qualified(table.schema, table.name, syntax)}{size}{_remark(table.comment)}"
    # A key of one column is said on that column's line.
    keys: dict[str, list[str]] = {}
    others = []
    for constraint in table.constraints:
        definition = short_constraint(constraint, table)
        if short := _short_key(constraint, definition):
            keys.setdefault(constraint.columns[0], []).append(short)
        else:
            others.append(definition)
    some_readable = any(column.readable for column in table.columns)
    for column in table.columns:
        mark = ["(no SELECT privilege)"] if some_readable and not column.readable else []
        mark += [f"(masked: {column.mask})"] if column.mask else []
        yield _column_line(column, [*keys.get(column.name, []), *mark], syntax)
    if table.columns and not some_readable:
        yield "(no SELECT privilege on any column)"
    yield from others
    backing = {c.name for c in table.constraints if c.kind in ("primary key", "unique", "exclusion")}
    if table.indexes:
        listed = (i.name if i.name in backing and i.valid else _index(i, syntax) for i in table.indexes)
        yield "indexes: " + "; ".join(listed)
    if table.referrers:
        referrers = [
            qualified(None if schema == table.schema else schema, name, syntax) + f"({_names(key, syntax)})"
            for (schema, name), key in table.referrers[:MOST_REFERRERS]
        ]
        unlisted = len(table.referrers) - len(referrers)
        yield "referenced by: " + ", ".join(referrers) + (f" and {unlisted} more" if unlisted else "")
    yield from _note_lines(table, syntax)
    if table.definition:
        yield "AS " + table.definition.strip()


def _note_lines(table: Table, syntax: Syntax) -> Iterator[str]:
    yield from table.problems
    if table.module:
        yield f"USING {table.module}"
    if table.options and syntax.family == "sqlite":
        yield ", ".join(table.options)
    for domain in table.domains:
        yield " ".join([f"domain {domain.name}:", domain.base_type, *domain.constraints])
    yield from (_trigger(trigger, syntax) for trigger in table.triggers)
    if table.row_security != "off" or table.policies:
        yield f"row security is {'off' if table.row_security == 'off' else 'on'}"
    yield from map(_policy, table.policies)
    for parent in table.parents:
        yield (
            f"partition of {parent} {table.partition_bound}"
            if table.partition_bound
            else f"inherits {parent}"
        )
    if table.partition_key:
        yield f"partitioned by {table.partition_key}"
    if table.children:
        total, first, last = table.children
        names = first if total == 1 else f"{first} … {last}"
        yield f"{total} {'partitions' if table.partition_key else 'child tables'}: {names}"


def _short_key(constraint: Constraint, definition: str) -> str | None:
    if len(constraint.columns) != 1 or constraint.kind in ("check", "exclusion", "not null"):
        return None
    if constraint.kind == "foreign key":
        _, found, target = definition.partition(") REFERENCES ")
        return f"references {target}" if found else None
    is_plain = definition.endswith(")") and definition.count("(") == 1
    return constraint.kind if is_plain and "NULLS" not in definition else None


def _column_line(column: Column, keys: list[str], syntax: Syntax) -> str:
    labels = ",".join("'" + label.replace("'", "''") + "'" for label in column.labels)
    on_sqlite = syntax.family == "sqlite"
    words = [
        show_name(column.name, syntax),
        column.type if on_sqlite else _short_type(column.type),
        f"COLLATE {column.collation}" if column.collation and on_sqlite else None,
        labels and f"({labels})",
        "not null" if column.not_null and "primary key" not in keys else None,
        column.identity and IDENTITIES.get(column.identity, column.identity),
        column.generated and f"generated ({column.generated})",
        column.default and f"default {_short_default(column.default)}",
        *keys,
    ]
    return " ".join(filter(None, words)) + _remark(column.comment)


def _short_type(name: str) -> str:
    if match := _TYPE.fullmatch(name):
        base, size, zone, array = match.groups("")
        return SHORT_TYPES.get(base + zone, base + zone) + size + array
    return name


def _short_default(default: str) -> str:
    if literal := _CAST_LITERAL.fullmatch(default):
        return literal[1]
    return default.replace("::regclass", "") if default.startswith("nextval(") else default


def _index(index: Index, syntax: Syntax) -> str:
    words = [
        index.name,
        "unique" if index.unique else None,
        short_index(index, syntax),
        None if index.valid else "INVALID",
    ]
    return " ".join(filter(None, words))


def _trigger(trigger: Trigger, syntax: Syntax) -> str:
    if syntax.family != "sqlite":
        return trigger.definition.removeprefix("CREATE ") + (
            " (disabled)" if trigger.state == "disabled" else ""
        )
    rest = _sqlite_span(trigger.definition).after("TRIGGER")
    rest.take_name()
    text = rest.text.replace("\n", " ")
    if len(text) > TRIGGER_CHARACTERS:
        text = f"{text[:TRIGGER_CHARACTERS]}… (the rest is in sqlite_master.sql)"
    return f"trigger {show_name(trigger.name, syntax)} {text}"


def _policy(policy: RowPolicy) -> str:
    words = [
        f"POLICY {policy.name}",
        "restrictive" if policy.restrictive else None,
        None if policy.command == "ALL" else f"FOR {policy.command}",
        f"TO {', '.join(policy.roles)}" if policy.roles else None,
        policy.using and f"USING ({policy.using})",
        policy.check and f"WITH CHECK ({policy.check})",
    ]
    return " ".join(filter(None, words))


def _sqlite_span(sql: str) -> Span:
    from kingbase_mcp.engines.sqlite.ddl import span_of  # Imported here to keep the start quick.

    return span_of(sql)


def _names(columns: Iterable[str], syntax: Syntax) -> str:
    return ", ".join(show_name(column, syntax) for column in columns)


def _remark(comment: str | None) -> str:
    """On one line, so that a comment cannot pass for a column."""
    return " -- " + " ".join(comment.split()) if comment else ""
