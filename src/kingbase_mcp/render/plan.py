"""A plan within the budget, with notes on what matters in it. JSON and YAML stay parseable, even when cut.

The steps are read back from any format, so that no statement is run twice.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from kingbase_mcp.engines.base import PlanFormat
from kingbase_mcp.errors import Failure
from kingbase_mcp.model.report import size
from kingbase_mcp.render.table import one_line, to_json

_TEXT_STEP = re.compile(
    r"(?P<indent> *(?:->  )?)(?P<title>\S.*?)"
    r"  \(cost=[\d.]+\.\.(?P<cost>[\d.]+) rows=(?P<expected>\d+) width=\d+\)"
    r"(?: \(actual time=[\d.]+\.\.(?P<time>[\d.]+) rows=(?P<rows>[\d.]+) loops=(?P<loops>\d+)\)"
    r"| \(never executed\))?"
)
_TEXT_FACTS = {
    "Rows Removed by Filter": re.compile(r"Rows Removed by Filter: (\d+)"),
    "Rows Removed by Join Filter": re.compile(r"Rows Removed by Join Filter: (\d+)"),
    "Disk Usage": re.compile(
        r"(?:(?:Worker \d+: +)?Sort Method|Batches|Planned Partitions): .* Disk(?: Usage)?: (\d+)kB"
    ),
    "Hash Batches": re.compile(r"Buckets: .* Batches: (\d+)"),
    "Lossy Heap Blocks": re.compile(r"Heap Blocks: .*lossy=(\d+)"),
}
_FIGURES = {
    "cost": "Total Cost",
    "expected": "Plan Rows",
    "time": "Actual Total Time",
    "rows": "Actual Rows",
    "loops": "Actual Loops",
}
# JSON and YAML both have one property a line.
_PROPERTY = re.compile(r'( *(?:- )?)"?([A-Z][\w /-]*)"?: (?:"(.*)"|([\d.]+)),?')
_TITLE_PARTS = {"Index Name": " using ", "Relation Name": " on ", "CTE Name": " on "}

MOST_OF_A_KIND = 2
NOTABLE_MS, NOTABLE_COST, NOTABLE_SHARE = 1, 1000, 0.2
WRONG_FACTOR, WRONG_ROWS = 10, 100
TITLE_CHARACTERS = 100

GENERIC = "Generic plan: made without the placeholders' values, which may get another"


def describe_plan(plan: str, form: PlanFormat, generic: bool, characters: int) -> str:
    notes = [GENERIC] if generic else []
    notes += map(one_line, _plan_notes(_read_steps(plan, form == "text")))
    while len(to_json(notes)) > characters // 2:
        notes.pop()
    cut = f"truncated at {characters} characters: explain a part of it"
    if form == "json":
        return _json(plan, notes, cut, characters)
    mark = "\n# " if form == "yaml" else "\n"
    ending = "".join(mark + note for note in notes)
    if len(plan) + len(ending) <= characters:
        return plan + ending
    ending += f"{mark}({cut})"
    start = plan[: characters - len(ending)]
    # Half a line would leave a YAML string open.
    return (start.rpartition("\n")[0] or start) + ending


def _json(plan: str, notes: list[str], cut: str, characters: int) -> str:
    """Without the server's indentation, which is most of its tokens."""
    try:
        whole = json.loads(plan)
    except (ValueError, RecursionError):
        raise Failure("This plan cannot be given as JSON. Use format=text.") from None
    text = _noted(whole, notes)
    if len(text) <= characters:
        return text
    notes = [*notes, cut]
    return _noted(_start_of(whole, characters - len(to_json([{"Notes": notes}]))), notes)


def _noted(plan: Any, notes: list[str]) -> str:
    if notes and isinstance(plan, list):
        first = plan[0] if plan and isinstance(plan[0], dict) else {}
        return to_json([first | {"Notes": notes}, *plan[bool(first) :]])
    return to_json(plan | {"Notes": notes} if notes else plan)


def _start_of(value: Any, room: int) -> Any:
    """As many of a list's or an object's members as fit."""
    is_object = isinstance(value, dict)
    kept = {}
    room -= 2
    for key, member in value.items() if is_object else enumerate(value):
        room -= len(to_json(key)) + 2 if is_object else 1
        if (length := len(to_json(member))) > room:
            if isinstance(member, dict | list) and room >= 2 and (part := _start_of(member, room)):
                kept[key] = part
            break
        kept[key], room = member, room - length
    return kept if is_object else list(kept.values())


@dataclass(eq=False)
class PlanStep:
    title: str
    depth: int
    parent: "PlanStep | None" = None
    children: list["PlanStep"] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    """By their names in JSON."""

    def __getitem__(self, name: str) -> float:
        return self.figures.get(name, 0)

    def ancestors(self) -> Iterator["PlanStep"]:
        step = self
        while step.parent:
            yield (step := step.parent)


def _read_steps(plan: str, is_text: bool) -> list[PlanStep]:
    """Parents come before their children."""
    steps: list[PlanStep] = []
    (_read_text if is_text else _read_properties)(plan.split("\n"), steps)
    return steps


def _read_text(lines: list[str], steps: list[PlanStep]) -> None:
    for line in lines:
        if "  (cost=" in line and (match := _TEXT_STEP.fullmatch(line)):
            step = _add(steps, match["title"], len(match["indent"]))
            step.figures = {name: float(match[group]) for group, name in _FIGURES.items() if match[group]}
        elif steps:
            for name, pattern in _TEXT_FACTS.items():
                if fact := pattern.match(line.lstrip()):
                    steps[-1].figures[name] = max(steps[-1][name], float(fact[1]))


