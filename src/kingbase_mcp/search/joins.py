"""How tables join: by their foreign keys, or else by guesses."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from kingbase_mcp.engines.pacing import paced
from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.guessing import Keys

HUB = 40
"""A table with more neighbours than this is a hub."""

Way = tuple[int, ...]


class Join(NamedTuple):
    """`source` refers to `target`. Both are positions among the items."""

    source: int
    columns: Sequence[str]
    target: int
    target_columns: Sequence[str]
    guessed: bool = False


class Joins:
    def __init__(self, size: int) -> None:
        self.outgoing: list[list[Join]] = [[] for _ in range(size)]
        self.neighbours: list[set[int]] = [set() for _ in range(size)]

    @classmethod
    async def build(cls, items: Sequence[Item]) -> Self:
        joins = cls(len(items))
        relations = [(position, item) for position, item in enumerate(items) if item.arguments is None]
        positions = {(item.schema, item.name): position for position, item in relations}
        async for position, item in paced(relations):
            for columns, target, target_columns in item.foreign_keys:
                if target in positions:
                    joins._add(Join(position, columns, positions[target], target_columns))

        keys: defaultdict[str, Keys] = defaultdict(lambda: Keys(items))
        async for position, item in paced(relations):
            if "view" not in item.kind:
                keys[item.schema].add(position)
        async for position, item in paced(relations):
            for column, key in () if item.foreign_keys else keys[item.schema].references(position):
                if all(join.target != position for join in joins.outgoing[key.position]):
                    joins._add(Join(position, (column,), key.position, (key.column,), guessed=True))
        return joins

    def _add(self, join: Join) -> None:
        self.outgoing[join.source].append(join)
        if join.source != join.target:
            self.neighbours[join.source].add(join.target)
            self.neighbours[join.target].add(join.source)

    def referring_columns(self, position: int) -> set[str]:
        return {column for join in self.outgoing[position] for column in join.columns}

    def among(self, positions: Collection[int]) -> Iterator[Join]:
        return (join for source in positions for join in self.outgoing[source] if join.target in positions)

    def linked(self, position: int) -> set[int]:
        """Those one link table away. Nearly everything refers to a hub, so ways by a hub say nothing."""
        near = self.neighbours[position]
        links = (self.neighbours[link] for link in near) if len(near) <= HUB else ()
        return set().union(*(far for far in links if len(far) <= HUB)) - {position}

    def ways(self, start: int, goal: int) -> list[Way]:
        """The shortest ways from one to the other, each as its link tables: none, one or two."""
        fewer, more = sorted((self.neighbours[start], self.neighbours[goal]), key=len)
        if goal in self.neighbours[start]:
            return [()]
        if len(fewer) > HUB:
            return [(link,) for link in sorted(fewer & more)[:HUB]]
        return [(link,) for link in fewer & more] or [
            (first, second) for first in fewer for second in sorted(self.neighbours[first] & more)[:HUB]
        ]
