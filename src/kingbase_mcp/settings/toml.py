"""Reads the operator's TOML files, with advice on the usual mistakes."""

import re
import tomllib
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import Any

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.sources import read_text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}. {_syntax_advice(str(error), text)}") from None


def _syntax_advice(error: str, text: str) -> str:
    if place := re.search(r"line (\d+), column (\d+)", error):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            name = unicodedata.name(found, "special character").lower()
            return f"That is a {name}; quotes, and all that is outside them, should be ASCII."
    if "Unescaped" in error or "hex value" in error:
        return "Put text that holds a backslash in 'single quotes'."
    if "twice" in error or "overwrite" in error:
        return "Each heading, and each key under it, may be there once."
    return """Write [a.heading] or key = "value"; text of several lines goes between ''' and '''."""
