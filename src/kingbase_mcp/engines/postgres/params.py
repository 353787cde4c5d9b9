"""Turns JSON values into what their placeholders' types read: an array for `= ANY($1)`, 5 for 5.0."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kingbase_mcp.engines.postgres.database import Postgres, PostgresChecked, Query, caller_settings
from kingbase_mcp.engines.postgres.wire.protocol import Step, param_text
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.model.params import Param, json_text, read_json

TYPES = """
SELECT t.typcategory, lower(coalesce(e.typname, b.typname, t.typname))
FROM unnest(CAST($1 AS _oid)) WITH ORDINALITY AS wanted(id, place) JOIN pg_type t ON t.oid = id
LEFT JOIN pg_type b ON b.oid = t.typbasetype LEFT JOIN pg_type e ON e.oid = coalesce(b.typelem, t.typelem)
ORDER BY place
"""
ARRAY = "A"


async def fit_params(database: Postgres, checked: PostgresChecked) -> PostgresChecked:
    """The database is asked for the types only if a value could be meant in two ways."""
    if not any(map(_depends_on_type, checked.params)):
        return checked
    preamble = caller_settings(await database.dialect(), checked)
    with suppress(DatabaseError):  # Running the statement will say what is wrong with it.
        (described,) = await database.read(preamble, [Step(checked.single().text, describes_only=True)])
        (types,) = await database.fetch(Query(TYPES, [[oid for (oid,) in described.rows]]))
        if len(types) == len(checked.params):
            return replace(checked, params=tuple(map(_fitted, checked.params, types)))
    return checked


def _depends_on_type(value: Param) -> bool:
    return (
        value.lstrip()[:1] == "["
        if isinstance(value, str)
        else isinstance(value, float) and value.is_integer()
    )


def _fitted(value: Param, kind: Sequence[str | None]) -> Param:
    category, name = kind
    if category == ARRAY and isinstance(value, str) and _depends_on_type(value):
        with suppress(ValueError, RecursionError):  # `[1:2]={a,b}` is an array already.
            return _array(read_json(value), str(name))
    return _scalar(value, str(name))


def _array(items: list[Any], element: str) -> str:
    def literal(item: Any) -> str:
        if item is not None and (element in ("json", "jsonb") or isinstance(item, dict)):
            item = json_text(item)
        return _array(item, element) if isinstance(item, list) else param_text([_scalar(item, element)])[1:-1]

    return "{" + ",".join(map(literal, items)) + "}"


def _scalar(value: Param, type_name: str) -> Param:
    # Past 2**53 a float no longer says which integer was meant.
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value or 0) if is_whole and type_name in ("int2", "int4", "int8") else value
