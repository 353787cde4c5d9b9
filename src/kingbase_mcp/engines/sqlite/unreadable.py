"""Keeps one bad object from failing a call that is about others too."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from kingbase_mcp.engines.sqlite.errors import BAD_NAME, primary_code

# A missing collation, function, module or table; a damaged page; a name that the authorizer cannot decode.
_OF_ONE_OBJECT = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_TOOBIG)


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
