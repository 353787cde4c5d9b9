"""A SQLite migration. ALTER TABLE can do little there, so most changes rebuild the table."""

from collections.abc import Iterator
from functools import partial

from kingbase_mcp.migration.comments import MASKED, comment, destructive
from kingbase_mcp.migration.differences import Differences, columns_by_table, reordered_tables
from kingbase_mcp.migration.order import in_order
from kingbase_mcp.model.objects import Key, SchemaObject
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.quoting import quote_literal, show_name
from kingbase_mcp.sql.syntax import SQLITE, words

_STATEMENTS = ("table", "virtual table", "view", "index", "trigger")
"""The kinds that have a CREATE statement of their own."""
_NOT_ADDABLE = words("PRIMARY UNIQUE STORED CURRENT_TIME CURRENT_DATE CURRENT_TIMESTAMP")

_name = partial(show_name, syntax=SQLITE)


class SqliteMigration:
    def __init__(self, differences: Differences) -> None:
        self._new, self._old, self._changed = differences.new, differences.old, differences.changed
        self._new_columns, self._old_columns = columns_by_table(self._new), columns_by_table(self._old)
        self._likely_renames = differences.likely_renames()
        self._taken = {key.name.lower() for key in (*self._old, *self._new)}
        kept = self._new.keys() & self._old.keys()
        self._added_columns = [c for c in differences.added if c.kind == "column" and c.parent in kept]
        altered = [
            *(column for column in self._added_columns if not _is_addable(column)),
            *(column for column in differences.removed if column.kind == "column"),
            *(self._new[key] for key in self._changed if key.kind in ("table", "column")),
        ]
        self._rebuilt = {found.parent or found.key for found in altered} & kept
        self._rebuilt.update(reordered_tables(differences))

    def steps(self) -> Iterator[str]:
        """Statements and comments."""
        if not (self._rebuilt or any(key.kind == "table" and key not in self._new for key in self._old)):
            yield from self._changes()
            return
        yield comment("Foreign keys must be off, or dropping a table deletes the rows that refer to it.")
        yield from ("PRAGMA foreign_keys = OFF;", "BEGIN;", *self._changes(), "COMMIT;")
        yield "PRAGMA foreign_keys = ON;"

    def _changes(self) -> Iterator[str]:
        for found in reversed(self._differing(self._old, self._new)):
            if found.kind.endswith("table"):
                twin = self._likely_renames.get(found.key)
                rename = f"ALTER TABLE {_name(found.key.name)} RENAME TO {_name(twin.name)}" if twin else ""
                yield destructive(found.key, rename)
            # An index or a trigger goes with its table.
            if not found.parent or not self._is_replaced(found.parent, self._new):
                yield f"DROP {found.kind.split()[-1].upper()} {_name(found.key.name)};"
        for column in self._added_columns:
            if column.parent and column.parent not in self._rebuilt:
                entry = f"{_name(column.key.name)} {column.get('definition')}".rstrip()
                yield f"ALTER TABLE {_name(column.parent.name)} ADD COLUMN {entry};"
        for key in sorted(self._rebuilt):
            yield from self._rebuild(self._old[key], self._new[key])
        for found in self._differing(self._new, self._old):
            yield from _create(found)

    def _is_replaced(self, key: Key, other: dict[Key, SchemaObject]) -> bool:
        return key not in other or (key in self._changed and key.kind != "table")

    def _differing(self, one: dict[Key, SchemaObject], other: dict[Key, SchemaObject]) -> list[SchemaObject]:
        """What one side has to drop or the other to create, apart from the tables that are rebuilt."""
        found = [
            own
            for key, own in one.items()
            if key.kind in _STATEMENTS
            if self._is_replaced(key, other)
            or (own.parent and (own.parent in self._rebuilt or self._is_replaced(own.parent, other)))
        ]
        return list(in_order(found, {own.key: [*own.uses, own.parent or own.key] for own in found}))

    def _rebuild(self, old: SchemaObject, new: SchemaObject) -> Iterator[str]:
        """The rows wait in a copy. Renaming a table instead would rewrite what refers to it."""
        key, table = old.key, _name(old.key.name)
        spare = f"{key.name}_rows"
        while spare.lower() in self._taken:
            spare += "_"
        kept = []
        for name in self._old_columns[key]:
            column = Key("column", key.schema, key.name, name)
            if column in self._new and not self._new[column].get("generated"):
                kept.append(_name(name))
            elif not self._old[column].get("generated"):
                twin = self._likely_renames.get(column)
                rename = (
                    f"ALTER TABLE {table} RENAME COLUMN {_name(name)} TO {_name(twin.name)}" if twin else ""
                )
                yield destructive(column, rename)
        # Other tables, such as a full-text index, may know the rows by their rowids.
        if (rowid := old.get("rowid")) and rowid == new.get("rowid"):
            kept.insert(0, rowid)
        listed = ", ".join(kept)
        yield comment(
            f"Rebuilds {key.name}. Stop at the first error: until the end, its rows are in {spare}."
        )
        copied = ", ".join(f"{name} AS {name}" if name == rowid else name for name in kept)
        yield f"CREATE TABLE {_name(spare)} AS SELECT {copied} FROM {table};"
        counts = old.get("autoincrement") and new.get("autoincrement")
        if counts:
            yield _move_counter(key.name, spare)
        yield f"DROP TABLE {table};"
        yield from _create(new)
        if counts:
            yield _move_counter(spare, key.name)
        # OR ROLLBACK keeps the rows even where a script goes on after an error.
        yield f"INSERT OR ROLLBACK INTO {table} ({listed}) SELECT {listed} FROM {_name(spare)};"
        yield f"DROP TABLE {_name(spare)};"


def _create(found: SchemaObject) -> Iterator[str]:
    if found.get("masked"):
        yield MASKED
    yield f"{found.get('source')};"


def _move_counter(old: str, new: str) -> str:
    names = [quote_literal(name, SQLITE) for name in (new, old)]
    return "UPDATE sqlite_sequence SET name = {} WHERE name = {};".format(*names)


def _is_addable(column: SchemaObject) -> bool:
    keys = [token.key for token in tokenize(column.get("definition"), SQLITE)]
    text = f" {' '.join(key or '_' for key in keys)} "
    has_default = "DEFAULT" in keys and " DEFAULT NULL " not in text
    needs_rebuild = " DEFAULT ( " in text or ("REFERENCES" in keys if has_default else " NOT NULL " in text)
    return not (needs_rebuild or _NOT_ADDABLE & {*keys})
