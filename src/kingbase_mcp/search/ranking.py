"""Orders the tables for a question, by their own evidence and by that of the tables which they join."""

import heapq
import math
import re
from collections.abc import Iterable, Sequence
from operator import le
from typing import NamedTuple

from kingbase_mcp.search.evidence import DERIVED, Evidence, Profile
from kingbase_mcp.search.index import COMMENT, SearchIndex
from kingbase_mcp.search.joins import HUB, Way
from kingbase_mcp.search.question import PEOPLE, WHO
from kingbase_mcp.search.words import phrase

OWN = 0.5
"""What an item's own matches count for, beside those of its surroundings and of its group."""
JOINED, LINKED, SAME_SCHEMA = 0.7, 0.45, 0.5
"""What a match in another table counts for."""
SMALL_SCHEMA = 40
SEEDS, GROUP_SIZE = 6, 6
LINK_COST, LEAST_GAIN = 0.06, 0.03
"""As shares of the best item's own score."""
NEIGHBOUR_BONUS = 0.2
PARENT_BONUSES = 0.3, 0.2, 0.15
"""For the tables that a group refers to, then for those that they refer to, and so on."""
LEAST_SHARE = 0.2
CENTRALITY = 0.06
"""What it adds to a score that other tables hang on this one, for each step of their number's logarithm."""


class JoinGroup(NamedTuple):
    """Tables that join, and that together cover much of the question."""

    value: float
    members: list[int]


