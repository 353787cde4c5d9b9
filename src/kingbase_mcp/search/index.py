"""Which items use each term, and where."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self, TypeAlias

from kingbase_mcp.engines.pacing import paced
from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.joins import Joins
from kingbase_mcp.search.words import Spellings, Vocabulary, terms, terms_and_characters

# What a term is worth, by where it stands. A column that refers to `customer` is not about customers.
NAME, COMMENT, COLUMN, REMARK, REFERENCE, SCHEMA, BODY = 1.0, 0.85, 0.6, 0.45, 0.4, 0.3, 0.25
LABEL_CHARACTERS = 12
"""A column's comment that is no longer than this is a second name for it."""
LEADERS = 3

_DIGITS = re.compile(r"\d+")

Postings: TypeAlias = "defaultdict[str, array[int]]"


class Matches(NamedTuple):
    strengths: dict[int, float]
    """For each item with any spelling of a word, its best spelling in its best place."""
    leaders: Sequence[int]
    """The few items that are most plainly about the word."""


class SearchIndex:
    """An item is known by its position in `items`, where the shortest names come first."""

    def __init__(self, items: Sequence[Item], joins: Joins) -> None:
        self.items, self.joins = items, joins
        self.schema_sizes = Counter(item.schema for item in items)
        self.vocabulary = Vocabulary(())
        self.by_name: dict[str, list[int]] = {}
        self.families: list[int] = []
        """Equal for the copies of a table: its shards, or one for each tenant's schema."""
        self._postings: defaultdict[float, Postings] = defaultdict(lambda: defaultdict(partial(array, "I")))

    @classmethod
    async def build(cls, items: Sequence[Item]) -> Self:
        items = sorted(items, key=lambda item: (len(item.name), item.schema, item.name))
        index = cls(items, await Joins.build(items))
        async for position, item in paced(enumerate(items)):
            index._add(position, item)
        index.vocabulary = Vocabulary(set().union(*index._postings.values()))
        return index

    def _add(self, position: int, item: Item) -> None:
        self.by_name.setdefault(item.name.lower(), []).append(position)
        self.families.append(
            hash((_DIGITS.sub("", f"{item.name} {item.comment}"), *item.columns, *item.remarks))
        )
        seen: set[str] = set()
        for worth, found in _fields(item, self.joins.referring_columns(position)):
            field = self._postings[worth]
            for term in found - seen:
                field[term].append(position)
            seen |= found

    def matches(self, spellings: Spellings) -> Matches:
        lists = [
            (strength * worth, field[term])
            for worth, field in self._postings.items()
            for term, strength in spellings.items()
            if term in field
        ]
        lists.sort(key=lambda pair: pair[0])
        strengths: dict[int, float] = {}
        for strength, positions in lists:
            strengths.update(dict.fromkeys(positions, strength))
        return Matches(strengths, lists[-1][1][:LEADERS])

    def rarity(self, users: float) -> float:
        return math.log(1 + (len(self.items) + 1) / (users + 0.5))

    def title_rarity(self, term: str) -> float:
        return self.rarity(sum(len(self._postings[worth].get(term, ())) for worth in (NAME, COMMENT)))


def _fields(item: Item, referring: set[str]) -> Iterator[tuple[float, set[str]]]:
    """From the most worth to the least."""
    labels = [item.arguments or ""]
    prose: list[str] = []
    references: list[str] = []
    for column, remark in zip(item.columns, item.remarks, strict=True):
        if column in referring:
            references += column, remark or ""
        else:
            labels.append(column)
            if remark:
                (labels if len(remark) <= LABEL_CHARACTERS else prose).append(remark)
    yield NAME, terms_and_characters(item.name)
    yield COMMENT, terms_and_characters(item.comment or "")
    yield COLUMN, terms_and_characters(" ".join(labels))
    yield REMARK, terms_and_characters(" ".join(prose))
    yield REFERENCE, terms(" ".join(references))
    yield SCHEMA, terms(item.schema)
    yield BODY, terms(item.body)
