"""What an engine says of a write, before it and after it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import zip_longest
from math import inf

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.checked import Checked
from kingbase_mcp.engines.clauses import Clause, code_of, deleted_from, words_in
from kingbase_mcp.engines.result import Budget, Result
from kingbase_mcp.errors import DatabaseError, Refusal
from kingbase_mcp.sql.levels import ADMINISTRATION
from kingbase_mcp.sql.statements import Statement

ALONE = "cannot run in a transaction"
DDL_TIMEOUT_ADVICE = "It ran past DDL_TIMEOUT_MS or was cancelled."
NO_ROWS = Budget(0, 100)
"""For what a trial run returns."""

BeforeCommit = Callable[[int | None], None]
"""Is given the number of affected rows, and raises to have them rolled back.

Before a statement that runs outside a transaction, it is given None.
"""


class Basis(Enum):
    """Where a preview's row counts come from."""

    MEASURED = auto()
    """A trial run that was rolled back."""
    LISTED = auto()
    """The rows that an INSERT spells out."""
    ESTIMATED = auto()
    NONE = auto()


@dataclass(slots=True)
class Change:
    """What happens to the rows of one table."""

    table: str
    """As SQL would name it."""
    name: str
    """Without its schema or quotes."""
    part_of: str = ""
    """The name of the topmost table that it is a partition or child of."""
    oid: str = ""
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    merged: int = 0
    """Inserted, updated or deleted: only running the statement would tell."""
    unasked: int = 0
    """How many of the deleted rows the caller's own DELETEs do not account for."""
    every_row: bool = False
    sample: Result | None = None

    @property
    def rows(self) -> int:
        return self.inserted + self.updated + self.deleted + self.merged


@dataclass(slots=True)
class Effects:
    changes: list[Change] = field(default_factory=list)
    results: Sequence[Result] = ()
    """One for each statement that was run."""
    notes: list[str] = field(default_factory=list)
    """What the counts do not say, as sentences."""
    basis: Basis = Basis.MEASURED
    notices: tuple[str, ...] = ()
    """The database's notices and warnings."""

    @property
    def rows(self) -> int:
        """The statements' own counts cover what is counted in no table, such as a foreign one."""
        return max(sum(change.rows for change in self.changes), sum(map(tagged_rows, self.results)))


class Writer(ABC):
    """Neither method holds a lock or a transaction once it has ended, and neither tries twice."""

    @abstractmethod
    async def preview(self, checked: Checked) -> Effects:
        """Commits nothing."""

    @abstractmethod
    async def execute(self, checked: Checked, budget: Budget, before_commit: BeforeCommit) -> Effects:
        """All or nothing. `budget` is for each statement's returned rows."""


def attribute(checked: Checked, effects: Effects) -> Effects:
    """Marks the deletes that were not asked for, and puts the tables that matter most first."""
    asked: dict[str, float] = defaultdict(int)
    named: set[str] = set()
    for statement, result in zip_longest(checked.statements, effects.results):
        code = code_of(statement)
        named |= words_in(code.lower())
        is_lone = statement.verb == "DELETE" and sum(each.key == "DELETE" for each in statement.tokens) == 1
        for table in deleted_from(code):
            asked[table] += tagged_rows(result) if result and is_lone else inf
    for change in effects.changes:
        own = asked[change.name.lower()] + asked[change.part_of.lower()]
        change.unasked = int(max(change.deleted - own, 0))
    effects.changes.sort(
        key=lambda change: (
            named.isdisjoint({change.name.lower(), change.part_of.lower()}),
            not change.deleted,
            not change.updated,
        )
    )
    return effects


def tagged_rows(result: Result) -> int:
    verb, *_, count = result.tag.split() if " " in result.tag else ("", "")
    return int(count) if verb in ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE") else 0


def is_definition(statement: Statement) -> bool:
    """DDL or maintenance, as opposed to what may work on rows."""
    if statement.level is not Mode.ADMIN or statement.verb in ("DO", "CALL"):
        return False
    if fills_table(statement):
        return not Clause(statement.tokens).has("( DELETE FROM", "( UPDATE", "( INSERT INTO", "( MERGE INTO")
    return statement.verb in ADMINISTRATION or statement.verb == "PRAGMA"


def fills_table(statement: Statement) -> bool:
    """CREATE TABLE AS, whose query may do whatever a query can."""
    keys = [token.key for token in statement.tokens[:4]]
    return statement.verb == "CREATE" and "TABLE" in keys and Clause(statement.tokens).has("AS")


def refuse_company(checked: Checked, runs_alone: Callable[[Statement], bool]) -> None:
    """For what cannot be one of several statements."""
    if len(checked.statements) == 1:
        return
    if checked.params:
        raise Refusal("With params, send one statement a call.")
    for number, statement in enumerate(checked.statements, 1):
        if runs_alone(statement):
            raise Refusal(f"Statement {number} ({statement.verb}) {ALONE}. Send it in a call of its own.")


def count_of(rows: int, exact: bool = True) -> str:
    return f"{'' if exact else 'about '}{rows} row{'' if rows == 1 else 's'}"


@contextmanager
def failing_statement_named(checked: Checked) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        texts = [statement.text for statement in checked.statements]
        if len(texts) > 1 and texts.count(error.sql) == 1:
            error.add_note(f"This is statement {texts.index(error.sql) + 1} of {len(texts)}.")
        raise
