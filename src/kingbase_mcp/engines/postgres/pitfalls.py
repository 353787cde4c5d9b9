"""What a model has to be told of a dialect: at the start, and when an error shows that it guessed wrong."""

import re

from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.sql.habits import tool_instead

FLAVOURS = {
    "oracle": "Oracle or PostgreSQL",
    "mysql": "MySQL or PostgreSQL",
    "sqlserver": "T-SQL or PostgreSQL",
}
SYNTAX_ERROR, NO_FUNCTION, NO_TYPE, NO_TABLE, NO_SCHEMA = "42601", "42883", "42704", "42P01", "3F000"
NO_COLUMN = "42703"
ENCODING_ADVICE = {
    "22P05": "The database's encoding and UTF-8 do not both have that character.",
    "22021": "If a SQL_ASCII database holds, say, GBK, read column c as "
    "convert_from(convert(convert_to(c, 'SQL_ASCII'), 'GBK', 'UTF8'), 'UTF8')",
}


def introduce(dialect: Dialect | None) -> str:
    if not dialect:
        return "KingbaseES or PostgreSQL: write PostgreSQL SQL, with $1 placeholders."
    flavour = FLAVOURS.get(dialect.syntax.family, "PostgreSQL")
    return " ".join([f"{_name(dialect)}: write {flavour} SQL, with $1 placeholders.", *_pitfalls(dialect)])


def advise(dialect: Dialect, error: DatabaseError) -> str:
    at_fault = error.sql[error.position :][:3].lower() if error.position is not None else ""
    is_wrong_catalog = error.sqlstate in (NO_TABLE, NO_SCHEMA) and at_fault == "pg_" != dialect.prefix
    if error.sqlstate in (SYNTAX_ERROR, NO_TYPE) and (advice := tool_instead(error.sql)):
        return advice
    if error.sqlstate in (SYNTAX_ERROR, NO_FUNCTION, NO_COLUMN) and _is_at_placeholder(error):
        return "Write placeholders as $1, $2 and so on, with their values in params."
    if is_wrong_catalog or error.sqlstate in (SYNTAX_ERROR, NO_FUNCTION, NO_TYPE):
        return " ".join([f"This is {_name(dialect)}.", *_pitfalls(dialect)])
    return ENCODING_ADVICE.get(error.sqlstate, "")


def _is_at_placeholder(error: DatabaseError) -> bool:
    """The server takes `?` and `%` for operators, so it complains at them or at the word after them."""
    if error.position is None:
        return False
    before, after = error.sql[max(error.position - 80, 0) : error.position], error.sql[error.position :][:80]
    # After a value, `?` is jsonb's operator and `%` a remainder.
    lead = r"(?:[=<>(,+*/|-]|\b(?:SELECT|WHERE|I?LIKE|BETWEEN|AND|OR|LIMIT|OFFSET|THEN|ELSE|IN))\s*"
    mark = r"(?:\?\d*|%s\b|%\(\w+\)s|:\w+)"
    near = re.finditer(rf"{lead}{mark}\s*", before + after, re.IGNORECASE)
    return any(found.start() <= len(before) <= found.end() for found in near)


def _name(dialect: Dialect) -> str:
    return f"{dialect.product} in {dialect.mode} mode" if dialect.mode else dialect.product


def _pitfalls(dialect: Dialect) -> list[str]:
    syntax, family = dialect.syntax, dialect.syntax.family
    pitfalls = {
        "'' is NULL: test with IS NULL.": dialect.empty_string_is_null,
        "DATE holds a time of day.": family == "oracle",
        'Quote names with backticks; "text" is a string.': not syntax.double_quoted_names,
        "Join text with concat(), not ||.": family == "mysql",
        "[x] is a name, never an array or subscript. Use TOP or LIMIT, not both.": family == "sqlserver",
        "A backslash in a string is an escape.": not syntax.standard_strings,
        "Unquoted names become upper case.": syntax.folds_to_upper,
        "Text comparisons ignore case.": dialect.ignores_case,
        "Catalogs are named sys_*, not pg_*.": dialect.prefix == "sys_",
    }
    return [pitfall for pitfall, applies in pitfalls.items() if applies]
