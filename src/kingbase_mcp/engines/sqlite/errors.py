"""SQLite's errors as the failures that callers see."""

import re
import sqlite3
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kingbase_mcp.engines.sqlite.connection import MAX_VALUE_BYTES
from kingbase_mcp.errors import DatabaseError, Failure, Unavailable
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.syntax import SQLITE

BAD_NAME = "a name in it is not UTF-8"
# SQLite has one code for all of these, and its messages are never translated.
_SQLSTATES = {
    "no such table": "42P01",
    "no such column": "42703",
    "no such function": "42883",
}
_HINTS = {
    sqlite3.SQLITE_AUTH: "This would change a setting, or reach outside the database file.",
    sqlite3.SQLITE_BUSY: "Another program holds a lock, for longer than LOCK_TIMEOUT_MS. Try again. "
    "If it never lets go, the operator can point DB_URL at a copy, or add ?immutable=1 to it.",
    sqlite3.SQLITE_CORRUPT: "PRAGMA integrity_check shows where.",
    sqlite3.SQLITE_TOOBIG: f"A value may have {MAX_VALUE_BYTES // 2**20} MiB.",
}
_UNUSABLE = {
    sqlite3.SQLITE_NOTADB: "is not a SQLite database, or is encrypted. Check DB_URL.",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the permissions on it, its folder and its -wal file.",
}

_AT_WORD = re.compile(r'near "(.*)": syntax error|unrecognized token: "(.*)"', re.DOTALL)

# A missing collation, function, module or table; a damaged page; a name that the authorizer cannot decode.
_OF_ONE_OBJECT = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_TOOBIG)


def primary_code(error: sqlite3.Error) -> int | None:
    """None for the complaints of Python's module, such as a wrong number of parameters."""
    code: int | None = getattr(error, "sqlite_errorcode", None)
    return code and code & 0xFF


def needs_rollback(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY_ROLLBACK


def translate(error: sqlite3.Error, path: Path, sql: str = "") -> Failure:
    message, code = str(error), primary_code(error)
    if code is None:
        return DatabaseError(message, sql=sql)
    if needs_rollback(error):
        return Unavailable(
            f"A write to {path} was cut off, and undoing it needs write access. Open the file once in a "
            "program that may write, such as sqlite3 with .tables, or start this server with "
            "ACCESS_MODE=readwrite. Do not delete its -journal file."
        )
    if code in _UNUSABLE:
        return Unavailable(f"{path} {_UNUSABLE[code]}")
    if sqlstate := _SQLSTATES.get(message.partition(":")[0]):
        return DatabaseError(message, sqlstate, sql=sql)
    place = _syntax_error_place(message, sql) if sql else None
    return DatabaseError(
        f"{message} ({error.sqlite_errorname})", hint=_HINTS.get(code, ""), sql=sql, position=place
    )


def not_unicode(error: UnicodeError) -> Failure:
    if isinstance(error, UnicodeDecodeError):
        return DatabaseError(f"A table cannot be read: {BAD_NAME}.")
    return Failure(f"A name or parameter is not valid Unicode: {error}.")


def timed_out(milliseconds: int) -> DatabaseError:
    return DatabaseError(f"The statement was interrupted after {milliseconds} ms.", "57014")


def _syntax_error_place(message: str, sql: str) -> int | None:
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


@contextmanager
def unless_unreadable(notes: list[str] | None = None) -> Iterator[None]:
    """Ends the block early, and adds the reason to `notes`. A lock or a timeout still fails the call."""
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if isinstance(error, sqlite3.DatabaseError) and primary_code(error) not in _OF_ONE_OBJECT:
            raise
        note = f"cannot be read: {BAD_NAME if isinstance(error, UnicodeDecodeError) else error}"
        if notes is not None and note not in notes:
            notes.append(note)
