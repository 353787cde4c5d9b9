"""A plan as EXPLAIN gives it in JSON."""

from collections.abc import Iterator
from typing import Any

PlanNode = dict[str, Any]


def nodes(node: PlanNode) -> Iterator[PlanNode]:
    yield node
    for child in node.get("Plans", ()):
        yield from nodes(child)
