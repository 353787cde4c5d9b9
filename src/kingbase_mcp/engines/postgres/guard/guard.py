"""Checks a caller's SQL: refuses what no mode allows, and says which mode the rest needs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.pacing import in_thread_if_large
from kingbase_mcp.engines.postgres.database import Postgres, PostgresChecked
from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.guard.bodies import read_block, read_body
from kingbase_mcp.engines.postgres.guard.catalogs import Shadows, catalog_names
from kingbase_mcp.engines.postgres.guard.code import Code, Mention, Use, Verdict
from kingbase_mcp.engines.postgres.guard.credentials import Credentials, mask_result
from kingbase_mcp.engines.postgres.guard.judge import Judge
from kingbase_mcp.engines.postgres.guard.routines import Routines
from kingbase_mcp.engines.postgres.guard.sources import Views, source_names
from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.params import Param
from kingbase_mcp.model.result import Result
from kingbase_mcp.sql.lexer import other_readings
from kingbase_mcp.sql.statements import Statement, parse
from kingbase_mcp.sql.syntax import Syntax, words

# They name functions and catalogs without running or reading them.
_ONLY_NAMING = words("DROP GRANT REVOKE COMMENT")
# Plain SQL has no way to raise an error, so this divides by zero for each function whose row has changed.
# The error makes the server skip the read that follows. It runs on the account's search path, so
# everything has its schema.
_FAIL_IF_CHANGED = """
SELECT pg_catalog.int2div(pronargs, '0') AS function_has_changed FROM pg_catalog.pg_proc
WHERE proname OPERATOR(pg_catalog.=) ANY($1) AND NOT xmin OPERATOR(pg_catalog.=) ANY($2)
"""

_SIGNALS = words("PG_CANCEL_BACKEND PG_TERMINATE_BACKEND SYS_CANCEL_BACKEND SYS_TERMINATE_BACKEND")
_LONE_SIGNAL = r"(?ai)SELECT (?:(?:pg|sys)_catalog \. )?(\w+) \( (\d{1,10}) \)(?: AS \w+)?"


class Guard:
    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._views = Views(database)
        self._routines, self._shadows = Routines(database, self._views), Shadows(database)
        self._credentials = Credentials(database)
        self._allowed = {
            name.lower().removesuffix("()").replace('"', "") for name in database.settings.allow_functions
        }

    async def check(self, sql: str, params: tuple[Param, ...], schema: str | None) -> PostgresChecked:
        """`schema` is an exact name."""
        dialect = await self._database.dialect()
        statements, codes = await in_thread_if_large(len(sql), lambda: _read(sql, dialect.syntax))
        highest = max(statements, key=lambda statement: statement.level)
        checked = PostgresChecked(statements, params, schema, highest.level, highest.cause)
        if schema:
            checked.path = await self._database.search_path(schema)
        if len(codes) == 1 and (pid := _signalled_pid(codes[0])) is not None:
            checked.level, checked.cause = Mode.ADMIN, "Signalling a session"
            checked.signalled_pid, checked.escapes = pid, True
            return checked
        if checked.level and any(code.has_query for code in codes):
            await self._views.refresh(dialect.syntax)
        verdict = self._known_harmless(codes, dialect)
        verdict = verdict or await self._judge(checked, codes, dialect, self._routines, len(sql))
        # Only a plain read is run under its `staleness_check`, and a refusal should not outlast its cause.
        if verdict.assumed and (verdict.level or checked.level or highest.plans_only or len(statements) > 1):
            verdict = await self._judge(
                checked, codes, dialect, Routines(self._database, self._views), len(sql)
            )
        if verdict.forbidden:
            raise Refusal(f"{verdict.cause} is refused in every mode. {verdict.advice}".rstrip())
        if verdict.level > checked.level:
            checked.level, checked.cause, checked.advice = verdict.level, verdict.cause, verdict.advice
        checked.escapes, checked.sensitive = verdict.escapes, verdict.sensitive
        checked.assumed = verdict.assumed
        if dialect.syntax.kingbase:
            await self._refuse_ambiguity(checked, dialect, len(sql))
        return checked

    def staleness_check(self, checked: PostgresChecked, dialect: Dialect) -> list[Step]:
        """Goes before a read, in the same round trip. If it fails, the read has to be rechecked."""
        if not checked.assumed:
            return []
        versions = [version for versions in checked.assumed.values() for version in versions]
        return [Step(dialect.sql(_FAIL_IF_CHANGED), ([*checked.assumed], versions), own=True)]

    async def recheck(self, checked: PostgresChecked) -> PostgresChecked:
        self.forget()
        fresh = await self.check(checked.single().text, checked.params, checked.schema)
        fresh.single_read()
        return replace(fresh, assumed={})

    async def may_escape(self, function_oids: Iterable[int]) -> bool:
        """Whether any of these functions, such as triggers', may do something that outlasts a rollback."""
        dialect = await self._database.dialect()
        code = Code([], dialect.syntax)
        code.mentions = [Mention(Use.OID, oid) for oid in function_oids]
        return (
            await Judge(Routines(self._database, self._views), dialect, self._allowed).follow([code], None)
        ).escapes

    def forget(self) -> None:
        """For after DDL."""
        self._routines.forget()
        self._shadows.forget()
        self._views.forget()

    def mask(self, checked: PostgresChecked, result: Result) -> None:
        if checked.sensitive:
            mask_result(result, checked.sensitive)

    def _known_harmless(self, codes: list[Code], dialect: Dialect) -> Verdict | None:
        """The verdict on code that mentions nothing that the judge would look into; otherwise None."""
        verdict, views = Verdict(), self._views
        for code in codes:
            may_use_package = dialect.syntax.kingbase and "." in code.names
            if code.effects or may_use_package or not code.names.isdisjoint(_judged_names(dialect)):
                return None
            if views.version is None or not views.oids.keys().isdisjoint(code.names):
                return None
            found, unknown = self._routines.recall(code.mentions, verdict.assumed)
            if found or unknown:
                return None
        return verdict

    async def _judge(
        self, checked: PostgresChecked, codes: list[Code], dialect: Dialect, routines: Routines, size: int
    ) -> Verdict:
        path = checked.path or await self._database.search_path(None)
        tables = await self._shadows.tables(codes, path, dialect)
        shadowed = frozenset([table.name.upper() for table in tables])
        alone = len(checked.statements) == 1
        plans_only = alone and checked.statements[0].plans_only
        judge = Judge(routines, dialect, self._allowed, checked.params, shadowed, plans_only)
        # Where the catalog is not searched first, or the path may be changed on the way, every schema counts.
        is_plain = alone and set(path).isdisjoint(dialect.catalog_schemas)
        running = [code for code in codes if code.key(0) not in _ONLY_NAMING]
        verdict = await judge.follow(running, (*dialect.catalog_schemas, *path) if is_plain else None, size)
        if not verdict.forbidden:
            await self._credentials.refuse_exposure(judge.risks)
        if tables:
            used = {mention.word for mention in judge.mentions if mention.use is not Use.FIELD}
            await self._shadows.refuse_overrides(tables[0], used, path, dialect.catalog_schemas)
            checked.catalogs_last = True
        return verdict

    async def _refuse_ambiguity(self, checked: PostgresChecked, dialect: Dialect, size: int) -> None:
        readings = await in_thread_if_large(size, lambda: _read_otherwise(checked.statements, dialect.syntax))
        if not readings:
            return
        judge = Judge(self._routines, dialect, self._allowed, checked.params)
        verdict = await judge.follow(readings, None, size)
        checked.sensitive |= verdict.sensitive
        await self._credentials.refuse_exposure(judge.risks)
        if verdict.forbidden or verdict.level > checked.level:
            raise Refusal(
                f"{verdict.cause} is one of two ways in which this server may read the SQL. "
                "Write comments with -- and a quote inside a string as ''."
            )


@lru_cache(16)
def _judged_names(dialect: Dialect) -> frozenset[str]:
    return catalog_names(dialect) | source_names(dialect.syntax.kingbase)


def _read(sql: str, syntax: Syntax) -> tuple[tuple[Statement, ...], list[Code]]:
    statements = parse(sql, syntax)
    return statements, [
        read_block(each) if each.verb == "DO" else Code(each.tokens, syntax) for each in statements
    ]


def _read_otherwise(statements: Iterable[Statement], syntax: Syntax) -> list[Code]:
    readings = (tokens for statement in statements for tokens in other_readings(statement.text, syntax))
    return [read_body(tokens, syntax, procedural=False) for tokens in readings]


def _signalled_pid(code: Code) -> int | None:
    """The pid, if the code is just `SELECT pg_cancel_backend(pid)` or its like."""
    if code.names.isdisjoint(_SIGNALS):
        return None
    match = re.fullmatch(_LONE_SIGNAL, " ".join(token.text for token in code.tokens))
    return int(match[2]) if match and match[1].upper() in _SIGNALS else None
