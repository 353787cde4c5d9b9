"""A tool's arguments: as a schema that every client accepts, and checked as clients really send them."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from kingbase_mcp.errors import Failure
from kingbase_mcp.tools.base import Arguments

SHOWN = ("type", "enum", "items", "description")
"""Gemini, OpenAI and VS Code each reject something richer, and bounds are not worth their tokens."""
MOST_PROBLEMS = 5
MOST_UNKNOWN = 100
FILLERS: tuple[object, ...] = ("", 0, [], {})
"""What clients put into an optional argument that they have no value for."""
CLIENT_NOISE = {"toolCallId", "tool_call_id", "sessionId", "chatInput", "random_string", "_meta"}
LIKENESS = 0.7


@cache
def input_schema(model: type[Arguments]) -> dict[str, Any]:
    full = model.model_json_schema()
    properties = {}
    for name, declared in full["properties"].items():
        merged = declared.get("anyOf", [{}])[0] | declared
        properties[name] = {key: merged[key] for key in SHOWN if key in merged}
    required = {"required": full["required"]} if "required" in full else {}
    return {"type": "object", "properties": properties} | required


def without_unknown(
    given: Mapping[str, Any], known: Collection[str], writes: bool
) -> tuple[dict[str, Any], list[str]]:
    """The tool's own arguments, and the names of the others, if it is safe to ignore those."""
    own = {name: value for name, value in given.items() if name in known and value is not None}
    unknown = [name for name, value in given.items() if name not in known and value is not None]
    if len(unknown) > MOST_UNKNOWN:
        raise _bad([f"{len(unknown):,} are unknown, and the limit is {MOST_UNKNOWN}"])
    if refused := [
        f"{name[:100]}: no such argument (this tool takes {', '.join(known) or 'none'})"
        for name in unknown
        if not _is_noise(name, given[name]) and (writes or any(_resembles(name, real) for real in known))
    ]:
        raise _bad(refused)
    return own, unknown


def validate(model: type[Arguments], given: Mapping[str, Any]) -> Arguments:
    """Filler counts as unset only where it is no valid value, and so cannot have been meant."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = [
            (str(problem["loc"][0]) if problem["loc"] else "arguments", problem["msg"])
            for problem in error.errors(include_input=False)
        ]
    invalid = {name for name, _ in problems}.difference(input_schema(model).get("required", ()))
    if filled := {name for name in invalid if given.get(name) in FILLERS}:
        return validate(model, {name: value for name, value in given.items() if name not in filled})
    raise _bad([f"{name}: {message.removeprefix('Value error, ')}" for name, message in problems])


def _bad(problems: list[str]) -> Failure:
    return Failure("Bad arguments. " + "; ".join(problems[:MOST_PROBLEMS]) + ".")


def _is_noise(name: str, value: object) -> bool:
    # n8n passes on its chat's action. Any other could be meant for the tool.
    return name in CLIENT_NOISE or (name, value) == ("action", "sendMessage")


def _resembles(typed: str, real: str) -> bool:
    from difflib import SequenceMatcher  # Imported here to keep the start of the server quick.

    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", typed[:100])
    typed, real = (re.sub(r"[\W_]", "", name[:100].lower()) for name in (typed, real))
    return (
        real in map(str.lower, words)
        or (len(typed) > 2 and real.startswith(typed))
        or (real == "database" and typed.startswith("db"))
        or sorted(typed) == sorted(real)
        or SequenceMatcher(None, typed, real).ratio() >= LIKENESS
    )
