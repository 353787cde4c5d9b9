"""Where a syntax error is. SQLite names the word, and Python does not pass on its offset."""

import re
import sqlite3
from bisect import bisect_left
from contextlib import closing

from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.syntax import SQLITE

_AT_WORD = re.compile(r'near "(.*)": syntax error|unrecognized token: "(.*)"', re.DOTALL)


def syntax_error_place(message: str, sql: str) -> int | None:
    """The parser stops at the first word that cannot follow, so the shortest start that fails ends on it."""
    if message == "incomplete input":
        return len(sql)
    if not (match := _AT_WORD.fullmatch(message)):
        return None
    word = match[1] or match[2] or ""
    starts = [token.start for token in tokenize(sql, SQLITE) if sql.startswith(word, token.start)]
    with closing(sqlite3.connect(":memory:")) as parser:
        parser.set_authorizer(lambda *_: sqlite3.SQLITE_IGNORE)

        def fails(start: int) -> bool:
            try:
                # No statement can end like this, so nothing is ever run.
                parser.execute(f"{sql[: start + len(word)]} \\")
            except sqlite3.Error as error:
                return str(error) == message
            return False

        index = bisect_left(starts, True, hi=max(len(starts) - 1, 0), key=fails)
        return starts[index] if starts and (len(starts) == 1 or fails(starts[index])) else None
