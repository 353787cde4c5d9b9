"""What a diagnosis finds, in the same shape for every engine."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from kingbase_mcp.model.result import Result


class Severity(IntEnum):
    NOTICE = 0
    """Worth knowing, in a database that is still healthy."""
    WARNING = 1
    CRITICAL = 2


NOTICE, WARNING, CRITICAL = Severity


class Finding(NamedTuple):
    severity: Severity
    topic: str
    """Shared by all findings of its kind, so it holds advice that would otherwise be repeated."""
    evidence: str
    fix: str = ""
    """SQL, which is never run."""
    weight: float = 0
    """Orders the findings of a topic, the heaviest first."""


@dataclass(slots=True)
class Report:
    facts: list[str] = field(default_factory=list)
    """What holds whether or not anything is wrong."""
    findings: list[Finding] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    """What could not be looked at, and why."""
    waits: list[tuple[int, str]] = field(default_factory=list)
    """Who blocks whom: the lines of a tree, each with its depth."""
    statements: Result = field(default_factory=Result)

    def add(self, severity: Severity, topic: str, evidence: str, fix: str = "", weight: float = 0) -> None:
        self.findings.append(Finding(severity, topic, evidence, fix, weight))


def size(count: float) -> str:
    """A number of bytes."""
    for unit in "bytes", "kB", "MB", "GB":
        if count < 10_240:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.0f} TB"


def duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
