"""What a DDL or maintenance statement would destroy or hold up, found without running it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from kingbase_mcp.engines.sqlite import relations
from kingbase_mcp.engines.sqlite.errors import unless_unreadable
from kingbase_mcp.engines.sqlite.relations import COUNTED_ROWS, Estimator, Relation
from kingbase_mcp.engines.writing import ALONE
from kingbase_mcp.errors import DatabaseError, Refusal
from kingbase_mcp.model.changes import Change, Effects
from kingbase_mcp.model.result import count_of
from kingbase_mcp.sql.lexer import name_of, tokenize
from kingbase_mcp.sql.quoting import quote_name, show_name
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.subjects import subject_of
from kingbase_mcp.sql.syntax import SQLITE

COUNTED_FILE_BYTES = 2**28
BLOCKS = "blocks writes to the whole database while it runs"


def runs_alone(statement: Statement) -> bool:
    pragma = {token.key for token in statement.tokens[1:4]} if statement.verb == "PRAGMA" else set()
    return statement.verb == "VACUUM" or not pragma.isdisjoint({"JOURNAL_MODE", "WAL_CHECKPOINT"})


def dropped_table(statement: Statement) -> str:
    clause = statement.span()
    return clause.take_name().name if clause.take("DROP TABLE IF EXISTS", "DROP TABLE") else ""


def dropped_column(statement: Statement) -> tuple[str, str]:
    """Its table and its name, or two empty strings."""
    clause = statement.span()
    if (
        clause.take("ALTER TABLE")
        and (table := clause.take_name().name)
        and clause.take("DROP COLUMN", "DROP")
    ):
        return table, clause.take_name().name
    return "", ""


def add_losses(connection: sqlite3.Connection, statement: Statement, effects: Effects) -> None:
    """The rows that it is about to destroy, or to take a value from."""
    name, column = dropped_column(statement)
    table = _find(connection, name or dropped_table(statement)) if name or dropped_table(statement) else None
    if not table:
        return
    faults: list[str] = []
    with unless_unreadable(faults):
        counted = f"t.{quote_name(column, SQLITE)}" if column else "*"
        [(rows,)] = connection.execute(
            f"SELECT count({counted}) FROM main.{quote_name(table.name, SQLITE)} t"
        )
        if rows:
            effects.changes.append(Change(show_name(table.name, SQLITE), table.name, destroyed=rows))
    if faults:
        effects.uncounted = f"{table.name} {faults[0]}"


def rebuilds_table(statements: Sequence[Statement]) -> bool:
    """Whether they drop a table and put another in its place, which is how SQLite's tables are altered."""
    gone = set()
    for statement in statements:
        old, new = _succession(statement)
        if new and new in gone:
            return True
        if not new or steps_aside(statement, statements):
            gone.add(old)
    return False


def steps_aside(statement: Statement, statements: Sequence[Statement]) -> bool:
    """It renames a table to make room for a successor, and the call drops it under that name."""
    old, new = _succession(statement)
    if not (old and new):
        return False
    later = [_succession(each) for each in statements if each.start > statement.start]
    return (new, "") in later and any(name == old for _, name in later)


def _succession(statement: Statement) -> tuple[str, str]:
    """The table name that it frees and the one that it takes, in lower case."""
    clause = statement.span()
    if clause.take("CREATE TABLE IF NOT EXISTS", "CREATE TABLE"):
        return "", clause.take_name().name.lower()
    if clause.take("ALTER TABLE") and (old := clause.take_name().name) and clause.take("RENAME TO"):
        return old.lower(), clause.take_name().name.lower()
    return dropped_table(statement).lower(), ""


def broken_views(
    connection: sqlite3.Connection, statements: Sequence[Statement]
) -> list[tuple[Statement, DatabaseError]]:
    """Of those that have just been created. SQLite itself would say so only when one is read."""
    errors = []
    for statement in statements:
        subject = subject_of(statement)
        if (subject.verb, subject.kind) == ("CREATE", "VIEW") and subject.names:
            name = subject.names[0].name
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall():
                try:
                    connection.execute(f"EXPLAIN SELECT * FROM {quote_name(name, SQLITE)}").close()
                except sqlite3.OperationalError as error:
                    # A missing function may be one that the application registers.
                    if str(error).startswith(("no such column", "no such table")):
                        errors.append((statement, DatabaseError(str(error), sql=statement.text)))
    return errors


def describe(connection: sqlite3.Connection, statement: Statement) -> Iterator[str]:
    clause = statement.span()
    if kind := clause.take("DROP TABLE", "DROP VIEW", "DROP INDEX", "DROP TRIGGER"):
        clause.take("IF EXISTS")
        name = clause.take_name().name
        yield f"{kind} {name}: removes it{_size(connection, name, ' and its {}')}."
        yield from _dependents(connection, name)
    elif clause.take("ALTER TABLE"):
        name = clause.take_name().name
        yield f"ALTER TABLE {name}{_size(connection, name)}: {BLOCKS}."
        if clause.take("DROP COLUMN", "DROP"):
            yield f"It rewrites the table, and every value in column {clause.take_name().name} is lost."
        else:
            yield "It does not rewrite the table."
    elif clause.take("CREATE INDEX", "CREATE UNIQUE INDEX"):
        name = clause.after("ON").take_name().name
        yield f"CREATE INDEX on {name}{_size(connection, name)}: {BLOCKS}."
    elif statement.verb == "VACUUM":
        yield f"VACUUM rewrites the file ({Estimator(connection).file_bytes} bytes), {BLOCKS}, and {ALONE}."


def _find(connection: sqlite3.Connection, table: str) -> Relation | None:
    listed = relations.listed(connection)
    return next((each for each in listed if each.name.lower() == table.lower() and each.kind != "view"), None)


def _size(connection: sqlite3.Connection, name: str, form: str = " ({})") -> str:
    if not (table := _find(connection, name)):
        return ""
    with unless_unreadable():
        return form.format(_rows(connection, table))
    return form.format("rows, which cannot be counted")


def _rows(connection: sqlite3.Connection, table: Relation) -> str:
    estimator = Estimator(connection)
    if estimator.file_bytes > COUNTED_FILE_BYTES and (rows := estimator.rows(table)):
        return count_of(rows, exact=rows <= COUNTED_ROWS)
    return count_of(
        connection.execute(f"SELECT count(*) FROM {quote_name(table.name, SQLITE)}").fetchone()[0]
    )


def _dependents(connection: sqlite3.Connection, name: str) -> Iterator[str]:
    taken, broken = [], []
    query = (
        "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE sql NOTNULL AND name <> ? COLLATE NOCASE"
    )
    for kind, other, owner, sql in connection.execute(query, [name]).fetchall():
        if owner.lower() == name.lower():
            taken.append(f"{kind} {other}")
        elif _refers_to(name.lower(), sql, by_key_only=kind in ("table", "index")):
            broken.append(f"{kind} {other}")
    if taken:
        yield f"It takes along: {', '.join(taken)}."
    if broken:
        yield f"These refer to it, and may stop working: {', '.join(broken)}."


def _refers_to(name: str, sql: str, by_key_only: bool) -> bool:
    with suppress(Refusal):
        tokens = tokenize(sql, SQLITE) if name in sql.lower() else []
        return any(
            token.is_name
            and name_of(token, SQLITE).lower() == name
            and (before.key == "REFERENCES" or not by_key_only)
            for before, token in pairwise(tokens)
        )
    return True
