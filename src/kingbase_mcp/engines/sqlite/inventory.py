"""Every table and view in the file, and a cheap sign that they have changed."""

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from sys import intern
from typing import Any

from kingbase_mcp.engines.inventory import ForeignKey, Glance, Inventory, Item, paced
from kingbase_mcp.engines.schema import Name
from kingbase_mcp.engines.sqlite.comments import TABLE, comments_in
from kingbase_mcp.engines.sqlite.estimates import Estimator
from kingbase_mcp.engines.sqlite.pool import Pool
from kingbase_mcp.engines.sqlite.relations import SCHEMA, Relation, listed, named
from kingbase_mcp.engines.sqlite.unreadable import unless_unreadable

# As one value, since every row that is fetched hands the interpreter's lock back and forth.
_COLUMNS = "SELECT json_group_array(json_array(name, type, pk)) FROM pragma_table_xinfo(?) WHERE hidden <> 1"
_REFERENCES = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
_ESCAPE = re.compile(r"\\(.)")
# Another file put in this one's place may have the same version.
_STAMP = "SELECT schema_version, (SELECT total(length(sql)) FROM sqlite_master) FROM pragma_schema_version"


def glance(connection: sqlite3.Connection, names: Sequence[Name]) -> Glance:
    estimator = Estimator(connection)
    known = {}
    for relation in named(connection, [name.name for name in names]).values():
        with unless_unreadable():
            if (rows := estimator.rows(relation)) is not None:
                known[Name(SCHEMA, relation.name)] = rows
    return Glance(known, connection.execute(_STAMP).fetchall(), None)


async def inventory(pool: Pool) -> Inventory:
    """The thread only reads: Python run there would hold up other calls."""
    found = await pool.run(
        lambda connection: [_read(connection, relation) for relation in listed(connection)]
    )
    items = [_item(relation, _columns(columns)) async for relation, columns, _ in paced(found)]
    by_name = {item.name.lower(): item for item in items}
    async for item, (_, _, references) in paced(zip(items, found, strict=True)):
        item.foreign_keys = tuple(_foreign_keys(references, by_name))
    return Inventory(items)


def _read(connection: sqlite3.Connection, relation: Relation) -> tuple[Relation, str, list[Any]]:
    with unless_unreadable():
        [(columns,)] = connection.execute(_COLUMNS, [relation.name]).fetchall()
        return relation, columns, connection.execute(_REFERENCES, [relation.name]).fetchall()
    return relation, "[]", []


def _columns(text: str) -> list[Any]:
    """A byte that is not UTF-8 arrives as an escape that JSON does not have."""
    return list(json.loads(_ESCAPE.sub(lambda escape: r"\\x" if escape[1] == "x" else escape[0], text)))


def _item(relation: Relation, columns: list[Any]) -> Item:
    item = Item(SCHEMA, relation.name, relation.kind, remarks=(None,) * len(columns))
    item.columns = tuple([intern(name) for name, _, _ in columns])
    item.types = tuple([intern(kind) for _, kind, _ in columns])
    item.primary_key = [name for name, _, place in sorted(columns, key=itemgetter(2)) if place]
    if relation.kind == "table" and (comments := comments_in(relation.sql)):
        item.comment, item.remarks = comments.get(TABLE), tuple(map(comments.get, range(len(columns))))
    return item


def _foreign_keys(references: list[Any], by_name: dict[str, Item]) -> Iterator[ForeignKey]:
    """SQLite keeps a reference as it was typed: in any case, perhaps to nothing, perhaps without columns."""
    for _, group in groupby(references, itemgetter(0)):
        _, (typed, *_), own, theirs = zip(*group, strict=True)
        if target := by_name.get(typed.lower()):
            spellings = {column.lower(): column for column in target.columns}
            columns = [spellings[key] for name in theirs if (key := (name or "").lower()) in spellings]
            if len(columns := columns if any(theirs) else list(target.primary_key)) == len(own):
                yield ForeignKey(own, Name(SCHEMA, target.name), columns)
