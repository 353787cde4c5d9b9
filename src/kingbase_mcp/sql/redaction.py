"""SQL without its data, for logs."""

import re
import sys
from functools import cache

from kingbase_mcp.sql.habits import unfenced
from kingbase_mcp.sql.lexer import comment_end
from kingbase_mcp.sql.patterns import NAME_PART, SPACE, patterns
from kingbase_mcp.sql.syntax import Syntax

# KingbaseES takes a password without the quotes of a string.
_PASSWORD_AS_NAME = re.compile(r'(?i)(IDENTIFIED\s+BY\s+|PASSWORD\s+(?="))(?:"(?:[^"]|"")*"|[^\s;]+)')


def redact(sql: str, syntax: Syntax, longest: int = sys.maxsize) -> str:
    """Literals become `?` and comments a space. After something unterminated, nothing is kept."""
    sql, step = unfenced(sql), _step(syntax).match
    redacted, position = "", 0
    while position < len(sql) and len(redacted) < longest and (match := step(sql, position)):
        redacted += match["kept"]
        position = match.end()
        if match["literal"]:
            redacted += "?"
        elif match["comment"]:
            redacted += " "
            if match["comment"] == "/*":
                position = comment_end(sql, position - 2, syntax) or len(sql)
        elif not match["kept"]:
            redacted += "?"
            break
    if "identified" in (lower := redacted.lower()) or "password" in lower:  # The search alone is slow.
        redacted = _PASSWORD_AS_NAME.sub(r"\1?", redacted)
    return redacted[:longest]


@cache
def _step(syntax: Syntax) -> re.Pattern[str]:
    """Matches a stretch that may be kept, and then one thing that may not."""
    of = patterns(syntax)
    # SQLite takes "text" for a string when no column has that name, so it may be data there too.
    quoted_text = syntax.family == "sqlite" or not syntax.double_quoted_names
    name = f'(?!")(?:{of.name})' if quoted_text else of.name
    comment = rf"/\*|{of.line_comment}"
    return re.compile(
        rf"(?P<kept>(?:[{SPACE},()=*]++|{of.word}|{name}|{of.placeholder}"
        rf"|(?!{comment}|{of.opening}|\.?[0-9]).){{0,1000}}+)"
        rf"(?:(?P<literal>{of.string}|(?!{name})(?:{of.name})|{of.number}|\.?[0-9]{NAME_PART}*+)"
        rf"|(?P<comment>{comment}))?",
        re.DOTALL,
    )
