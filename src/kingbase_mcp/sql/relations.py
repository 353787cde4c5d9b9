"""The tables and views that SQL names, read in one pass over its tokens and without the catalog."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import STRING, Token, tokenize
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.statements import unfenced
from kingbase_mcp.sql.syntax import Syntax, words
from kingbase_mcp.sql.tree import Tree

_AFTER_FROM = words("SELECT GROUP ORDER LIMIT RETURNING UNION INTERSECT EXCEPT")
_BEFORE_VERB = words("( ) ; EXPLAIN ANALYZE ANALYSE VERBOSE PLAN") | {""}
_BEFORE_TARGET = words("TRUNCATE VIEW REFERENCES COPY VACUUM")
_NO_NAME = words("ONLY LATERAL TABLE")
_SYMBOLS = words("( ) [ ] , ;")
_MOST_QUERIES = 200
"""Keeps the time linear. Further WITH queries are taken for tables."""
_KEYS = _AFTER_FROM | _BEFORE_TARGET | _SYMBOLS
_KEYS |= words("FROM JOIN USING INTO TABLE UPDATE DELETE MERGE WITH WINDOW SET FOR IN INDEX TRIGGER ON")


@dataclass(slots=True)
class _Level:
    """What has been seen so far within one pair of brackets."""

    in_list: bool = False
    """A comma is followed by a relation."""
    verb: str = ""
    in_with: bool = False
    is_recursive: bool = False
    defining: str = ""
    """The WITH query whose body comes next."""
    queries: frozenset[str] = frozenset()
    """The names that mean a WITH query here."""


def relations_in(sql: str, syntax: Syntax) -> set[str]:
    """Each with its schema if it is written with one. Text that is not SQL names none."""
    try:
        tokens = tokenize(unfenced(sql), syntax)
    except Refusal:
        return set()
    return {show_relation(parts, syntax) for parts in _Reader(tokens, syntax).names()}


def show_relation(parts: Sequence[str | None], syntax: Syntax) -> str:
    return ".".join([show_name(part, syntax) for part in parts if part])


class _Reader:
    def __init__(self, tokens: Sequence[Token], syntax: Syntax) -> None:
        self._tree, self._on_sqlite = Tree(tokens, syntax), syntax.family == "sqlite"
        self._levels = [_Level()]
        self._source_at = -1
        """Where the latest item of a FROM list starts."""

    def names(self) -> Iterator[list[str]]:
        for at, token in enumerate(self._tree.tokens):
            if token.key in _KEYS and (parts := self._read(token.key, at)):
                yield parts

    def _read(self, key: str, at: int) -> list[str] | None:
        """The relation that this keyword or symbol introduces, if any."""
        if key in _SYMBOLS:
            return self._read_symbol(key, at)
        level, key_at = self._levels[-1], self._tree.key
        before, after = key_at(at - 1), key_at(at + 1)
        earlier = key_at(at - 2)
        # Any keyword can be a column's label, even AS and DISTINCT.
        if before == "AS" and earlier != "AS" and level.verb == "SELECT":
            return None
        if key == "SELECT":
            level.verb, level.in_list, level.in_with = key, False, False
        elif key in ("UPDATE", "DELETE", "MERGE") and before in _BEFORE_VERB and not level.verb:
            level.verb, level.in_with = key, False
            return self._target(at + (3 if after == "OR" else 1)) if key == "UPDATE" else None
        elif (
            key == "JOIN"
            or (key == "FROM" and level.verb and not (before == "DISTINCT" and earlier in ("IS", "NOT")))
            or (key == "USING" and level.verb in ("DELETE", "MERGE") and not level.in_list)
        ):
            # DELETE's own table is never a WITH query, and a USING after it starts a list.
            level.in_list = before != "DELETE"
            return self._source(at + 1) if level.in_list else self._target(at + 1)
        elif key == "TABLE" and after != "(":
            level.in_list = before in ("DROP", "TRUNCATE", "LOCK")
            is_query = before in _BEFORE_VERB or level.verb
            return self._source(at + 1) if is_query else self._target(at + 1)
        elif key == "INTO" or (not level.verb and not level.in_list and key in _BEFORE_TARGET):
            level.in_list, level.in_with = key == "TRUNCATE" or before == "DROP", False
            return self._target(at + 1)
        elif key in ("INDEX", "TRIGGER") and not level.verb and not level.in_list:
            level.verb = "INDEX"
        elif key == "ON" and level.verb == "INDEX":
            level.verb = ""
            return self._target(at + 1)
        elif key == "IN" and self._on_sqlite and self._tree.name(at + 1):
            return self._source(at + 1)
        elif key == "WITH" and not level.verb and (not level.in_list or before == "("):
            level.in_with, level.in_list = True, False
            level.is_recursive = after == "RECURSIVE" or self._on_sqlite
            self._define(at + (2 if after == "RECURSIVE" else 1))
        elif self._ends_list(key, at):
            level.in_list = False
        return None

    def _read_symbol(self, key: str, at: int) -> list[str] | None:
        level = self._levels[-1]
        if key in "([":
            is_join = at == self._source_at and not self._starts_query(at + 1)
            self._levels.append(_Level(in_list=is_join, queries=level.queries))
            return self._source(at + 1) if is_join else None
        if key == ";":
            self._levels = [_Level()]
        elif key == "," and level.in_list:
            return self._source(at + 1)
        elif key == "," and level.in_with:
            self._define(at + 1)
        elif key == ")" or key == "]":
            if len(self._levels) > 1:
                self._levels.pop()
            if (outer := self._levels[-1]).defining and self._tree.key(at + 1) != "AS":
                outer.queries, outer.defining = outer.queries | {outer.defining}, ""
        return None

    def _starts_query(self, at: int) -> bool:
        key = self._tree.key(at)
        return key in ("SELECT", "WITH", "TABLE") or (key == "VALUES" and self._tree.key(at + 1) == "(")

    def _ends_list(self, key: str, at: int) -> bool:
        """Words that are not reserved may be aliases, so those count only with what must follow them."""
        following = self._tree.key(at + 1), self._tree.key(at + 2)
        return (
            key in _AFTER_FROM
            or (key == "WINDOW" and following[1] == "AS")
            or (key == "SET" and self._tree.key(at - 1) == "UPDATE")
            or (key == "FOR" and following[0] in ("UPDATE", "SHARE", "NO", "KEY"))
        )

    def _define(self, at: int) -> None:
        """Unless it is recursive, a WITH query's name still means the table inside its own body."""
        level = self._levels[-1]
        if self._tree.key(at + 1) in ("AS", "(") and len(level.queries) < _MOST_QUERIES:
            level.defining = self._tree.name(at)
            if level.is_recursive:
                level.queries |= {level.defining}

    def _source(self, at: int) -> list[str] | None:
        """An item of a FROM list, which may also be a function or a WITH query."""
        parts, end = self._name(at)
        self._source_at = -1 if parts else end
        is_query = len(parts) == 1 and parts[0] in self._levels[-1].queries
        is_call = self._tree.key(end) in ("(", "FROM")
        return None if is_query or is_call else parts

    def _target(self, at: int) -> list[str]:
        return self._name(at)[0]

    def _name(self, at: int) -> tuple[list[str], int]:
        """Its parts, and the index after it."""
        tree, parts = self._tree, list[str]()
        while tree.key(at) in _NO_NAME:
            at += 1
        if tree.key(at) == "IF" and tree.key(at + 1) in ("NOT", "EXISTS"):
            at += 3 if tree.key(at + 1) == "NOT" else 2
        while at < len(tree.tokens):
            is_string_name = self._on_sqlite and tree.tokens[at].kind is STRING
            if not (part := tree.span(at, at + 1).name if is_string_name else tree.name(at)):
                break
            parts.append(part)
            at += 1
            if tree.key(at) != ".":
                break
            at += 1
        return parts, at
