"""What a write would do, and what it did, as text."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise, takewhile
from operator import eq

from kingbase_mcp.engines.base import FileRows, Write
from kingbase_mcp.model.changes import SAMPLED_TABLES, Basis, Change, Effects
from kingbase_mcp.model.images import HAS_DDL, Undo
from kingbase_mcp.model.result import Budget, Result, Row, count_of
from kingbase_mcp.render.table import as_table, notice_lines, table_lines, to_json, within
from kingbase_mcp.sql.statements import as_script

MOST_TABLES = 30
MOST_RESULTS = 5
SAMPLE_CHARACTERS = 60
QUOTED_CHARACTERS = 4000
SHORTEST_TABLE = 400

_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_HEADINGS = {
    Basis.MEASURED: "A trial run, rolled back, affected {rows}.",
    Basis.LISTED: "It would insert {rows}.",
    Basis.COUNTED: "It was not run. A count found {rows} that it would affect.",
    Basis.ESTIMATED: "It was not run. The planner's estimate is {rows}.",
    Basis.NONE: "It was not run.",
}


def preview_text(effects: Effects, closing: str, characters: int) -> str:
    """`closing` says what to do next, and is never cut."""
    heading = _HEADINGS[effects.basis].format(rows=count_of(effects.rows))
    if effects.was_rehearsed and effects.basis is Basis.NONE:
        heading = (
            "A trial run, rolled back, succeeded."
            + f" It destroys data in {count_of(effects.rows)}." * bool(effects.rows)
        )
    lines = [f"Preview: nothing has been changed. {heading}", *_changes(effects), *effects.notes]
    closing = _joined([*_caveats(effects), closing]).strip()
    lines += notice_lines(effects.notices, characters)
    sampled = ((change.table, change.sample) for change in effects.changes if change.sample)
    for table, sample in islice(sampled, SAMPLED_TABLES):
        lines += ["", f"Sample of {table}:", *_sample(sample)]
    body = within(_joined(lines), characters - len(closing) - 2, "send less at a time")
    return f"{body}\n\n{closing}".rstrip()


def question_text(write: Write, database: str, preview: str) -> str:
    """A person may not see the call itself, so the question repeats it."""
    if isinstance(write, Undo):
        return f"Undo the write {write.id} on database {database}?\n\n{preview}"
    if write.file_rows:
        return f"Load this file into database {database}?\n\n{file_preview(write.file_rows, preview)}"
    place = f"database {database}" + (f", schema {write.schema}" if write.schema else "")
    lines = [f"Run this on {place}?", "", *_quoted(as_script(write.statements))]
    if write.params:
        lines += ["", "Parameters:", "", *_quoted(to_json(write.params))]
    return f"{_joined(lines)}\n\n{preview}"


def file_preview(rows: FileRows, preview: str) -> str:
    return f"{_joined(rows.summary)}\n\n{preview}"


def outcome_text(effects: Effects, budget: Budget, undo_id: str | None) -> str:
    tags = [result.tag for result in effects.results if result.tag]
    done = ", ".join(tags) if len(tags) <= MOST_TABLES else f"{len(tags)} statements"
    closing = undo_line(undo_id) if undo_id else ""
    if effects.rows and effects.no_undo not in ("", HAS_DDL):
        closing = _joined([f"It cannot be undone, because {effects.no_undo}."])
    affected = f" {count_of(effects.rows)} affected." if effects.changes else ""
    notices = notice_lines(effects.notices, budget.characters)
    text = _joined(
        [f"Committed: {done or 'the undo'}.{affected}", *_changes(effects), *effects.notes, *notices]
    )
    returned = [result for result in effects.results if result.columns]
    if len(returned) > MOST_RESULTS:
        text += f"\nOf {len(returned)} results, the first {MOST_RESULTS} follow."
    returned = returned[:MOST_RESULTS]
    cut = "\nThe write is complete: only the rows shown here are cut. Do not run it again."
    room = budget.characters - len(text) - len(cut) - len(closing) - 2
    share = budget._replace(characters=max(room // max(len(returned), 1) - 2, SHORTEST_TABLE))
    tables = [as_table(result, share) for result in returned]
    shown = (rows for _, rows in tables)
    if any(result.more or rows < len(result.rows) for result, rows in zip(returned, shown, strict=True)):
        text += cut
    body = "\n\n".join([text, *(table for table, _ in tables)])
    return f"{within(body, budget.characters - len(closing) - 2)}\n\n{closing}".rstrip("\n")


def undo_line(name: str) -> str:
    return f"To undo: kb_undo id={name}"


def _caveats(effects: Effects) -> Iterator[str]:
    if effects.uncounted:
        yield f"WARNING: its rows cannot be counted, because {effects.uncounted}."
    if effects.no_undo:
        yield f"It cannot be undone, because {effects.no_undo}."
    elif effects.rows or effects.basis is not Basis.MEASURED:
        left = ", and ".join(effects.undo_leaves)
        yield f"It can be undone, except for {left}." if left else "It can be undone."


def _changes(effects: Effects) -> Iterator[str]:
    changes = effects.changes
    if len(changes) > MOST_TABLES:  # The alarming ones must not be among those left out.
        changes = sorted(changes, key=lambda change: (not change.every_row, not change.unasked))
    for change in changes[:MOST_TABLES]:
        yield _change(change, "about " if effects.basis is Basis.ESTIMATED else "")
    if rest := changes[MOST_TABLES:]:
        yield f"- {len(rest)} more tables: {count_of(sum(change.rows for change in rest))}"


def _change(change: Change, about: str) -> str:
    some = f"{change.unasked} " if change.unasked < change.deleted else ""
    unasked = f" ({some}by a cascade, trigger, rule or the like)" if change.unasked else ""
    counts = {
        "inserted": change.inserted,
        "updated": change.updated,
        f"deleted{unasked}": change.deleted,
        "inserted or changed": change.merged,
        "destroyed": change.destroyed,
    }
    said = (
        ", ".join(f"{about * (verb != 'destroyed')}{count} {verb}" for verb, count in counts.items() if count)
        or "no rows"
    )
    whole = f"this part of {change.part_of}" if change.part_of else "the table"
    return f"- {change.table}: {said}" + (f". WARNING: EVERY ROW of {whole}" if change.every_row else "")


def _sample(sample: Result) -> list[str]:
    head, *rows = table_lines([tuple(sample.columns), *brief_rows(sample)])
    return [f"|{line}|" for line in (head, "|".join("-" * len(sample.columns)), *rows)]


def brief_rows(sample: Result) -> list[Row]:
    """A long cell is shown from just before the place where it changes."""
    starts = [[0] * len(sample.columns) for _ in sample.rows]
    for at, (old, new) in enumerate(pairwise(sample.rows)):
        if (old[0], new[0]) == ("before", "after"):
            starts[at] = starts[at + 1] = list(map(_start_of_interest, old, new))
    return [tuple(map(_brief, row, start)) for row, start in zip(sample.rows, starts, strict=True)]


def _start_of_interest(old: str | None, new: str | None) -> int:
    alike = sum(takewhile(bool, map(eq, old or "", new or ""))) if old != new else 0
    return alike - SAMPLE_CHARACTERS // 3 if alike >= SAMPLE_CHARACTERS else 0


def _brief(cell: str | None, start: int) -> str | None:
    end = start + SAMPLE_CHARACTERS
    return cell and "…" * (start > 0) + cell[start:end] + "…" * (len(cell) > end)


def _quoted(text: str) -> list[str]:
    """Indented, so that nothing in it can pass for our own words."""
    if len(text) <= QUOTED_CHARACTERS:
        return [f"    {line}" for line in text.replace("\r\n", "\n").expandtabs(4).split("\n")]
    half = QUOTED_CHARACTERS // 2
    warning = f"WARNING: {len(text) - 2 * half} characters are not shown."
    return [*_quoted(text[:half]), "", warning, "", *_quoted(text[-half:])]


def _joined(lines: Iterable[str]) -> str:
    """No name or value may start a line of its own, move the cursor or turn the text around."""
    return "\n".join(_UNSEEN.sub(lambda found: json.dumps(found[0])[1:-1], line) for line in lines)
