"""Reads NOTES_FILE, in which a team says what its schema does not. Markdown is read into the TOML's shape."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.fields import Group
from kingbase_mcp.settings.sources import read_text
from kingbase_mcp.settings.toml import read_toml

MOST_BYTES = 1_000_000

_NAME = r'(?:"[^"]+"|[^\s."=]+)'
_EQUALITY = re.compile(rf"(?:{_NAME}\.)*({_NAME})\s*=\s*((?:{_NAME}\.)?{_NAME})\.({_NAME})")
_HEADING = re.compile(r" {0,3}(#{1,6})\s(.*)")
_BULLET = re.compile(r"\s*[-*+]\s([^:：]+)[:：](.*)")
_TITLED = re.compile(r"(example|dictionary)\s*[:：]\s*(.+)", re.IGNORECASE)
_SEPARATOR = re.compile("[,，、;；]")


class NotedJoin(NamedTuple):
    columns: tuple[str, ...]
    target: str
    target_columns: tuple[str, ...]


def _join(text: Any) -> NotedJoin:
    parts = [_EQUALITY.fullmatch(part.strip()) for part in re.split(r"(?i)\sAND\s", str(text))]
    found = [[name.replace('"', "") for name in part.groups()] for part in parts if part]
    if len(found) < len(parts) or len({target for _, target, _ in found}) > 1:
        raise ValueError("should be like `buyer = customer.id`, with this table's column first")
    columns, targets, target_columns = zip(*found, strict=True)
    return NotedJoin(columns, targets[0], target_columns)


def _listed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in _SEPARATOR.split(value) if item.strip()]


def _codes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [item.partition("=") for item in _listed(value)]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("should be like `0 = open, 1 = closed`")
    return {code.strip(): label.strip() for code, _, label in pairs}


Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
AboutOnly = BeforeValidator(lambda value: {"about": value} if isinstance(value, str) else value)


class ColumnNote(Group):
    about: str = ""
    synonyms: Words = ()
    codes: Annotated[dict[str, str], BeforeValidator(_codes)] = Field(default_factory=dict)
    dictionary: str = ""
    """The type under which the dictionary table has its codes."""


class TableNote(Group):
    about: str = ""
    synonyms: Words = ()
    filter: str = ""
    joins: tuple[Annotated[NotedJoin, BeforeValidator(_join)], ...] = ()
    columns: dict[str, Annotated[ColumnNote, AboutOnly]] = Field(default_factory=dict)


class Dictionary(Group):
    """A table of codes, and its three columns."""

    table: str
    type: str
    code: str
    label: str
    filter: str = ""


class Example(Group):
    question: str
    sql: str


class Notes(Group):
    version: Literal[1] = 1
    tables: dict[str, Annotated[TableNote, AboutOnly]] = Field(default_factory=dict)
    dictionary: Dictionary | None = None
    examples: tuple[Example, ...] = ()


def read_notes(path: Path) -> Notes:
    """The same object for as long as the file is unchanged."""
    try:
        status = path.stat()
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    if status.st_size > MOST_BYTES:
        raise SettingsError(f"{path} has {status.st_size:,} bytes, and the limit is {MOST_BYTES:,}")
    return _read(path, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=64)
def _read(path: Path, _version: object) -> Notes:
    is_markdown = path.suffix.lower() in (".md", ".markdown")
    try:
        return Notes.model_validate(_from_markdown(read_text(path), path) if is_markdown else read_toml(path))
    except ValidationError as error:
        problem = error.errors()[0]
        message = "is not a known key" if problem["type"] == "extra_forbidden" else problem["msg"]
        place = ".".join(map(str, problem["loc"]))
        raise SettingsError(f"{path}: {place}: {message.removeprefix('Value error, ')}") from None


def _from_markdown(text: str, path: Path) -> dict[str, Any]:
    notes: dict[str, Any] = {"tables": {}, "examples": []}
    section: dict[str, Any] = {}
    entry, in_code = section, False
    # Text that is copied from a web page has no-break spaces, which SQL does not take for spaces.
    for line in text.replace("\xa0", " ").split("\n"):
        if line.lstrip().startswith(("```", "~~~")):
            in_code = not in_code
        elif in_code:
            _append(entry, "sql" if "question" in entry else "about", line.rstrip(), "\n")
        elif heading := _HEADING.fullmatch(line):
            level, title = len(heading[1]), _plain(heading[2].rstrip("# \t"))
            if level <= 2 or _TITLED.fullmatch(title):
                entry = section = _section(notes, title) if level > 1 else {}
            elif "columns" in section:
                entry = section["columns"].setdefault(title.rpartition(".")[2], {})
        elif (bullet := _BULLET.fullmatch(line)) and "question" not in entry:
            _add_bullet(entry, _plain(bullet[1]), bullet[2].strip())
        elif line.strip() and not entry.keys() & {"question", "table"}:
            _append(entry, "about", line.strip(), " ")
    if in_code:
        raise SettingsError(f"{path}: a code block is not closed; end it with ```")
    if not (notes["tables"] or notes["examples"] or "dictionary" in notes):
        raise SettingsError(f"{path} has no notes; start each table's with a heading like `## orders`")
    return notes


def _section(notes: dict[str, Any], title: str) -> dict[str, Any]:
    section: dict[str, Any]
    if not (titled := _TITLED.fullmatch(title)):
        section = notes["tables"].setdefault(title, {"columns": {}, "joins": []})
    elif titled[1].lower() == "example":
        notes["examples"].append(section := {"question": titled[2]})
    else:
        section = notes["dictionary"] = {"table": titled[2]}
    return section


def _add_bullet(entry: dict[str, Any], name: str, value: str) -> None:
    """Under a table, a name that is no key is a column's. Under a column, it is more prose."""
    key, is_table = name.lower(), "columns" in entry
    keys = ("synonyms", "filter") if is_table else ("synonyms", "codes", "dictionary")
    if is_table and key in ("join", "joins"):
        entry["joins"].append(_plain(value))
    elif key == "filter" and key in entry:
        entry[key] = f"({entry[key]}) AND ({_plain(value)})"
    elif "table" in entry or key in keys:
        _append(entry, key, _plain(value), ", ")
    elif is_table:
        _append(entry["columns"].setdefault(name, {}), "about", value, " ")
    else:
        _append(entry, "about", f"{name}: {value}", " ")


def _append(entry: dict[str, Any], key: str, text: str, separator: str) -> None:
    entry[key] = entry[key] + separator + text if key in entry else text


def _plain(text: str) -> str:
    return text.replace("`", "").replace("**", "").strip()
