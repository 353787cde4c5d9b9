"""The values of placeholders. An array or an object travels as JSON text, with every digit of its numbers."""

import json
from decimal import Decimal
from typing import Any


def read_json(text: str) -> Any:
    """A number that a float would spell differently stays a Decimal."""
    return json.loads(text, parse_float=_number)


def json_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(json_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{json_text(key)}:{json_text(item)}" for key, item in value.items()) + "}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def _number(digits: str) -> float | Decimal:
    return float(digits) if repr(float(digits)) == digits else Decimal(digits)
