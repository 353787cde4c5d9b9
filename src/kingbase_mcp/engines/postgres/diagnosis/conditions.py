"""Reads the conditions of a verbose plan, which the server writes fully bracketed and qualified."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from kingbase_mcp.engines.postgres.diagnosis.sql_text import joined
from kingbase_mcp.engines.postgres.diagnosis.tables import UNKNOWN_DISTINCT, ColumnStatistics, TableStatistics
from kingbase_mcp.sql.lexer import NUMBER, OPERATOR, STRING, Token, name_of, tokenize
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax, words

Tokens = Sequence[Token]


class KeyUse(Enum):
    EQUAL = auto()
    LIST = auto()
    RANGE = auto()
    PREFIX = auto()
    """LIKE 'start%'."""
    PATTERN = auto()
    CONTAINS = auto()


_USES = {
    "=": KeyUse.EQUAL,
    **dict.fromkeys(("<", "<=", ">", ">="), KeyUse.RANGE),
    **dict.fromkeys(("~~", "~~*", "~", "~*"), KeyUse.PATTERN),
    **dict.fromkeys(("@>", "&&", "@@", "?", "?|", "?&"), KeyUse.CONTAINS),
}
_TEXT_TYPES = words("text varchar")

# An index takes only immutable expressions. These are, on text, numbers and JSON.
_IMMUTABLE = words("""
    ( ) , :: -> ->> LOWER UPPER BTRIM TRIM BOTH FROM SUBSTR SUBSTRING LEFT RIGHT REVERSE MD5 ABS COALESCE
    TEXT CHARACTER VARYING INTEGER BIGINT NUMERIC BOOLEAN
