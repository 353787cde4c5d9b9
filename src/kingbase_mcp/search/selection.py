"""What to say of a ranking: the hits' columns, what joins them, and what was not found."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kingbase_mcp.model.schema import Item, ValueMatch
from kingbase_mcp.search.conventions import is_bookkeeping
from kingbase_mcp.search.index import Additions, SearchIndex
from kingbase_mcp.search.joins import Join
from kingbase_mcp.search.overview import Overview, overview
from kingbase_mcp.search.ranking import Ranking

MOST_COLUMNS, FEWER_COLUMNS = 6, 3
LEADING_HITS = 5
"""These are linked to each other, and show more of their columns."""
MOST_LINKS = 6
MOST_HOLDERS = 4
"""For each quoted value."""
WEAK_HITS = 3
WEAK_SHARE = 0.6
"""A match is weak if the words that match nothing make up more of the question than this."""


class Hit(NamedTuple):
    item: Item
    columns: list[int]
    """Positions among the item's columns."""
    noted: Additions


class Condition(NamedTuple):
    source: Item
    target: Item
    join: Join


class Selection(NamedTuple):
    hits: list[Hit]
    links: list[Item]
    """Tables that are not hits, but that some hits need in order to join."""
    conditions: list[Condition]
    values: list[ValueMatch]
    unmatched: list[str]
    is_weak: bool
    others: Overview


def answer(
    index: SearchIndex,
    question: str,
    schema: str | None = None,
    limit: int = 10,
    values: Sequence[ValueMatch] = (),
) -> Selection:
    held = _held(index, values, schema)
    ranking = Ranking(index, question, schema, limit, list(dict.fromkeys(held.values())))
    hits, items, evidence = ranking.hits(), index.items, ranking.evidence
    explained = " ".join(match.value for match in held).lower()
    searched = None if schema is None else [at for at, item in enumerate(items) if item.schema == schema]
    unmatched = [word for word in evidence.unmatched(searched) if word not in explained]
    is_weak = len("".join(unmatched)) > WEAK_SHARE * len("".join(evidence.words))
    if is_weak and unmatched == evidence.unmatched(()):
        hits = hits[:WEAK_HITS]  # Only filler or single characters matched.
    tables = [hit for hit in hits if "table" in items[hit].kind or hit == hits[0]]
    is_partial = not hits or any(word not in explained for word in evidence.doubtful(tables))
    links = _links(ranking, hits)
    joins = list(index.joins.among(dict.fromkeys(hits + links)))
    joining: defaultdict[int, set[str]] = defaultdict(set)
    for join in joins:
        joining[join.source].update(join.columns)
    return Selection(
        [
            Hit(
                items[hit],
                _columns(items[hit], evidence.column_scores(hit), joining[hit], rank),
                index.additions[hit],
            )
            for rank, hit in enumerate(hits)
        ],
        [items[link] for link in links],
        [Condition(items[join.source], items[join.target], join) for join in joins],
        list(held),
        unmatched,
        is_weak,
        overview(index, hits + links, schema) if is_partial else Overview(),
    )


def _held(index: SearchIndex, values: Sequence[ValueMatch], schema: str | None) -> dict[ValueMatch, int]:
    """The matches in columns that the index has, each with its table. The most central tables are kept."""
    places = {
        match: at
        for match in values
        if (at := index.position(match.table)) is not None
        and match.column in index.items[at].columns
        and schema in (None, match.table.schema)
    }
    by_value: defaultdict[str, list[ValueMatch]] = defaultdict(list)
    for match in sorted(places, key=lambda match: index.joins.centrality(places[match])):
        by_value[match.value.lower()].append(match)
    return {match: places[match] for matches in by_value.values() for match in matches[:MOST_HOLDERS]}


def _links(ranking: Ranking, hits: list[int]) -> list[int]:
    """What it takes to join each of the first hits to an earlier one, where the hits alone do not."""
    present = set(hits)
    links: list[int] = []
    for at, hit in enumerate(hits[:LEADING_HITS]):
        ways = [way for earlier in hits[:at] for way in ranking.ways(earlier, hit)]
        missing = min(([link for link in way if link not in present] for way in ways), key=len, default=[])
        if len(links) + len(missing) <= MOST_LINKS:
            links += missing
            present.update(missing)
    return links


def _columns(item: Item, scores: list[float], joining: set[str], rank: int) -> list[int]:
    """The key, those that match, and then the first of the rest. The join conditions name theirs already."""
    is_key = [column in item.primary_key for column in item.columns]
    places = [
        at
        for at, column in enumerate(item.columns)
        if is_key[at] or scores[at] or not (column in joining or is_bookkeeping(column))
    ]
    places.sort(key=lambda at: (not is_key[at], -scores[at], is_bookkeeping(item.columns[at])))
    room = max(MOST_COLUMNS if rank < LEADING_HITS else FEWER_COLUMNS, sum(is_key) + 1)
    return sorted(places[:room], key=lambda at: (not is_key[at], at))
