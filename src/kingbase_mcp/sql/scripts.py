"""Reads a script as migration tools write it, and takes out what is wrapped around its statements.

BEGIN and COMMIT go, since a call is one transaction. Each SET that is allowed goes into `Statement.settings`.
Whatever is not recognized here stays a statement, and is judged or refused like any other.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise

from kingbase_mcp.sql.lexer import NUMBER, STRING, Token, string_of, tokenize
from kingbase_mcp.sql.statements import Statement, boundaries, read_statements
from kingbase_mcp.sql.syntax import Syntax, words
from kingbase_mcp.sql.tree import Span, Tree

Values = tuple[str, ...]

_PSQL_GUARD = re.compile(r"(?m)^\\(?:un)?restrict \w+\r?$")
_BEGIN = re.compile(r"BEGIN( DEFERRED| IMMEDIATE| EXCLUSIVE)?( TRANSACTION| WORK)?|START TRANSACTION")
_COMMIT = re.compile(r"(COMMIT|END)( TRANSACTION| WORK)?")
_AFTER_SLASH = words("CREATE ALTER DROP GRANT INSERT")

_KEPT = words("""
    SEARCH_PATH TIMEZONE CHECK_FUNCTION_BODIES CLIENT_MIN_MESSAGES XMLOPTION DEFAULT_TABLESPACE
    DEFAULT_TABLE_ACCESS_METHOD RANDOM_PAGE_COST ENABLE_SEQSCAN ENABLE_INDEXSCAN ENABLE_INDEXONLYSCAN
    ENABLE_BITMAPSCAN ENABLE_NESTLOOP ENABLE_HASHJOIN ENABLE_MERGEJOIN ENABLE_HASHAGG ENABLE_SORT
""")
_LIMITS = words("STATEMENT_TIMEOUT LOCK_TIMEOUT")
_IGNORED = words("""
    IDLE_IN_TRANSACTION_SESSION_TIMEOUT TRANSACTION_TIMEOUT ROW_SECURITY ESCAPE_STRING_WARNING
    MAINTENANCE_WORK_MEM SYNCHRONOUS_COMMIT
""")
_PRAGMAS = words("FOREIGN_KEYS DEFER_FOREIGN_KEYS LEGACY_ALTER_TABLE")
_ON, _OFF = words("ON TRUE YES 1"), words("OFF FALSE NO 0")
_MILLISECONDS = {"": 1, "ms": 1, "s": 1000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}


def read_script(sql: str, syntax: Syntax) -> tuple[Statement, ...]:
    sql, tokens = _without_psql_guards(sql, syntax)
    tree, places = Tree(tokens, syntax), list(_places(sql, tokens, syntax))
    wrappers = {at: _wrapper(tree.span(*at)) for at in places}
    own = [at for at in places if wrappers[at] is None]
    marks = [at for at in places if wrappers[at] in ("BEGIN", "COMMIT")]
    is_wrapped = own and [wrappers[at] for at in marks] == ["BEGIN", "COMMIT"] and marks[1] > own[-1]
    if not own:
        own = places
    elif not is_wrapped:
        own = sorted([*own, *([at for at in marks if wrappers[at] == "COMMIT"] or marks)])
    # A wrapper that has been put back among the statements is refused there, as it would be alone.
    statements = read_statements(sql, tokens, own, syntax)
    following, settings = iter(statements), dict[str, Values]()
    for wrapper in wrappers.values():
        if wrapper is None:
            next(following).settings = settings
        elif isinstance(wrapper, dict):
            settings = settings | wrapper
    return statements


def _without_psql_guards(sql: str, syntax: Syntax) -> tuple[str, list[Token]]:
    """pg_dump's \\restrict lines become comments of the same length, unless they are inside a string."""
    commented = _PSQL_GUARD.sub(lambda line: "--" + line[0][2:], sql)
    tokens = tokenize(commented, syntax)
    if commented == sql:
        return sql, tokens

    def outside_strings(line: re.Match[str]) -> str:
        before = bisect(tokens, line.start(), key=lambda token: token.start)
        return line[0] if before and tokens[before - 1].end > line.start() else "--" + line[0][2:]

    sql = _PSQL_GUARD.sub(outside_strings, sql)
    return sql, tokens if sql == commented else tokenize(sql, syntax)


