"""What `check` says of an account, and the SQL for one with just the rights that it needs."""

from collections.abc import Iterator, Mapping, Sequence

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.lookup import split_names, unquote
from kingbase_mcp.engines.postgres.database import Postgres, Query
from kingbase_mcp.engines.postgres.wire.connector import Connector
from kingbase_mcp.errors import Unavailable
from kingbase_mcp.settings.connection import Address, ConnectionSettings
from kingbase_mcp.settings.database import DatabaseSettings
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import POSTGRES, Syntax

RIGHTS = """
SELECT n.nspname, count(*), count(CASE WHEN has_any_column_privilege(c.oid, 'SELECT') THEN 1 END),
  count(CASE WHEN has_table_privilege(c.oid, 'INSERT, UPDATE, DELETE, TRUNCATE') THEN 1 END),
  CASE WHEN has_schema_privilege(n.oid, 'USAGE') THEN 'usable' END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') GROUP BY n.oid, n.nspname
"""
ROLES = """
SELECT lower(rolname), CASE WHEN rolsuper AND rolname = current_user THEN 'superuser' END
FROM pg_roles WHERE pg_has_role(oid, 'USAGE')
"""
EXTENSIONS = "SELECT lower(extname) FROM pg_extension"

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


async def review(database: Postgres) -> dict[str, str]:
    dialect, settings = await database.dialect(), database.settings
    rights, roles, extensions = await database.fetch(Query(RIGHTS), Query(ROLES), Query(EXTENSIONS))
    schemas = [row for row in rights if not dialect.is_built_in(str(row[0]))]
    total = sum(int(row[1] or 0) for row in schemas)
    readable, writable = (sum(int(row[at] or 0) for row in schemas if row[4]) for at in (2, 3))
    is_superuser = any(superuser for _, superuser in roles)
    sees_all = is_superuser or any(str(role).endswith("_read_all_stats") for role, _ in roles)
    installed = {name for (name,) in extensions}
    prefix = "sys_" if dialect.kingbase else "pg_"

    def extension(wanted: str, *others: str, loss: str) -> str:
        return next(
            (name for name in (wanted, *others) if name in installed), f"none, so {loss}. Install {wanted}."
        )

    found = {
        "TLS": _tls(database.connector.route["TLS"], settings),
        "catalogs": f"{dialect.prefix}*",
        "privileges": "all, as a superuser. `check --grants` prints the SQL for a safer account."
        if is_superuser
        else f"reads {readable} and changes {writable} of {total} tables and views",
        "other sessions": "visible" if sees_all else f"their SQL is hidden without {prefix}read_all_stats",
        "statement statistics": extension(
            f"{prefix}stat_statements", "pg_stat_statements", loss="slow queries cannot be listed"
        ),
        "hypothetical indexes": extension(
            "sys_hypo" if dialect.kingbase else "hypopg", "hypopg", loss="index advice cannot be tried out"
        ),
    }
    if len(settings.addresses) > 1:
        found |= {f"host {address}": await _visit(settings, address) for address in settings.addresses}
    return found


def _tls(version: str, settings: ConnectionSettings) -> str:
    if version == "off":
        return version
    if not settings.trusted_roots:
        return f"{version}; the certificate is not checked. DB_SSLMODE=verify-full checks it."
    name = " and its name" if settings.db_sslmode == "verify-full" else ", but not its name"
    return f"{version}; checked the certificate{name}"


async def _visit(settings: ConnectionSettings, address: Address) -> str:
    """A host that is never tried until the failover is then found to be wrong."""
    alone = settings.model_copy(update={"db_host": (address.host,), "db_port": (address.port,)})
    try:
        connection = await Connector(alone).connect(write=False)
    except Unavailable as failure:
        return str(failure)
    connection.close()
    return "standby" if connection.standby else "primary"


async def grants(database: Postgres, role: str) -> str:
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
