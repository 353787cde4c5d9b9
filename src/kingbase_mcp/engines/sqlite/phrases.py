"""Tokens with their brackets folded, so that one level of a statement can be read at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import STRING, Token, name_of, string_of
from kingbase_mcp.sql.syntax import SQLITE

MAX_DEPTH = 300


@dataclass(slots=True)
class Part:
    """A token, or a pair of brackets with what is inside."""

    token: Token
    key: str
    end: int
    inside: list["Part"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """SQLite takes a string for a name where only a name can stand."""
        if self.token.kind is STRING:
            return string_of(self.token, SQLITE) or ""
        return name_of(self.token, SQLITE)


Phrase = Sequence[Part]


def fold(tokens: Sequence[Token], cases: bool = False) -> list[Part]:
    """With `cases`, CASE and END are a pair of brackets too."""
    closers = {"(": ")", "CASE": "END"} if cases else {"(": ")"}
    top = Part(tokens[0], "", 0)
    open_parts = [top]
    for token in tokens:
        if token.key == closers.get(open_parts[-1].key):
            open_parts.pop().end = token.end
        else:
            part = Part(token, token.key, token.end)
            open_parts[-1].inside.append(part)
            if token.key in closers:
                open_parts.append(part)
            if len(open_parts) > MAX_DEPTH:
                raise Refusal(f"Brackets may be nested {MAX_DEPTH} deep. Simplify the SQL.")
    return top.inside


def between_commas(phrase: Phrase) -> Iterator[list[Part]]:
    return (list(parts) for is_comma, parts in groupby(phrase, lambda part: part.key == ",") if not is_comma)


def starting_at(key: str, phrase: Phrase) -> Phrase:
    """Empty if no part has that key."""
    return next((phrase[index:] for index, part in enumerate(phrase) if part.key == key), ())


def one_line(phrase: Phrase) -> str:
    """The source without comments and line breaks, except those inside its strings."""
    pieces = []
    for index, part in enumerate(phrase):
        if index and part.token.start > phrase[index - 1].end:
            pieces.append(" ")
        pieces.append(f"({one_line(part.inside)})" if part.key == "(" else part.token.text)
    return "".join(pieces)
