"""Reads the conditions of a verbose plan, which the server writes fully bracketed and qualified."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from kingbase_mcp.engines.postgres.diagnosis.planner import joined
from kingbase_mcp.engines.postgres.diagnosis.tables import UNKNOWN_DISTINCT, ColumnStatistics, TableStatistics
from kingbase_mcp.sql.lexer import NUMBER, OPERATOR, STRING, Token, name_of, tokenize
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax, words
from kingbase_mcp.sql.tree import Span, Tree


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

    def conjuncts(self, condition: str) -> list[Span]:
        return self._read(condition).unwrapped().split("AND")

    def terms(self, comparison: Span) -> list[Term]:
        """How an index could serve one comparison. A join has a term for each side."""
        comparison = comparison.unwrapped()
        operators = [node.key for node in comparison if node.first.kind is OPERATOR]
        if len(operators) != 1:
            is_test = comparison.after("IS").text in ("NULL", "TRUE")
            subject = comparison.before("IS") if is_test else comparison.after("NOT") or comparison
            key = self._key(subject)
            return [Term(key, KeyUse.EQUAL)] if key else []
        (operator,) = operators
        use, left, right = _USES.get(operator), comparison.before(operator), comparison.after(operator)
        if right.key in ("ANY", "ALL"):
            use = KeyUse.LIST if (operator, right.key) == ("=", "ANY") else None
        elif operator == "~~" and right.first.kind is STRING and right.first.text[1] not in "%_":
            use = KeyUse.PREFIX
        elif use is KeyUse.RANGE and left.take("ROW"):  # Paging by (a, b) > (1, 2) is a range of a.
            left = left.inside.before(",")
        sides = [(left, right), (right, left)] if use in (KeyUse.EQUAL, KeyUse.RANGE) else [(left, right)]
        return [
            Term(key, use)
            for side, other in sides
            if use and (key := self._key(side)) and _suits(use, key.column)
            if all(alias != key.alias for _, alias, _ in self._columns(other.tokens))
        ]

    def sort_key(self, text: str) -> IndexKey | None:
        span = self._read(text)
        key, order = self._key(span.before("DESC", "NULLS")), span.find("DESC", "NULLS")
        return key and key._replace(sql=f"{key.sql} {order.text}".rstrip())

    def extreme(self, output: str) -> IndexKey | None:
        """The argument of min() or max()."""
        rest = self._read(output)
        if not rest.take("MIN", "MAX"):
            return None
        # Output is qualified only among several tables.
        if len(rest.tokens) == 3 and len(self._tables) == 1:
            (alias,) = self._tables
            rest = self._read(f"{show_name(alias, self._syntax)}.{rest.inside.text}")
        return self._key(rest)

    def _read(self, text: str) -> Span:
        return Tree(tokenize(text, self._syntax), self._syntax).span()

    def _key(self, span: Span) -> IndexKey | None:
        tokens = span.unwrapped().tokens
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

    def _columns(self, tokens: Sequence[Token]) -> Iterator[tuple[int, str, str]]:
        for at, (first, dot, second) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
            if dot.key == "." and first.is_name and second.is_name:
                alias, name = name_of(first, self._syntax), name_of(second, self._syntax)
                if alias in self._tables and name in self._tables[alias].columns:
                    yield at, alias, name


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
