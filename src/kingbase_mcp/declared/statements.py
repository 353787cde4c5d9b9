"""The operator's SQL: judged by its words at the start, and by the guard at every call."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from kingbase_mcp.access import Mode
from kingbase_mcp.declared.file import ConfigError, under
from kingbase_mcp.engines.base import Checked, Engine
from kingbase_mcp.errors import DatabaseError, Failure, Refusal
from kingbase_mcp.model.params import DeclaredText, Param
from kingbase_mcp.model.result import Budget, Result
from kingbase_mcp.render.table import to_json
from kingbase_mcp.sql.commands import WRITES
from kingbase_mcp.sql.lexer import PLACEHOLDER
from kingbase_mcp.sql.statements import Statement, as_script, parse
from kingbase_mcp.sql.syntax import Syntax, words
from kingbase_mcp.tools.base import Call

PLANNED = words("SELECT VALUES TABLE").union(WRITES)
NULL_TEST = re.compile("IS (NOT )?NULL|ISNULL|NOTNULL")
KINGBASE_SYNTAXES = (
    Syntax("oracle", kingbase=True),
    Syntax("mysql", kingbase=True, backtick_names=True),
    Syntax("sqlserver", kingbase=True),
)
NULL_REFUSED = ("23502", "23514")
"""A domain refuses the NULL that stands in for a parameter, by which time the statement has been accepted."""


class DeclaredSql(NamedTuple):
    key: str
    """Where it is in the file, such as `tools.orders_of`."""
    text: str
    database: str
    statements: tuple[Statement, ...]
    level: Mode
    """The most that it may do."""

    @property
    def only_adds(self) -> bool:
        return self.level is Mode.READWRITE and all(
            statement.verb == "INSERT" and all(token.key != "UPDATE" for token in statement.tokens)
            for statement in self.statements
        )

    async def prepare(self, engine: Engine) -> bool:
        """Has the database plan it, and runs nothing. False if only the guard could look, as with DDL."""
        checked = await _check(engine, self.text, [None] * self.statements[0].placeholders, self.level)
        statements = checked.statements
        # After DDL, a statement may need what is not there yet.
        if any(statement.verb not in PLANNED for statement in statements):
            return False
        for alone in (
            [await engine.check(as_script([s])) for s in statements] if statements[1:] else [checked]
        ):
            try:
                await engine.explain(alone, False, "text", Budget(1, 1000))
            except DatabaseError as error:
                if error.sqlstate not in NULL_REFUSED:
                    raise
        return True


def read_sql(sql: str, parameters: int, syntax: Syntax) -> tuple[Statement, ...]:
    """The server has not been asked for its dialect yet, so SQL that any of them can read passes."""
    try:
        return _read_as(sql, parameters, syntax)
    except ConfigError:
        for other in () if syntax.family == "sqlite" else KINGBASE_SYNTAXES:
            with suppress(ConfigError):
                return _read_as(sql, parameters, other)
        raise


def _read_as(sql: str, parameters: int, syntax: Syntax) -> tuple[Statement, ...]:
    with under("sql"):
        statements = parse(sql, syntax)
        _match_placeholders(statements, parameters, syntax.family == "sqlite")
        if len(statements) > 1 and (parameters or not any(statement.level for statement in statements)):
            raise ConfigError("has several statements, which only a write without parameters may; keep one")
    return statements


def with_types(sql: str, statement: Statement, types: Sequence[str]) -> str:
    """The server types a placeholder by its first use, and fails if that is `$1 IS NULL OR ...`."""
    tokens, casts = statement.tokens, {}
    for number, sql_type in enumerate(types, 1):
        at = next((at for at, token in enumerate(tokens) if token.text == f"${number}"), None)
        if at and NULL_TEST.match(" ".join(token.key for token in tokens[at + 1 : at + 4])):
            casts[tokens[at]] = f"CAST(${number} AS {sql_type})"
    for token in sorted(casts, key=lambda token: -token.start):
        sql = sql[: token.start] + casts[token] + sql[token.end :]
    return sql


async def guarded(call: Call, sql: str, values: Iterable[Any], level: Mode) -> Checked:
    call.statement = sql
    on_sqlite = call.engine.syntax.family == "sqlite"
    return await _check(call.engine, sql, [_bound(value, on_sqlite) for value in values], level)


async def read_whole(call: Call, checked: Checked) -> Result:
    """For a use in which a part of the result would pass for all of it."""
    budget = call.budget()
    result = await call.engine.query(checked, budget)
    if result.more or result.characters >= budget.characters:
        raise Failure(
            f"The query's result is over MAX_ROWS ({budget.rows}) or CHARACTER_LIMIT ({budget.characters}). "
            "Narrow it, or raise the limit."
        )
    return result


async def _check(engine: Engine, sql: str, params: Sequence[Param], level: Mode) -> Checked:
    checked = await engine.check(sql, params)
    # Clients run a tool that is marked read-only without asking anyone.
    if checked.level > level:
        raise Refusal(
            f"{checked.cause} needs {checked.level}, and this is declared as {level}. "
            f'The operator can allow it in a tool with access_mode = "{checked.level}".'
        )
    return checked


def _match_placeholders(statements: Sequence[Statement], parameters: int, on_sqlite: bool) -> None:
    style = "? (or ?1, ?2)" if on_sqlite else "$1, $2"
    marks = {token.text for s in statements for token in s.tokens if token.kind is PLACEHOLDER}
    if on_sqlite and (foreign := [mark for mark in marks if mark[0] != "?"]):
        raise ConfigError(f"on SQLite, write {style} for the parameters, not {min(foreign)}")
    wanted = max(statement.placeholders for statement in statements)
    if wanted != parameters:
        raise ConfigError(
            f"has {wanted} placeholders for {parameters} parameters; write {style} for them, in their order"
        )


def _bound(value: Any, on_sqlite: bool) -> Param:
    if isinstance(value, Enum):
        return _bound(value.value, on_sqlite)
    if isinstance(value, list | tuple | set):
        return to_json([_item(item, on_sqlite) for item in value])
    if isinstance(value, dict):
        return to_json(value)
    if isinstance(value, bytes):
        raise TypeError("bind bytes as hexadecimal text, and decode them in the SQL")
    if isinstance(value, Decimal) and on_sqlite:
        return int(value) if value.adjusted() < 19 and value == int(value) else float(value)
    if value is None or isinstance(value, int | float):
        return value
    return DeclaredText(value) if on_sqlite else str(value)


def _item(value: Any, on_sqlite: bool) -> Any:
    """An object stays one, since its text in a `jsonb[]` would be read as a JSON string."""
    return value if isinstance(value, dict) and not on_sqlite else _bound(value, on_sqlite)
