"""Everything that a write may set off: cascades, triggers, rules and the functions that those call.

It goes by bare names, and takes any name in a function's body for a table that may be written.
So it may find too much, which costs only the trial run.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntFlag

from kingbase_mcp.engines.postgres.writes.transaction import Transaction
from kingbase_mcp.sql.references import References


class Event(IntFlag):
    """The bits of `pg_trigger.tgtype`."""

    INSERT = 4
    DELETE = 8
    UPDATE = 16
    TRUNCATE = 32
    ROWS = INSERT | DELETE | UPDATE
    ANY = ROWS | TRUNCATE


# For each table: the kind of thing that hangs on it, the events that set it off, and its name or code.
ATTACHED = """
WITH named AS (SELECT c.oid, c.relkind, word FROM unnest(CAST($1 AS _text)) AS wanted(word)
  JOIN pg_class c ON lower(c.relname) = lower(CAST(word AS name)) AND c.oid >= 16384)
SELECT word, CAST('foreign' AS text), 60, word FROM named WHERE relkind = 'f'
UNION ALL SELECT word, 'trigger', t.tgtype, pg_get_triggerdef(t.oid)
  FROM named JOIN pg_trigger t ON t.tgrelid = named.oid AND t.tgenabled <> 'D' AND t.tgfoid >= 16384
UNION ALL SELECT word, 'rule', 60, pg_get_ruledef(r.oid)
  FROM named JOIN pg_rewrite r ON r.ev_class = named.oid
UNION ALL SELECT word, 'expression', 20, pg_get_expr(d.adbin, d.adrelid)
  FROM named JOIN pg_attrdef d ON d.adrelid = named.oid
UNION ALL SELECT word, 'expression', 20, pg_get_constraintdef(k.oid)
  FROM named JOIN pg_constraint k ON k.conrelid = named.oid AND k.contype = 'c'
UNION ALL SELECT word, 'expression', 60, concat(pg_get_expr(p.polqual, p.polrelid), ' ',
    pg_get_expr(p.polwithcheck, p.polrelid)) FROM named JOIN pg_policy p ON p.polrelid = named.oid
UNION ALL SELECT word, 'partition', 60, CAST(c.relname AS text)
  FROM named JOIN pg_inherits i ON i.inhparent = named.oid JOIN pg_class c ON c.oid = i.inhrelid
UNION ALL SELECT word, 'cascade', 32 + CASE WHEN k.confdeltype IN ('a', 'r') THEN 0 ELSE 8 END
    + CASE WHEN k.confupdtype IN ('a', 'r') THEN 0 ELSE 16 END, CAST(c.relname AS text)
  FROM named JOIN pg_constraint k ON k.confrelid = named.oid JOIN pg_class c ON c.oid = k.conrelid
"""
# A default or a rule may call a built-in with an effect too, such as setval. A new id is no such effect.
FUNCTIONS = """
SELECT p.oid, p.provolatile,
  CASE WHEN lower(l.lanname) NOT IN ('c', 'internal') THEN pg_get_functiondef(p.oid) END
FROM unnest(CAST($1 AS _text)) AS wanted(word)
JOIN pg_proc p ON lower(p.proname) = lower(CAST(word AS name)) AND (p.oid >= 16384
  OR p.provolatile = 'v' AND p.proname <> 'nextval' AND CAST('internal' AS regtype) <> ALL(p.proargtypes))
JOIN pg_language l ON l.oid = p.prolang
"""
EVENT_TRIGGERS = "SELECT p.proname FROM pg_event_trigger e JOIN pg_proc p ON p.oid = e.evtfoid"


@dataclass
class Reach:
    functions: set[int] = field(default_factory=set)
    run_by_planner: set[int] = field(default_factory=set)
    """Those that claim to be immutable or stable."""
    has_foreign_table: bool = False
    has_side_effects: bool = False
    """There is a trigger, a cascade or a function that writes."""
    deletes: set[str] = field(default_factory=set)
    """The tables that code on the way deletes from."""


async def find_reach(tx: Transaction, targets: Mapping[str, Event], calls: set[str]) -> Reach:
    reach, syntax = Reach(), tx.dialect.syntax
    tables, seen_tables, seen_calls = dict(targets), dict[str, Event](), set[str]()

    def follow_table(name: str, events: Event) -> None:
        if events & ~seen_tables.get(name, Event(0)):
            tables[name] = tables.get(name, events) | events

    def follow_code(code: References) -> None:
        reach.deletes |= code.deleted_from
        calls.update(code.calls)
        for name in code.names:
            follow_table(name, Event.ANY)

    while tables or calls - seen_calls:
        current, tables = tables, {}
        seen_tables |= {name: seen_tables.get(name, events) | events for name, events in current.items()}
        for table, kind, triggers, text in await tx.fetch(ATTACHED, list(current)):
            if not (events := current[table] & int(triggers) & Event.ANY):
                continue
            reach.has_foreign_table |= kind == "foreign"
            reach.has_side_effects |= kind in ("trigger", "cascade")
            if kind == "rule":
                follow_code(References.in_definition(text, syntax))
            elif kind in ("trigger", "expression"):
                calls |= References.in_definition(text, syntax).calls
            else:
                # An UPDATE may move a row to another partition, and a DELETE set a foreign key to NULL.
                follow_table(text, events if events is Event.INSERT else events | Event.ROWS)
        new_calls, seen_calls = calls - seen_calls, seen_calls | calls
        for oid, volatility, definition in await tx.fetch(FUNCTIONS, list(new_calls)):
            reach.functions.add(int(oid))
            if volatility != "v":
                reach.run_by_planner.add(int(oid))
            code = References.in_definition(definition, syntax)
            reach.has_side_effects |= code.has("INSERT", "UPDATE", "DELETE", "MERGE")
            follow_code(code)
    return reach


async def event_triggers(tx: Transaction) -> set[str]:
    return {name for (name,) in await tx.fetch(EVENT_TRIGGERS)}
