"""The PostgreSQL statements that create, alter and drop one object."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kingbase_mcp.model.objects import ROUTINES, TYPES, VIEWS, Grant, Key, SchemaObject
from kingbase_mcp.sql.quoting import quote_literal, show_name
from kingbase_mcp.sql.syntax import Syntax

SEPARATOR = "\x1f"
CONSTRAINTS = ("constraint", "foreign key")

# For each property, what follows ALTER to give it a value, and to take that away.
_COLUMN_SETTINGS = {
    "not null": ("SET NOT NULL", "DROP NOT NULL"),
    "storage": ("SET STORAGE {}", "SET STORAGE EXTENDED"),
    "compression": ("SET COMPRESSION {}", "SET COMPRESSION DEFAULT"),
    "statistics": ("SET STATISTICS {}", "SET STATISTICS -1"),
}
_TABLESPACE = {"tablespace": ("SET TABLESPACE {}", "SET TABLESPACE pg_default")}
_RELATION_SETTINGS = _TABLESPACE | {
    "unlogged": ("SET UNLOGGED", "SET LOGGED"),
    "access method": ("SET ACCESS METHOD {}", "SET ACCESS METHOD heap"),
    "of type": ("OF {}", "NOT OF"),
    "row security": ("ENABLE ROW LEVEL SECURITY", "DISABLE ROW LEVEL SECURITY"),
    "forced row security": ("FORCE ROW LEVEL SECURITY", "NO FORCE ROW LEVEL SECURITY"),
    "replica identity": ("REPLICA IDENTITY {}", "REPLICA IDENTITY DEFAULT"),
}
_DOMAIN_SETTINGS = {"default": ("SET DEFAULT {}", "DROP DEFAULT"), "not null": _COLUMN_SETTINGS["not null"]}
_ENUM, _STRINGS = "E", ("S", "V")
"""Categories of types. Any value can be assigned to a string."""
_HIGHEST = {"smallint": 2**15 - 1, "integer": 2**31 - 1}
_OPTION_NAME = re.compile(r"([\w.]+)=E?'")
_SET_AFTERWARDS = {
    *("owner", "comment", "row security", "forced row security", "replica identity", "clustered", "state"),
    *("tablespace", "storage", "compression", "statistics"),
}
"""What a CREATE or an ADD does not say."""


def items(listed: str) -> list[str]:
    return listed.split(SEPARATOR) if listed else []


def text_type(column: SchemaObject) -> str:
    return "text[]" if column.get("type").endswith("]") else "text"


def unusual_options(found: SchemaObject) -> str:
    """Those of a sequence or an identity column; empty if all are the defaults."""
    options = found.get("sequence options") or found.get("definition")
    highest = _HIGHEST.get(found.get("type"), 2**63 - 1)
    usual = f"START WITH 1 INCREMENT BY 1 MINVALUE 1 MAXVALUE {highest} CACHE 1 NO CYCLE"
    return "" if options == usual else options


def _words(*words: str) -> str:
    return " ".join(filter(None, words))


def _clause(template: str, value: str) -> str:
    return template.format(value) if value else ""


def _block(lines: Sequence[str]) -> str:
    return "(\n  " + ",\n  ".join(lines) + "\n)" if lines else "()"


@dataclass(frozen=True)
class Statements:
    """Each statement comes without its semicolon."""

    syntax: Syntax
    account: str

    def name(self, name: str) -> str:
        return show_name(name, self.syntax)

    def full_name(self, key: Key) -> str:
        name = f"{self.name(key.schema)}.{self.name(key.name)}"
        return f"{name}({key.arguments or '*' * (key.kind == 'aggregate')})" if key.kind in ROUTINES else name

    def reference(self, found: SchemaObject) -> str:
        """As DROP, ALTER and COMMENT ON name it: `TRIGGER audit ON shop.orders`."""
        key, parent = found.key, found.parent
        if key.kind in ("schema", "extension"):
            return f"{key.kind.upper()} {self.name(key.name)}"
        if not parent or key.kind in ("index", "statistics"):
            return f"{key.kind.upper()} {self.full_name(key)}"
        if key.kind == "column":
            return f"COLUMN {self.full_name(parent)}.{self.name(key.name)}"
        kind = "CONSTRAINT" if key.kind in CONSTRAINTS else key.kind.upper()
        return _words(
            kind, self.name(key.name), "ON", "DOMAIN" * (parent.kind == "domain"), self.full_name(parent)
        )

    def alter_parent(self, found: SchemaObject, only: bool = False) -> str:
        parent = found.parent or found.key
        kind = parent.kind.upper() if parent.kind in (*TYPES, "sequence") else "TABLE"
        return _words("ALTER", kind, "ONLY" * only, self.full_name(parent))

    def alter_column(self, found: SchemaObject, only: bool = False) -> str:
        return f"{self.alter_parent(found, only)} ALTER {_column_word(found)} {self.name(found.key.name)}"

    def column(self, found: SchemaObject, default: SchemaObject | None) -> str:
        get = found.get
        return _words(
            self.name(found.key.name),
            get("type"),
            _clause("OPTIONS ({})", get("foreign options")),
            _clause("COLLATE {}", get("collation")),
            f"DEFAULT {default.get('definition')}" if default else "",
            _clause("GENERATED ALWAYS AS {}", get("generated")),
            self._identity(found) if get("identity") else "",
            f"CONSTRAINT {self.name(get('not null name'))}"
            if get("not null") and get("not null name")
            else "",
            "NOT NULL" if get("not null") else "",
        )

    def constraint(self, found: SchemaObject) -> str:
        return f"CONSTRAINT {self.name(found.key.name)} {found.get('definition')}"

    def create(self, found: SchemaObject, entries: Sequence[str] = (), replace: bool = False) -> str:
        """`entries` are the columns and constraints that stand inside the statement."""
        get, key, reference = found.get, found.key, self.reference(found)
        definition = get("definition").strip().removesuffix(";")
        storage = _words(_clause("USING {}", get("access method")), _clause("WITH ({})", get("options")))
        create = _words("CREATE", "OR REPLACE" * replace, "UNLOGGED" if get("unlogged") else "", reference)
        match key.kind:
            case "table" | "foreign table":
                inherits = _clause("INHERITS ({})", ", ".join(items(get("inherits"))))
                partitioned = _clause("PARTITION BY {}", get("partition key"))
                server = _clause("SERVER {}", get("server"))
                return _words(create, _block(entries), inherits, partitioned, storage, server)
            case "view":
                return f"{_words(create, storage)} AS\n{definition}"
            case "materialized view":
                return f"{_words(create, storage)} AS\n{definition}\nWITH NO DATA"
            case "sequence":
                return _words(create, _clause("AS {}", get("type")), unusual_options(found))
            case "type" if get("form") == "enum":
                return f"{create} AS ENUM ({', '.join(items(get('labels')))})"
            case "type":
                return f"{create} AS {f'RANGE ({definition})' if definition else _block(entries)}"
            case "domain":
                collation, default = (
                    _clause("COLLATE {}", get("collation")),
                    _clause("DEFAULT {}", get("default")),
                )
                return _words(
                    create,
                    "AS",
                    get("type"),
                    collation,
                    default,
                    _clause("NOT NULL", get("not null")),
                    *entries,
                )
            case "extension":
                return f"CREATE EXTENSION IF NOT EXISTS {self.name(key.name)} SCHEMA {self.name(key.schema)}"
            case "aggregate":
                return f"CREATE AGGREGATE {self.name(key.schema)}.{self.name(key.name)}{definition}"
            case "column":
                return f"{self.alter_parent(found)} ADD {_column_word(found)} {entries[0]}"
            case "default":
                return f"{self.alter_column(found, only=True)} SET DEFAULT {definition}"
            case "constraint" | "foreign key":
                return f"{self.alter_parent(found)} ADD {self.constraint(found)}"
            case "ownership":
                return f"{self.alter_parent(found)} OWNED BY {definition}"
            case "attachment":
                return (
                    f"ALTER TABLE {get('partition of')} ATTACH PARTITION {self.full_name(key)} {definition}"
                )
            case "policy":
                return f"{create} {definition}"
            case "index":
                # Without ONLY, the index of a partitioned table takes over those of its partitions.
                return re.sub(r'^(CREATE [A-Z ]+ (?:"(?:[^"]|"")+"|\S+) ON) ONLY ', r"\1 ", definition)
        return definition

    def drop(self, found: SchemaObject) -> str:
        name = self.name(found.key.name)
        match found.kind:
            case "column":
                return f"{self.alter_parent(found)} DROP {_column_word(found)} {name}"
            case "default":
                return f"{self.alter_column(found, only=True)} DROP DEFAULT"
            case "constraint" | "foreign key":
                return f"{self.alter_parent(found)} DROP CONSTRAINT {name}"
            case "ownership":
                return f"{self.alter_parent(found)} OWNED BY NONE"
            case "attachment":
                return f"ALTER TABLE {found.get('partition of')} DETACH PARTITION {self.full_name(found.key)}"
        return f"DROP {self.reference(found)}"

    def rename(self, found: SchemaObject, name: str) -> str:
        if found.kind == "column" or found.kind in CONSTRAINTS:
            word = _column_word(found) if found.kind == "column" else "CONSTRAINT"
            return (
                f"{self.alter_parent(found)} RENAME {word} {self.name(found.key.name)} TO {self.name(name)}"
            )
        return f"ALTER {self.reference(found)} RENAME TO {self.name(name)}"

    def retype(self, found: SchemaObject) -> str:
        """Gives a column the type that `found` has. A cast would cut a string short, so those get none."""
        value, new_type = self.name(found.key.name), found.get("type")
        if found.get("category") == _ENUM:
            value = f"CAST({value} AS {text_type(found)})"
        can_cast = found.parent and found.parent.kind == "table" and not found.get("generated")
        using = (
            f"USING CAST({value} AS {new_type})" if can_cast and found.get("category") not in _STRINGS else ""
        )
        collation = _clause("COLLATE {}", found.get("collation"))
        return _words(self.alter_column(found), "TYPE", new_type, collation, using)

    def as_created(self, found: SchemaObject) -> SchemaObject:
        """What `create` leaves, which `alter` then turns into the whole object."""
        later = _SET_AFTERWARDS | ({"options"} if found.parent else {"of type"})
        properties = {label: text for label, text in found.properties.items() if label not in later}
        if found.get("owner"):
            properties["owner"] = self.account
        privilege = "EXECUTE" if found.kind in ROUTINES else "USAGE" if found.kind in TYPES else ""
        grants = [Grant("", privilege, False)] if privilege else []
        return SchemaObject(found.key, properties, found.parent, grants=grants, hints=found.hints)

    def alter(self, old: SchemaObject, new: SchemaObject) -> Iterator[str]:
        """For all that can change in place, except a column's type and a definition that is replaced."""
        if old.properties != new.properties:
            yield from self._alter_kind(old, new)
            if new.get("owner") not in ("", old.get("owner")):
                yield f"ALTER {self.reference(new)} OWNER TO {self.name(new.get('owner'))}"
            if old.get("comment") != new.get("comment"):
                text = quote_literal(new.get("comment"), self.syntax) if new.get("comment") else "NULL"
                yield f"COMMENT ON {self.reference(new)} IS {text}"
        if old.grants != new.grants:
            yield from self._privileges(
                "REVOKE {} FROM {}", new, [g for g in old.grants if g not in new.grants]
            )
            yield from self._privileges("GRANT {} TO {}", new, [g for g in new.grants if g not in old.grants])

    def _alter_kind(self, old: SchemaObject, new: SchemaObject) -> Iterator[str]:
        alter, name = f"ALTER {self.reference(new)}", self.name(new.key.name)
        match new.kind:
            case "column":
                yield from self._alter_column(old, new)
            case "table" | "foreign table" | "view" | "materialized view":
                yield from _settings(alter, _RELATION_SETTINGS, old, new)
                yield from _options(alter, old, new)
            case "sequence":
                yield from _settings(alter, _RELATION_SETTINGS, old, new)
                if old.get("type") != new.get("type"):
                    yield _words(alter, "AS", new.get("type") or "bigint", new.get("definition"))
                elif new.get("definition") not in ("", old.get("definition")):
                    yield f"{alter} {new.get('definition')}"
            case "domain":
                yield from _settings(alter, _DOMAIN_SETTINGS, old, new)
            case "type":
                labels, known = items(new.get("labels")), items(old.get("labels"))
                for before, label in zip(["", *labels], labels, strict=False):
                    if label not in known:
                        place = _clause("AFTER {}", before) or _clause("BEFORE {}", "".join(known[:1]))
                        yield _words(alter, "ADD VALUE", label, place)
            case "index" | "constraint":
                index, table = f"ALTER INDEX {self.full_name(new.key)}", self.alter_parent(new)
                yield from _settings(index, _TABLESPACE, old, new)
                yield from _options(index, old, new)
                for label, given, taken in (
                    ("clustered", "CLUSTER ON", "SET WITHOUT CLUSTER"),
                    ("replica identity", "REPLICA IDENTITY USING INDEX", "REPLICA IDENTITY DEFAULT"),
                ):
                    if old.get(label) != new.get(label):
                        yield f"{table} {given} {name}" if new.get(label) else f"{table} {taken}"
            case "trigger" | "rule" if old.get("state") != new.get("state"):
                yield f"{self.alter_parent(new)} {new.get('state') or 'ENABLE'} {new.kind.upper()} {name}"

    def _alter_column(self, old: SchemaObject, new: SchemaObject) -> Iterator[str]:
        if not new.parent or new.parent.kind in ("view", "type"):
            return
        alter, was, now = self.alter_column(new), old.get("identity"), new.get("identity")
        if was and not now:
            yield f"{alter} DROP IDENTITY IF EXISTS"
        if old.get("generated") and not new.get("generated"):
            yield f"{alter} DROP EXPRESSION"
        yield from _settings(alter, _COLUMN_SETTINGS, old, new)
        yield from _options(alter, old, new)
        if now and not was:
            yield f"{alter} ADD {self._identity(new)}"
        elif now:
            if was != now:
                yield f"{alter} SET GENERATED {now}"
            if old.get("sequence options") != new.get("sequence options"):
                yield f"ALTER SEQUENCE {old.get('sequence')} {new.get('sequence options')}"
            if old.get("sequence") != new.get("sequence"):
                bare = new.get("sequence").removeprefix(f"{self.name(new.key.schema)}.")
                yield f"ALTER SEQUENCE {old.get('sequence')} RENAME TO {bare}"

    def _identity(self, found: SchemaObject) -> str:
        options = _words(_clause("SEQUENCE NAME {}", found.get("sequence")), unusual_options(found))
        return _words("GENERATED", found.get("identity"), "AS IDENTITY", _clause("({})", options))

    def _privileges(self, template: str, found: SchemaObject, grants: list[Grant]) -> Iterator[str]:
        columns, key = "", found.key
        if found.parent:
            columns, key = f" ({self.name(key.name)})", found.parent
        kind = {"aggregate": "function"}.get(
            key.kind, "table" if key.kind in (*VIEWS, "foreign table") else key.kind
        )
        target = f"{kind.upper()} {self.full_name(key).replace('(*)', '()')}"
        target = self.reference(found) if key.kind == "schema" else target
        by_role = defaultdict[tuple[str, bool], list[str]](list)
        for role, privilege, grantable in grants:
            by_role[role, grantable and template.startswith("GRANT")].append(privilege + columns)
        for (role, grantable), privileges in by_role.items():
            whom = _words(self.name(role) if role else "PUBLIC", "WITH GRANT OPTION" * grantable)
            yield template.format(f"{', '.join(privileges)} ON {target}", whom)


def _column_word(found: SchemaObject) -> str:
    return "ATTRIBUTE" if found.parent and found.parent.kind == "type" else "COLUMN"


def _settings(
    alter: str, known: dict[str, tuple[str, str]], old: SchemaObject, new: SchemaObject
) -> Iterator[str]:
    for label, (given, taken) in known.items():
        if old.get(label) != new.get(label):
            yield f"{alter} {_clause(given, new.get(label)) or taken}"


def _options(alter: str, old: SchemaObject, new: SchemaObject) -> Iterator[str]:
    if old.get("options") != new.get("options"):
        if old.get("options"):
            yield f"{alter} RESET ({', '.join(_OPTION_NAME.findall(old.get('options')))})"
        if new.get("options"):
            yield f"{alter} SET ({new.get('options')})"
