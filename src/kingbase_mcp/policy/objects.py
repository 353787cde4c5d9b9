"""Definitions without the objects that a policy hides, or that name what it hides."""

from collections.abc import Sequence
from dataclasses import replace

from kingbase_mcp.engines.base import SchemaReader
from kingbase_mcp.model.objects import TABLES, VIEWS, Definitions, Dependent, Key, SchemaObject
from kingbase_mcp.model.schema import Name
from kingbase_mcp.policy.closed import closed
from kingbase_mcp.policy.enforcer import Enforcer
from kingbase_mcp.policy.protection import Protections


@closed
class ScopedSchemaReader(SchemaReader):
    def __init__(self, enforcer: Enforcer) -> None:
        self._enforcer, self._reader = enforcer, enforcer.engine.schema_reader

    async def schema(self, name: str) -> Definitions:
        return await self.visible_part(await self._reader.schema(name))

    async def named(self, name: Name, path: Sequence[str]) -> Definitions:
        return await self.visible_part(await self._reader.named(name, path))

    async def dependents(self, key: Key) -> list[Dependent]:
        found, protections = await self._reader.dependents(key), await self._enforcer.protections()
        return [
            each
            for each in found
            if not (
                _is_withheld(each.object, protections)
                or (each.through and _is_hidden(each.through, protections))
            )
        ]

    async def visible_part(self, snapshot: Definitions) -> Definitions:
        protections = await self._enforcer.protections()
        gone = {each.key for each in snapshot.objects if _is_withheld(each, protections)}
        # A hidden table's sequence goes with it.
        gone |= {Key("sequence", key.schema, "", key.name) for key in gone if key.kind == "ownership"}
        return replace(
            snapshot,
            objects=[each for each in snapshot.objects if gone.isdisjoint((each.key, each.parent))],
            unread=[each for each in snapshot.unread if not protections.tells_of_hidden(each)],
        )


def _is_withheld(found: SchemaObject, protections: Protections) -> bool:
    key = found.key
    if any(_is_hidden(each, protections) for each in (key, *filter(None, [found.parent]), *found.uses)):
        return True
    texts = (
        text for name, text in (found.properties | found.hints).items() if name not in ("comment", "owner")
    )
    about = protections.schema.along(key.table or key.name, [key.schema])
    return protections.tells_of_hidden(" ".join(texts), *about)


def _is_hidden(key: Key, protections: Protections) -> bool:
    """A snapshot may have what the database no longer does, so the rules are asked too."""
    table = key.name if key.kind in (*TABLES, *VIEWS) else key.table
    column = key.name if key.kind in ("column", "default") else ""
    policy, known = protections.policy, map(protections.of, protections.schema.along(table, [key.schema]))
    return bool(table) and (
        policy.hides(key.schema, table)
        or (bool(column) and policy.treatment(key.schema, table, column) == "hide")
        or any(each.hidden or each.columns.get(column) == "hide" for each in known)
    )
