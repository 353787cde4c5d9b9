"""Row counts and checksums, read like any caller's query.

A checksum is the sum of a hash of each row, so the order of the rows does not matter.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from kingbase_mcp.engines.base import Checked, Engine
from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.objects import Key, SchemaObject
from kingbase_mcp.model.result import Budget, Row
from kingbase_mcp.sql.quoting import quote_name

# The text of these types depends on a session's settings or on the server's version.
_STEADY_FORMS = {
    "with time zone": "{} AT TIME ZONE 'UTC'",
    "double precision": "encode(float8send({}), 'hex')",
    "real": "encode(float4send({}), 'hex')",
    "bytea": "md5({})",
    "money": "CAST({} AS numeric)",
    "interval": "round(CAST(extract(epoch FROM {}) AS numeric), 6)",
}
# IvorySQL's oracle mode keeps the standard names for its own types.
_STEADY_FORMS |= {
    f"pg_catalog.{own}": _STEADY_FORMS[standard]
    for own, standard in {
        "timestamptz": "with time zone",
        "float8": "double precision",
        "float4": "real",
        "interval": "interval",
    }.items()
}


class Checksum(NamedTuple):
    rows: int
    digest: str


async def checksum(engine: Engine, table: Key, columns: Sequence[SchemaObject]) -> Checksum:
    """With no columns, it only counts."""
    source = f"{quote_name(table.schema, engine.syntax)}.{quote_name(table.name, engine.syntax)}"
    if columns and engine.syntax.family == "sqlite":
        return await _summed_here(engine, source, columns)
    total = "0"
    if columns:
        values = ", ".join(_steady(quote_name(c.key.name, engine.syntax), c.get("type")) for c in columns)
        digest = f"md5(convert_to(CAST(ROW({values}) AS text), 'UTF8'))"
        total = f"sum(CAST(CAST(concat('x', substr({digest}, 1, 15)) AS bit(60)) AS int8))"
    checked = await _unmasked(engine, f"SELECT count(*), {total} FROM {source}")
    result = await engine.query(checked, Budget(1, 1000))
    rows, digest_sum = result.rows[0]
    return _checksum(int(rows or 0), int(digest_sum or 0))


async def _unmasked(engine: Engine, sql: str) -> Checked:
    """Different values may have equal masks."""
    checked = await engine.check(sql)
    if checked.notes:
        raise Refusal("the data policy masks some of its columns")
    return checked


def _steady(column: str, type_name: str) -> str:
    forms = (form for ending, form in _STEADY_FORMS.items() if f" {type_name}".endswith(f" {ending}"))
    return next(forms, "{}").format(column)


async def _summed_here(engine: Engine, source: str, columns: Sequence[SchemaObject]) -> Checksum:
    """SQLite has no hash function, and runs in this process anyway."""
    count = total = 0

    def add(_: object, rows: Sequence[Row]) -> None:
        nonlocal count, total
        count += len(rows)
        total += sum(int.from_bytes(hashlib.sha256(ascii(tuple(row)).encode()).digest()[:8]) for row in rows)

    names = [quote_name(column.key.name, engine.syntax) for column in columns]
    types = " || ".join(f"substr(typeof({name}), 1, 1)" for name in names[:500])
    await engine.stream(await _unmasked(engine, f"SELECT {', '.join(names)}, {types} FROM {source}"), add)
    return _checksum(count, total)


def _checksum(rows: int, total: int) -> Checksum:
    return Checksum(rows, f"{total % 2**60:015x}")
