"""The order in which objects can be created."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from heapq import heapify, heappop, heappush

from kingbase_mcp.model.objects import ROUTINES, TABLES, TYPES, VIEWS, Key, SchemaObject

_STAGES = [
    *(["schema"], ["extension"], TYPES, ["sequence"], ROUTINES, [*TABLES, "virtual table"]),
    *(["ownership"], ["attachment"], ["foreign key"], VIEWS, ["trigger", "rule", "policy"]),
]
_STAGE = {kind: stage for stage, kinds in enumerate(_STAGES) for kind in kinds}


def in_order(objects: Iterable[SchemaObject], needs: Mapping[Key, Iterable[Key]]) -> Iterator[SchemaObject]:
    """Each after what it needs; otherwise by kind and name, with a table's parts after it in their own order.

    A cycle is broken at the object that would come first anyway.
    """
    listed = sorted(objects, key=_preference)
    places = {found.key: place for place, found in enumerate(listed)}
    waiting, followers = [0] * len(listed), defaultdict[int, list[int]](list)
    for place, found in enumerate(listed):
        for before in {places[key] for key in needs.get(found.key, ()) if key in places} - {place}:
            waiting[place] += 1
            followers[before].append(place)
    ready = [place for place, count in enumerate(waiting) if not count]
    heapify(ready)
    blocked = (place for place, count in enumerate(waiting) if count > 0)
    for _ in listed:
        place = heappop(ready) if ready else next(blocked)
        waiting[place] = 0
        yield listed[place]
        for follower in followers[place]:
            waiting[follower] -= 1
            if waiting[follower] == 0:
                heappush(ready, follower)


def _preference(found: SchemaObject) -> tuple[int, str, bool, tuple[str, ...]]:
    root = found.parent or found.key
    stage = _STAGE.get(found.kind, _STAGE[root.kind])
    return stage, root.name, bool(found.parent), () if found.kind == "column" else found.key
