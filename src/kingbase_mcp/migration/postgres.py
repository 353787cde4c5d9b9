"""A PostgreSQL migration: what has to go, what has to come, and in which order.

It drops first, then creates and alters, and last drops the types that altered columns still had. An object
that cannot change in place is dropped and created again, and so is all that depends on it, except data.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kingbase_mcp.migration.comments import MASKED, comment, destructive
from kingbase_mcp.migration.differences import Differences
from kingbase_mcp.migration.order import in_order
from kingbase_mcp.migration.statements import CONSTRAINTS, Statements, items, text_type
from kingbase_mcp.model.objects import (
    ROUTINES,
    TABLES,
    TYPES,
    VIEWS,
    Key,
    SchemaObject,
    parts_by_parent,
    users_by_key,
)
from kingbase_mcp.sql.quoting import quote_literal

_FIXED = {"definition", "form", "partition key", "partition of", "server", "invalid"}
"""The properties that no ALTER changes."""
_INLINE = ("default", "constraint")
_WIDER = ("smallint", "integer", "bigint", "numeric")


class Migration:
    def __init__(self, differences: Differences, statements: Statements) -> None:
        self._sql, self._changed = statements, dict(differences.changed)
        self._new, self._old = differences.new, dict(differences.old)
        self._likely_renames = differences.likely_renames()
        self._renames = list(self._rename_twins(differences))
        self._new_parts, self._old_parts = map(parts_by_parent, (self._new.values(), self._old.values()))
        self._identities = {found.get("sequence"): key for key, found in self._old.items()}
        self._retyped: set[Key] = set()
        self._as_text: set[Key] = set()
        """Columns that hold their values as text while their type is created again."""
        self._dropped = self._find_dropped()
        self._pending = {key for key in self._new if key not in self._old or key in self._dropped}
        self._created = frozenset(self._pending)
        self._inlined: set[Key] = set()

    def steps(self) -> Iterator[str]:
        """Statements and comments."""
        if any(key.kind in ROUTINES for key in (*self._created, *self._changed)):
            yield "SET check_function_bodies = false;"
        yield from self._renames
        yield from self._inheritance("NO INHERIT", self._old, self._new)
        yield from self._drops(self._dropped | self._as_text)
        touched = [self._new[key] for key in self._new if key in self._created or self._is_altered(key)]
        for found in in_order(touched, {found.key: self._needs(found) for found in touched}):
            if found.get("masked") and found.key not in self._inlined:
                yield MASKED
            steps = self._create(found) if found.key in self._created else self._alter(found)
            yield from map(_terminated, steps)
            self._pending.discard(found.key)
        yield from self._inheritance("INHERIT", self._new, self._old)
        yield from self._drops({key for key in self._old if key not in self._new} - self._dropped)
        views = [found for found in touched if found.key in self._created and found.kind in VIEWS]
        for view in in_order(views, {view.key: [*map(self._root, view.uses)] for view in views}):
            if view.get("populated"):
                yield f"REFRESH {self._sql.reference(view)};"

    def _rename_twins(self, differences: Differences) -> Iterator[str]:
        """An index or a constraint that differs only in its name is renamed, and not built again."""

        def shape(found: SchemaObject) -> object:
            name = f" {self._sql.name(found.key.name)} ON "
            return (
                found.parent,
                found.kind,
                found.get("definition").replace(name, "", 1),
                found.get("invalid"),
            )

        def can_rename(found: SchemaObject) -> bool:
            return found.kind in ("index", *CONSTRAINTS) and not found.get("inherited")

        gone, renamed = defaultdict[object, list[SchemaObject]](list), {}
        for found in filter(can_rename, differences.removed):
            gone[shape(found)].append(found)
        for new in filter(can_rename, differences.added):
            if twins := gone[shape(new)]:
                old = self._old.pop(twins.pop().key)
                yield f"{self._sql.rename(old, new.key.name)};"
                properties = old.properties | {"definition": new.get("definition")}
                self._old[new.key] = replace(old, key=new.key, properties=properties)
                renamed[old.key], self._changed[new.key] = new.key, []
        if renamed:
            for key, found in self._old.items():
                self._old[key] = replace(found, uses=[renamed.get(used, used) for used in found.uses])

    def _find_dropped(self) -> set[Key]:
        users = users_by_key(self._old.values())
        new_names = {key.name for key in self._new if not key.table}
        waiting = [
            key
            for key, found in self._old.items()
            if key not in self._new
            and (
                (found.parent or key).kind not in (*TYPES, "extension") or key.table or key.name in new_names
            )
        ]
        waiting += [key for key, labels in self._changed.items() if self._must_recreate(key, labels)]

        def retype(column: Key) -> None:
            self._retyped.add(column)
            waiting.extend(user.key for user in users.get(column, ()) if not _survives_new_type(user))

        for key, labels in self._changed.items():
            if key.kind == "column" and {"type", "collation"} & {*labels} and not self._is_of_view(key):
                retype(key)
        dropped = set[Key]()
        while waiting:
            if (key := waiting.pop()) in dropped:
                continue
            dropped.add(key)
            waiting += [part.key for part in self._old_parts.get(key, ())]
            waiting += self._child_indexes(self._old[key])
            for user in users.get(key, ()):
                if (
                    self._old[key].get("parent index")
                    and user.kind != "foreign key"
                    and self._is_detached(key)
                ):
                    continue  # The partitioned table keeps its index.
                if user.kind == "column" and self._is_of_view(user.key):
                    waiting.append(self._root(user.key))
                elif (
                    user.kind == "column"
                    and user.key in self._new
                    and not self._new[user.key].get("generated")
                ):
                    if key.kind in (*TYPES, *TABLES, *VIEWS):
                        self._as_text.add(user.key)
                        retype(user.key)
                elif user.kind not in TABLES:
                    waiting.append(user.key)
        return dropped

    def _must_recreate(self, key: Key, labels: list[str]) -> bool:
        old, new = self._old[key], self._new[key]
        match key.kind:
            case "column":
                return "generated" in labels and bool(new.get("generated"))
            case "function" | "procedure":
                return old.get("signature") != new.get("signature")
            case "view":
                before, after = (
                    _column_types(parts.get(key, [])) for parts in (self._old_parts, self._new_parts)
                )
                return before != after[: len(before)]
            case "type" if "labels" in labels:
                remaining = iter(items(new.get("labels")))
                return "form" in labels or not all(label in remaining for label in items(old.get("labels")))
            case "domain":
                return bool({"type", "collation"} & {*labels})
            case "sequence" | "default":
                return False
        return bool(_FIXED & {*labels})

    def _child_indexes(self, found: SchemaObject) -> list[Key]:
        """Those of partitions, which go with the index or the key of their partitioned table."""
        if found.kind not in ("index", "constraint"):
            return []
        return [key for key in found.uses if key in self._old and self._old[key].get("parent index")]

    def _is_detached(self, part: Key) -> bool:
        attachment = _attachment(part.schema, part.table)
        return attachment not in self._new or attachment in self._changed

    def _root(self, key: Key) -> Key:
        found = self._new.get(key) or self._old.get(key)
        return found.parent if found and found.parent else key

    def _is_of_view(self, column: Key) -> bool:
        return self._root(column).kind in VIEWS

    def _is_altered(self, key: Key) -> bool:
        return key in self._changed or key in self._retyped

    def _drops(self, keys: set[Key]) -> Iterator[str]:
        objects = [found for key, found in self._old.items() if key in keys]
        needs = {found.key: [*found.uses, self._root(found.key)] for found in objects}
        children = (child for found in objects for child in self._child_indexes(found))
        silent = {child for child in children if _attachment(child.schema, child.table) not in keys}
        for found in objects:
            if self._goes_by_itself(found, keys):
                silent.add(found.key)
                if found.parent in keys:
                    needs[found.parent] += [self._root(used) for used in found.uses]
        for found in reversed(list(in_order(objects, needs))):
            if found.key in silent:
                continue
            if found.key not in self._dropped and found.key in self._as_text:
                yield f"{self._sql.alter_column(found)} TYPE {text_type(found)};"
                continue
            if found.kind in ("table", "sequence", "column") and not found.get("generated"):
                twin = self._likely_renames.get(found.key)
                yield destructive(found.key, self._sql.rename(found, twin.name) if twin else "")
            yield f"{self._sql.drop(found)};"

    def _goes_by_itself(self, found: SchemaObject, dropped: set[Key]) -> bool:
        if found.kind in ("attachment", "ownership"):
            return False
        if found.parent in dropped:
            if found.kind == "column" or found.get("inherited") or found.get("parent index"):
                return True
            # What it uses may need its table in turn, and so could not wait for the table to go.
            used = ({*map(self._root, found.uses)} - {found.parent}) & dropped
            return not any(found.kind == "foreign key" or key.kind in ROUTINES for key in used)
        column = found.key._replace(kind="column")
        return found.get("inherited") == "only" or (found.kind == "default" and column not in self._new)

    def _needs(self, found: SchemaObject) -> list[Key]:
        needs = [*found.uses, self._root(found.key)]
        if found.key in self._created:
            own = self._new_parts.get(found.key, ())
            uses = [used for part in own if part.kind == "column" for used in part.uses]
            needs += [used for used in uses if self._root(used) != found.key]
        if found.kind == "sequence":  # An identity column may still hold its name.
            needs.append(self._identities.get(self._sql.full_name(found.key), found.key))
        if found.kind == "attachment":
            siblings = self._new_parts[self._root(found.key)]
            needs += [part.key for part in siblings if part.kind in ("column", "constraint", "index")]
        # A table needs the columns that it inherits, and a column that has a domain its constraints.
        for used in found.uses:
            if used.kind == "domain" or (used.kind in TABLES and found.kind in (*TABLES, "attachment")):
                needs += [
                    part.key for part in self._new_parts.get(used, ()) if part.kind in ("column", *_INLINE)
                ]
        if found.get("inherited"):
            needs += [
                found.key._replace(table=table.name) for table in self._ancestors(self._root(found.key))
            ]
        return needs

    def _ancestors(self, table: Key) -> list[Key]:
        attachment = self._new.get(_attachment(table.schema, table.name))
        return [key for key in (attachment or self._new[table]).uses if key.kind in TABLES]

    def _create(self, found: SchemaObject) -> Iterator[str]:
        sql, parent = self._sql, found.parent
        created = sql.as_created(found)
        if found.get("invalid"):
            yield comment(f"Check: {found.key.name} is not valid in the source.")
        if found.kind == "sequence" and not found.get("definition"):
            yield comment(f"Check: this account may not read the options of {found.key.name}.")
        if self._is_inherited(found):
            yield from self._undo_inheritance(found, created)
        elif found.kind == "column" and parent and parent not in self._created and parent.kind not in VIEWS:
            yield from self._add_column(found)
        elif found.key not in self._inlined and found.kind not in ("column", "schema"):
            yield sql.create(found, self._entries(found))
        yield from sql.alter(created, found)
        if found.kind == "ownership" and found.parent not in self._old:
            for column in found.uses:
                yield from self._catch_up(sql.full_name(found.key), column)

    def _is_inherited(self, found: SchemaObject) -> bool:
        """Then it comes from the parent table. A new partition needs its own, to be attached."""
        table = self._root(found.key)
        is_attached_later = table in self._created and not self._new[table].get("inherits")
        return found.get("inherited") == "only" and not is_attached_later

    def _undo_inheritance(self, found: SchemaObject, created: SchemaObject) -> Iterator[str]:
        """A child's column may lack the default of its parent's, or be NOT NULL where that is not."""
        if found.kind != "column":
            return
        if not found.get("parent not null"):
            created.properties.pop("not null", None)
        if found.get("parent default") and not (self._default(found.key) or found.get("generated")):
            yield f"{self._sql.alter_column(found, only=True)} DROP DEFAULT"

    def _default(self, column: Key) -> SchemaObject | None:
        return self._new.get(column._replace(kind="default"))

    def _add_column(self, found: SchemaObject) -> Iterator[str]:
        if found.get("not null") and not (
            self._default(found.key) or found.get("identity") or found.get("generated")
        ):
            yield comment("Check: NOT NULL without a default fails if the table has rows.")
        yield self._sql.create(found, [self._column(found)])

    def _entries(self, found: SchemaObject) -> list[str]:
        parts = [] if found.kind in VIEWS else self._new_parts.get(found.key, [])
        own = [part for part in parts if not self._is_inherited(part)]
        # CREATE TABLE would take NOT VALID for valid, and two keys on the same columns for one.
        constraints = {
            part.get("definition").removeprefix("PRIMARY KEY").removeprefix("UNIQUE"): part
            for part in own
            if part.kind == "constraint" and not part.get("definition").endswith("NOT VALID")
        }
        return [
            *(self._column(part) for part in own if part.kind == "column"),
            *(self._sql.constraint(part) for part in constraints.values() if self._inline(part)),
        ]

    def _column(self, found: SchemaObject) -> str:
        default = self._default(found.key)
        return self._sql.column(found, default if default and self._inline(default) else None)

    def _inline(self, part: SchemaObject) -> bool:
        """Takes it into its table's statement, if all that it uses is there by now."""
        waits = any(key in self._pending and self._root(key) != part.parent for key in part.uses)
        if waits or part.get("masked"):
            return False
        self._inlined.add(part.key)
        return True

    def _alter(self, new: SchemaObject) -> Iterator[str]:
        old, labels, sql = self._old[new.key], self._changed.get(new.key, []), self._sql
        if new.key in self._retyped and not new.get("inherited"):
            if not _holds_all_of(new.get("type"), old.get("type")):
                change = f"{new.key.table}.{new.key.name} from {old.get('type')} to {new.get('type')}"
                yield comment(f"DESTRUCTIVE if values do not fit: converts {change}.")
            yield sql.retype(new)
        if "definition" in labels and new.kind in (*ROUTINES, "view", "default"):
            yield sql.create(new, replace=True)
        if "labels" in labels:
            yield comment("Check: a new label can be used only after its transaction has committed.")
        if "foreign options" in labels:
            yield comment(f"Not done: the foreign options of {new.key.table}.{new.key.name} differ.")
        ownership = Key("ownership", new.key.schema, new.key.name, new.key.name)
        if new.kind == "sequence" and ownership in self._old and ownership not in self._dropped:
            old = replace(
                old, properties=old.properties | {"owner": new.get("owner")}
            )  # It follows its table.
        yield from sql.alter(old, new)
        if new.get("sequence") and not old.get("sequence"):
            yield from self._catch_up(new.get("sequence"), new.key)

    def _catch_up(self, sequence: str, column: Key) -> Iterator[str]:
        """A new sequence for a column that has values must start after them."""
        if column in self._old and self._new[column].get("type") in ("smallint", "integer", "bigint"):
            highest, table = f"max({self._sql.name(column.name)})", self._sql.full_name(self._root(column))
            name = quote_literal(sequence, self._sql.syntax)
            yield f"SELECT setval({name}, {highest}) FROM {table} HAVING {highest} > 0"

    def _inheritance(
        self, words: str, one: dict[Key, SchemaObject], other: dict[Key, SchemaObject]
    ) -> Iterator[str]:
        for key, labels in self._changed.items():
            if "inherits" in labels and key not in self._dropped:
                for parent in items(one[key].get("inherits")):
                    if parent not in items(other[key].get("inherits")):
                        yield f"ALTER {self._sql.reference(one[key])} {words} {parent};"


