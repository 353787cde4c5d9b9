"""Routines that name something missing. The server finds that out only when they run."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from kingbase_mcp.engines.pacing import paced
from kingbase_mcp.engines.postgres.database import Query
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext, Rows, check
from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.report import WARNING
from kingbase_mcp.sql.needs import Body

_ROUTINES = """
SELECT n.nspname, p.proname, p.prosrc FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE p.oid >= 16384 AND p.prolang IN (SELECT oid FROM pg_language WHERE lower(lanname) IN ('sql', 'plpgsql'))
  AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
ORDER BY 1, 2
"""
_TRANSITION_TABLES = """
SELECT {needs pg_trigger.tgoldtable: tgoldtable, tgnewtable | NULL} FROM pg_trigger WHERE NOT tgisinternal
"""
_COLUMNS = """
SELECT n.nspname, c.relname, a.attname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.relname = ANY(CAST($1 AS _name))
"""
# A cast and some keywords are written like calls, and a function of a row like its column.
_CALLABLE = """
SELECT CAST(proname AS text) FROM pg_proc WHERE proname = ANY(CAST($1 AS _name))
UNION SELECT CAST(typname AS text) FROM pg_type WHERE typname = ANY(CAST($1 AS _name))
UNION SELECT word FROM pg_get_keywords()
"""


class _Needs(NamedTuple):
    routine: str
    relations: set[tuple[str, str]]
    columns: set[tuple[str, str]]
    calls: set[str]


@check("routines", _ROUTINES, _TRANSITION_TABLES)
async def routines(context: DiagnosticContext, rows: Rows, transitions: Rows) -> None:
    passing, needs = {name.lower() for row in transitions for name in row}, list[_Needs]()
    async for schema, name, text in paced(context.of_users(rows)):
        with suppress(Refusal):
            body = Body(text, context.dialect.syntax)
            passing.update(created.lower() for created in body.created())
            if not body.expects_absence:
                own = body.relations(), set(body.columns()), set(body.calls())
                needs.append(_Needs(context.name(schema, name), *own))
    if not needs:
        return
    tables = {name for each in needs for _, name in each.relations}
    called = {name for each in needs for name in (*each.calls, *(column for _, column in each.columns))}
    found, functions = await context.fetch(Query(_COLUMNS, [list(tables)]), Query(_CALLABLE, [list(called)]))
    columns: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    # The caller's search path is not known, so a name without a schema may be in any.
    for schema, table, column in found:
        columns[schema, table].add(column)
        columns["", table].add(column)
    callable_ = {name.lower() for (name,) in functions}
    for each in needs:
        lasting = {relation for relation in each.relations if relation[1].lower() not in passing}
        present = {name for schema, name in lasting if (schema, name) in columns}
        missing = [f"table {context.name(*filter(None, name))}" for name in lasting - columns.keys()]
        missing += [
            f"column {context.name(table, column)}"
            for table, column in each.columns
            if table in present and column not in columns["", table] and column.lower() not in callable_
        ]
        missing += [f"function {context.name(name)}" for name in each.calls if name.lower() not in callable_]
        if missing:
            evidence = f"{each.routine} names {', '.join(sorted(missing))}"
            context.report.add(WARNING, "routine that names something missing (found by name)", evidence)