class Ranking:
    def __init__(
        self, index: SearchIndex, question: str, schema: str | None, limit: int, holders: Sequence[int] = ()
    ) -> None:
        """`holders` are the tables that hold a value which the question quotes."""
        self.index, self.evidence = index, Evidence(index, question)
        self._question, self._schema, self._limit = question, schema, limit
        self._profile = self.evidence.profile
        candidates, self._copies = self.evidence.candidates(schema, limit)
        self._holders = holders
        self._own = {position: sum(self._profile(position)) for position in candidates}
        self._candidates = sorted(candidates, key=self._own.__getitem__, reverse=True)
        self._best = max(self._own.values(), default=0)
        self._by_schema: dict[str, Profile] = {}
        for position in candidates:
            home, profile = index.items[position].schema, self._profile(position)
            self._by_schema[home] = _best_of([profile, self._by_schema.get(home, profile)])
        self._known_ways: dict[tuple[int, int], list[Way]] = {}

    def hits(self) -> list[int]:
        scores = {position: self._score(position) for position in self._candidates}
        groups = [self._group(seed) for seed in heapq.nlargest(SEEDS, scores, key=scores.__getitem__)]
        for position, bonus in self._bonuses(groups).items():
            scores[position] = (scores.get(position) or self._score(position)) + bonus
        for position in scores:
            scores[position] *= self._standing(position)
        least = LEAST_SHARE * max(scores.values(), default=0)
        ranked = sorted((p for p in scores if scores[p] >= least), key=lambda p: (-scores[p], p))
        ranked = ranked or list(self._holders)
        repeats = self._repeats(ranked)
        ranked = [position for position in ranked if position not in repeats]
        first = [*self._named(scores), *ranked[:1], *self._holders, *ranked[:GROUP_SIZE]]
        found = dict.fromkeys(
            [*first, *self._best_for_each_word(ranked), *self._people(ranked), *ranked, *self._copies]
        )
        if len(found) < self._limit:
            found |= dict.fromkeys([*self._outskirts([*self._holders, *ranked]), *repeats])
        return [p for p in found if self._schema in (None, self.index.items[p].schema)][: self._limit]

    def _standing(self, position: int) -> float:
        if "table" not in self.index.items[position].kind:
            return DERIVED
        return 1 + CENTRALITY * math.log1p(self.index.joins.referrers[position])

    def _repeats(self, ranked: list[int]) -> list[int]:
        """The views and routines that have no more of the question than the tables before them."""
        repeats: list[int] = []
        covered = self._profile(ranked[0]) if ranked else ()
        for position in ranked[1:]:
            profile = self._profile(position)
            if "table" not in self.index.items[position].kind and all(map(le, profile, covered)):
                repeats.append(position)
            covered = _best_of([covered, profile])
        return repeats

    def _best_for_each_word(self, ranked: list[int]) -> list[int]:
        """So that the many tables about one word do not crowd out the one table about another."""
        items = self.index.items
        tables = [
            p
            for p in self._candidates
            if "table" in items[p].kind and items[p].schema == items[ranked[0]].schema
        ]
        best = []
        for scores in zip(*map(self._profile, tables), strict=True):
            if max(scores) >= LEAST_SHARE * self._best:
                best.append(tables[scores.index(max(scores))])
        return best

    def _people(self, ranked: list[int]) -> list[int]:
        """A question that asks who needs a table of people, though it names none."""
        items, joins = self.index.items, self.index.joins
        if not (ranked and WHO.search(self._question)):
            return []
        people = [
            position
            for position, strength in self.index.matches(PEOPLE).strengths.items()
            if strength >= COMMENT
            and joins.referrers[position]
            and items[position].schema == items[ranked[0]].schema
        ]
        return sorted(people, key=joins.centrality)[:1]

    def _outskirts(self, ranked: Sequence[int]) -> list[int]:
        """To fill places that are left: what joins the best hits, whose words may not be the question's."""
        joins = self.index.joins
        near = (joins.neighbours[position] for position in ranked)
        return [
            other for others in near if len(others) <= HUB for other in sorted(others, key=joins.centrality)
        ]

    def _named(self, scores: dict[int, float]) -> list[int]:
        """The items whose very name is the query, and one for each table or column that it spells out."""

        def called(name: str) -> list[int]:
            return sorted(self.index.by_name.get(name, ()), key=lambda position: -scores.get(position, 0))

        def having(column: str) -> list[int]:
            owners = self.index.matches({phrase(column): 1}).strengths
            return sorted(
                owners.keys() & scores, key=lambda at: ("table" not in self.index.items[at].kind, -scores[at])
            )

        text = self._question.lower().replace('"', "").strip()
        schema, _, name = text.partition(".")
        exact = called(text) or sorted(
            called(name), key=lambda at: self.index.items[at].schema.lower() != schema
        )
        identifiers = [word for word in re.findall(r"\w+", text, re.ASCII) if not word.isalpha()]
        return exact or [
            at for name in dict.fromkeys(identifiers) for at in (called(name) or having(name))[:1]
        ]

    def _score(self, position: int) -> float:
        joins, own = self.index.joins, self._profile(position)
        home = self.index.items[position].schema
        around = [own, _scaled(self._by_schema.get(home, own), self._schema_share(home))]
        joined = joins.neighbours[position].intersection(self._own)
        linked = joins.linked(position).intersection(self._own) - joined
        for others, share in (joined, JOINED), (linked, LINKED):
            if others:
                around.append(_scaled(_best_of(map(self._profile, others)), share))
        return OWN * sum(own) + sum(_best_of(around))

    def _schema_share(self, schema: str) -> float:
        """To be in one schema says less, the larger it is."""
        return SAME_SCHEMA / (1 + self.index.schema_sizes[schema] / SMALL_SCHEMA)

    def _group(self, seed: int) -> JoinGroup:
        members, covered, value = [seed], self._profile(seed), self._own[seed]
        while len(members) < GROUP_SIZE and (addition := self._best_addition(members, covered)):
            members += addition.members
            covered = _best_of([covered, *map(self._profile, addition.members)])
            value += addition.value
        return JoinGroup(value, members)

    def _best_addition(self, members: list[int], covered: Profile) -> JoinGroup | None:
        """The table that adds the most to a group, with its link tables, and how much that is."""
        items, base = self.index.items, sum(covered)
        gains = {p: sum(map(max, covered, self._profile(p))) - base for p in self._candidates}
        best = JoinGroup(LEAST_GAIN * self._best, [])
        for position in sorted(gains, key=gains.__getitem__, reverse=True):
            if (gain := gains[position]) <= best.value:
                break
            ways = [way for member in members for way in self.ways(member, position)[:1]]
            links = min(ways, key=len, default=())
            if ways:
                gain -= LINK_COST * self._best * len(links)
            else:
                home = items[position].schema
                gain *= self._schema_share(home) if home == items[members[0]].schema else 0
            if gain > best.value:
                best = JoinGroup(gain, [position, *links])
        return best if best.members else None

    def ways(self, start: int, goal: int) -> list[Way]:
        """First those through the link tables that match best, or else that join the least besides."""
        joins = self.index.joins

        def detour(way: Way) -> tuple[float, int, Way]:
            return -sum(self._own.get(p, 0) for p in way), sum(len(joins.neighbours[p]) for p in way), way

        if (start, goal) not in self._known_ways:
            self._known_ways[start, goal] = sorted(joins.ways(start, goal), key=detour)
        return self._known_ways[start, goal]

    def _bonuses(self, groups: list[JoinGroup]) -> dict[int, float]:
        """Neighbours get a little: a value in the question, like `Germany`, is often in one of them."""
        bonuses: dict[int, float] = {}
        best = max((group.value for group in groups), default=0)
        for value, members in groups:
            bonus = value * value / best
            for member in members:
                bonuses[member] = max(bonus, bonuses.get(member, 0))
                near = self.index.joins.neighbours[member]
                for other in near if len(near) <= HUB else near.intersection(self._own):
                    bonuses[other] = max(NEIGHBOUR_BONUS * bonus, bonuses.get(other, 0))
                parents = {member}
                for share in PARENT_BONUSES:
                    parents = set().union(*map(self.index.joins.parents, sorted(parents)[:HUB]))
                    bonuses |= {other: max(share * bonus, bonuses.get(other, 0)) for other in parents}
        return bonuses


def _best_of(profiles: Iterable[Profile]) -> Profile:
    return list(map(max, zip(*profiles, strict=True)))


def _scaled(profile: Profile, share: float) -> Profile:
    return [share * score for score in profile]
