"""Declared parameters as a tool's arguments: types that check a caller's values, and a plain schema."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PydanticUserError,
    TypeAdapter,
    WithJsonSchema,
    create_model,
)
from pydantic_core import to_json

from kingbase_mcp.declared.file import ConfigError, ParameterTable, TomlTable, check_name, read_table, under
from kingbase_mcp.model.params import read_json
from kingbase_mcp.tools.base import MAX_PARAMS, Arguments, SqlText

Json = dict[str, Any]
SCALARS = ("string", "integer", "number", "boolean")
LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "over {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "under {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "pattern": "matches {}",
}
SQL_TYPES = {"string": "text", "integer": "bigint", "number": "numeric", "boolean": "boolean", "date": "date"}


class Parameter(NamedTuple):
    name: str
    annotation: Any
    description: str = ""
    default: Any = ...
    sql_type: str = "text"


CONFIRMED = Parameter("confirmed", bool, "User approved the preview", False)


def arguments_model(parameters: Sequence[Parameter]) -> type[Arguments]:
    fields: Json = {}
    for at, parameter in enumerate(parameters):
        with under(parameter.name):
            check_name(parameter.name)
            if any(parameter.name == other.name for other in parameters[:at]):
                raise ConfigError("this name is taken; choose another")
            schema = _schema(parameter)
        annotation = Annotated[parameter.annotation, WithJsonSchema(schema)]  # type: ignore[name-defined]
        if schema["type"] == "integer":
            annotation = Annotated[annotation, BeforeValidator(_from_digits)]  # type: ignore[misc]
        # By an alias, since names such as `schema` and `json` mean something to pydantic.
        field = Field(parameter.default, alias=parameter.name, description=schema.get("description"))
        fields[f"parameter_{at}"] = annotation, field
    return create_model("DeclaredArguments", __base__=Arguments, **fields)


def values_of(arguments: Arguments) -> Json:
    """By the parameters' names, in their order."""
    return {
        field.alias or key: getattr(arguments, key) for key, field in type(arguments).model_fields.items()
    }


def _from_digits(value: Any) -> Any:
    """Some clients send a number as a string, which pydantic would not take for a Literal."""
    return int(value) if isinstance(value, str) and value.removeprefix("-").isdecimal() else value


def _schema(parameter: Parameter) -> Json:
    try:
        full = TypeAdapter(parameter.annotation).json_schema()
    except PydanticUserError:
        full = {}
    plain, notes = _plain(full, full.get("$defs", {}))
    if parameter.default not in (..., None) and parameter is not CONFIRMED:
        notes.append(f"default {_shown(parameter.default)}")
    text = parameter.description or full.get("description", "")
    description = f"{text} ({', '.join(notes)})" if text and notes else text or ", ".join(notes)
    return plain | ({"description": description} if description else {})


def _plain(schema: Json, definitions: Json, is_item: bool = False) -> tuple[Json, list[str]]:
    """What every client accepts of a schema, and in words what that leaves out."""
    choices = [choice for choice in schema.get("anyOf", [{}]) if choice.get("type") != "null"]
    schema = choices[0] | schema
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    plain: Json = {"type": schema.get("type")}
    notes: list[str] = []
    if plain["type"] == "array" and not is_item:
        plain["items"], notes = _plain(schema.get("items", {}), definitions, is_item=True)
    elif plain["type"] not in SCALARS:
        raise ConfigError(
            "its type should be str, int, float, bool, Decimal, date, a Literal or a list of those"
        )
    if form := schema.get("format"):
        notes.append("YYYY-MM-DD" if form == "date" else form)
    if allowed := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        if plain["type"] == "string":
            plain["enum"] = allowed
        else:  # Gemini takes an enum of strings only.
            notes.append(f"one of {' '.join(map(_shown, allowed))}")
    return plain, notes + [words.format(schema[key]) for key, words in LIMITS.items() if key in schema]


def _shown(value: Any) -> str:
    return to_json(value, fallback=str).decode().strip('"') or '""'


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


def declared_parameters(tables: Sequence[TomlTable]) -> list[Parameter]:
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
        raise ConfigError('goes with type = "array"', "items")
    default = ... if table.is_required else _value(annotation, table.default, "default")
    return Parameter(table.name, annotation, table.description, default, sql_type)


def _scalar(table: ParameterTable, kind: str) -> Any:
    base = TYPES[kind]
    if table.max_length and kind != "string":
        raise ConfigError("is for a string; use maximum", "max_length")
    if (table.minimum, table.maximum) != (None, None) and kind in ("string", "boolean"):
        raise ConfigError('minimum and maximum need type = "integer", "number" or "date"')
    low, high = _value(base, table.minimum, "minimum"), _value(base, table.maximum, "maximum")
    if None not in (low, high) and low > high:
        raise ConfigError("is above the maximum; swap them", "minimum")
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
