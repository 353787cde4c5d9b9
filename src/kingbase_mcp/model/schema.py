"""What a catalog says about a database's objects, in the same shape for every engine.

Nothing here is shortened for display; `render` does that. Credentials are masked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kingbase_mcp.model.result import Result

BODY_CHARACTERS = 20_000


class Name(NamedTuple):
    """Spelled as in the catalog, without quotes. With no schema, it is looked up along the search path."""

    schema: str | None
    name: str


@dataclass(slots=True)
class Column:
    name: str
    type: str
    """In full: `character varying(40)`."""
    not_null: bool = False
    default: str | None = None
    identity: Literal["always", "by default", "rowid", "autoincrement"] | None = None
    """How the database numbers the rows in it. The last two are SQLite's."""
    generated: str | None = None
    """The expression that computes it."""
    stored: bool = False
    """A generated value is kept, and not computed at each read."""
    collation: str | None = None
    """As SQL spells it; None for that of the type."""
    labels: Sequence[str] = ()
    """An enum's values."""
    comment: str | None = None
    readable: bool = True
    """The account may select it."""
    mask: str | None = None
    """What the caller's data policy puts in place of its values."""


@dataclass(slots=True)
class Constraint:
    name: str
    kind: Literal["primary key", "unique", "foreign key", "check", "exclusion", "not null"]
    """A `not null` is listed only while older rows may break it."""
    columns: Sequence[str]
    definition: str
    """As in DDL: `FOREIGN KEY (artist_id) REFERENCES artist(id) ON DELETE CASCADE`."""


@dataclass(slots=True)
class Index:
    name: str
    definition: str | None
    """The CREATE INDEX statement. SQLite has none for the index behind a key."""
    unique: bool = False
    valid: bool = True
    columns: Sequence[str] = ()
    """Given only where there is no definition."""


class Trigger(NamedTuple):
    name: str
    definition: str
    """The CREATE TRIGGER statement."""
    state: Literal["enabled", "disabled", "replica", "always"] = "enabled"


class RowPolicy(NamedTuple):
    name: str
    command: Literal["ALL", "SELECT", "INSERT", "UPDATE", "DELETE"]
    roles: Sequence[str]
    """Empty for PUBLIC."""
    using: str | None
    check: str | None
    restrictive: bool


class Domain(NamedTuple):
    name: str
    base_type: str
    constraints: Sequence[str]


class Children(NamedTuple):
    """A table's partitions or child tables. There may be thousands, and each can be described by itself."""

    total: int
    first: str
    last: str


class Referrer(NamedTuple):
    table: Name
    columns: Sequence[str]


@dataclass(slots=True)
class Table:
    """Any relation."""

    schema: str
    name: str
    kind: str
    """`table`, `view`, `materialized view`, `foreign table`, `partitioned table` and so on."""
    estimated_rows: int | None = None
    comment: str | None = None
    columns: list[Column] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    referrers: list[Referrer] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    domains: list[Domain] = field(default_factory=list)
    """Those that its columns have as their types."""
    row_security: Literal["off", "on", "forced"] = "off"
    policies: list[RowPolicy] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)
    """What it inherits from or is a partition of, in order, as SQL spells the names."""
    partition_bound: str | None = None
    """`FOR VALUES IN (1, 2)`, if it is a partition."""
    partition_key: str | None = None
    """`LIST (region)`, if it is partitioned."""
    children: Children | None = None
    unlogged: bool = False
    options: Sequence[str] = ()
    """`fillfactor=70`, `security_barrier=true`; on SQLite, `STRICT` and `WITHOUT ROWID`."""
    module: str | None = None
    """What follows USING in a virtual table."""
    source: str | None = None
    """The CREATE statement, where the database keeps it."""
    problems: list[str] = field(default_factory=list)
    """Why a part of it could not be read."""
    definition: str | None = None
    """A view's query."""
    row_order: Sequence[str] = ()
    """Column names, real or hidden, that put the rows in a stable order; none if there are no such."""


@dataclass(slots=True)
class Routine:
    schema: str
    name: str
    source: str
    """The whole definition, signature first."""
    comment: str | None = None


@dataclass(slots=True)
class Statistics:
    schema: str
    name: str
    facts: dict[str, str]
    """Sizes, row counts and maintenance times, by label."""
    columns: Result
    """column, nulls, distinct, common, min, max."""
    basis: str
    """Where the column figures come from, or why there are none."""


class ForeignKey(NamedTuple):
    columns: Sequence[str]
    target: Name
    target_columns: Sequence[str]


@dataclass(slots=True, eq=False)
class Item:
    """A relation or a routine. `columns`, `types` and `remarks` go by position."""

    schema: str
    name: str
    kind: str = "table"
    comment: str | None = None
    columns: Sequence[str] = ()
    types: Sequence[str] = ()
    remarks: Sequence[str | None] = ()
    """The columns' comments."""
    primary_key: Sequence[str] = ()
    foreign_keys: Sequence[ForeignKey] = ()
    arguments: str | None = None
    """A routine's, as in its signature. A relation has None."""
    body: str = ""
    """The first BODY_CHARACTERS of a routine's source."""


class Inventory(NamedTuple):
    items: Sequence[Item]
    withheld: int = 0
    """How many relations were left out because the account may not read them."""


class ValueMatch(NamedTuple):
    """A column that is known to hold a value, which is spelled as it is stored."""

    table: Name
    column: str
    value: str


class CatalogStamp(NamedTuple):
    """What is worth asking afresh at every search. Each stamp changes when what it covers does."""

    estimated_rows: dict[Name, int]
    outline: object
    """Covers at least which items there are."""
    details: object
    """Covers the whole inventory; None unless it was asked for."""
