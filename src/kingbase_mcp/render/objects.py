"""Objects, their dependents and their differences as short text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import unified_diff

from kingbase_mcp.migration.differences import Differences
from kingbase_mcp.migration.statements import unusual_options
from kingbase_mcp.model.objects import ROUTINES, VIEWS, Dependent, Key, SchemaObject, parts_by_parent

LONGEST_VALUE = 200
MOST_LINES = 12
_ONLY_IN_SQL = ("owner", "form", "sequence", "sequence options")


def title(key: Key, home: str | None = None) -> str:
    """Such as `column orders.total`. The schema is left out where it is `home`."""
    table = "" if key.kind in ("attachment", "ownership") else key.table
    schema = "" if key.schema == home or key.kind == "schema" else key.schema
    arguments = f"({key.arguments})" if key.kind in ROUTINES else ""
    return f"{key.kind} {'.'.join(filter(None, [schema, table, key.name]))}{arguments}"


def summarize(found: SchemaObject, parts: Sequence[SchemaObject]) -> str:
    lines = [f"{title(found.key)}: {_facts(found)}".removesuffix(": ")]
    for part in parts:
        label = {"column": part.key.name, "ownership": "owned by"}.get(
            part.kind, f"{part.kind} {part.key.name}"
        )
        lines.append(f"  {label} {_facts(part)}")
    return "\n".join(lines)


def describe_dependents(target: Key, dependents: Sequence[Dependent]) -> str:
    home = target.schema
    recorded = [_dependent(found, home) for found in dependents if not found.lines]
    lines = [f"{title(target)} is used by:", *sorted(recorded)] if recorded else []
    if by_name := [found for found in dependents if found.lines]:
        lines.append(
            f"Routines that mention {target.name} (found by name, so it may be another {target.name}):"
        )
    for found in by_name:
        lines.append(title(found.object.key, home))
        lines += _first_lines([f"  line {number}: {_short(text)}" for number, text in found.lines])
    return "\n".join(lines) or f"Nothing depends on {title(target)}."


def _dependent(found: Dependent, home: str) -> str:
    own, line = found.object, title(found.object.key, home)
    if own.get("generated"):
        line = f"generated {line}"
    elif own.kind in ("foreign key", "constraint", "default", "attachment"):
        line += f": {_short(_facts(own) or own.get('source'))}"
    return f"{line} (through {title(found.through, home)})" if found.through else line


def describe_differences(found: Differences, schema: str) -> list[str]:
    """What a table brings or takes with it is not listed."""
    lines, renames = [], found.likely_renames()
    for sign, objects, other in ("+", found.added, found.old), ("-", found.removed, found.new):
        parts = parts_by_parent(objects)
        for one in objects:
            if (not one.parent or one.parent in other) and _is_worth_listing(one):
                columns = ", ".join(part.key.name for part in parts.get(one.key, ()) if part.kind == "column")
                facts = columns or ("" if one.kind in (*ROUTINES, *VIEWS) else _facts(one))
                rename = f" (likely renamed to {renames[one.key].name})" if one.key in renames else ""
                lines.append(
                    (one, f"{sign} {title(one.key, schema)}: {_short(facts)}".removesuffix(": ") + rename)
                )
    owners = Counter[str]()
    for key, labels in found.changed.items():
        old, new = found.old[key], found.new[key]
        if "owner" in labels:
            owners[f"{old.get('owner')} -> {new.get('owner')}"] += 1
        listed = [label for label in labels if label != "owner"]
        if "identity" in labels:
            listed = [label for label in listed if label not in _ONLY_IN_SQL]
        if changes := "; ".join(_change(label, old, new) for label in listed):
            lines.append((new, f"~ {title(key, schema)}: {changes}"))
    lines.sort(key=lambda line: (line[0].key.table or line[0].key.name, bool(line[0].parent)))
    return [line for _, line in lines] + [
        f"~ owner of {n:,} objects: {change}" for change, n in owners.items()
    ]


def _is_worth_listing(found: SchemaObject) -> bool:
    """A view's columns, SQLite's constraints and what is inherited follow from something else."""
    is_of_view = found.kind == "column" and found.parent and found.parent.kind in VIEWS
    if is_of_view or found.get("inherited") == "only":
        return False
    return bool(found.properties or found.kind not in ("constraint", "foreign key"))


def _change(label: str, old: SchemaObject, new: SchemaObject) -> str:
    if label == "grants":
        signed = ("-", old, new), ("+", new, old)
        return "grants " + ", ".join(
            f"{sign}{grant.privilege}{'*' * grant.grantable} to {grant.role or 'PUBLIC'}"
            for sign, one, other in signed
            for grant in one.grants
            if grant not in other.grants
        )
    before, after = old.get(label), new.get(label)
    if "\n" in before + after or max(len(before), len(after)) > LONGEST_VALUE:
        return "\n".join([label, *_first_lines(list(_changed_lines(before, after)))])
    shown = f"{_short(before) or 'none'} -> {_short(after) or 'none'}"
    return shown if label == "definition" else f"{label} {shown}"


def _changed_lines(before: str, after: str) -> Iterator[str]:
    """A long line is compared a clause at a time."""
    separator = "\n" if "\n" in before + after else ", "
    old, new = (text.replace("\x1f", separator).split(separator) for text in (before, after))
    for line in list(unified_diff(old, new, n=0, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield f"    {line[0]} {_short(line[1:])}"


def _first_lines(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LINES
    return [*lines[:MOST_LINES], f"    and {more:,} more lines"] if more > 1 else lines


def _facts(found: SchemaObject) -> str:
    def fact(label: str, text: str) -> str:
        return label if text == "yes" else text if label in ("definition", "type") else f"{label} {text}"

    shown = found.properties | ({"definition": unusual_options(found)} if found.kind == "sequence" else {})
    facts = (fact(label, text) for label, text in shown.items() if text and label not in _ONLY_IN_SQL)
    return " ".join(facts).replace("\x1f", ", ")


def _short(text: str) -> str:
    text = " ".join(text.replace("\x1f", ", ").split())
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}…"
