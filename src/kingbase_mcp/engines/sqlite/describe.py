"""Everything that SQLite knows about a relation."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from kingbase_mcp.engines.sqlite.ddl import TableDefinition, span_of
from kingbase_mcp.engines.sqlite.errors import unless_unreadable
from kingbase_mcp.engines.sqlite.relations import SCHEMA, Estimator, Relation, named, rowid_name
from kingbase_mcp.model.schema import Column, Index, Name, Referrer, Table, Trigger
from kingbase_mcp.sql.lexer import ASCII_LOWER

# A table's name may be spelled in another case wherever it is mentioned.
_IS_WANTED = "COLLATE NOCASE IN (SELECT value FROM json_each(?1))"
_DEPENDENTS = f"""
    SELECT tbl_name, type, name, sql FROM sqlite_master
    WHERE type IN ('index', 'trigger') AND tbl_name {_IS_WANTED}"""
_CHILDREN = """
    SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%references%' AND sql LIKE ?
    ORDER BY name"""
_KEYS_TO_WANTED = f"""
    SELECT "table", id, "from" FROM pragma_foreign_key_list(?2) WHERE "table" {_IS_WANTED}
    ORDER BY id DESC, seq"""
_COLUMNS = 'SELECT name, type, "notnull", dflt_value FROM pragma_table_xinfo(?) WHERE hidden <> 1'


def describe(connection: sqlite3.Connection, names: Sequence[str]) -> dict[str, Table]:
    estimator = Estimator(connection)
    tables = {
        name.translate(ASCII_LOWER): _table(connection, relation, estimator)
        for name, relation in named(connection, names).items()
    }
    if not tables:
        return {}
    wanted = json.dumps(list(tables))
    for owner, kind, name, sql in connection.execute(_DEPENDENTS, [wanted]).fetchall():
        table = tables[owner.translate(ASCII_LOWER)]
        if kind == "index":
            table.indexes.append(_index(connection, name, sql))
        else:
            table.triggers.append(Trigger(name, sql))
    for target, referrer in _referrers(connection, list(tables)):
        tables[target.translate(ASCII_LOWER)].referrers.append(referrer)
    return {table.name: table for table in tables.values()}


def _table(connection: sqlite3.Connection, relation: Relation, estimator: Estimator) -> Table:
    rows, found, problems = None, [], list[str]()
    with unless_unreadable(problems):
        found = connection.execute(_COLUMNS, [relation.name]).fetchall()
        rows = estimator.rows(relation)
    table = Table(SCHEMA, relation.name, relation.kind, rows, source=relation.sql, problems=problems)
    table.columns = [Column(name, kind, bool(not_null), default) for name, kind, not_null, default in found]
    if relation.kind == "view":
        table.definition = span_of(relation.sql).after("AS").source(relation.sql) or relation.sql
    elif relation.kind == "virtual table":
        table.module = span_of(relation.sql).after("USING").text
    elif found:
        _add_definition(connection, table, relation.sql)
    return table


def _add_definition(connection: sqlite3.Connection, table: Table, sql: str) -> None:
    definition = TableDefinition(sql, table.columns)
    table.comment = definition.comment
    table.constraints = definition.constraints
    table.options = definition.options
    key = next((found.columns for found in table.constraints if found.kind == "primary key"), [])
    key_index = "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'"
    if "WITHOUT ROWID" in table.options:
        table.row_order = key
    elif key and not connection.execute(key_index, [table.name]).fetchall():
        # A key that needs no index is the rowid under another name.
        column = next(column for column in table.columns if column.name == key[0])
        column.not_null, column.identity = True, "autoincrement" if definition.autoincrement else "rowid"
        table.row_order = key
    elif rowid := rowid_name(column.name for column in table.columns):
        table.row_order = [rowid]


def _index(connection: sqlite3.Connection, name: str, sql: str | None) -> Index:
    if sql:
        return Index(name, sql, unique=sql.startswith("CREATE UNIQUE"))
    columns = connection.execute("SELECT name FROM pragma_index_info(?)", [name]).fetchall()
    return Index(name, None, unique=True, columns=[column for (column,) in columns])


def _referrers(connection: sqlite3.Connection, names: Sequence[str]) -> Iterator[tuple[str, Referrer]]:
    # Asking each table for its keys is slow among thousands, so a single name is sought in their text first.
    mention = f"%{names[0]}%" if len(names) == 1 and names[0].isidentifier() else "%"
    wanted = json.dumps(names)
    # One at a time, so that a name which is not UTF-8 fails no other.
    for (child,) in connection.execute(_CHILDREN, [mention]).fetchall():
        rows = connection.execute(_KEYS_TO_WANTED, [wanted, child]).fetchall()
        for (target, _), key in groupby(rows, itemgetter(0, 1)):
            yield target, Referrer(Name(SCHEMA, child), [column for *_, column in key])
