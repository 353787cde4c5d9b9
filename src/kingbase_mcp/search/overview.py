"""Chooses other tables to name when a match is weak, so that the caller can see the schema's own words."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.index import SearchIndex, group_of

ALL_CHARACTERS, SOME_CHARACTERS = 1700, 1100
"""The room for all the names and, if they do not fit, for some of them."""
MOST_GROUPS = 12
CAPTION_CHARACTERS, SCHEMA_HEADING = 12, 25

_CRYPTIC = re.compile(r"[a-z_]{0,4}\d+|(?:[a-z]{1,3}_)?[b-df-hj-np-tv-z_\d]+", re.IGNORECASE)


class Overview(NamedTuple):
    named: Sequence[Item] = ()
    groups: Sequence[tuple[str, str, int]] = ()
    """The largest groups of the rest: a schema, a prefix if it has one, and how many."""
    unnamed: int = 0


def overview(index: SearchIndex, shown: Sequence[int], schema: str | None) -> Overview:
    """Those that join the first hits come first, and then those that most others hang on."""
    items, joins = index.items, index.joins

    def others(positions: Iterable[int]) -> Iterator[Item]:
        seen = set(shown)
        for at in positions:
            if at not in seen and schema in (None, items[at].schema):
                seen.add(at)
                yield items[at]

    rest = Counter({group: count for group, count in index.groups.items() if schema in (None, group[0])})
    rest -= Counter(group_of(items[at]) for at in shown if items[at].arguments is None)
    named = _fitting(others(index.central), ALL_CHARACTERS)
    if len(named) == rest.total():
        return Overview(named)
    near = sorted({other for at in shown[:2] for other in joins.neighbours[at]}, key=joins.centrality)
    named = _fitting(others(chain(near, index.central)), SOME_CHARACTERS)
    rest -= Counter(map(group_of, named))
    is_one_schema = schema or len(index.schema_sizes) == 1
    groups = [
        (home, prefix, count)
        for (home, prefix), count in rest.most_common(MOST_GROUPS)
        if count > 1 and (prefix or not is_one_schema)
    ]
    return Overview(named, groups, rest.total())


def caption(item: Item) -> str:
    """A name like `t01` or `khxx` tells nothing without its comment."""
    return item.comment if item.comment and _CRYPTIC.fullmatch(item.name) else ""


def _fitting(items: Iterable[Item], characters: int) -> list[Item]:
    fitting, schemas = [], set()
    for item in items:
        characters -= len(item.name) + len(caption(item)[:CAPTION_CHARACTERS]) + 2
        characters -= 0 if item.schema in schemas else len(item.schema) + SCHEMA_HEADING
        if characters < 0:
            break
        schemas.add(item.schema)
        fitting.append(item)
    return fitting
