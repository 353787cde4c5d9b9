"""The routines that a rename or a drop may break. The catalog does not record what a body uses."""

from collections.abc import Iterator

from kingbase_mcp.engines.postgres.writes.transaction import Transaction, qualified
from kingbase_mcp.engines.writing import MOST_NAMED_TABLES
from kingbase_mcp.sql.references import References
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.subjects import ROUTINES, subject_of

_KINDS = ("TABLE", "VIEW", "MATERIALIZED VIEW", "FOREIGN TABLE", "SEQUENCE", "TYPE", "DOMAIN", *ROUTINES)
MENTIONING = """
SELECT n.nspname, p.proname, p.prosrc, EXISTS (
  SELECT 1 FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid WHERE t.tgfoid = p.oid AND c.relname = $2)
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE p.oid >= 16384 AND strpos(lower(p.prosrc), lower($1)) > 0 AND p.probin IS NULL
  AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
ORDER BY 1, 2
"""


async def broken_routines(tx: Transaction, statement: Statement) -> list[str]:
    """A column counts where its table is named too, or in that table's triggers."""
    notes, syntax = [], tx.dialect.syntax
    for owner, name in _lost_names(statement):
        routines = dict.fromkeys(
            qualified(schema, routine, syntax)
            for schema, routine, body, is_trigger in await tx.fetch(MENTIONING, name, owner)
            if name in (names := References.in_definition(body, syntax).names)
            if owner in names or is_trigger == "t"
        )
        if routines:
            listed = ", ".join(list(routines)[:MOST_NAMED_TABLES]) + ", …" * (
                len(routines) > MOST_NAMED_TABLES
            )
            notes.append(f"WARNING: these routines name {name}, and may break: {listed}.")
    return notes


def _lost_names(statement: Statement) -> Iterator[tuple[str, str]]:
    """An object's name, and either that again or its column's."""
    subject = subject_of(statement)
    if subject.kind not in _KINDS or subject.verb == "CREATE":
        return
    if (
        subject.verb == "DROP"
        or subject.new_name
        or (subject.kind in ROUTINES and statement.span().has("RENAME TO"))
    ):
        yield from ((name.name, name.name) for name in subject.names)
    elif subject.rest and subject.names:
        for action in subject.rest.split(","):
            if action.take("DROP", "RENAME") and not action.take("CONSTRAINT"):
                action.take("COLUMN", "ATTRIBUTE")
                action.take("IF EXISTS")
                yield subject.names[0].name, action.take_node().name
