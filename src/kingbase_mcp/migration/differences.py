"""What differs between two schemas."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.objects import (
    TABLES,
    VIEWS,
    Definitions,
    Key,
    SchemaObject,
    parts_by_parent,
)
from kingbase_mcp.sql.lexer import ASCII_LOWER, STRING, tokenize
from kingbase_mcp.sql.quoting import quote_literal, show_name
from kingbase_mcp.sql.syntax import POSTGRES, SQLITE

_IDENTIFIER = r'"(?:[^"]|"")+"|\w+'
_BEFORE_OBJECT = re.compile(
    r"(?i)(?:^|::|'|\b(?:FROM|JOIN|INTO|UPDATE|ONLY|SETOF|RETURNS|REFERENCES)\s+\(*|\bON\s+)$"
)
_SEARCH_PATH = re.compile(r"^ SET search_path TO .*", re.MULTILINE)


@dataclass(slots=True)
class Differences:
    """`new` is the source, under the target's schema name, and `old` is the target."""

    new: dict[Key, SchemaObject]
    old: dict[Key, SchemaObject]
    changed: dict[Key, list[str]] = field(default_factory=dict)
    """The properties that differ, and `grants` if those do."""
    notes: list[str] = field(default_factory=list)
    """What could not be compared, or cannot be changed."""

    @property
    def added(self) -> list[SchemaObject]:
        return [found for key, found in self.new.items() if key not in self.old]

    @property
    def removed(self) -> list[SchemaObject]:
        return [found for key, found in self.old.items() if key not in self.new]

    def likely_renames(self) -> dict[Key, Key]:
        """From old to new: the only table or column that goes, and the only one like it that comes."""
        candidates = defaultdict[object, tuple[list[Key], list[Key]]](lambda: ([], []))
        for side, (objects, other) in enumerate([(self.old, self.new), (self.new, self.old)]):
            columns = columns_by_table(objects)
            for key, found in objects.items():
                if key in other:
                    continue
                if key.kind in TABLES:
                    candidates[tuple(columns.get(key, ()))][side].append(key)
                elif key.kind == "column" and found.parent in other and found.parent.kind not in VIEWS:
                    candidates[found.parent, found.get("type") or found.get("definition")][side].append(key)
        return {gone[0]: come[0] for gone, come in candidates.values() if len(gone) == len(come) == 1}


def columns_by_table(objects: dict[Key, SchemaObject]) -> dict[Key, list[str]]:
    parts = parts_by_parent(found for found in objects.values() if found.kind == "column")
    return {table: [column.key.name for column in columns] for table, columns in parts.items()}


def compare(source: Definitions, target: Definitions) -> Differences:
    notes = [f"Not compared: {name}" for name in dict.fromkeys([*source.unread, *target.unread])]
    new, old = _moved(source, target.schema), target.objects
    if source.schema != target.schema:
        # Each is meant to have its own comment and rights, and a database has an extension only once.
        if extensions := {one.key.name for one in (*new, *old) if one.kind == "extension"}:
            notes.append(f"Not compared: the extensions {', '.join(sorted(extensions))}")
        new, old = ([one for one in side if one.kind not in ("schema", "extension")] for side in (new, old))
    if source.is_sqlite != target.is_sqlite:
        new, old = _names_only(new), _names_only(old)
        notes.append("Only the names of tables and columns are compared between SQLite and another product.")
    elif source.is_sqlite:
        new = _in_spelling_of(old, new)
    elif _release(source) != _release(target):
        notes.append(f"{source.version} and {target.version} may spell the same definition differently.")
    found = Differences({one.key: one for one in new}, {one.key: one for one in old}, notes=notes)
    if target.roles:
        _leave_out_missing_roles(found, set(target.roles))
    for key, one in found.new.items():
        if key in found.old and (labels := _differing(one, found.old[key], source.is_sqlite)):
            found.changed[key] = labels
    if _release(source) == _release(target) and (tables := ", ".join(_with_other_not_null_names(found))):
        notes.append(f"Not compared: the names of NOT NULL constraints, which differ in {tables}")
    if masked := sorted({one.key.table or one.key.name for one in (*new, *old) if one.get("masked")}):
        notes.append(f"Not compared: the credentials in {', '.join(masked)}")
    if not source.is_sqlite and (reordered := ", ".join(key.name for key in reordered_tables(found))):
        notes.append(f"The order of columns differs, which ALTER cannot change: {reordered}")
    return found


def reordered_tables(found: Differences) -> Iterator[Key]:
    """Those whose columns would not be in the source's order, once new ones are added at the end."""
    old_columns = columns_by_table(found.old)
    for table, names in columns_by_table(found.new).items():
        has_own_order = table.kind not in VIEWS and not found.new[table].get("inherits")
        if has_own_order and (old := old_columns.get(table, names)) != names:
            kept = [name for name in old if name in names]
            if names[: len(kept)] != kept:
                yield table


def _with_other_not_null_names(found: Differences) -> list[str]:
    pairs = ((one, found.old[key]) for key, one in found.new.items() if key in found.old)
    required = ((new, old) for new, old in pairs if new.get("not null") and old.get("not null"))
    return sorted(
        {new.key.table for new, old in required if new.get("not null name") != old.get("not null name")}
    )


def _release(side: Definitions) -> str:
    return side.version.partition(".")[0]


