"""The `parameters` of a declared statement, as types that check a caller's values."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, WithJsonSchema

from kingbase_mcp.declared.file import ParameterTable, Table
from kingbase_mcp.declared.mistakes import Mistake, read_table, under
from kingbase_mcp.declared.schema import Json, Parameter
from kingbase_mcp.engines.params import read_json
from kingbase_mcp.tools.base import MAX_PARAMS, SqlText


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _date(value: Any) -> Any:
    """Left alone, pydantic would take a number for a Unix time."""
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("should be a date like 2030-01-31") from None


def from_json_text(value: Any) -> Any:
    """Some clients send an array as a string."""
    is_array = isinstance(value, str) and value.lstrip().startswith("[")
    return read_json(value) if is_array else value


TYPES: dict[str, Any] = {
    "string": SqlText,
    "integer": Annotated[int, BeforeValidator(_not_boolean)],
    "number": Decimal,
    "boolean": bool,
    "date": Annotated[date, BeforeValidator(_date)],
}
SQL_TYPES = {"string": "text", "integer": "bigint", "number": "numeric", "boolean": "boolean", "date": "date"}


def declared_parameters(tables: Sequence[Table]) -> list[Parameter]:
    parameters = []
    for position, table in enumerate(tables, 1):
        with under("parameters", str(table.get("name") or position)):
            parameters.append(_parameter(read_table(ParameterTable, table)))
    return parameters


def _parameter(table: ParameterTable) -> Parameter:
    kind = table.items if table.type == "array" else table.type
    annotation, sql_type = _scalar(table, kind), SQL_TYPES[kind]
    if table.type == "array":
        sql_type += "[]"
        at_most = AfterValidator(lambda items: _within(items, len(items), 0, MAX_PARAMS, " items"))
        annotation = Annotated[list[annotation], BeforeValidator(from_json_text), at_most]  # type: ignore[valid-type]
    elif "items" in table.model_fields_set:
        raise Mistake('goes with type = "array"', "items")
    default = ... if table.is_required else _value(annotation, table.default, "default")
    return Parameter(table.name, annotation, table.description, default, sql_type)


def _scalar(table: ParameterTable, kind: str) -> Any:
    base = TYPES[kind]
    if table.max_length and kind != "string":
        raise Mistake("is for a string; use maximum", "max_length")
    if (table.minimum, table.maximum) != (None, None) and kind in ("string", "boolean"):
        raise Mistake('minimum and maximum need type = "integer", "number" or "date"')
    low, high = _value(base, table.minimum, "minimum"), _value(base, table.maximum, "maximum")
    if None not in (low, high) and low > high:
        raise Mistake("is above the maximum; swap them", "minimum")
    allowed = [_value(base, item, "enum") for item in table.enum or ()]

    def check(value: Any) -> Any:
        if allowed and value not in allowed:
            raise ValueError(f"should be one of {', '.join(map(str, allowed))}")
        if table.max_length:
            return _within(value, len(value), 0, table.max_length, " characters")
        return _within(value, value, low, high)

    schema: Json = {"type": "string", "format": "date"} if kind == "date" else {"type": kind}
    limits = {"enum": list(map(str, allowed)) or None, "maxLength": table.max_length}
    limits |= {"minimum": low, "maximum": high}
    schema |= {key: limit for key, limit in limits.items() if limit is not None}
    return Annotated[base, AfterValidator(check), WithJsonSchema(schema)]


def _within(value: Any, size: Any, low: Any, high: Any, unit: str = "") -> Any:
    if low is not None and size < low:
        raise ValueError(f"should be at least {low}{unit}")
    if high is not None and size > high:
        raise ValueError(f"should be at most {high}{unit}")
    return value


def _value(annotation: Any, written: Any, key: str) -> Any:
    with under(key):
        return None if written is None else TypeAdapter(annotation).validate_python(written)