def _attachment(schema: str, partition: str) -> Key:
    return Key("attachment", schema, partition, partition)


def _terminated(step: str) -> str:
    return step if step.startswith("--") else f"{step};"


def _column_types(parts: list[SchemaObject]) -> list[tuple[str, str, str]]:
    return [
        (part.key.name, part.get("type"), part.get("collation")) for part in parts if part.kind == "column"
    ]


def _holds_all_of(new: str, old: str) -> bool:
    """Whether a type plainly has room for every value of another."""
    if new in (old, "text") or (new in _WIDER and old in _WIDER[: _WIDER.index(new)]):
        return True
    sized = [re.fullmatch(r"(character varying|numeric)(?:\((\d+)(,\d+)?\))?", name) for name in (new, old)]
    if not (sized[0] and sized[1]) or sized[0][1] != sized[1][1]:
        return False
    (_, size, scale), (_, old_size, old_scale) = sized[0].groups(), sized[1].groups()
    return not size or (bool(old_size) and scale == old_scale and int(size) >= int(old_size))


def _survives_new_type(user: SchemaObject) -> bool:
    """The server itself converts a column's indexes and keys."""
    is_key = user.kind == "constraint" and not user.get("definition").startswith("CHECK")
    return is_key or user.kind in ("index", "ownership", "statistics", *TABLES)
