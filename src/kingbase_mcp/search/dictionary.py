"""Labels for a table's codes, from the application's own dictionary table, read as the caller."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.engines.lookup import find_table
from kingbase_mcp.errors import Failure
from kingbase_mcp.model.result import Budget
from kingbase_mcp.model.schema import Column, Table
from kingbase_mcp.settings.notes import ColumnNote, Dictionary, Notes, TableNote
from kingbase_mcp.sql.quoting import quote_literal, quote_name

LABELS = Budget(rows=2000, characters=200_000)

Labels = dict[str, str]


async def labels_of(
    engine: Engine, dictionary: Dictionary, table: Table, note: TableNote
) -> dict[str, Labels]:
    """By column. Its type is the one in its note, or else one in its comment or named after it."""
    candidates = {}
    for column in table.columns:
        noted = note.columns.get(column.name, ColumnNote())
        if column.readable and not noted.codes:
            candidates[column.name] = [noted.dictionary] if noted.dictionary else _likely_types(table, column)
    known: dict[str, Labels] = {}
    if types := {name for names in candidates.values() for name in names}:
        with suppress(Failure):  # The caller may not be allowed to read it, and `check` reports the rest.
            known = await _read(engine, dictionary, types)
    chosen = {column: next(filter(None, map(known.get, names)), None) for column, names in candidates.items()}
    return {column: labels for column, labels in chosen.items() if labels}


async def dictionary_faults(engine: Engine, notes: Notes, dictionary: Dictionary) -> list[str]:
    types = {column.dictionary for note in notes.tables.values() for column in note.columns.values()} - {""}
    try:
        known = await _read(engine, dictionary, types or {""})
    except Failure as failure:
        return [f"dictionary: {failure}"]
    return [f"dictionary: it has no type {name}" for name in sorted(types - known.keys())]


def _likely_types(table: Table, column: Column) -> list[str]:
    """`sys_user_sex` for `sys_users.sex`, and `sys_notice_type` for `sys_notice.notice_type`."""
    name, own = table.name.lower(), column.name.lower()
    types = re.findall(r"[a-z0-9]+(?:_[a-z0-9]+)+", column.comment or "")
    types += f"{name}_{own}", f"{name.removesuffix('s')}_{own}"
    return [*types, f"{name.partition('_')[0]}_{own}", own] if "_" in own else types


async def _read(engine: Engine, dictionary: Dictionary, types: Iterable[str]) -> dict[str, Labels]:
    table, syntax = await find_table(engine.catalog, dictionary.table, None), engine.syntax
    spellings = {column.name.lower(): column.name for column in table.columns}
    wanted = dictionary.type, dictionary.code, dictionary.label
    if missing := [name for name in wanted if name.lower() not in spellings]:
        raise Failure(f"{dictionary.table} has no column {missing[0]}")
    kind, code, label = (quote_name(spellings[name.lower()], syntax) for name in wanted)
    source = f"{quote_name(table.schema, syntax)}.{quote_name(table.name, syntax)}"
    listed = ", ".join(quote_literal(name, syntax) for name in sorted(types))
    checked = await engine.check(
        f"SELECT DISTINCT {kind}, {code}, {label} FROM {source} WHERE CAST({kind} AS text) IN ({listed})"
        f" AND ({dictionary.filter or '1 = 1'}\n) ORDER BY 1, 2, 3"
    )
    checked.single_read()
    found: defaultdict[str, Labels] = defaultdict(dict)
    for name, value, text in (await engine.query(checked, LABELS)).rows:
        # Tenants may each have their own label for a code.
        labels, key = found[str(name)], "NULL" if value is None else value
        labels[key] = f"{labels[key]}/{text}" if key in labels else text or ""
    return dict(found)
