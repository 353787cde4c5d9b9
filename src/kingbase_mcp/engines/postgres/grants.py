"""The SQL for an account that can do what the access mode allows, and no more."""

from collections.abc import Iterator, Mapping, Sequence

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.lookup import split_names, unquote
from kingbase_mcp.engines.postgres.database import Database, Query
from kingbase_mcp.errors import Unavailable
from kingbase_mcp.settings.database import DatabaseSettings
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import POSTGRES, Syntax

ON_TABLES = {
    Mode.READONLY: "SELECT",
    Mode.READWRITE: "SELECT, INSERT, UPDATE",
    Mode.FULL: "SELECT, INSERT, UPDATE, DELETE",
    Mode.ADMIN: "SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES",
}

# Whoever has made tables in a schema is likely to make more.
MAKERS = """
SELECT DISTINCT n.nspname, pg_get_userbyid(c.relowner),
  CASE WHEN has_schema_privilege('public', n.oid, 'CREATE') THEN 'open' END
FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = ANY($1) ORDER BY 1, 2
"""
MONITOR = "SELECT rolname FROM pg_roles WHERE lower(rolname) IN ('pg_read_all_stats', 'sys_read_all_stats')"


async def grants(database: Database, role: str) -> str:
    """For DB_SCHEMA, or else the schemas on the search path."""
    settings = database.settings
    makers: dict[str, list[str]] = {}
    try:
        dialect = await database.dialect()
        path = (
            await database.usable_schemas(settings.db_schema) if settings.db_schema else dialect.search_path
        )
        rows, monitors = await database.fetch(Query(MAKERS, [path]), Query(MONITOR))
    except Unavailable:
        syntax, makers = POSTGRES, {unquote(name): [] for name in split_names(settings.db_schema or "public")}
        notes = ["The database could not be asked, so check the names."]
    else:
        syntax = dialect.syntax
        for schema, maker, _ in rows:
            if not dialect.is_built_in(str(schema)):
                makers.setdefault(str(schema), []).extend([maker] if maker else [])
        notes = [
            f"For kb_diagnose to see other accounts' SQL: GRANT {name} TO {role};" for (name,) in monitors
        ]
        if any(is_open for *_, is_open in rows):
            notes.append(
                "Every account may create tables here, until REVOKE CREATE ON SCHEMA ... FROM PUBLIC."
            )
    if settings.access_mode is Mode.ADMIN:
        notes.append(f"Only its owner may alter or drop a table: ALTER TABLE ... OWNER TO {role};")
    return "\n".join(
        [
            f"-- An account for ACCESS_MODE={settings.access_mode}. Run it in the database as a superuser.",
            *(f"{statement};" for statement in _statements(role, settings, makers, syntax)),
            f"-- Then give it a password, in ksql or psql: \\password {role}",
            *(f"-- {note}" for note in notes),
        ]
    )


def _statements(
    role: str, settings: DatabaseSettings, makers: Mapping[str, Sequence[str]], syntax: Syntax
) -> Iterator[str]:
    mode = settings.access_mode
    rights = {"TABLES": ON_TABLES[mode]} | ({"SEQUENCES": "USAGE"} if mode > Mode.READONLY else {})
    yield f"CREATE ROLE {role} LOGIN"
    if mode is Mode.READONLY:
        yield f"ALTER ROLE {role} SET default_transaction_read_only = on"
    yield f"GRANT CONNECT ON DATABASE {show_name(settings.db_name, syntax)} TO {role}"
    for name, owners in makers.items():
        schema = show_name(name, syntax)
        yield f"GRANT USAGE{', CREATE' if mode is Mode.ADMIN else ''} ON SCHEMA {schema} TO {role}"
        listed = ", ".join(show_name(owner, syntax) for owner in owners)
        defaults = f"ALTER DEFAULT PRIVILEGES {f'FOR ROLE {listed} ' if listed else ''}IN SCHEMA {schema}"
        for kind, privileges in rights.items():
            yield f"GRANT {privileges} ON ALL {kind} IN SCHEMA {schema} TO {role}"
            yield f"{defaults} GRANT {privileges} ON {kind} TO {role}"
