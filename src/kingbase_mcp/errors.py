"""Failures whose text is meant for whoever made the call."""

from dataclasses import dataclass

from kingbase_mcp.access import Mode


class Failure(Exception):
    """Says what went wrong and what to do next. It never holds a secret."""


class SettingsError(Failure):
    """A setting or configuration file is wrong; one line that names it."""


class Refusal(Failure):
    """The guard, the access mode or a limit said no, and nothing was changed."""


class ModeNeeded(Refusal):
    """Dispatch adds where the mode is set, which only it knows."""

    def __init__(self, problem: str, level: Mode, advice: str = "") -> None:
        """`advice` is another way forward than a higher mode."""
        super().__init__(f"{problem} {advice}".rstrip())
        self.problem, self.level, self.advice = problem, level, advice


class NotARead(ModeNeeded):
    """A write was given to a tool that only reads."""


class FarTooLarge(Refusal):
    """A write is so far over the row limit that it was not run to its end."""

    def __init__(self, size: str) -> None:
        """`size` is such as "about 50000 rows"."""
        super().__init__(
            f"It would affect {size}, far over the limit (MAX_AFFECTED_ROWS). "
            "Change fewer at a time. Nothing was changed."
        )


class Unavailable(Failure):
    """The database cannot be reached or does not answer."""


class ConnectionLost(Unavailable):
    """A working connection broke. A read may be tried again; a write never is."""


class Overloaded(Unavailable):
    """Every connection is in use."""


@dataclass(eq=False)
class DatabaseError(Failure):
    """The database's own complaint. Branch on `sqlstate`: messages may be in any language."""

    message: str
    sqlstate: str = ""
    detail: str = ""
    hint: str = ""
    context: str = ""
    sql: str = ""
    position: int | None = None
    """Index into `sql` of the character at fault."""
    advice: str = ""
    """Our own addition, such as the nearest real names."""
    notices: tuple[str, ...] = ()
    """What the statement had said before it failed."""

    def __str__(self) -> str:
        return self.message

    @property
    def lock_table_is_full(self) -> bool:
        return self.sqlstate == "53200" and "max_locks_per_transaction" in self.hint

    def locate_in(self, sql: str) -> None:
        """Counts the position from the caller's own SQL, where words of ours came before it."""
        if self.position is not None and self.sql.endswith(sql):
            self.sql, self.position = sql, max(self.position - len(self.sql) + len(sql), 0)
