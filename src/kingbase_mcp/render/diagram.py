"""A schema as a Mermaid ER diagram. Mermaid reads markup in labels, so names and comments are escaped."""

import re
from collections.abc import Iterator

from kingbase_mcp.model.schema import Item
from kingbase_mcp.render.table import short_line
from kingbase_mcp.search.index import SearchIndex
from kingbase_mcp.search.joins import Join

COMMENT_CHARACTERS = 80
MOST_JOINS = 500
"""Mermaid refuses more by default."""
NOTE_ROOM = 150

# Also an underscore that Markdown takes for emphasis, and the space in `direction LR`, which is a command.
_MARKUP = re.compile(
    r"[^\w ,./?，。、：；（）…-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |^-|(?<=\d)\.(?= )", re.I
)
_NOT_IN_WORD = re.compile(r"[^A-Za-z0-9_\u4e00-\u9fff]+")
_KEY_MARK = re.compile(r"(?:pk|fk|uk)\b", re.IGNORECASE | re.ASCII)


def diagram(index: SearchIndex, schema: str, characters: int) -> str:
    """Always a whole diagram. To fit, it drops all columns but keys, then the least joined tables."""
    tables = [at for at, item in enumerate(index.items) if item.schema == schema and item.arguments is None]
    joins = index.joins
    tables.sort(key=lambda at: (-joins.referrers[at] - len(joins.outgoing[at]), index.items[at].name))
    for keys_only in False, True:
        parts = list(_fitting(_parts(index, tables, keys_only), characters - NOTE_ROOM))
        if len(parts) == len(tables):
            break
    if keys_only:
        parts.append(
            f"%% truncated to fit: only the keys of {len(parts)} of {len(tables)} tables,"
            " the most joined first. kb_describe_table has the rest."
        )
    return "\n".join(["erDiagram", *parts])


def _fitting(parts: Iterator[tuple[str, int]], characters: int) -> Iterator[str]:
    joins = 0
    for text, count in parts:
        characters -= len(text) + 1
        joins += count
        if characters < 0 or joins > MOST_JOINS:
            return
        yield text


def _parts(index: SearchIndex, tables: list[int], keys_only: bool) -> Iterator[tuple[str, int]]:
    """Each table with its joins to those before it and to other schemas, and the number of those joins."""
    items, drawn = index.items, set()
    waiting: dict[int, list[Join]] = {}
    for position in tables:
        home = items[position].schema
        drawn.add(position)
        joins = waiting.pop(position, [])
        for join in index.joins.outgoing[position]:
            is_ready = join.target in drawn or items[join.target].schema != home
            (joins if is_ready else waiting.setdefault(join.target, [])).append(join)
        lines = [
            *_entity(items[position], keys_only),
            *(_line(items[j.source], items[j.target], j) for j in joins),
        ]
        yield "\n".join(lines), len(joins)


def _entity(item: Item, keys_only: bool) -> Iterator[str]:
    caption = f'["{_text(item.name)} {_comment(item.comment)}"]' if item.comment else ""
    yield f'"{_text(item.name)}"{caption} {{'
    foreign = {column for key in item.foreign_keys for column in key.columns}
    for column, kind, remark in zip(item.columns, item.types, item.remarks, strict=True):
        marks = ["PK"] * (column in item.primary_key) + ["FK"] * (column in foreign)
        if marks or not keys_only:
            # A column's name cannot be escaped, so one that Mermaid cannot spell is repeated as a comment.
            notes = [_text(column)] * (_word(column) != column) + ([_comment(remark)] if remark else [])
            fields = [_word(kind.replace("[]", " array") or "any"), _word(column), ",".join(marks)]
            yield "  " + " ".join(filter(None, fields)) + (f' "{" ".join(notes)}"' if notes else "")
    yield "}"


def _line(source: Item, target: Item, join: Join) -> str:
    many = "|o" if set(join.columns) == set(source.primary_key) else "}o"
    stroke, doubt = ("..", " - guess") if join.basis == "guessed" else ("--", "")
    far = target.name if target.schema == source.schema else f"{target.schema}.{target.name}"
    label = _text(", ".join(join.columns)) + doubt
    return f'"{_text(source.name)}" {many}{stroke}o| "{_text(far)}" : "{label}"'


def _text(text: str) -> str:
    return _MARKUP.sub(lambda mark: f"#{ord(mark[0])};", text) or " "


def _comment(text: str) -> str:
    return _text(short_line(text, COMMENT_CHARACTERS))


def _word(text: str) -> str:
    word = _NOT_IN_WORD.sub("_", text).strip("_")
    return f"_{word}" if not word or word[0].isdigit() or _KEY_MARK.match(word) else word
