"""The guard's one entrance."""

from collections.abc import Iterable
from dataclasses import replace

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.checked import Checked, Param
from kingbase_mcp.engines.large_sql import without_stalling
from kingbase_mcp.engines.postgres.database import Database
from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.guard.bodies import read_body, read_statement
from kingbase_mcp.engines.postgres.guard.code import Code
from kingbase_mcp.engines.postgres.guard.credentials import Credentials
from kingbase_mcp.engines.postgres.guard.effects import Verdict
from kingbase_mcp.engines.postgres.guard.judge import Judge
from kingbase_mcp.engines.postgres.guard.masking import mask_result
from kingbase_mcp.engines.postgres.guard.mentions import Mention, Use
from kingbase_mcp.engines.postgres.guard.routines import Routines
from kingbase_mcp.engines.postgres.guard.shadowing import Shadows
from kingbase_mcp.engines.postgres.guard.signals import signalled_pid
from kingbase_mcp.engines.postgres.guard.views import Views
from kingbase_mcp.engines.postgres.request import Step
from kingbase_mcp.engines.result import Result
from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.keywords import words
from kingbase_mcp.sql.readings import rival_readings
from kingbase_mcp.sql.statements import Statement, parse
from kingbase_mcp.sql.syntax import Syntax

# They name functions and catalogs without running or reading them.
_ONLY_NAMING = words("DROP GRANT REVOKE COMMENT")
# It runs on the account's search path, so everything has its schema.
_FAIL_IF_CHANGED = """
SELECT pg_catalog.int2div(pronargs, '0') AS function_has_changed FROM pg_catalog.pg_proc
WHERE proname OPERATOR(pg_catalog.=) ANY($1) AND NOT xmin OPERATOR(pg_catalog.=) ANY($2)
"""


class Guard:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._views = Views(database)
        self._routines, self._shadows = Routines(database, self._views), Shadows(database)
        self._credentials = Credentials(database)
        self._allowed = {
            name.lower().removesuffix("()").replace('"', "") for name in database.settings.allow_functions
        }

    async def check(self, sql: str, params: tuple[Param, ...], schema: str | None) -> Checked:
        """Refuses what no mode allows, and says which mode the rest needs. `schema` is an exact name."""
        dialect = await self._database.dialect()
        statements, codes = await without_stalling(len(sql), lambda: _read(sql, dialect.syntax))
        gravest = max(statements, key=lambda statement: statement.level)
        checked = Checked(statements, params, schema, gravest.level, gravest.cause)
        if len(codes) == 1 and (pid := signalled_pid(codes[0])) is not None:
            checked.level, checked.cause = Mode.ADMIN, "Signalling a session"
            checked.signalled_pid, checked.escapes = pid, True
            return checked
        if checked.level and any(code.has_query for code in codes):
            await self._views.refresh(dialect.syntax)
        verdict = await self._judge(checked, codes, dialect, self._routines, len(sql))
        # Only a plain read is run under its `proviso`, and a refusal should not outlast its cause.
        if verdict.assumed and (verdict.level or checked.level or gravest.plans_only or len(statements) > 1):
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

    def proviso(self, checked: Checked, dialect: Dialect) -> list[Step]:
        """Goes before a read, in the same round trip. If it fails, the read has to be checked `again`."""
        if not checked.assumed:
            return []
        versions = [version for versions in checked.assumed.values() for version in versions]
        return [Step(dialect.sql(_FAIL_IF_CHANGED), ([*checked.assumed], versions), own=True)]

    async def again(self, checked: Checked) -> Checked:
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

    def mask(self, checked: Checked, result: Result) -> None:
        if checked.sensitive:
            mask_result(result, checked.sensitive)

    async def _judge(
        self, checked: Checked, codes: list[Code], dialect: Dialect, routines: Routines, size: int
    ) -> Verdict:
        path = await self._database.search_path(checked.schema)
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
            await self._shadows.refuse_stand_ins(tables[0], used, path, dialect.catalog_schemas)
            checked.catalogs_last = True
        return verdict

    async def _refuse_ambiguity(self, checked: Checked, dialect: Dialect, size: int) -> None:
        rivals = await without_stalling(size, lambda: _read_rivals(checked.statements, dialect.syntax))
        if not rivals:
            return
        judge = Judge(self._routines, dialect, self._allowed, checked.params)
        verdict = await judge.follow(rivals, None, size)
        checked.sensitive |= verdict.sensitive
        await self._credentials.refuse_exposure(judge.risks)
        if verdict.forbidden or verdict.level > checked.level:
            raise Refusal(
                f"{verdict.cause} is one of two ways in which this server may read the SQL. "
                "Write comments with -- and a quote inside a string as ''."
            )


def _read(sql: str, syntax: Syntax) -> tuple[tuple[Statement, ...], list[Code]]:
    statements = parse(sql, syntax)
    return statements, [read_statement(each, syntax) for each in statements]


def _read_rivals(statements: Iterable[Statement], syntax: Syntax) -> list[Code]:
    readings = (tokens for statement in statements for tokens in rival_readings(statement.text, syntax))
    return [read_body(tokens, syntax, procedural=False) for tokens in readings]
