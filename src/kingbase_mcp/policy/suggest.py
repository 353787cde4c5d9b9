"""Finds a database's sensitive columns and writes a policy for them. No value leaves this module."""

import json
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.errors import Failure, Unavailable
from kingbase_mcp.model.result import Budget
from kingbase_mcp.model.schema import Item
from kingbase_mcp.policy.rules import FORMAT, Treatment, rule_name
from kingbase_mcp.policy.sensitive import Category, by_comment, by_name, by_values, type_group
from kingbase_mcp.sql.quoting import quote_name

SAMPLED_ROWS, SAMPLED_CHARACTERS = 100, 100
SAMPLING_SECONDS = 60
MOST_NAMED = 10


class Suspect(NamedTuple):
    table: Item
    column: str
    group: str
    category: Category
    evidence: str

    @property
    def rule(self) -> str:
        return _rule(self.table.schema, self.table.name, self.column)

    @property
    def treatment(self) -> Treatment:
        """A partial mask would turn a number into text."""
        return (
            self.category.treatment if self.group == "text" or self.category.treatment == "hide" else "null"
        )


class Survey(NamedTuple):
    suspects: list[Suspect]
    unsampled: list[Item]
    withheld: int
    """How many relations the account may not read."""


async def survey(engine: Engine, sample: bool) -> Survey:
    """Views are left out, since the rules for their tables cover them."""
    inventory = await engine.catalog.inventory()
    tables = [item for item in inventory.items if item.arguments is None and "view" not in item.kind]
    found = Survey([], [], inventory.withheld)
    deadline = monotonic() + SAMPLING_SECONDS
    for table in sorted(tables, key=lambda table: (table.schema, table.name)):
        groups = dict(zip(table.columns, map(type_group, table.types), strict=True))
        suspects = list(_declared(table, groups))
        found.suspects.extend(suspects)
        named = {suspect.column for suspect in suspects}
        rest = {
            name: group for name, group in groups.items() if name not in named and group in ("text", "number")
        }
        if sample and rest:
            # Reading a foreign table would send a query to another server.
            may_read = monotonic() < deadline and "foreign" not in table.kind
            if may_read and (sampled := await _sampled(engine, table, rest)) is not None:
                found.suspects.extend(sampled)
            else:
                found.unsampled.append(table)
    return found


def _declared(table: Item, groups: Mapping[str, str]) -> Iterator[Suspect]:
    remarks = dict(zip(table.columns, table.remarks, strict=False))
    for column, group in groups.items():
        if category := by_name(column, group):
            yield Suspect(table, column, group, category, "name")
        elif category := by_comment(remarks.get(column) or "", group):
            yield Suspect(table, column, group, category, "comment")


async def _sampled(engine: Engine, table: Item, groups: Mapping[str, str]) -> list[Suspect] | None:
    """None if it cannot be read. The reason is dropped, since an error may quote a value."""
    schema, name, *columns = (quote_name(each, engine.syntax) for each in (table.schema, table.name, *groups))
    starts = ", ".join(f"substr(CAST({column} AS text), 1, {SAMPLED_CHARACTERS})" for column in columns)
    budget = Budget(SAMPLED_ROWS, 10 * SAMPLED_ROWS * SAMPLED_CHARACTERS * len(columns))
    try:
        checked = await engine.check(f"SELECT {starts} FROM {schema}.{name} LIMIT {SAMPLED_ROWS}")
        rows = (await engine.query(checked, budget)).rows
    except Unavailable:
        raise
    except Failure:
        return None
    return [
        Suspect(table, column, group, category, "values")
        for at, (column, group) in enumerate(groups.items())
        if (category := by_values([str(row[at] or "") for row in rows], group))
    ]


def policy_text(surveys: Mapping[str, Survey], name: str) -> str:
    """With several databases, each rule is tied to its own."""
    lines = ["# Suggested from names, comments and sampled values. Review it: some columns will be missing."]
    hidden, masked = {}, {}
    for database, found in surveys.items():
        prefix = f"{database}:" if len(surveys) > 1 else ""
        lines += _gaps(found, prefix)
        for suspect in found.suspects:
            rule, why = (
                _quoted(prefix + suspect.rule),
                f"# {suspect.category.label}, by its {suspect.evidence}",
            )
            if suspect.treatment == "hide":
                hidden[rule] = f"  {rule},  {why}"
            else:
                masked[rule] = f'{rule} = "{suspect.treatment}"  {why}'
    table = f"policies.{name if name.isascii() and name.isidentifier() else _quoted(name)}"
    lines += [f"version = {FORMAT}", "", f"[{table}]", "hide = [", *hidden.values(), "]"]
    return "\n".join([*lines, "", f"[{table}.mask]", *masked.values()])


def hint(suspects: Sequence[Suspect]) -> str:
    """For a database with no policy."""
    return (
        f"none, and {len(suspects)} column{' looks' if len(suspects) == 1 else 's look'} sensitive, "
        f"such as {suspects[0].rule}. `policy suggest` prints a policy."
    )


def _gaps(found: Survey, prefix: str) -> Iterator[str]:
    if found.withheld:
        yield f"# Not examined: {found.withheld} relations that this account may not read."
    if tables := found.unsampled:
        names = ", ".join(prefix + _rule(table.schema, table.name) for table in tables[:MOST_NAMED])
        yield f"# Not sampled: {names}" + (
            f" and {len(tables) - MOST_NAMED} more" if tables[MOST_NAMED:] else ""
        )


def _rule(*parts: str) -> str:
    """A rule cannot hold a character that is not printable, so `*` stands for it."""
    return "".join(each if each.isprintable() else "*" for each in rule_name(*parts))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
