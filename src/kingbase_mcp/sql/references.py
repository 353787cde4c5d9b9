"""The tables and functions that code may refer to. It goes by bare names, and errs towards too many."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import STRING, Token, string_of, tokenize
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.sql.tree import Span, Tree

_DEEPEST_STRING = 8
"""A string within a string is read once more, so the depth is limited to keep the time linear."""
_WRITES = ("INSERT", "UPDATE", "DELETE", "TRUNCATE", "DROP")
_DELETE = r'(?i)\bDELETE\s++FROM\s++(?:ONLY\s++)?(?:"?[\w$]++"?\.)?"?([\w$]++)'
_NOT_BEFORE_A_WRITE = ("FOR", "KEY", "ON", "DO", "OR", "BEFORE", "AFTER", "OF", "GRANT", "REVOKE", ",")


class References:
    def __init__(self, syntax: Syntax) -> None:
        self.names: set[str] = set()
        """Every word and quoted name."""
        self.calls: set[str] = set()
        self.written: defaultdict[str, set[str]] = defaultdict(set)
        """By each table's name in lower case, the verbs that write or drop it."""
        self.sets_custom_setting = False
        """Such as `app.user`, whose name stays defined in the session even after a reset."""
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

    @property
    def deleted_from(self) -> set[str]:
        return {name for name, verbs in self.written.items() if "DELETE" in verbs}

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
        tree = Tree(tokens, self._syntax)
        # What a MERGE or an upsert anywhere in this text may do to its table.
        actions = {
            (first.key, second.key) for first, second in pairwise(tokens) if first.key in ("THEN", "DO")
        }
        for at, token in enumerate(tokens):
            name = tree.name(at)
            self._words.append(name or token.key or "_")
            if name:
                self.names.add(name)
            if name and tree.key(at + 1) == "(":
                self.calls.add(name)
            if token.key in (*_WRITES, "MERGE") and (not at or tree.key(at - 1) not in _NOT_BEFORE_A_WRITE):
                self._read_write(token.key, tree.span(at + 1), actions)
            if token.key == "SET" and (rest := tree.span(at + 1)):
                rest.take("LOCAL", "SESSION")
                self.sets_custom_setting |= tree.key(rest.start + 1) == "."

    def _read_write(self, verb: str, rest: Span, actions: set[tuple[str, str]]) -> None:
        """`rest` is what follows the verb."""
        lead = rest.take("INTO", "FROM", "TABLE IF EXISTS", "TABLE", "SCHEMA IF EXISTS", "SCHEMA")
        if not lead and verb in ("INSERT", "DROP", "MERGE"):
            return
        verbs = {verb}
        if verb == "MERGE":
            verbs = {each for each in _WRITES if ("THEN", each) in actions}
        elif verb == "INSERT" and ("DO", "UPDATE") in actions:
            verbs.add("UPDATE")
        while rest:
            rest.take("ONLY")
            if name := rest.take_name().name.lower():
                self.written[name] |= verbs
            if verb not in ("TRUNCATE", "DROP") or not rest.take(","):
                return

    def _guess(self, text: str) -> None:
        """In text that cannot be tokenized, any word, and anything between two quotes, may be any name."""
        words = re.findall(r"[\w$]+", text + " " + re.sub(r"\\(x[0-9A-Fa-f]{2}|.)", " ", text))
        names = {*words, *text.split('"')[1:-1]} - {""}
        self._words += words
        self.names |= names
        self.calls |= names
        verbs = {word.upper() for word in words}.intersection(_WRITES)
        for name in names if verbs - {"DELETE"} else ():
            self.written[name.lower()] |= verbs - {"DELETE"}
        for name in re.findall(_DELETE, text):
            self.written[name.lower()].add("DELETE")
