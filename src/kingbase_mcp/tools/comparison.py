"""The work of `kb_diff`: finding and reading its two sides, and comparing them."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.errors import Failure, Refusal, Unavailable
from kingbase_mcp.migration import snapshots
from kingbase_mcp.migration.checksums import checksum
from kingbase_mcp.migration.comments import comment
from kingbase_mcp.migration.differences import compare
from kingbase_mcp.migration.scripts import migration
from kingbase_mcp.model.objects import Definitions, Key, SchemaObject, parts_by_parent
from kingbase_mcp.render.objects import describe_differences
from kingbase_mcp.sql.relations import show_relation
from kingbase_mcp.tools.base import Call

LEGEND = "+ only in source, - only in target, ~ target -> source"


class _Side(NamedTuple):
    engine: Engine
    definitions: Definitions
    is_snapshot: bool = False


async def compare_sides(call: Call, source_name: str, target_name: str, as_sql: bool, data: bool) -> str:
    source, target = await _read_side(call, source_name), await _read_side(call, target_name)
    if data and (source.is_snapshot or target.is_snapshot):
        raise Failure("A snapshot holds no rows. Leave data out.")
    if as_sql and source.definitions.is_sqlite != target.definitions.is_sqlite:
        raise Failure("format=sql cannot translate between SQLite and another product. Use format=summary.")
    rows = [line async for line in _data_lines(call, source, target)] if data else []
    # Large schemas take seconds, for which other calls should not wait.
    text = await asyncio.to_thread(_script if as_sql else _summary, source, target, rows)
    if as_sql and len(text) > (limit := call.engine.settings.character_limit):
        raise Refusal(
            f"The migration has {len(text):,} characters and a reply at most {limit:,}; a part of it "
            "would not be safe to run. Use format=summary, or in a shell: "
            f"CHARACTER_LIMIT={len(text)} kingbase-mcp-server call kb_diff source=... target=... format=sql"
        )
    return text


def _script(source: _Side, target: _Side, rows: list[str]) -> str:
    found = compare(source.definitions, target.definitions)
    steps = migration(found, target.definitions, target.engine.syntax)
    return "\n".join([*map(comment, rows), *(steps or [comment("No differences.")])])


def _summary(source: _Side, target: _Side, rows: list[str]) -> str:
    found = compare(source.definitions, target.definitions)
    lines = describe_differences(found, target.definitions.schema)
    opening = f"{len(lines):,} differences ({LEGEND})" if lines else "No differences in the definitions."
    return "\n".join([opening, *found.notes, *rows, *lines])


async def _read_side(call: Call, typed: str) -> _Side:
    """A schema comes before a snapshot of the same name."""
    database, _, schema = typed.rpartition(":")
    engine = call.engine_of(database) if database in call.databases else call.engine
    try:
        exact = await engine.catalog.exact_schema((schema if database in call.databases else typed) or '""')
    except Unavailable:
        raise
    except Failure as no_schema:
        return await _read_snapshot(call, typed, no_schema)
    return _Side(engine, await engine.schema_reader.schema(exact))


async def _read_snapshot(call: Call, name: str, no_schema: Failure) -> _Side:
    try:
        state = call.state.state_path
        path, known = snapshots.snapshot_path(state, name), snapshots.snapshot_names(state)
    except OSError:
        raise no_schema from None
    if not path or name not in known:
        choices = f"Databases: {', '.join(call.databases)}. Snapshots: {', '.join(known[-20:]) or 'none'}."
        raise Failure(f"{no_schema} A side is schema, database:schema or a snapshot's name. {choices}")
    snapshot = await asyncio.to_thread(snapshots.load, path)
    engine = call.engine_of(snapshot.database) if snapshot.database in call.databases else call.engine
    return _Side(engine, await engine.schema_reader.visible_part(snapshot.definitions), is_snapshot=True)


async def _data_lines(call: Call, source: _Side, target: _Side) -> AsyncIterator[str]:
    """For the tables that both have, over the columns that both have."""
    only_counts = source.definitions.is_sqlite != target.definitions.is_sqlite
    any_case = source.definitions.is_sqlite or target.definitions.is_sqlite
    any_case |= source.engine.syntax.folds_to_upper != target.engine.syntax.folds_to_upper
    ours, theirs = (_tables(side.definitions, any_case) for side in (source, target))
    equal = total = 0
    for name in sorted(ours.keys() & theirs.keys()):
        shared = [] if only_counts else sorted(ours[name][1].keys() & theirs[name][1].keys())
        for side, (table, _) in ((source, ours[name]), (target, theirs[name])):
            call.relations.add(show_relation((table.schema, table.name), side.engine.syntax))
        try:
            one, other = [
                await checksum(side.engine, table, [columns[column] for column in shared])
                for side, (table, columns) in ((source, ours[name]), (target, theirs[name]))
            ]
        except Unavailable:
            raise
        except Failure as failure:
            yield f"Not compared: the rows of {name} ({failure})"
            continue
        if one == other:
            equal, total = equal + 1, total + one.rows
        else:
            digests = f"; checksums {one.digest} and {other.digest}" if shared else ""
            yield f"Rows of {name} differ: {one.rows:,} in source, {other.rows:,} in target{digests}"
    yield f"Equal {'row counts' if only_counts else 'rows and checksums'}: {equal:,} tables, {total:,} rows."


def _tables(found: Definitions, any_case: bool) -> dict[str, tuple[Key, dict[str, SchemaObject]]]:
    fold = str.lower if any_case else str
    parts = parts_by_parent(one for one in found.objects if one.kind == "column")
    return {
        fold(one.key.name): (one.key, {fold(column.key.name): column for column in parts.get(one.key, ())})
        for one in found.objects
        if one.kind == "table"
    }
