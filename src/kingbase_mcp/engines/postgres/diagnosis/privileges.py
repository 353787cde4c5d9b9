"""Reads who may read or change what from the catalog's access lists, which any account may see."""

from kingbase_mcp.engines.postgres.database import Query
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext
from kingbase_mcp.model.privileges import OWNER, RIGHTS, Grant, Membership, Privileges
from kingbase_mcp.model.schema import Name

_RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
_KINDS = "c.relkind IN ('r', 'p', 'f', 'v', 'm')"
_GRANTEE = "CASE WHEN g.grantee <> 0 THEN pg_get_userbyid(g.grantee) END"

TABLES = f"""
SELECT n.nspname, c.relname, pg_get_userbyid(c.relowner), CASE WHEN c.relrowsecurity THEN 'limited' END
FROM {_RELATIONS} WHERE {_KINDS}
"""
TABLE_GRANTS = f"""
SELECT n.nspname, c.relname, NULL, {_GRANTEE}, string_agg(g.privilege_type, ',')
FROM {_RELATIONS}, aclexplode(c.relacl) g
WHERE {_KINDS} AND g.grantee <> c.relowner GROUP BY n.nspname, c.relname, g.grantee
"""
COLUMN_GRANTS = f"""
SELECT n.nspname, c.relname, a.attname, {_GRANTEE}, g.privilege_type
FROM {_RELATIONS} JOIN pg_attribute a ON a.attrelid = c.oid, aclexplode(a.attacl) g
WHERE {_KINDS} AND g.grantee <> c.relowner AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
SUPERUSERS = "SELECT rolname FROM pg_roles WHERE rolsuper ORDER BY 1"
# From PostgreSQL 16 on, a membership may allow neither. With ADMIN, the member can then allow itself both.
MEMBERSHIPS = """
SELECT r.rolname, m.rolname, CASE WHEN pg_has_role(m.oid, r.oid, 'USAGE') THEN 'inherits' END
FROM pg_roles r, pg_roles m
WHERE (r.oid IN (SELECT roleid FROM pg_auth_members) OR r.rolname LIKE '%database_owner')
  AND m.oid <> r.oid AND NOT m.rolsuper AND pg_has_role(m.oid, r.oid,
    {needs pg_auth_members.set_option: 'USAGE, SET, MEMBER WITH ADMIN OPTION' | 'MEMBER'})
ORDER BY 1, 2
"""
SHUT_OUT = """
SELECT n.nspname, r.rolname FROM pg_namespace n, pg_roles r
WHERE n.oid IN (SELECT relnamespace FROM pg_class) AND NOT has_schema_privilege(r.oid, n.oid, 'USAGE')
ORDER BY 1, 2
"""
QUERIES = TABLES, TABLE_GRANTS, COLUMN_GRANTS, SUPERUSERS, MEMBERSHIPS, SHUT_OUT

ON_ALL_TABLES = {"read_all_data": ("SELECT",), "write_all_data": ("INSERT", "UPDATE", "DELETE")}
"""The built-in roles whose rights are in no access list, without their prefix."""


async def read_privileges(context: DiagnosticContext) -> Privileges:
    tables, on_tables, on_columns, superusers, members, closed = await context.fetch(*map(Query, QUERIES))
    tables = context.of_users(tables)
    grants = [Grant(owner, OWNER, Name(schema, name)) for schema, name, owner, _ in tables]
    grants += [
        Grant(role, right, Name(schema, name), column)
        for schema, name, column, role, rights in context.of_users(on_tables + on_columns)
        for right in rights.split(",")
        if right in RIGHTS
    ]
    memberships = [Membership(role, member, bool(inherits)) for role, member, inherits in members]
    for role in dict.fromkeys(membership.role for membership in memberships):
        prefix, _, rest = role.lower().partition("_")
        if prefix == "pg" or (prefix == "sys" and context.dialect.kingbase):
            for right in ON_ALL_TABLES.get(rest, ()):
                grants += [Grant(role, right, Name(schema, name)) for schema, name, *_ in tables]
    shut_out: dict[str, list[str]] = {}
    for schema, role in context.of_users(closed):
        shut_out.setdefault(schema, []).append(role)
    limited = [Name(schema, name) for schema, name, _, is_limited in tables if is_limited]
    return Privileges([name for (name,) in superusers], grants, memberships, shut_out, limited)
