"""What a catalog says about a database's objects, in the same shape for every engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kingbase_mcp.model.result import Result


class Name(NamedTuple):
    """Spelled as in the catalog, without quotes. With no schema, it is looked up along the search path."""

    schema: str | None
    name: str


@dataclass(slots=True)
class Column:
    name: str
    type: str
    not_null: bool = False
    default: str | None = None
    generated: str | None = None
    """How the database fills it in: `identity always`, `serial`, `generated (a + b)`."""
    labels: Sequence[str] = ()
    """An enum's values."""
    comment: str | None = None
    readable: bool = True
    """The account may select it."""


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
    definition: str
    """The DDL after the table's name, without the usual method: `(a, b) WHERE c`, `gin (tags)`."""
    unique: bool = False
    valid: bool = True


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
    notes: list[str] = field(default_factory=list)
    """One line each on triggers, policies, partitioning and the like."""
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


BODY_CHARACTERS = 20_000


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


class CatalogStamp(NamedTuple):
    """What is worth asking afresh at every search. Each stamp changes when what it covers does."""

    estimated_rows: dict[Name, int]
    outline: object
    """Covers at least which items there are."""
    details: object
    """Covers the whole inventory; None unless it was asked for."""
