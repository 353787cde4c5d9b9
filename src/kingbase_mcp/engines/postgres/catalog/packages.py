"""Packages, their members and synonyms, to be described and found."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from kingbase_mcp.engines.postgres.database import Postgres, Query
from kingbase_mcp.engines.postgres.packages import HAS_PACKAGES, HAS_SYNONYMS, PACKAGES, Member, split_package
from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.schema import BODY_CHARACTERS, Item, Name, Routine
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.redaction import mask_secrets
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.sql.tree import Tree

# Rows of a kind, a schema, a name and two texts.
_OBJECTS = f"""(SELECT CAST(NULL AS text) AS kind, CAST(NULL AS oid) AS home, CAST(NULL AS name) AS own,
    CAST(NULL AS text) AS head, CAST(NULL AS text) AS tail
  {{needs {HAS_PACKAGES}: UNION ALL SELECT 'package', pkgnamespace, pkgname, spec, body FROM {PACKAGES} |}}
  {{needs {HAS_SYNONYMS}: UNION ALL SELECT 'synonym', synnamespace, synname,
    CAST(refobjnspname AS text), CAST(refobjname AS text) FROM pg_synonym |}}) AS objects"""
_USABLE = f"""
SELECT kind, n.nspname, own, head, tail FROM {_OBJECTS} JOIN pg_namespace n ON n.oid = home
WHERE has_schema_privilege(n.oid, 'USAGE')
"""
_NAMED = f"{_USABLE} AND lower(own) IN (lower($1), lower($2)) ORDER BY 2, 3"
_IN_SCHEMAS = f"{_USABLE} AND n.oid = ANY($1)"
VERSIONS = f"SELECT count(*), sum(hashtext(concat(home, own, head, tail))) FROM {_OBJECTS}"


class _Object(NamedTuple):
    kind: str
    schema: str
    name: str
    head: str
    """A package's specification, or the schema of what a synonym stands for."""
    tail: str
    """A package's body, or the name of what a synonym stands for."""


async def definitions(database: Postgres, name: Name) -> list[Routine]:
    """`name` is that of a package or a synonym, or has a package in the place of its schema."""
    syntax, found = (await database.dialect()).syntax, []
    if name.name.count(".") == 2:  # schema.package.member
        name = Name(*name.name.split(".")[1:])
    qualifier, wanted = (name.schema or "").lower(), name.name.lower()
    for each in await _read(database, Query(_NAMED, (name.name, name.schema))):
        whole = _qualified(each.schema, each.name, syntax)
        texts = []
        if each.name.lower() == wanted and qualifier in ("", each.schema.lower()):
            is_package = each.kind == "package"
            rest = f"IS\n{each.head}" if is_package else f"FOR {_qualified(each.head, each.tail, syntax)}"
            texts.append(f"CREATE {each.kind.upper()} {whole} {rest}")
        if each.kind == "package" and each.name.lower() == qualifier:
            members = (member for member in _members(each.tail, syntax) if member.name.lower() == wanted)
            texts += [f"-- In package {whole}\n{_text(member, each.tail)}" for member in members]
        found += [Routine(each.schema, each.name, mask_secrets(text)) for text in texts]
    return found


async def items(database: Postgres, schema_oids: Sequence[str]) -> list[Item]:
    syntax = (await database.dialect()).syntax
    objects = await _read(database, Query(_IN_SCHEMAS, [schema_oids]))
    return [item for each in objects for item in _items(each, syntax)]


def _items(found: _Object, syntax: Syntax) -> Iterator[Item]:
    if found.kind == "synonym":
        yield Item(found.schema, found.name, "synonym", f"for {_qualified(found.head, found.tail, syntax)}")
        return
    yield Item(found.schema, found.name, "package")
    bodies = {member.name: _text(member, found.tail) for member in _members(found.tail, syntax)}
    for member in _members(found.head, syntax):
        tree = Tree(member.tokens, syntax)
        inside = tree.inside(2).tokens if tree.key(2) == "(" else ()
        yield Item(
            found.schema,
            f"{found.name}.{member.name}",
            f"package {tree.key(0).lower()}",
            arguments=mask_secrets(found.head[inside[0].start : inside[-1].end]) if inside else "",
            body=bodies.get(member.name, "")[:BODY_CHARACTERS],
        )


async def _read(database: Postgres, query: Query) -> list[_Object]:
    if not (await database.dialect()).syntax.has_plsql:
        return []
    (rows,) = await database.fetch(query)
    return [_Object(*(cell or "" for cell in row)) for row in rows]


def _members(source: str, syntax: Syntax) -> list[Member]:
    with suppress(Refusal):  # The vendor can store a package's text encrypted.
        return split_package(tokenize(source, syntax), syntax)[0]
    return []


def _text(member: Member, source: str) -> str:
    return source[member.tokens[0].start : member.tokens[-1].end]


def _qualified(schema: str, name: str, syntax: Syntax) -> str:
    return ".".join(show_name(part, syntax) for part in (schema, name) if part)
