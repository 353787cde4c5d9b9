"""Chooses other tables to name when a match is weak, so that the caller can see the schema's own words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.index import SearchIndex

ALL_CHARACTERS, SOME_CHARACTERS = 1700, 1100
"""The room for all the names and, if they do not fit, for some of them."""
MOST_GROUPS = 12
CAPTION_CHARACTERS, SCHEMA_HEADING = 12, 25

_PREFIX = re.compile(r"[^\W_]+_")
_CRYPTIC = re.compile(r"[a-z_]{0,4}\d+|(?:[a-z]{1,3}_)?[b-df-hj-np-tv-z_\d]+", re.IGNORECASE)


class Overview(NamedTuple):
    named: Sequence[Item] = ()
    groups: Sequence[tuple[str, str, int]] = ()
    """The largest groups of the rest: a schema, a prefix if it has one, and how many."""
    unnamed: int = 0


def overview(index: SearchIndex, shown: Sequence[int], schema: str | None) -> Overview:
    """Those that join the first hits come first, and then those that most others hang on."""
    items, skipped = index.items, set(shown)
    others = [at for at in index.central if at not in skipped and schema in (None, items[at].schema)]
    named = _fitting(map(items.__getitem__, others), ALL_CHARACTERS)
    if len(named) == len(others):
        return Overview(named)
    near = {other for position in shown[:2] for other in index.joins.neighbours[position]}
    others.sort(key=lambda at: at not in near)
    named = _fitting(map(items.__getitem__, others), SOME_CHARACTERS)
    rest = Counter(_group(items[at]) for at in others[len(named) :])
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


def _group(item: Item) -> tuple[str, str]:
    prefix = _PREFIX.match(item.name)
    return item.schema, prefix[0] if prefix else ""
