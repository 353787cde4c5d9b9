"""Refuses a statement that computes on a source, if the source does hold a credential."""

from collections.abc import Iterable

from kingbase_mcp.engines.brief import Brief
from kingbase_mcp.engines.postgres.database import Database, Query
from kingbase_mcp.engines.postgres.guard.masking import holds_secret, names_secret
from kingbase_mcp.engines.postgres.guard.sensitivity import Risk
from kingbase_mcp.engines.postgres.guard.sources import ONE_SETTING
from kingbase_mcp.errors import DatabaseError, Refusal

# Every text that masking would change has one of these, so only a few rows need to be fetched.
_SIGNS = "passw|pwd|passphrase|secret|(access|api)_?key|://|identified|md5|sm3|scram"
_CANDIDATES = "SELECT n, t FROM (<texts>) AS texts(n, t) WHERE t <> '' AND concat(n, ' ', t) ~* $1"
_SCHEMAS = """
SELECT quote_ident(n.nspname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname) = $1 AND c.relkind = 'v'
"""
# The statement itself fails so too: the account may not read the source, or the server lacks it.
_UNREADABLE = ("42501", "42P01", "55000")


class Credentials:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._settings: Brief[Risk, bool] = Brief()

    async def refuse_exposure(self, risks: Iterable[Risk]) -> None:
        for risk in dict.fromkeys(risks):
            if risk.source is ONE_SETTING and risk.setting is None:
                raise Refusal(
                    f"This use of {risk.name} could get a password past the masking. "
                    "Write current_setting('name') with the name as a literal."
                )
            if await self._is_real(risk):
                raise Refusal(
                    f"{risk.setting or risk.name} holds a credential, and this statement could get it past "
                    f"the masking. {_advice(risk)}"
                )

    async def _is_real(self, risk: Risk) -> bool:
        """Only a setting's answer is kept: ordinary reads pick rows by one, and it seldom changes."""
        if risk.setting is None:
            return await self._ask(risk)
        if risk.only_bare and not names_secret(risk.setting):
            return False
        known = self._settings.get(risk)
        return self._settings.put(risk, await self._ask(risk)) if known is None else known

    async def _ask(self, risk: Risk) -> bool:
        sql = _CANDIDATES.replace("<texts>", risk.source.texts)
        queries = [Query(sql, [_SIGNS, risk.setting] if risk.setting else [_SIGNS])]
        if "<schema>" in sql:
            [schemas] = await self._database.fetch(Query(_SCHEMAS, [risk.name]))
            queries = [Query(sql.replace("<schema>", str(schema)), [_SIGNS]) for (schema,) in schemas]
        try:
            results = await self._database.fetch(*queries)
        except DatabaseError as error:
            if error.sqlstate in _UNREADABLE:
                return False
            raise
        return any(
            names_secret(name or "") or (not risk.only_bare and holds_secret(text or ""))
            for rows in results
            for name, text in rows
        )


def _advice(risk: Risk) -> str:
    if risk.setting:
        return "Read it with SHOW."
    if risk.source.key:
        return f"Select the value as it is, beside {risk.source.key.lower()}."
    return "Select the text as it is or as left(text, n), and compare it only with constants."
