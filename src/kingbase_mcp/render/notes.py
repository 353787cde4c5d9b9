"""A table's description, with what its schema does not say: the team's notes, and the usual filters."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.model.schema import ForeignKey, Table
from kingbase_mcp.render.description import describe_table, qualified
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax

if TYPE_CHECKING:
    from kingbase_mcp.settings.notes import ColumnNote, Example

MOST_CODES = 30


async def describe_with_notes(engine: Engine, table: Table) -> str:
    syntax = engine.syntax
    if not engine.settings.notes_file:
        return "\n".join([describe_table(table, syntax), *_usual_filters(table, syntax)])
    from kingbase_mcp.search.notes import notes_on  # Imported here, since it brings in the search.

    note, joins, examples = await notes_on(engine, table)
    columns = [
        replace(column, comment=_sentences(column.comment, *_column_note(note.columns[column.name])))
        if column.name in note.columns
        else column
        for column in table.columns
    ]
    comment = _sentences(table.comment, note.about, _also_called(note.synonyms))
    return "\n".join(
        [
            describe_table(replace(table, comment=comment, columns=columns), syntax),
            *(f"join: {_condition(join, table, syntax)}" for join in joins),
            *([describe_filter(note.filter)] if note.filter else []),
            *_usual_filters(table, syntax, note.filter),
            *map(describe_example, examples),
        ]
    )


def describe_filter(condition: str) -> str:
    return f"always filter: {condition.strip()}"


def describe_example(example: "Example") -> str:
    return f"example: {' '.join(example.question.split())}\n{example.sql.strip()}"


def _usual_filters(table: Table, syntax: Syntax, standing: str = "") -> Iterator[str]:
    """In the table of tenants, the tenant's column is just the key."""
    from kingbase_mcp.search.conventions import SOFT_DELETE, TENANT  # Imported here to keep the start quick.

    lists_tenants = table.name.lower().removesuffix("s").endswith("tenant")
    kinds = {"soft delete": SOFT_DELETE} | ({} if lists_tenants else {"tenant": TENANT})
    found = [
        f"{show_name(column.name, syntax)} ({kind})"
        for column in table.columns
        for kind, pattern in kinds.items()
        if column.readable and pattern.fullmatch(column.name) and column.name.lower() not in standing.lower()
    ]
    if found:
        yield "usually filter on: " + ", ".join(found)


def _column_note(note: "ColumnNote") -> list[str]:
    codes = ", ".join(f"{code}={label}" for code, label in islice(note.codes.items(), MOST_CODES))
    more = f" and {len(note.codes) - MOST_CODES} more" if len(note.codes) > MOST_CODES else ""
    return [note.about, _also_called(note.synonyms), codes + more]


def _also_called(synonyms: tuple[str, ...]) -> str:
    return "also called " + ", ".join(synonyms) if synonyms else ""


def _sentences(*parts: str | None) -> str:
    return "; ".join(filter(None, parts))


def _condition(join: ForeignKey, table: Table, syntax: Syntax) -> str:
    schema, name = join.target
    target = qualified(None if schema == table.schema else schema, name, syntax)
    pairs = zip(join.columns, join.target_columns, strict=True)
    return " AND ".join(
        f"{show_name(own, syntax)} = {target}.{show_name(theirs, syntax)}" for own, theirs in pairs
    )
