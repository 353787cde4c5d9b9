"""Reads as much of a statement as a preview needs. What it does not recognise, it passes over."""

import re
from collections.abc import Iterator, Sequence

from kingbase_mcp.engines.lookup import unquote
from kingbase_mcp.sql.lexer import STRING, Token
from kingbase_mcp.sql.statements import Statement

NAME = r'(?:"(?:[^"]|"")++"|`[^`]++`|\[[^\]]++\]|[\w$]++)'
_DELETE = re.compile(rf"\b(?:DELETE\s+FROM|MERGE\s+INTO)\s+(?:ONLY\s+)?(?:{NAME}\.)*({NAME})", re.IGNORECASE)
_WORD = re.compile(r'"(?:[^"\n]|"")++"|[\w$]++')
_CALL = re.compile(rf"(?<![\w$])({NAME})\s*+\(")


class Clause:
    """Tokens that are used up from the front."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens, self._at = tokens, 0

    def take(self, *phrases: str) -> str:
        """The first of these that comes next, if any does."""
        for phrase in phrases:
            keys = phrase.split()
            if [token.key for token in self._tokens[self._at : self._at + len(keys)]] == keys:
                self._at += len(keys)
                return phrase
        return ""

    def take_through(self, key: str) -> None:
        while self._at < len(self._tokens) and not self.take(key):
            self._at += 1

    def take_name(self) -> Sequence[Token]:
        """With its qualifiers and their dots."""
        start = self._at
        self._at += 1
        while self.take("."):
            self._at += 1
        return self._tokens[start : self._at]

    def has(self, *phrases: str) -> bool:
        """Whether any of these is in the rest."""
        keys = f" {' '.join(token.key or '_' for token in self.rest)} "
        return any(f" {phrase} " in keys for phrase in phrases)

    def items(self) -> Iterator["Clause"]:
        """The rest, split at the commas outside brackets."""
        depth, start = 0, self._at
        for at in range(start, len(self._tokens)):
            key = self._tokens[at].key
            depth += (key in ("(", "[")) - (key in (")", "]"))
            if key == "," and not depth:
                yield Clause(self._tokens[start:at])
                start = at + 1
        yield Clause(self._tokens[start:])

    @property
    def rest(self) -> Sequence[Token]:
        return self._tokens[self._at :]


def text_of(tokens: Sequence[Token]) -> str:
    return " ".join(token.text for token in tokens).replace(" . ", ".")


def code_of(statement: Statement) -> str:
    """Without its comments and strings. A block's string is its code, and is kept."""
    return text_of([each for each in statement.tokens if each.kind is not STRING or statement.verb == "DO"])


def words_in(code: str) -> set[str]:
    return set(map(unquote, _WORD.findall(code)))


def calls_in(code: str) -> set[str]:
    return set(map(unquote, _CALL.findall(code)))


def deleted_from(code: str) -> set[str]:
    """The tables that it may delete from by its own words, in lower case and without schemas."""
    names = _DELETE.findall(code) if "DELETE" in code.upper() else ()
    return {unquote(name).lower() for name in names}
