"""What depends on an object, among objects that have been read."""

import re
from collections import deque
from collections.abc import Iterator, Sequence

from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.objects import (
    ROUTINES,
    VIEWS,
    Dependent,
    Key,
    SchemaObject,
    parts_by_parent,
    users_by_key,
)
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.syntax import Syntax


def recorded_dependents(target: Key, objects: Sequence[SchemaObject]) -> list[Dependent]:
    """Nearest first. Views, routines and generated columns pass the dependency on."""
    parts, users = parts_by_parent(objects), users_by_key(objects)
    found: dict[Key, Dependent] = {}
    waiting = deque([target])
    while waiting:
        key = waiting.popleft()
        own = parts.get(key, [])
        columns = [part.key for part in own if part.kind == "column"]
        candidates = [user for used in (key, *columns) for user in users.get(used, ())]
        for user in [*candidates, *(part for part in own if part.kind not in ("column", "default"))]:
            is_own_default = user.kind == "default" and key in (user.parent, user.key._replace(kind="column"))
            if user.key in found or user.key == target or is_own_default:
                continue
            found[user.key] = Dependent(user, None if key == target else key)
            if user.kind in (*VIEWS, *ROUTINES, "domain") or user.get("generated"):
                waiting.append(user.key)
    return list(found.values())


def mentions(target: Key, routines: Sequence[SchemaObject], syntax: Syntax) -> Iterator[Dependent]:
    """The routines whose bodies have the name, outside comments. Strings count, since they may be run."""
    name = re.escape(target.name.replace('"', '""'))
    word = re.compile(rf"(?<![\w$]){name}(?![\w$])", re.IGNORECASE)
    for routine in routines:
        body = routine.get("body")
        if routine.key != target and word.search(body):
            code = _without_comments(body, syntax).split("\n")
            lines = enumerate(zip(code, body.split("\n"), strict=True), 1)
            if found := tuple((number, line.strip()) for number, (bare, line) in lines if word.search(bare)):
                yield Dependent(routine, lines=found)


def _without_comments(body: str, syntax: Syntax) -> str:
    """With every line in its place. A body in another language stays as it is."""
    try:
        tokens = tokenize(body, syntax)
    except Refusal:
        return body
    pieces, position = [], 0
    for token in tokens:
        pieces += ["\n" * body.count("\n", position, token.start), " ", token.text]
        position = token.end
    return "".join(pieces) + "\n" * body.count("\n", position)
