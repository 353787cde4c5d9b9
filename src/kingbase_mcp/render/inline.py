"""The database's text inside a line of ours."""

import json
from collections.abc import Sequence

from kingbase_mcp.render.cells import to_json

MOST_NOTICES, NOTICE_CHARACTERS = 10, 500


def one_line(text: str) -> str:
    """As a JSON string if need be, so that a name or a message cannot pass for a line of ours."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in to_json(text))


def notice_lines(notices: Sequence[str], characters: int) -> list[str]:
    """A few of the database's notices, warnings first, in at most a quarter of a reply of `characters`."""
    lines: list[str] = []
    room = characters // 4 - 30
    distinct = sorted(dict.fromkeys(notices), key=lambda notice: not notice.startswith("WARNING"))
    for notice in distinct[:MOST_NOTICES]:
        if room >= 40:
            lines.append(brief(one_line(notice), min(room, NOTICE_CHARACTERS)))
            room -= len(lines[-1]) + 1
    return lines if len(lines) == len(distinct) else [*lines, "(more notices are left out)"]


def brief(text: str, characters: int) -> str:
    """For a comment, whose exact white space does not matter."""
    line = " ".join(text.split())
    return line if len(line) <= characters else line[: characters - 1] + "…"
