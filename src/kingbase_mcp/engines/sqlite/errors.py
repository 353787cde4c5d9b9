"""SQLite's errors as the failures that callers see."""

import sqlite3
from pathlib import Path

from kingbase_mcp.engines.sqlite.connection import MAX_VALUE_BYTES
from kingbase_mcp.engines.sqlite.syntax_errors import syntax_error_place
from kingbase_mcp.errors import DatabaseError, Failure, Unavailable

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
    place = syntax_error_place(message, sql) if sql else None
    return DatabaseError(
        f"{message} ({error.sqlite_errorname})", hint=_HINTS.get(code, ""), sql=sql, position=place
    )


def not_unicode(error: UnicodeError) -> Failure:
    if isinstance(error, UnicodeDecodeError):
        return DatabaseError(f"A table cannot be read: {BAD_NAME}.")
    return Failure(f"A name or parameter is not valid Unicode: {error}.")


def timed_out(milliseconds: int) -> DatabaseError:
    return DatabaseError(f"The statement was interrupted after {milliseconds} ms.", "57014")