def _read_properties(lines: list[str], steps: list[PlanStep]) -> None:
    sort_space = 0.0
    for match in filter(None, map(_PROPERTY.fullmatch, lines)):
        indent, name, text, number = match.groups()
        if name == "Node Type":
            _add(steps, text, len(indent))
        elif not steps:
            continue
        elif name == "Sort Space Used":
            sort_space = float(number)
        elif name == "Sort Space Type" and text == "Disk":
            steps[-1].figures["Disk Usage"] = sort_space
        elif name in _TITLE_PARTS and text:
            steps[-1].title += _TITLE_PARTS[name] + text
        elif number and len(indent) == steps[-1].depth:
            steps[-1].figures.setdefault(name, float(number))


def _add(steps: list[PlanStep], title: str, depth: int) -> PlanStep:
    above = [steps[-1], *steps[-1].ancestors()] if steps else []
    step = PlanStep(title, depth, next((other for other in above if other.depth < depth), None))
    if step.parent:
        step.parent.children.append(step)
    steps.append(step)
    return step


def _plan_notes(steps: Sequence[PlanStep]) -> list[str]:
    """None for a plan that is quick and went as expected."""
    kinds = (_hot_spots(steps), _misestimates(steps), _spills(steps)) if steps else ()
    return [note for notes in kinds for note in islice(notes, MOST_OF_A_KIND)]


def _hot_spots(steps: Sequence[PlanStep]) -> Iterator[str]:
    if "Actual Loops" in steps[0].figures:
        if _elapsed(steps[0]) >= NOTABLE_MS:
            for step, own, share in _heaviest(steps, _elapsed):
                yield f"Time: {share:.0%} ({own:.1f} ms) in {_title(step)}{_waste(step)}"
    elif steps[0]["Total Cost"] >= NOTABLE_COST:
        for step, _, share in _heaviest(steps, lambda step: step["Total Cost"]):
            yield f"Cost: {share:.0%} in {_title(step)}"


def _heaviest(
    steps: Sequence[PlanStep], amount: Callable[[PlanStep], float]
) -> list[tuple[PlanStep, float, float]]:
    """With what each takes beyond its children, and that as a share of all."""
    own = {step: max(amount(step) - sum(map(amount, step.children)), 0) for step in steps}
    total = sum(own.values())
    ranked = sorted(steps, key=own.__getitem__, reverse=True)
    return [
        (step, own[step], own[step] / total)
        for step in ranked
        if step is ranked[0] or own[step] >= NOTABLE_SHARE * total
    ]


def _elapsed(step: PlanStep) -> float:
    return step["Actual Total Time"] * step["Actual Loops"] / _processes(step)


def _processes(step: PlanStep) -> float:
    """Parallel workers count as loops, but run at the same time."""
    gather = next((above for above in step.ancestors() if above.title.startswith("Gather")), None)
    return max(gather.children[-1]["Actual Loops"] / max(gather["Actual Loops"], 1), 1) if gather else 1


def _waste(step: PlanStep) -> str:
    loops, runs = step["Actual Loops"], step["Actual Loops"] / _processes(step)
    removed = (step["Rows Removed by Filter"] + step["Rows Removed by Join Filter"]) * loops
    kept = step["Actual Rows"] * loops
    text = f", run {runs:.0f} times" if runs > 1 else ""
    if removed >= max(WRONG_FACTOR * kept, 1000):
        text += f", which discards {removed:.0f} rows to keep {kept:.0f}; kb_diagnose check=indexes may help"
    return text


def _misestimates(steps: Sequence[PlanStep]) -> Iterator[str]:
    """Only where they start, since each is handed up the plan."""
    wrong = {step: factor for step in steps if (factor := _error(step)) >= WRONG_FACTOR}
    inherited = {above for step in wrong for above in step.ancestors()}
    for step in sorted((step for step in wrong if step not in inherited), key=lambda step: -wrong[step]):
        # A bitmap's table is named by the step above it.
        named = step.parent if step.title.startswith("Bitmap Index") and step.parent else step
        rows = f"expected {step['Plan Rows']:.0f} rows and got {step['Actual Rows']:.0f}"
        yield f"Bad estimate: {_title(named)} {rows}. Try ANALYZE, or CREATE STATISTICS"


def _error(step: PlanStep) -> float:
    expected, actual = step["Plan Rows"], step["Actual Rows"]
    if (
        not step["Actual Loops"]
        or max(expected, actual) < WRONG_ROWS
        or step.title.startswith(("BitmapAnd", "BitmapOr"))
    ):
        return 0
    stops_early = any(
        above.title.startswith(("Limit", "Merge", "Nested Loop", "Result")) for above in step.ancestors()
    )
    return max(actual / max(expected, 1), 0 if stops_early else expected / max(actual, 1))


def _spills(steps: Sequence[PlanStep]) -> Iterator[str]:
    for step in sorted(steps, key=lambda step: -step["Disk Usage"]):
        if step["Disk Usage"]:
            yield f"Spill: {_title(step)} wrote {size(step['Disk Usage'] * 1024)} to disk. Raise work_mem"
        elif step["Hash Batches"] > 1:
            yield f"Spill: {_title(step)} went to disk in {step['Hash Batches']:.0f} batches. Raise work_mem"
        elif step["Lossy Heap Blocks"]:
            yield f"Spill: {_title(step)} rechecked {step['Lossy Heap Blocks']:.0f} pages. Raise work_mem"


def _title(step: PlanStep) -> str:
    return step.title[:TITLE_CHARACTERS]
