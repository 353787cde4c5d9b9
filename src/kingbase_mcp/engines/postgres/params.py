"""The types of a statement's placeholders and columns, which are looked up only where they are needed.

JSON values are turned into what their placeholders' types read: an array for `= ANY($1)`, 5 for 5.0.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

from kingbase_mcp.engines.postgres.database import Postgres, PostgresChecked, Query, caller_settings
from kingbase_mcp.engines.postgres.wire.protocol import Columns, Step, TypeId, param_text
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.model.params import Param, json_text, read_json
from kingbase_mcp.model.result import UNKNOWN_TYPE, ColumnType, Row, TypedColumns, TypeKind

_PLACEHOLDER_TYPES = """
SELECT t.typcategory, lower(coalesce(e.typname, b.typname, t.typname))
FROM unnest(CAST($1 AS _oid)) WITH ORDINALITY AS wanted(id, place) JOIN pg_type t ON t.oid = id
LEFT JOIN pg_type b ON b.oid = t.typbasetype LEFT JOIN pg_type e ON e.oid = coalesce(b.typelem, t.typelem)
ORDER BY place
"""
_COLUMN_TYPES = """
SELECT id, modifier, format_type(id, modifier), lower(t.typname), t.typcategory
FROM unnest(CAST($1 AS _oid), CAST($2 AS _int4)) AS wanted(id, modifier) JOIN pg_type t ON t.oid = id
"""
_ARRAY = "A"
_KIND_BY_CATEGORY: dict[str, TypeKind] = {"B": "boolean", "S": "text", "E": "text", "D": "timestamp"}
_KIND_BY_NAME: dict[str, TypeKind] = {
    **dict.fromkeys(("tinyint", "int2", "int4", "int8", "oid"), "integer"),
    **dict.fromkeys(("numeric", "float4", "float8", "number", "binary_float", "binary_double"), "number"),
    **dict.fromkeys(("time", "timetz"), "time"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    **dict.fromkeys(("bytea", "blob"), "binary"),
    "date": "date",
}


async def column_types(database: Postgres, columns: Sequence[str]) -> dict[TypeId, ColumnType]:
    if not isinstance(columns, Columns):
        return {}
    oids, modifiers = [oid for oid, _ in columns.type_ids], [modifier for _, modifier in columns.type_ids]
    (rows,) = await database.fetch(Query(_COLUMN_TYPES, [oids, modifiers]))
    dates_have_times = (await database.dialect()).syntax.family == "oracle"
    types = {}
    for oid, modifier, spelled, name, category in (map(str, row) for row in rows):
        kind = _KIND_BY_NAME.get(name) or _KIND_BY_CATEGORY.get(category, "other")
        if kind == "date" and dates_have_times:
            kind = "timestamp"
        types[int(oid), int(modifier)] = ColumnType(spelled, kind)
    return types


def with_types(columns: Sequence[str], types: dict[TypeId, ColumnType]) -> TypedColumns:
    if not isinstance(columns, Columns):
        return TypedColumns(columns, [UNKNOWN_TYPE] * len(columns))
    return TypedColumns(columns, [types.get(type_id, UNKNOWN_TYPE) for type_id in columns.type_ids])


async def fit_params(database: Postgres, checked: PostgresChecked) -> PostgresChecked:
    """The database is asked for the types only if a value could be meant in two ways."""
    if not any(map(_depends_on_type, checked.params)):
        return checked
    with suppress(DatabaseError):  # Running the statement will say what is wrong with it.
        types = await _placeholder_types(database, checked)
        if len(types) == len(checked.params):
            return replace(checked, params=tuple(map(_fitted, checked.params, types)))
    return checked


async def _placeholder_types(database: Postgres, checked: PostgresChecked) -> list[Row]:
    """Remembered for a few seconds, so that a statement which is run often takes one round trip."""
    sql = checked.single().text
    key = sha256(ascii((sql, checked.path, checked.catalogs_last)).encode()).digest()
    if known := database.placeholder_types.get(key):
        return known
    preamble = caller_settings(await database.dialect(), checked)
    (described,) = await database.read(preamble, [Step(sql, describes_only=True)])
    (types,) = await database.fetch(Query(_PLACEHOLDER_TYPES, [[oid for (oid,) in described.rows]]))
    return database.placeholder_types.put(key, types)


def _depends_on_type(value: Param) -> bool:
    return (
        value.lstrip()[:1] == "["
        if isinstance(value, str)
        else isinstance(value, float) and value.is_integer()
    )


def _fitted(value: Param, kind: Sequence[str | None]) -> Param:
    category, name = kind
    if category == _ARRAY and isinstance(value, str) and _depends_on_type(value):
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
