"""What the planner expects a statement to write."""

import json
from dataclasses import dataclass, field

from kingbase_mcp.engines.postgres.plan_tree import PlanNode, nodes
from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.engines.postgres.writes.reach import Event
from kingbase_mcp.engines.postgres.writes.transaction import Transaction, qualified
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.model.changes import Change
from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import words

EXPLAIN = "EXPLAIN (VERBOSE, FORMAT JSON) "
PLANNABLE = words("INSERT UPDATE DELETE MERGE REPLACE SELECT VALUES")
_EVENTS = {"Insert": Event.INSERT, "Update": Event.UPDATE, "Delete": Event.DELETE}
_COUNTS = {Event.INSERT: "inserted", Event.UPDATE: "updated", Event.DELETE: "deleted"}


@dataclass
class Plans:
    changes: list[Change] = field(default_factory=list)
    targets: dict[str, Event] = field(default_factory=dict)
    """By the table's bare name."""
    shortcuts: dict[str, str] = field(default_factory=dict)
    """For a table that is searched by an index: `alias WHERE condition`, which finds those rows again."""
    only_inserts: bool = True
    is_listed: bool = True
    """The rows are spelled out, so that their number is no guess."""

    async def add(self, tx: Transaction, statement: Statement) -> None:
        try:
            *_, result = await tx.run(*tx.as_caller(), Step(EXPLAIN + statement.text, tx.checked.params))
        except DatabaseError as error:
            if error.sql.startswith(EXPLAIN):
                error.sql, error.position = statement.text, error.position and error.position - len(EXPLAIN)
            raise
        # A rule makes several plans of one statement, or a NOTIFY, which has none.
        plans = [each["Plan"] for each in json.loads(result.rows[0][0] or "[]") if isinstance(each, dict)]
        for node in (node for plan in plans for node in nodes(plan)):
            if "Relation Name" not in node:
                continue
            table = qualified(node["Schema"], node["Relation Name"], tx.dialect.syntax)
            if node["Node Type"] == "ModifyTable":
                self._add_write(table, node)
            elif condition := node.get("Index Cond") or node.get("Recheck Cond"):
                alias = quote_name(node["Alias"], tx.dialect.syntax)
                self.shortcuts.setdefault(table, f"{alias} WHERE {condition}")

    def _add_write(self, table: str, node: PlanNode) -> None:
        name, sources = node["Relation Name"], _sources(node)
        event = _EVENTS.get(node["Operation"], Event.ANY)
        if node.get("Conflict Resolution") == "UPDATE":
            event |= Event.UPDATE
        self.targets[name] = self.targets.get(name, event) | event
        self.only_inserts &= event is Event.INSERT
        self.is_listed &= "Conflict Resolution" not in node and all(map(_is_list, sources))
        is_whole = event in (Event.UPDATE, Event.DELETE) and bool(sources) and all(map(_is_whole, sources))
        change = Change(table, name, every_row=is_whole)
        setattr(change, _COUNTS.get(event, "merged"), sum(int(source["Plan Rows"]) for source in sources))
        self.changes.append(change)

    @property
    def rows(self) -> int:
        return sum(change.rows for change in self.changes)


def _sources(node: PlanNode) -> list[PlanNode]:
    return [child for child in node.get("Plans", ()) if child["Parent Relationship"] in ("Outer", "Member")]


def _is_filtered(node: PlanNode) -> bool:
    return "Filter" in node or "One-Time Filter" in node


def _is_whole(node: PlanNode) -> bool:
    """It gives every row of a table and of its partitions."""
    passes_all = node["Node Type"] in ("Seq Scan", "Append", "Result") and not _is_filtered(node)
    return passes_all and all(map(_is_whole, _sources(node)))


def _is_list(node: PlanNode) -> bool:
    # Before PostgreSQL 10, a Result also runs set-returning functions, and then expects many rows.
    is_one_row = node["Node Type"] == "Result" and node["Plan Rows"] == 1 and not _sources(node)
    return not _is_filtered(node) and (is_one_row or node["Node Type"] == "Values Scan")