""")
_OF_TIMESTAMPS, _FULL_TEXT = words("DATE DATE_TRUNC"), words("TO_TSVECTOR REGCONFIG")


class IndexKey(NamedTuple):
    """A column or an expression that an index could hold."""

    alias: str
    sql: str
    column: ColumnStatistics


class Term(NamedTuple):
    key: IndexKey
    use: KeyUse


class ConditionReader:
    def __init__(self, tables: Mapping[str, TableStatistics], syntax: Syntax) -> None:
        """`tables` are by alias."""
        self._tables, self._syntax = tables, syntax

    def conjuncts(self, condition: str) -> list[Tokens]:
        return split(tokenize(condition, self._syntax), "AND")

    def terms(self, tokens: Tokens) -> list[Term]:
        """How an index could serve one comparison. A join has a term for each side."""
        tokens = _unwrapped(tokens)
        keys = [token.key for token in tokens]
        operators = _outside_brackets(tokens, lambda token: token.kind is OPERATOR)
        if len(operators) != 1:
            subject = (
                tokens[:-2]
                if keys[-2:] in (["IS", "NULL"], ["IS", "TRUE"])
                else tokens[keys[:1] == ["NOT"] :]
            )
            key = self.key(subject)
            return [Term(key, KeyUse.EQUAL)] if key else []
        (at,) = operators
        use, left, right = _USES.get(keys[at]), tokens[:at], tokens[at + 1 :]
        if keys[at + 1] in ("ANY", "ALL"):
            use = KeyUse.LIST if keys[at : at + 2] == ["=", "ANY"] else None
        elif keys[at] == "~~" and right[0].kind is STRING and right[0].text[1] not in "%_":
            use = KeyUse.PREFIX
        elif use is KeyUse.RANGE and keys[0] == "ROW":  # Paging by (a, b) > (1, 2) is a range of a.
            left = split(left[1:], ",")[0]
        sides = [(left, right), (right, left)] if use in (KeyUse.EQUAL, KeyUse.RANGE) else [(left, right)]
        return [
            Term(key, use)
            for side, other in sides
            if use and (key := self.key(side)) and _suits(use, key.column)
            if all(alias != key.alias for _, alias, _ in self._columns(other))
        ]

    def sort_key(self, text: str) -> IndexKey | None:
        tokens = tokenize(text, self._syntax)
        end = min(
            _outside_brackets(tokens, lambda token: token.key in ("DESC", "NULLS")), default=len(tokens)
        )
        key = self.key(tokens[:end])
        return key and key._replace(sql=" ".join([key.sql, *(token.key for token in tokens[end:])]))

    def extreme(self, output: str) -> IndexKey | None:
        """The argument of min() or max()."""
        tokens = tokenize(output, self._syntax)
        if not tokens or tokens[0].key not in ("MIN", "MAX"):
            return None
        if len(tokens) == 4 and len(self._tables) == 1:  # Output is qualified only among several tables.
            (alias,) = self._tables
            return self.key(tokenize(f"{show_name(alias, self._syntax)}.{tokens[2].text}", self._syntax))
        return self.key(tokens[1:])

    def key(self, tokens: Tokens) -> IndexKey | None:
        tokens = _unwrapped(tokens)
        found = list(self._columns(tokens))
        if len(found) != 1:
            return None
        ((at, alias, name),) = found
        column, shown = self._tables[alias].columns[name], show_name(name, self._syntax)
        rest = [
            token.text.strip('"').upper()
            for token in (*tokens[:at], *tokens[at + 3 :])
            if token.kind not in (STRING, NUMBER)
        ]
        # A varchar is compared as text, which its index can do.
        if len(tokens) == 3 or (rest == ["(", ")", "::", "TEXT"] and column.type in _TEXT_TYPES):
            return IndexKey(alias, shown, column)
        if not (type_ := _result_type(rest, column)):
            return None
        texts = [token.text for token in tokens]
        texts[at : at + 3] = shown, "", ""
        distinct = column.distinct if column.category == "S" else UNKNOWN_DISTINCT
        return IndexKey(alias, f"({joined(tokens, texts)})", ColumnStatistics("", type_, distinct))

    def _columns(self, tokens: Tokens) -> Iterator[tuple[int, str, str]]:
        for at, (first, dot, second) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
            if dot.key == "." and first.is_name and second.is_name:
                alias, name = name_of(first, self._syntax), name_of(second, self._syntax)
                if alias in self._tables and name in self._tables[alias].columns:
                    yield at, alias, name


def split(tokens: Tokens, word: str) -> list[Tokens]:
    tokens = _unwrapped(tokens)
    cuts = _outside_brackets(tokens, lambda token: token.key == word)
    return [tokens[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]


def _result_type(parts: Sequence[str], column: ColumnStatistics) -> str | None:
    """Roughly, and None unless the expression is known to be immutable."""
    others = set(parts) - _IMMUTABLE
    if column.type == "timestamp":
        return "timestamp" if others and others <= _OF_TIMESTAMPS else None
    if column.category not in ("S", "N") and column.type not in ("json", "jsonb"):
        return None
    if others:
        return "tsvector" if others == _FULL_TEXT else None
    return column.type if "->" in parts and "->>" not in parts else "text"


def _suits(use: KeyUse, column: ColumnStatistics) -> bool:
    if use is KeyUse.CONTAINS:
        return column.type in ("jsonb", "tsvector") or column.category in ("A", "R")
    if use in (KeyUse.PREFIX, KeyUse.PATTERN):
        return column.type in _TEXT_TYPES
    return column.category != "G" and column.type not in ("json", "xid")


def _outside_brackets(tokens: Tokens, is_wanted: Callable[[Token], bool]) -> list[int]:
    found, depth = [], 0
    for at, token in enumerate(tokens):
        depth += (token.key in ("(", "[")) - (token.key in (")", "]"))
        if not depth and is_wanted(token):
            found.append(at)
    return found


def _unwrapped(tokens: Tokens) -> Tokens:
    while tokens and tokens[0].key == "(" and _outside_brackets(tokens, bool) == [len(tokens) - 1]:
        tokens = tokens[1:-1]
    return tokens
