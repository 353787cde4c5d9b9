"""How often every table that a question needs is among the first 10: `python -m benchmarks.search.recall`."""

import asyncio

from benchmarks.search.bm25 import Bm25
from benchmarks.search.sets import load
from kingbase_mcp.search.index import SearchIndex
from kingbase_mcp.search.ranking import Ranking

LIMIT = 10


def recall(index, rank, questions):
    """`rank` gives positions among the index's items."""
    names = [(item.schema, item.name) for item in index.items]
    complete = sum(needed <= {names[at] for at in rank(question)} for question, needed in questions)
    return f"{complete}/{len(questions)} ({complete / len(questions):.1%})"


def report(label, items, questions):
    index = asyncio.run(SearchIndex.build(items))
    baseline = Bm25(index.items)
    ours = recall(index, lambda question: Ranking(index, question, None, LIMIT).hits(), questions)
    plain = recall(index, lambda question: baseline.rank(question, LIMIT), questions)
    print(f"{label}, {len(items)} tables: kb_search {ours}, BM25 {plain}")


if __name__ == "__main__":
    tables, halves = load()
    for half, asked in halves.items():
        report(half, tables, asked)
