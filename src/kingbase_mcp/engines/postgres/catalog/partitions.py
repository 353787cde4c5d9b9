"""The partitions of a table that has too many for one statement to lock."""

from kingbase_mcp.engines.postgres.database import Postgres, Query
from kingbase_mcp.model.schema import Name

# Those with rows come first. Asking for a size keeps no lock.
LEAVES = """
WITH RECURSIVE tree(relid) AS (
  SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind = 'p' AND NOT row_security_active(c.oid)
  UNION ALL SELECT i.inhrelid FROM pg_inherits i JOIN tree ON i.inhparent = tree.relid
  {needs pg_inherits.inhdetachpending: WHERE NOT i.inhdetachpending | })
SELECT n.nspname, c.relname, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
  AND NOT row_security_active(c.oid)
FROM tree JOIN pg_class c ON c.oid = tree.relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind <> 'p' ORDER BY pg_relation_size(c.oid) = 0, c.oid
"""


async def leaves(database: Postgres, table: Name) -> list[Name]:
    (rows,) = await database.fetch(Query(LEAVES, table))
    if any(readable != "t" for *_, readable in rows):
        return []
    return [Name(schema, str(name)) for schema, name, _ in rows]
