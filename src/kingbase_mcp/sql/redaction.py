"""Text without what must not be shown: SQL without its data, and anything without its credentials."""

import re
import sys
from functools import cache

from kingbase_mcp.sql.lexer import NAME_PART, SPACE, comment_end, patterns
from kingbase_mcp.sql.statements import unfenced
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


MASK = "********"
_SECRET_WORD = r"(?:passw(?:or)?d|pwd|passphrase(?:_command)?|secrets?|(?:secret|access|api)_?key)"


def mask_secrets(text: str) -> str:
    """Password hashes, and passwords in connection strings, URLs and SQL."""
    return _secrets().sub(lambda found: found["code"] or found[found.lastgroup or 0] + MASK, text)


def holds_secret(text: str) -> bool:
    return mask_secrets(text) != text


def concerns_credentials(sql: str) -> bool:
    """Then any of its values may be one, as in `INSERT INTO users (name, password) VALUES ...`."""
    return bool(
        re.search(rf"(?i)(?:{_SECRET_WORD}|token|identified|crypt)(?!(?-i:[a-z]))|密码|口令|密钥", sql)
    )


def names_secret(name: str) -> bool:
    return len(name) < 128 and bool(re.fullmatch(rf"(?i)[\w.]*{_SECRET_WORD}", name))


@cache
def _secrets() -> re.Pattern[str]:
    """Each alternative has one group: the part before the secret, which is kept."""
    # Inside another string or an array, quotes come doubled or escaped. A value may also be cut short.
    quoted = r"""(?:''(?!')(?:[^']|'{4})++'{0,2}|[eE]?'(?:[^'\\]|''|\\.)*+'?|\\?"[^"]*+"?)"""
    dollar_quoted = r"\$\w{0,63}\$.*?(?:\$\w{0,63}\$|$)"
    # A placeholder or a call is code, and so is a name in `WHERE password=given`.
    in_sql = r"(?:(?:(?<=WHERE\s)|(?<=\sAND\s))(?:\w{1,63}\.)?|(?<=\sSET\s))\w{0,20}password=[a-z_]\w*+"
    bare = r"""(?!\$\d|(?:crypt|md5)\()(?:[^\s'"\\]|\\.)++"""
    return re.compile(
        rf"""(?P<scram>SCRAM-[\w-]{{3,12}}\$)[\w+/=:$]++
        | (?P<hash>\b(?:md5|sm3))(?:[0-9a-f]{{16,}}+|[0-9a-f]++(?=\.*$))
        | (?P<url>://[^\s/:@]{{0,128}}+:)(?:(?!\d{{1,5}}$)[^\s/]{{1,256}}+$|[^\s/]{{1,256}}(?=@))
        | (?P<tree>:constvalue\s\d{{2,9}}\s\[\s)[-\d\s]++
        | (?P<element>(?<=[{{,]")\w{{0,20}}{_SECRET_WORD}=|(?<=\\")password=)(?:[^"\\]|\\.)++
        | (?P<code>{in_sql})(?!')
        | (?P<option>{_SECRET_WORD}=)(?:{quoted}|{bare})
        | (?P<spaced>\b(?:host|dbname|port)\s*+=[^\n]{{0,200}}?password\s++=\s*+)(?:{quoted}|{bare})
        | (?P<sql>{_SECRET_WORD}(?:"?\s*+=\s*+|"?\s++(?:TO\s++)?|(?<=\spassword)))
            (?:(?!\\?"){quoted}|{dollar_quoted})
        | (?P<oracle>IDENTIFIED\s++BY\s++)(?:{quoted}|{bare})""",
        re.IGNORECASE | re.VERBOSE | re.DOTALL,
    )
