"""The health checks of a file."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

from kingbase_mcp.engines.index_rules import (
    SMALL_TABLE_ROWS,
    IndexShape,
    redundancy,
    redundant,
    supporting,
    unindexed_key,
)
from kingbase_mcp.engines.sqlite.ddl import span_of
from kingbase_mcp.engines.sqlite.errors import primary_code, unless_unreadable
from kingbase_mcp.engines.sqlite.relations import Estimator, Relation, listed
from kingbase_mcp.model.report import CRITICAL, WARNING, Finding, size
from kingbase_mcp.sql.quoting import quote_name, show_name
from kingbase_mcp.sql.syntax import SQLITE

_LARGEST_ROWID = 2**63 - 1
_FREE_SHARE, _FREE_BYTES = 0.25, 2**20
_STALE_FACTOR = 10
DAMAGE = "damaged data (restore a backup, or use the shell's .recover)"

_INDEXES = """
    SELECT i.name, i."unique", i.origin, i.partial, x.cid, lower(x.name), lower(x.coll), x."desc"
    FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) x WHERE x."key" ORDER BY i.seq DESC, x.seqno"""
_PRIMARY_KEY = "SELECT lower(name) FROM pragma_table_info(?) WHERE pk = 1"
_FOREIGN_KEYS = 'SELECT id, "table", "from" FROM pragma_foreign_key_list(?) ORDER BY id, seq'

show = partial(show_name, syntax=SQLITE)


def create_index(table: str, columns: list[str]) -> str:
    name = show("_".join([table, *columns, "idx"]))
    return f"CREATE INDEX {name} ON {show(table)} ({', '.join(map(show, columns))});"


def index_shapes(connection: sqlite3.Connection, table: str) -> list[IndexShape]:
    shapes = []
    rows = connection.execute(_INDEXES, [table]).fetchall()
    for (name, unique, origin, is_partial), group in groupby(rows, itemgetter(0, 1, 2, 3)):
        keys, variety = [row[4:] for row in group], None
        if is_partial or any(number == -2 for number, *_ in keys):  # Only its text tells of an expression.
            [(sql,)] = connection.execute("SELECT sql FROM sqlite_master WHERE name = ?", [name]).fetchall()
            variety = span_of(sql).find("(").text
        # An index is read backwards as well as forwards, so each direction counts against the first.
        orders = tuple((column, collation, desc == keys[0][-1]) for _, column, collation, desc in keys)
        shapes.append(IndexShape(name, orders, unique, origin != "c", variety, is_partial))
    return shapes


def row_count(connection: sqlite3.Connection, table: Relation) -> int:
    """Counted only where it cannot be estimated."""
    rows = Estimator(connection).rows(table)
    if rows is None:
        [(rows,)] = connection.execute(f"SELECT count(*) FROM {quote_name(table.name, SQLITE)}")
    return int(rows)


def _indexes(connection: sqlite3.Connection, table: Relation) -> Iterator[Finding]:
    shapes = index_shapes(connection, table.name)
    for index, other in redundant(shapes):
        names = f"{show(index.name)} on {show(table.name)}", show(other.name)
        yield redundancy(index, other, names, f"DROP INDEX {show(index.name)};")
    keys = connection.execute(_FOREIGN_KEYS, [table.name]).fetchall()
    for (_, parent), group in groupby(keys, itemgetter(0, 1)):
        columns = [column for *_, column in group]
        lowered = {column.lower() for column in columns}
        leading = {name for (name,) in connection.execute(_PRIMARY_KEY, [table.name]).fetchall()}
        if not supporting(shapes, lowered) and not leading & lowered:
            fix = create_index(table.name, columns)
            yield unindexed_key(f"to {show(parent)}", row_count(connection, table), fix)


def _free_pages(connection: sqlite3.Connection) -> Iterator[Finding]:
    [(free,)] = connection.execute(
        "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    )
    whole = Estimator(connection).file_bytes
    if free >= max(_FREE_SHARE * whole, _FREE_BYTES):
        yield Finding(WARNING, "file bloat", f"{size(free)} of {size(whole)} is free pages", "VACUUM;")


def _statistics(connection: sqlite3.Connection) -> Iterator[Finding]:
    """SQLite does well without any, but is misled by those of a much smaller table."""
    for table, analyzed in Estimator(connection).analyzed.items():
        enough = max(_STALE_FACTOR * analyzed, SMALL_TABLE_ROWS)
        one_more = f"SELECT 1 FROM {quote_name(table, SQLITE)} LIMIT 1 OFFSET {enough}"
        with unless_unreadable():
            if connection.execute(one_more).fetchall():
                evidence = f"over {enough} rows, and {analyzed} when analyzed"
                yield Finding(WARNING, "stale statistics", evidence, f"ANALYZE {show(table)};", enough)


def _keys(connection: sqlite3.Connection) -> Iterator[Finding]:
    """Only AUTOINCREMENT runs out. Without it, SQLite looks for a free rowid."""
    if connection.execute("SELECT 1 FROM pragma_table_info('sqlite_sequence')").fetchall():
        query = "SELECT name, CAST(seq AS INTEGER) AS last FROM sqlite_sequence WHERE last > ?"
        for table, last in connection.execute(query, [0.75 * _LARGEST_ROWID]).fetchall():
            yield Finding(
                CRITICAL, "integer key near its end", f"{show(table)} is at {last} of {_LARGEST_ROWID}"
            )


def _foreign_keys(connection: sqlite3.Connection, table: Relation) -> Iterator[Finding]:
    try:
        orphans = Counter(
            row[2] for row in connection.execute("SELECT * FROM pragma_foreign_key_check(?)", [table.name])
        )
    except sqlite3.OperationalError as error:
        if not str(error).startswith("foreign key mismatch"):
            raise
        yield Finding(WARNING, "foreign key to columns that are not unique", str(error))
        return
    for parent, count in orphans.items():
        evidence = f"{count} rows of {show(table.name)} have no row in {show(parent)}"
        yield Finding(
            WARNING,
            "broken foreign key",
            evidence,
            f"PRAGMA foreign_key_check({show(table.name)});",
            count,
        )


def _views_and_triggers(connection: sqlite3.Connection) -> Iterator[Finding]:
    """SQLite looks their names up only when it compiles a statement that uses them."""
    query = "SELECT DISTINCT type, tbl_name FROM sqlite_master WHERE type IN ('view', 'trigger')"
    for kind, name in connection.execute(query).fetchall():
        with unless_unreadable():
            for sql in _uses_of(connection, kind, name):
                try:
                    connection.execute(f"EXPLAIN {sql}").close()
                except sqlite3.OperationalError as error:
                    # A missing function or collation may be one that the application registers.
                    if re.match("no such (table|column)|table .* has no column", str(error)):
                        subject = f"{'view' if kind == 'view' else 'a trigger on'} {show(name)}"
                        yield Finding(
                            WARNING, "view or trigger that names something missing", f"{subject}: {error}"
                        )


def _uses_of(connection: sqlite3.Connection, kind: str, name: str) -> list[str]:
    table = quote_name(name, SQLITE)
    if kind == "view":
        return [f"SELECT * FROM {table}"]
    columns = connection.execute("SELECT name FROM pragma_table_info(?)", [name]).fetchall()
    assignments = ", ".join(f"{quote_name(column, SQLITE)} = NULL" for (column,) in columns)
    return [
        f"INSERT INTO {table} DEFAULT VALUES",
        f"UPDATE {table} SET {assignments}",
        f"DELETE FROM {table}",
    ]


def _integrity(connection: sqlite3.Connection) -> Iterator[Finding]:
    if connection.execute("PRAGMA writable_schema").fetchall() == [(1,)]:  # The reader had to set it.
        yield Finding(CRITICAL, DAMAGE, "sqlite_master has a definition that this SQLite cannot parse")
    try:
        yield from _damage(connection)
    except (sqlite3.OperationalError, UnicodeDecodeError) as error:
        if isinstance(error, sqlite3.Error) and primary_code(error) != sqlite3.SQLITE_ERROR:
            raise
        yield from _by_table("integrity", _damage, connection)


def _damage(connection: sqlite3.Connection, table: Relation | None = None) -> Iterator[Finding]:
    subject = quote_name(table.name, SQLITE) if table else 10
    for (problem,) in connection.execute(f"PRAGMA quick_check({subject})").fetchall()[:10]:
        if problem != "ok":
            yield Finding(CRITICAL, DAMAGE, problem)


def _by_table(
    subject: str,
    check: Callable[[sqlite3.Connection, Relation], Iterator[Finding]],
    connection: sqlite3.Connection,
) -> Iterator[Finding]:
    for table in [relation for relation in listed(connection) if relation.kind == "table"]:
        with unless_unreadable(notes := list[str]()):
            yield from check(connection, table)
        for note in notes:
            yield Finding(WARNING, f"{subject} not checked", f"{show(table.name)} {note}")


CHECKS: dict[str, Callable[[sqlite3.Connection], Iterator[Finding]]] = {
    "indexes": partial(_by_table, "indexes", _indexes),
    "free pages": _free_pages,
    "statistics": _statistics,
    "integer keys": _keys,
    "foreign keys": partial(_by_table, "foreign keys", _foreign_keys),
    "views and triggers": _views_and_triggers,
    "integrity": _integrity,
}


def examine(subject: str, connection: sqlite3.Connection) -> list[Finding]:
    return list(CHECKS[subject](connection))
