"""A diagnosis: its verdict, then its findings by topic, the worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kingbase_mcp.model.report import NOTICE, Finding, Report
from kingbase_mcp.model.result import Budget, Result
from kingbase_mcp.render.table import as_table, one_line, within

MOST_A_TOPIC, MOST_WAITS = 15, 45
DEEPEST_INDENT = 8


def describe_report(report: Report, all_clear: str, budget: Budget) -> str:
    """`all_clear` is the verdict if nothing is worse than a notice. A small budget shortens each topic."""
    findings = sorted(dict.fromkeys(report.findings), key=lambda found: (-found.severity, -found.weight))
    for most in MOST_A_TOPIC, 5, 1:
        text = "\n".join(_lines(report, findings, all_clear, most))
        if len(text) <= budget.characters:
            break
    if report.statements.rows:
        rest = budget._replace(characters=budget.characters - len(text) - 1)
        table = Result(report.statements.columns)
        table.add(report.statements.rows, rest)
        listed, _ = as_table(table.without_empty_columns(), rest, "the others took less total time")
        return "\n".join(filter(None, [text, listed]))
    return within(text, budget.characters, "mend these, and ask again")


def _lines(report: Report, findings: Sequence[Finding], all_clear: str, most: int) -> Iterator[str]:
    counts = Counter(found.severity for found in findings)
    tally = ", ".join(f"{severity.name.lower()}: {count}" for severity, count in counts.items())
    verdict = tally if set(counts) - {NOTICE} else all_clear
    if head := ". ".join(filter(None, [verdict, ", ".join(report.facts)])):
        yield one_line(head)
    topics: dict[str, list[Finding]] = {}
    # Weights compare only within a topic, so topics keep the order in which they were found.
    for found in sorted(report.findings, key=lambda found: -found.severity):
        topics.setdefault(f"{found.severity.name} {found.topic}:", [])
    for found in findings:
        topics[f"{found.severity.name} {found.topic}:"].append(found)
    for heading, own in topics.items():
        yield heading
        lines = ["- " + " → ".join(map(one_line, filter(None, (found.evidence, found.fix)))) for found in own]
        yield from _first(lines, most)
    if report.waits:
        yield "Who blocks whom:"
        tree = ["  " * min(depth, DEEPEST_INDENT) + "- " + one_line(line) for depth, line in report.waits]
        yield from _first(tree, MOST_WAITS * most // MOST_A_TOPIC)
    if report.unseen:
        yield "Not checked:"
        yield from _first([f"- {one_line(line)}" for line in dict.fromkeys(report.unseen)], max(most, 3))


def _first(lines: Sequence[str], most: int) -> list[str]:
    left = len(lines) - most
    return [*lines[:most], *([f"(truncated: {left} more, shown once these are gone)"] if left > 0 else [])]
