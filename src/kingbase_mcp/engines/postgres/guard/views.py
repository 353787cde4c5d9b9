"""Knows which of the users' views read a source of credentials, so that they count as that source."""

from kingbase_mcp.engines.postgres.database import Database, Query
from kingbase_mcp.engines.postgres.guard.code import Code
from kingbase_mcp.engines.postgres.guard.sources import source_names
from kingbase_mcp.engines.result import Row
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.sql.tokens import Token

VERSION = Query("SELECT count(*), sum(CAST(CAST(xmin AS text) AS int8)) FROM pg_rewrite WHERE oid >= 16384")
"""Changes when a view does. It is cheap enough to go with any other lookup."""

# No dependency on a built-in is recorded, so the views' parse trees are searched.
_READERS = """
WITH RECURSIVE readers(id) AS (
  SELECT ev_class FROM pg_rewrite WHERE oid >= 16384 AND rulename = '_RETURN' AND CAST(ev_action AS text) ~ (
    SELECT concat(':(', string_agg(mark, '|'), ') ') FROM (
      SELECT concat('relid ', oid) FROM pg_class WHERE upper(relname) = ANY($1)
      UNION ALL SELECT concat('funcid ', oid) FROM pg_proc WHERE upper(proname) = ANY($1)) AS marks(mark))
  UNION SELECT r.ev_class FROM readers JOIN pg_depend d ON d.refobjid = id
  JOIN pg_rewrite r ON r.oid = d.objid AND r.tableoid = d.classid AND r.rulename = '_RETURN'
)
SELECT upper(relname), c.oid FROM readers JOIN pg_class c ON c.oid = id WHERE upper(relname) <> ALL($1)
"""
_DEFINITIONS = """
SELECT concat('WITH ', quote_ident(relname), ' AS (', rtrim(pg_get_viewdef(oid, true), ';'), ');')
FROM pg_class WHERE oid = ANY($1)
"""


class Views:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._version: list[Row] | None = None
        self._oids: dict[str, list[int]] = {}
        self._definitions: dict[str, list[Token]] = {}

    def forget(self) -> None:
        self._version = None

    async def refresh(self, syntax: Syntax) -> None:
        [version] = await self._database.fetch(VERSION)
        await self.update(version, syntax)

    async def update(self, version: list[Row], syntax: Syntax) -> None:
        """`version` is the answer to VERSION."""
        if version == self._version:
            return
        [rows] = await self._database.fetch(Query(_READERS, [sorted(source_names(syntax.kingbase))]))
        self._version, self._oids, self._definitions = version, {}, {}
        for name, oid in rows:
            self._oids.setdefault(str(name), []).append(int(str(oid)))

    async def read_by(self, code: Code) -> list[Token]:
        """The definitions, written as CTEs, of such views that the code names at any depth."""
        if self._version is None and code.has_query:
            await self.refresh(code.syntax)
        tokens: list[Token] = []
        seen: set[str] = set()
        names = code.names
        while self._oids and (wanted := (names & self._oids.keys()) - seen):
            seen |= wanted
            for name in sorted(wanted):
                tokens += await self._definition(name, code.syntax)
            names = Code(tokens, code.syntax).names
        return tokens

    async def _definition(self, name: str, syntax: Syntax) -> list[Token]:
        known = self._definitions
        if name not in known:
            [rows] = await self._database.fetch(Query(_DEFINITIONS, [self._oids.get(name, [])]))
            known[name] = tokenize(" ".join(str(sql) for (sql,) in rows), syntax)
        return known[name]
