"""Hides the credentials that turn up in settings, statistics, activity and definitions."""

import re
from functools import cache

from kingbase_mcp.engines.postgres.dialect import FIRST_USER_OID
from kingbase_mcp.engines.postgres.reply import Columns
from kingbase_mcp.engines.result import Clipped, Result
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.sql.keywords import words

MASK = "********"
USERS_VIEW = "view"
"""Among the sources, it says that one of them is read through a view."""

_VIEWS_OF_EXTENSIONS = words("PG_STAT_STATEMENTS SYS_STAT_STATEMENTS PG_STAT_MONITOR SYS_STAT_MONITOR")
_SECRET_WORD = r"(?:passw(?:or)?d|pwd|passphrase(?:_command)?|secrets?|(?:secret|access|api)_?key)"
_VALUE_COLUMNS = words("setting boot_val reset_val option_value")


def mask_secrets(text: str) -> str:
    """Password hashes, and passwords in connection strings, URLs and SQL."""
    return _secrets().sub(lambda found: found["code"] or found[found.lastgroup or 0] + MASK, text)


def holds_secret(text: str) -> bool:
    return mask_secrets(text) != text


def mask_error(error: DatabaseError) -> None:
    """A failed cast quotes its input, which may be a setting with a password in it."""
    error.message, error.detail = mask_secrets(error.message), mask_secrets(error.detail)
    error.hint, error.context = mask_secrets(error.hint), mask_secrets(error.context)


def mask_result(result: Result, sources: set[str]) -> None:
    """A column that comes straight from a user's table stays exact, whatever it is joined to."""
    exact = set()
    if isinstance(result.columns, Columns) and sources.isdisjoint({USERS_VIEW, *_VIEWS_OF_EXTENSIONS}):
        exact = {at for at, table in enumerate(result.columns.tables) if table >= FIRST_USER_OID}
    secret_columns = {at for at, name in enumerate(result.columns) if _is_secret_setting(name)}
    value_columns = {at for at, name in enumerate(result.columns) if name.lower() in _VALUE_COLUMNS}
    for index, row in enumerate(result.rows):
        is_about_secret = value_columns and any(cell and names_secret(cell) for cell in row)
        hidden = secret_columns | value_columns if is_about_secret else secret_columns
        result.rows[index] = tuple(
            cell if not cell or at in exact else MASK if at in hidden else _masked(cell)
            for at, cell in enumerate(row)
        )


def _masked(cell: str) -> str:
    masked = mask_secrets(cell)
    # A trigger's arguments are stored as bytes.
    binary = re.match(r"(?i)\\x((?:[0-9a-f]{2})++)", cell)
    if binary and holds_secret(bytes.fromhex(binary[1]).decode("latin-1")):
        masked = MASK
    return Clipped(masked, cell.size) if isinstance(cell, Clipped) else masked


def _is_secret_setting(column: str) -> bool:
    """SHOW names its column after the setting. A user's column called `secret` is left alone."""
    return ("." in column or column.endswith("_command")) and names_secret(column)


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