def _places(sql: str, tokens: list[Token], syntax: Syntax) -> Iterator[tuple[int, int]]:
    """A line with only Oracle's slash ends a statement, and is the one sure end of a PL/SQL body."""
    tree = Tree(tokens, syntax)
    slashes = [
        at
        for at, token in enumerate(tokens[1:], 1)
        if token.key == "/" and "\n" in sql[tokens[at - 1].end : token.start]
        if at + 1 == len(tokens) or "\n" in sql[token.end : tokens[at + 1].start]
        if tree.key(at - 1) == ";" or at + 1 == len(tokens) or tree.key(at + 1) in _AFTER_SLASH
    ]
    for slash, stop in pairwise([-1, *slashes, len(tokens)]):
        for first, end in boundaries(tokens[slash + 1 : stop], syntax):
            yield slash + 1 + first, slash + 1 + end


def _wrapper(span: Span) -> str | dict[str, Values] | None:
    """BEGIN, COMMIT, or the settings that it changes. None for any other statement."""
    syntax = span.tree.syntax
    if span.key in ("BEGIN", "START", "COMMIT", "END"):
        text = span.text.upper()
        return "BEGIN" if _BEGIN.fullmatch(text) else "COMMIT" if _COMMIT.fullmatch(text) else None
    if syntax.family == "sqlite":
        return _pragma(span)
    if span.take("RESET"):
        return _setting(span.text.upper(), (), syntax)
    assignment = _set(span) if span.take("SET") else _set_config(span)
    return assignment and _setting(*assignment, syntax)


def _pragma(span: Span) -> dict[str, Values] | None:
    name = span.take_name().name if span.take("PRAGMA") else ""
    value = span.unwrapped() if span.key == "(" or span.take("=") else None
    if name.upper() in _PRAGMAS and value and (word := value.text.strip("'").upper()) in _ON | _OFF:
        return {name.lower(): ("on" if word in _ON else "off",)}
    return None


def _set(span: Span) -> tuple[str, Values] | None:
    span.take("LOCAL", "SESSION")
    if span.take("TIME ZONE"):
        name = "TIMEZONE"
    else:
        name = span.take_name().text.upper()
        if not span.take("=", "TO"):
            return None
    if span.text.upper() in ("DEFAULT", "LOCAL"):
        return name, ()
    values = _values(span)
    return (name, values) if values else None


def _set_config(span: Span) -> tuple[str, Values] | None:
    """`SELECT set_config('name', 'value', false)`, and nothing more."""
    if not span.take("SELECT") or not re.fullmatch(
        r"(?i)((pg|sys)_catalog\.)?set_config", span.take_name().text
    ):
        return None
    arguments = span.take_node().inside
    if span or [token.kind for token in arguments.tokens[:3:2]] != [STRING, STRING]:
        return None
    match _values(arguments):
        case (name, value, _) if name.upper() != "SEARCH_PATH":
            return name.upper(), (value,)
        case (name, value, _):
            syntax = span.tree.syntax
            path = _values(Tree(tokenize(value, syntax), syntax).span()) if value.strip() else ("",)
            return (name.upper(), path) if path and "'" not in value else None
    return None


def _values(span: Span) -> Values:
    """A list of plain words, strings and numbers. Empty if it is anything else."""
    values = []
    for item in span.split(","):
        if len(item.tokens) != 1:
            return ()
        token = item.first
        value = string_of(token, span.tree.syntax) if token.kind is STRING else item.name or None
        values.append(token.text if token.kind is NUMBER else value)
    return () if None in values else tuple(map(str, values))


def _setting(name: str, values: Values, syntax: Syntax) -> dict[str, Values] | None:
    """Empty if the way that we run every call already meets it."""
    if len(values) > 1 and name != "SEARCH_PATH":
        return None
    value = "".join(values)
    if name in _LIMITS:
        length = re.fullmatch(r"(\d{1,9}) *(|ms|s|min|h|d)", value or "0")
        ms = int(length[1]) * _MILLISECONDS[length[2]] if length else None
        return None if ms is None else {name.lower(): (str(ms),)} if ms else {}
    if name in _KEPT:
        return {name.lower(): values}
    # These decide how SQL is read, so they may only restate what holds.
    present = {
        "CLIENT_ENCODING": ("UTF8", "UTF-8"),
        "STANDARD_CONFORMING_STRINGS": _ON if syntax.standard_strings else _OFF,
        "DEFAULT_WITH_OIDS": _OFF,
    }
    return {} if name in _IGNORED or value.upper() in present.get(name, ()) else None
