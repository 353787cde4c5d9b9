"""SQL that has passed a guard. Engines run no other SQL of a caller's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.statements import Statement

Param = str | int | float | bool | None


class ModeNeeded(Refusal):
    """Dispatch adds where the mode is set, which only it knows."""

    def __init__(self, message: str, level: Mode) -> None:
        super().__init__(message)
        self.level = level


@dataclass(slots=True)
class Checked:
    """Only `Engine.check` makes one. What no mode allows has been refused by then."""

    statements: tuple[Statement, ...]
    params: tuple[Param, ...]
    schema: str | None
    """The exact name of the schema that is searched first."""
    level: Mode
    """The highest level of anything in the statements, the bodies of called functions included."""
    cause: str
    """What needs that level, such as `DELETE` or `wipe(), which runs DELETE`."""
    path: Sequence[str] = ()
    """The whole search path, unless it is the server's own."""
    catalogs_last: bool = False
    """A user's table shares its name with a system relation, and has to win."""
    escapes: bool = False
    """A function that it calls may have an effect that outlasts a rollback, even when it is only planned."""
    sensitive: set[str] = field(default_factory=set)
    """What it reads that may hold a credential. If anything, its result has to be masked."""
    assumed: dict[str, list[str]] = field(default_factory=dict)
    """The functions that were judged from memory, with their versions then."""
    signalled_pid: int | None = None
    """It does nothing but cancel or terminate this session."""
    advice: str = ""
    """Another way forward than a higher mode."""

    def require(self, mode: Mode) -> None:
        if self.level > mode:
            raise self._refusal(f"needs access mode {self.level}, and this call has {mode}")

    def single(self) -> Statement:
        if len(self.statements) > 1:
            raise Refusal(f"Send one statement a call; this has {len(self.statements)}.")
        return self.statements[0]

    def single_read(self) -> Statement:
        if self.level > Mode.READONLY:
            tool = "kb_execute_ddl" if self.level is Mode.ADMIN else "kb_execute"
            raise self._refusal(f"is not a read. It needs {tool} and access mode {self.level}")
        return self.single()

    def _refusal(self, why: str) -> Refusal:
        return ModeNeeded(f"{self.cause} {why}. {self.advice}".rstrip(), self.level)
