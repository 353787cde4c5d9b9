"""Answers a question from an index that is kept up to date with the schema."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kingbase_mcp.engines.base import Catalog
from kingbase_mcp.model.schema import CatalogStamp, Item, Name
from kingbase_mcp.search.index import SearchIndex
from kingbase_mcp.search.joins import Join
from kingbase_mcp.search.ranking import Ranking

MOST_COLUMNS = 6
HITS_TO_LINK = 5
MOST_LINKS = 4

# Checking every column and comment of a large catalog takes longer than a search, so it is done less often.
LARGE_COLUMNS = 20_000
LARGE_CHECK_SECONDS = 50


class Hit(NamedTuple):
    item: Item
    columns: list[int]
    """Positions among the item's columns."""


class Condition(NamedTuple):
    source: Item
    target: Item
    join: Join


class Selection(NamedTuple):
    hits: list[Hit]
    links: list[Item]
    """Tables that are not hits, but that some hits need in order to join."""
    conditions: list[Condition]


class SearchResult(NamedTuple):
    answer: Selection
    estimated_rows: dict[Name, int]
    withheld: int


async def search(catalog: Catalog, question: str, schema: str | None, limit: int) -> SearchResult:
    cache = _caches.setdefault(catalog, _IndexCache())
    snapshot = await cache.snapshot(catalog)
    found = answer(snapshot.index, question, schema, limit)
    if (rows := await cache.verify(catalog, snapshot, _relations(found))) is None:
        del snapshot  # So that two indexes are not held at once.
        snapshot = await cache.snapshot(catalog)
        found = answer(snapshot.index, question, schema, limit)
        rows = (await catalog.stamp(_relations(found), thorough=False)).estimated_rows
    return SearchResult(found, rows, snapshot.withheld)


async def current_index(catalog: Catalog) -> SearchIndex:
    cache = _caches.setdefault(catalog, _IndexCache())
    await cache.verify(catalog, await cache.snapshot(catalog), [])
    return (await cache.snapshot(catalog)).index


def answer(index: SearchIndex, question: str, schema: str | None = None, limit: int = 10) -> Selection:
    ranking = Ranking(index, question, schema, limit)
    hits = ranking.hits()
    links = _links(ranking, hits)
    joins = list(index.joins.among(dict.fromkeys(hits + links)))
    joining: defaultdict[int, set[str]] = defaultdict(set)
    for join in joins:
        joining[join.source].update(join.columns)
        joining[join.target].update(join.target_columns)
    items = index.items
    return Selection(
        [
            Hit(items[hit], _columns(items[hit], ranking.evidence.column_scores(hit), joining[hit]))
            for hit in hits
        ],
        [items[link] for link in links],
        [Condition(items[join.source], items[join.target], join) for join in joins],
    )


def _links(ranking: Ranking, hits: list[int]) -> list[int]:
    """What it takes to join each of the first hits to an earlier one, where the hits alone do not."""
    present = set(hits)
    links: list[int] = []
    for at, hit in enumerate(hits[:HITS_TO_LINK]):
        ways = [way for earlier in hits[:at] for way in ranking.ways(earlier, hit)]
        missing = min(([link for link in way if link not in present] for way in ways), key=len, default=[])
        if len(links) + len(missing) <= MOST_LINKS:
            links += missing
            present.update(missing)
    return links


def _columns(item: Item, scores: list[float], joining: set[str]) -> list[int]:
    """Those that match, then the first of the rest. The join conditions name theirs already."""
    places = [at for at, column in enumerate(item.columns) if scores[at] or column not in joining]
    return sorted(sorted(places, key=lambda at: -scores[at])[:MOST_COLUMNS])


def _relations(found: Selection) -> list[Name]:
    return [Name(item.schema, item.name) for item, _ in found.hits if item.arguments is None]


@dataclass(slots=True)
class _Snapshot:
    index: SearchIndex
    withheld: int
    stamps: CatalogStamp
    is_large: bool
    checked: float


class _IndexCache:
    def __init__(self) -> None:
        self._snapshot: _Snapshot | None = None
        self._building = asyncio.Lock()

    async def snapshot(self, catalog: Catalog) -> _Snapshot:
        async with self._building:
            if not self._snapshot:
                # The stamps come first, so that a change during the reading shows next time.
                started, stamps = monotonic(), await catalog.stamp([], thorough=True)
                items, withheld = await catalog.inventory()
                is_large = sum(len(item.columns) for item in items) > LARGE_COLUMNS
                self._snapshot = _Snapshot(
                    await SearchIndex.build(items), withheld, stamps, is_large, started
                )
            return self._snapshot

    async def verify(
        self, catalog: Catalog, snapshot: _Snapshot, names: list[Name]
    ) -> dict[Name, int] | None:
        """The row estimates for `names`; or None if the same round trip shows the snapshot to be stale."""
        now = monotonic()
        thorough = not snapshot.is_large or now - snapshot.checked > LARGE_CHECK_SECONDS
        rows, outline, details = await catalog.stamp(names, thorough)
        if outline != snapshot.stamps.outline or (thorough and details != snapshot.stamps.details):
            if self._snapshot is snapshot:
                self._snapshot = None
            return None
        if thorough:
            snapshot.checked = now
        return rows


_caches: WeakKeyDictionary[Catalog, _IndexCache] = WeakKeyDictionary()