def _differing(new: SchemaObject, old: SchemaObject, is_sqlite: bool) -> list[str]:
    labels = []
    if new.properties != old.properties:
        labels = [label for label in new.properties | old.properties if new.get(label) != old.get(label)]
    if is_sqlite:
        labels = [label for label in labels if _meaning(new.get(label)) != _meaning(old.get(label))]
    return labels + ["grants"] * (new.grants != old.grants)


def _meaning(sql: str) -> list[str]:
    """SQLite keeps a statement as it was typed, with any spacing, quotes and letter case."""
    return [
        token.text if token.kind is STRING else token.text.strip('"`[]').translate(ASCII_LOWER)
        for token in tokenize(sql, SQLITE)
    ]


def _in_spelling_of(old: list[SchemaObject], new: list[SchemaObject]) -> list[SchemaObject]:
    """SQLite's names are the same in any letter case, so a table must not be dropped for its spelling."""

    def folded(key: Key) -> Key:
        return key._replace(table=key.table.translate(ASCII_LOWER), name=key.name.translate(ASCII_LOWER))

    spellings = {folded(found.key): found.key for found in old}

    def respelled(key: Key) -> Key:
        return spellings.get(folded(key), key)

    return [
        replace(found, key=respelled(found.key), parent=found.parent and respelled(found.parent))
        for found in new
    ]


def _names_only(objects: list[SchemaObject]) -> list[SchemaObject]:
    def folded(key: Key) -> Key:
        return key._replace(table=key.table.lower(), name=key.name.lower())

    return [
        SchemaObject(folded(found.key), parent=found.parent and folded(found.parent))
        for found in objects
        if (found.parent if found.kind == "column" and found.parent else found.key).kind == "table"
    ]


def _leave_out_missing_roles(found: Differences, roles: set[str]) -> None:
    missing = set[str]()
    for key, one in found.new.items():
        if absent := {one.get("owner"), *(grant.role for grant in one.grants)} - roles - {""}:
            missing |= absent
            properties = dict(one.properties)
            if one.get("owner") in absent:
                del properties["owner"]
                properties |= {"owner": found.old[key].get("owner")} if key in found.old else {}
            grants = [grant for grant in one.grants if grant.role not in absent]
            found.new[key] = replace(one, properties=properties, grants=grants)
    if missing:
        found.notes.append(
            f"Not compared: the rights of {', '.join(sorted(missing))}, which the target lacks"
        )


def _moved(source: Definitions, schema: str) -> list[SchemaObject]:
    """The source's objects as they would be in another schema."""
    if source.schema == schema:
        return source.objects
    own_names = {found.key.name for found in source.objects if found.kind != "column"}
    own_names |= {found.get("sequence").rpartition(".")[2].strip('"') for found in source.objects}
    own_names |= {found.get("multirange") for found in source.objects}
    # A table may have the schema's name, and then its columns are written like the schema's objects.
    columns = {c.key.name for c in source.objects if c.kind == "column" and c.key.table == source.schema}
    old_name, new_name = (show_name(name, POSTGRES) for name in (source.schema, schema))
    spelling = rf'(?i:{re.escape(old_name)})|"{re.escape(source.schema)}"'
    qualified = re.compile(rf'(?<![\w$."])(?:{spelling})\.({_IDENTIFIER})')

    on_path = re.compile(rf"(?<= )(?:'{re.escape(source.schema)}'|{re.escape(old_name)})(?=,|$)")

    def path_entry(entry: re.Match[str]) -> str:
        return quote_literal(schema, POSTGRES) if entry[0][0] == "'" else new_name

    def requalified(mention: re.Match[str]) -> str:
        name = mention[1][1:-1].replace('""', '"') if mention[1][0] == '"' else mention[1].lower()
        before = mention.string[max(mention.start() - 30, 0) : mention.start()]
        is_object = _BEFORE_OBJECT.search(before) or mention.string.startswith("(", mention.end())
        is_own = {name, mention[1]} & own_names and (is_object or name not in columns)
        return f"{new_name}.{mention[1]}" if is_own else mention[0]

    @lru_cache(4096)
    def moved_text(text: str) -> str:
        if source.schema.lower() not in text.lower() and old_name not in text:
            return text
        text = "".join(
            piece if is_data else qualified.sub(requalified, piece) for piece, is_data in _pieces(text)
        )
        return _SEARCH_PATH.sub(lambda line: on_path.sub(path_entry, line[0]), text)

    def moved_key(key: Key) -> Key:
        home = schema if key.schema == source.schema else key.schema
        return Key(key.kind, home, key.table, key.name, moved_text(key.arguments))

    def moved_texts(texts: dict[str, str]) -> dict[str, str]:
        return {label: text if label == "comment" else moved_text(text) for label, text in texts.items()}

    return [
        SchemaObject(
            moved_key(found.key),
            moved_texts(found.properties),
            found.parent and moved_key(found.parent),
            [*map(moved_key, found.uses)],
            found.grants,
            moved_texts(found.hints),
        )
        for found in source.objects
    ]


def _pieces(sql: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is data: a string that is neither a routine's body nor a `regclass`."""
    try:
        tokens = tokenize(sql, POSTGRES) if "'" in sql else []
    except Refusal:
        tokens = []
    position = 0
    for token in tokens:
        if token.kind is STRING and token.text[0] != "$" and not sql.startswith("::reg", token.end):
            yield sql[position : token.start], False
            yield token.text, True
            position = token.end
    yield sql[position:], False
