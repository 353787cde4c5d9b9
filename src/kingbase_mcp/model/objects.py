"""A schema as a graph of objects, from which DDL, dependents and differences are made.

Whatever can be added or dropped by itself is an object: a column, its default, a partition's attachment.
Credentials are masked.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

ROUTINES = ("function", "procedure", "aggregate")
TABLES = ("table", "foreign table")
VIEWS = ("view", "materialized view")
TYPES = ("type", "domain")


class Key(NamedTuple):
    """Names are spelled as in the catalog, without quotes."""

    kind: str
    schema: str
    table: str
    """The relation or type that it is a part of, if any."""
    name: str
    """A default has its column's name, an attachment its partition's, and an ownership its sequence's."""
    arguments: str = ""
    """A routine's argument types."""


class Grant(NamedTuple):
    role: str
    """Empty for PUBLIC."""
    privilege: str
    grantable: bool


@dataclass(slots=True)
class SchemaObject:
    key: Key
    properties: dict[str, str] = field(default_factory=dict)
    """All that is compared, such as `definition`, `type`, `owner` and `comment`. None is empty."""
    parent: Key | None = None
    """What it is a part of."""
    uses: list[Key] = field(default_factory=list)
    """The tables, columns, types and routines that its definition needs, in any schema."""
    grants: list[Grant] = field(default_factory=list)
    """To others than its owner."""
    hints: dict[str, str] = field(default_factory=dict)
    """What is needed to write its SQL, and makes no difference by itself."""

    @property
    def kind(self) -> str:
        return self.key.kind

    def get(self, name: str) -> str:
        """A property or a hint; empty if it has none."""
        return self.properties.get(name) or self.hints.get(name, "")


@dataclass(slots=True)
class Definitions:
    """A whole schema, or a few objects with their parts. Columns are in their table's order."""

    schema: str
    objects: list[SchemaObject]
    is_sqlite: bool = False
    version: str = ""
    account: str = ""
    """Who owns what is created."""
    roles: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Objects of kinds that are not modelled, such as `operator public.===(integer,integer)`."""


class Dependent(NamedTuple):
    object: SchemaObject
    through: Key | None = None
    """The view or generated column by way of which it depends, unless it does so directly."""
    lines: tuple[tuple[int, str], ...] = ()
    """Where a routine's body has the name. The catalog does not record that, so it may be a namesake."""


def parts_by_parent(objects: Iterable[SchemaObject]) -> dict[Key, list[SchemaObject]]:
    parts: dict[Key, list[SchemaObject]] = {}
    for found in objects:
        if found.parent:
            parts.setdefault(found.parent, []).append(found)
    return parts


def users_by_key(objects: Iterable[SchemaObject]) -> dict[Key, list[SchemaObject]]:
    users: dict[Key, list[SchemaObject]] = {}
    for found in objects:
        for used in found.uses:
            users.setdefault(used, []).append(found)
    return users
