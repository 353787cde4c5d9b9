"""The tables and functions that code may refer to. It goes by bare names, and errs towards too many."""

import re
from collections.abc import Sequence

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import STRING, Token, string_of, tokenize
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.sql.tree import Tree

_DEEPEST_STRING = 8
"""A string within a string is read once more, so the depth is limited to keep the time linear."""
_DELETE = r'(?i)\bDELETE\s++FROM\s++(?:ONLY\s++)?(?:"?[\w$]++"?\.)?"?([\w$]++)'


class References:
    def __init__(self, syntax: Syntax) -> None:
        self.names: set[str] = set()
        """Every word and quoted name."""
        self.calls: set[str] = set()
        self.deleted_from: set[str] = set()
        """In lower case."""
        self._syntax, self._words = syntax, list[str]()

    @classmethod
    def in_statement(cls, statement: Statement) -> "References":
        """Its strings are data, unless it is a block."""
        found = cls(statement.syntax)
        found._read_tokens(statement.tokens)
        if statement.verb == "DO":
            found._read_strings(statement.tokens, depth=0)
        return found

    @classmethod
    def in_definition(cls, sql: str, syntax: Syntax) -> "References":
        """Of a routine, trigger or rule. Any string may be a body or be executed, so each is read as code."""
        found = cls(syntax)
        found._read_text(sql, depth=0)
        return found

    def has(self, *phrases: str) -> bool:
        """Whether any of these upper-case words, or runs of words, is in the code."""
        words = f" {' '.join(self._words).upper()} "
        return any(f" {phrase} " in words for phrase in phrases)

    def _read_text(self, text: str, depth: int) -> None:
        try:
            tokens = tokenize(text, self._syntax)
            self._read_tokens(tokens)
        except Refusal:
            self._guess(text)
        else:
            self._read_strings(tokens, depth)

    def _read_strings(self, tokens: Sequence[Token], depth: int) -> None:
        for token in (token for token in tokens if token.kind is STRING):
            value = string_of(token, self._syntax)
            if value is None or depth == _DEEPEST_STRING:
                self._guess(value or token.text)
            else:
                self._read_text(value, depth + 1)

    def _read_tokens(self, tokens: Sequence[Token]) -> None:
        tree, targets = Tree(tokens, self._syntax), set()
        for at, token in enumerate(tokens):
            name = tree.name(at)
            self._words.append(name or token.key or "_")
            if name:
                self.names.add(name)
            if name and tree.key(at + 1) == "(":
                self.calls.add(name)
            if token.key in ("DELETE", "MERGE") and (rest := tree.span(at + 1)).take("FROM", "INTO"):
                rest.take("ONLY")
                targets.add(rest.take_name().name.lower())
        if targets and tree.span().has("DELETE"):  # A MERGE deletes only if it says so.
            self.deleted_from |= targets - {""}

    def _guess(self, text: str) -> None:
        """In text that cannot be tokenized, any word, and anything between two quotes, may be any name."""
        words = re.findall(r"[\w$]+", text + " " + re.sub(r"\\(x[0-9A-Fa-f]{2}|.)", " ", text))
        names = {*words, *text.split('"')[1:-1]} - {""}
        self._words += words
        self.names |= names
        self.calls |= names
        self.deleted_from.update(name.lower() for name in re.findall(_DELETE, text))
