"""What a CREATE, ALTER or DROP is about, by its words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.tree import Span

ROUTINES = ("FUNCTION", "PROCEDURE", "AGGREGATE", "ROUTINE")
_MODIFIERS = (
    "UNIQUE",
    "UNLOGGED",
    "GLOBAL",
    "LOCAL",
    "TEMP",
    "TEMPORARY",
    "RECURSIVE",
    "CONSTRAINT",
    "VIRTUAL",
)
_LONG_KINDS = (
    *("MATERIALIZED VIEW", "FOREIGN TABLE", "FOREIGN DATA WRAPPER", "EVENT TRIGGER", "USER MAPPING"),
    *(
        "DEFAULT PRIVILEGES",
        "PACKAGE BODY",
        "OWNED BY",
        "TEXT SEARCH CONFIGURATION",
        "TEXT SEARCH DICTIONARY",
    ),
)


class Subject(NamedTuple):
    verb: str = ""
    """Empty for any other statement."""
    kind: str = ""
    names: Sequence[Span] = ()
    """An index, a cast and the like may have none."""
    rest: Span | None = None
    is_conditional: bool = False
    """It has IF EXISTS or IF NOT EXISTS."""
    replaces: bool = False

    @property
    def table(self) -> str:
        """That which it alters or indexes, as it is written."""
        if self.rest and (self.verb, self.kind) == ("CREATE", "INDEX"):
            (target := self.rest.after("ON")).take("ONLY")
            return target.take_name().text
        return self.names[0].text if self.names and (self.verb, self.kind) == ("ALTER", "TABLE") else ""

    @property
    def new_name(self) -> Span | None:
        is_rename = (
            self.rest and self.rest.key == "RENAME" and self.rest.tree.key(self.rest.start + 1) == "TO"
        )
        return self.rest.after("TO") if self.rest and is_rename else None


def subject_of(statement: Statement) -> Subject:
    rest = statement.span()
    if not (verb := rest.take("CREATE", "ALTER", "DROP")):
        return Subject()
    replaces = bool(rest.take("OR REPLACE"))
    while rest.take(*_MODIFIERS):
        pass
    kind = rest.take(*_LONG_KINDS) or rest.take_node().key
    rest.take("CONCURRENTLY")
    is_conditional = bool(rest.take("IF NOT EXISTS", "IF EXISTS"))
    rest.take("ONLY")
    items = rest.split(",") if verb == "DROP" else [rest]
    names = [item.take_name() for item in items if item and item.key not in ("ON", "(", "FOR", "IN", "GRANT")]
    return Subject(verb, kind, names, rest, is_conditional, replaces)


def on_existing_tables(statements: Sequence[Statement]) -> Iterator[bool]:
    """For each, False if it only alters or indexes a table that an earlier one has just created."""
    new: set[str] = set()
    for subject in map(subject_of, statements):
        yield subject.table not in new
        names = {name.text for name in subject.names}
        if (subject.verb, subject.kind) == ("CREATE", "TABLE") and not subject.is_conditional:
            new |= names
        elif subject.verb == "DROP" or subject.new_name:
            new -= names
