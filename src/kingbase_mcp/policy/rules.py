"""Reads POLICY_FILE. docs/policy.md describes the format."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, Field, ValidationError

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.fields import Group
from kingbase_mcp.settings.toml import read_toml

FORMAT = 1
MOST_BYTES = 1_000_000

Mask = Literal["pseudonym", "phone", "id_card", "card", "email", "name", "full", "null"]
Treatment = Mask | Literal["hide"]
MASKS: tuple[Mask, ...] = get_args(Mask)

_PART = r'"(?:[^"]|"")+"|[^\s".:](?:[^".:]*[^\s".:])?'
_RULE = re.compile(rf"(?:([\w*-]+):)?({_PART})\.({_PART})(?:\.({_PART}))?")


class Rule(NamedTuple):
    text: str
    """As the file has it."""
    treatment: Treatment
    database: str
    schema: str
    table: str
    column: str | None
    """None for a whole table."""

    def covers(self, schema: str, table: str, column: str | None = None) -> bool:
        if self.column is None or column is None:
            fits = self.column is column
        else:
            fits = matches(self.column, column)
        return fits and matches(self.table, table) and matches(self.schema, schema)


@dataclass(frozen=True)
class Policy:
    name: str
    rules: tuple[Rule, ...] = ()
    role: str | None = None
    settings: tuple[tuple[str, str], ...] = ()

    def on(self, database: str) -> Self:
        """Without the rules that are tied to other databases."""
        return replace(self, rules=tuple(rule for rule in self.rules if matches(rule.database, database)))

    def hides(self, schema: str, table: str) -> bool:
        return any(rule.covers(schema, table) for rule in self.rules)

    def treatment(self, schema: str, table: str, column: str) -> Treatment | None:
        return strictest({rule.treatment for rule in self.rules if rule.covers(schema, table, column)})


def strictest(treatments: set[Treatment]) -> Treatment | None:
    """Two partial masks show different parts, so only a full one keeps to both."""
    if len(treatments) < 2:
        return next(iter(treatments), None)
    return "hide" if "hide" in treatments else "null" if "null" in treatments else "full"


def matches(pattern: str, name: str) -> bool:
    """In any letter case, so that a rule cannot miss its table by that."""
    first, *rest = pattern.casefold().split("*")
    name = name.casefold()
    if not rest:
        return name == first
    if not name.startswith(first):
        return False
    at = len(first)
    for piece in rest[:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name[at:].endswith(rest[-1])


def rule_name(*parts: str) -> str:
    """How a rule writes this table or column."""
    return ".".join(
        part if re.fullmatch(r"[\w$#-]+", part) else '"' + part.replace('"', '""') + '"' for part in parts
    )


def parse_rule(text: str, treatment: Treatment) -> Rule:
    """Raises ValueError."""
    match = _RULE.fullmatch(text)
    if not match or not text.isprintable() or (treatment != "hide" and not match[4]):
        form = "schema.table.column" if treatment != "hide" else "schema.table or schema.table.column"
        raise ValueError(f"{text[:100]!r} should be {form}, where * stands for any text")
    schema, table, column = (
        part[1:-1].replace('""', '"') if part.startswith('"') else part for part in match.groups("")[1:]
    )
    return Rule(text, treatment, match[1] or "*", schema, table, column or None)


def _custom_setting(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", name, re.ASCII):
        raise ValueError('should be a name of your own with a dot, in quotes, such as "app.branch"')
    return name.lower()


Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Entry(Group):
    hide: list[str] = Field(default_factory=list)
    mask: dict[str, Mask] = Field(default_factory=dict)
    role: Annotated[Text, Field(min_length=1)] | None = None
    settings: dict[Annotated[str, AfterValidator(_custom_setting)], Text] = Field(default_factory=dict)


def read_policies(path: Path) -> dict[str, Policy]:
    """Raises SettingsError."""
    try:
        if path.is_file() and path.stat().st_size > MOST_BYTES:
            raise ValueError(f"the limit is {MOST_BYTES:,} bytes; cover more with each rule by using *")
        return _parse(read_toml(path))
    except SettingsError as error:
        raise SettingsError(f"POLICY_FILE: {error}") from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"POLICY_FILE: {path}: {error}") from None


def _parse(document: dict[str, Any]) -> dict[str, Policy]:
    if str(document.pop("version", FORMAT)) != str(FORMAT):
        raise ValueError(f"this release reads only version = {FORMAT}")
    entries = document.pop("policies", None)
    if document:
        raise ValueError(f"{next(iter(document))}: unknown here; rules go under [policies.NAME]")
    if not (entries and isinstance(entries, dict) and all(isinstance(e, dict) for e in entries.values())):
        raise ValueError("write a [policies.NAME] table for each policy, such as [policies.default]")
    return {name: _policy(name, entry) for name, entry in entries.items()}


def _policy(name: str, written: dict[str, Any]) -> Policy:
    try:
        entry = _Entry.model_validate(written)
        rules = [parse_rule(text, "hide") for text in entry.hide]
        rules += [parse_rule(text, mask) for text, mask in entry.mask.items()]
        if entry.role == "none":
            raise ValueError("the role `none` means the account itself; leave the key out for that")
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(key) for key in problem["loc"] if key != "[key]")
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "extra_forbidden":
            message = "unknown; a policy takes hide, mask, role and settings"
        elif isinstance(problem["input"], dict) and len(problem["loc"]) > 1:
            message = "put a name that has dots in double quotes"
        raise ValueError(f"policies.{name}.{place}: {message}") from None
    except ValueError as error:
        raise ValueError(f"policies.{name}: {error}") from None
    return Policy(name, tuple(rules), entry.role, tuple(entry.settings.items()))
