"""Answers a question from an index that is kept up to date with the schema and the notes."""

import asyncio
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.model.schema import CatalogStamp, Item, Name
from kingbase_mcp.search.index import SearchIndex
from kingbase_mcp.search.notes import NoteFinder, additions, notes_of, sound_examples, standing_filter
from kingbase_mcp.search.question import quoted_values, telling_words
from kingbase_mcp.search.selection import Selection, answer
from kingbase_mcp.search.words import terms
from kingbase_mcp.settings.notes import Example, Notes

# Checking every column and comment of a large catalog takes longer than a search, so it is done less often.
LARGE_COLUMNS = 20_000
LARGE_CHECK_SECONDS = 50
EXAMPLE_SHARE = 0.5
"""How much of a question an example's must have in order to be shown."""


class SearchResult(NamedTuple):
    answer: Selection
    estimated_rows: dict[Name, int]
    withheld: int
    filters: dict[Item, str]
    examples: list[Example]


async def search(engine: Engine, question: str, schema: str | None, limit: int) -> SearchResult:
    cache = _caches.setdefault(engine, _IndexCache())
    snapshot = await cache.snapshot(engine)
    quoted = quoted_values(question)
    values = await engine.catalog.find_values(quoted) if quoted else []
    found = answer(snapshot.index, question, schema, limit, values)
    if (rows := await cache.verify(engine, snapshot, _relations(found))) is None:
        snapshot = await cache.snapshot(engine)
        found = answer(snapshot.index, question, schema, limit, values)
        rows = (await engine.catalog.stamp(_relations(found), thorough=False)).estimated_rows
    finder, tables = snapshot.finder, [hit.item for hit in found.hits if hit.item.arguments is None]
    filters = {
        item: await standing_filter(engine, item, note) for item in tables if (note := finder.note(item, ()))
    }
    examples = _alike(question, [example for item in tables for example in finder.examples(item)])
    return SearchResult(found, rows, snapshot.withheld, filters, await sound_examples(engine, examples))


async def current_index(engine: Engine) -> SearchIndex:
    cache = _caches.setdefault(engine, _IndexCache())
    await cache.verify(engine, await cache.snapshot(engine), [])
    return (await cache.snapshot(engine)).index


def _alike(question: str, examples: list[Example]) -> list[Example]:
    asked = terms(" ".join(telling_words(question))) if examples else set()
    shared = {example: len(asked & terms(example.question)) for example in examples}
    alike = [example for example, count in shared.items() if count >= max(1, EXAMPLE_SHARE * len(asked))]
    return sorted(alike, key=lambda example: -shared[example])


def _relations(found: Selection) -> list[Name]:
    return [Name(hit.item.schema, hit.item.name) for hit in found.hits if hit.item.arguments is None]


@dataclass(slots=True)
class _Snapshot:
    index: SearchIndex
    notes: Notes
    finder: NoteFinder
    withheld: int
    stamps: CatalogStamp
    is_large: bool
    checked: float
    is_stale: bool = False


class _IndexCache:
    def __init__(self) -> None:
        self._snapshot: _Snapshot | None = None
        self._building = asyncio.Lock()

    async def snapshot(self, engine: Engine) -> _Snapshot:
        async with self._building:
            earlier, notes = self._snapshot, notes_of(engine)
            if earlier and not earlier.is_stale and earlier.notes is notes:
                return earlier
            # The stamps come first, so that a change during the reading shows next time.
            started, stamps = monotonic(), await engine.catalog.stamp([], thorough=True)
            items, withheld = await engine.catalog.inventory()
            finder = NoteFinder(notes, engine.syntax)
            added = await additions(engine, finder, items)
            index = await SearchIndex.build(items, added, earlier.index if earlier else None)
            is_large = sum(len(item.columns) for item in items) > LARGE_COLUMNS
            self._snapshot = _Snapshot(index, notes, finder, withheld, stamps, is_large, started)
            return self._snapshot

    async def verify(self, engine: Engine, snapshot: _Snapshot, names: list[Name]) -> dict[Name, int] | None:
        """The row estimates for `names`; or None if the same round trip shows the snapshot to be stale."""
        now = monotonic()
        thorough = not snapshot.is_large or now - snapshot.checked > LARGE_CHECK_SECONDS
        rows, outline, details = await engine.catalog.stamp(names, thorough)
        if outline != snapshot.stamps.outline or (thorough and details != snapshot.stamps.details):
            snapshot.is_stale = True
            return None
        if thorough:
            snapshot.checked = now
        return rows


_caches: WeakKeyDictionary[Engine, _IndexCache] = WeakKeyDictionary()
