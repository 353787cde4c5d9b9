"""A piece of SQL or PL/pgSQL under judgement, and what can be told from the shape of its tokens."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kingbase_mcp.engines.checked import Param
from kingbase_mcp.engines.postgres.guard.effects import Effect
from kingbase_mcp.engines.postgres.guard.mentions import find_mentions
from kingbase_mcp.sql.keywords import NOT_COLUMNS, words
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.sql.tokens import NAME, NUMBER, PLACEHOLDER, STRING, Token, name_of, string_of

_BEFORE_NON_CALL = words("AS INTO TABLE REFERENCES ::")
_BEFORE_ROUTINE_NAME = words("FUNCTION PROCEDURE ROUTINE")
# As in DISTINCT ON (a) f(b), and RETURNING WITH (OLD AS o) f(b).
_BRACKETS_BEFORE_CALL = words("ON OPERATOR WITH")
_ENDS_FROM = words("SELECT WHERE GROUP ORDER HAVING WINDOW LIMIT RETURNING UNION INTERSECT EXCEPT ;")
_BEFORE_FROM_ITEM = words("FROM JOIN LATERAL USING , (")
# What no list of a function's columns can start with.
_CTE_BODY = re.compile(r"AS ((NOT )?MATERIALIZED \(|\( (\(|SELECT |WITH |TABLE |VALUES \())")
_NOT_FUNCTIONS = words("SELECT WITH VALUES TABLE ONLY LATERAL")
_RENAMED_BY_PARSER = NOT_COLUMNS | words("TRIM TREAT EXTRACT")


class Bracket(NamedTuple):
    end: int
    commas: list[int]


class Code:
    def __init__(self, tokens: Sequence[Token], syntax: Syntax) -> None:
        self.tokens, self.syntax = tokens, syntax
        self.mentions = find_mentions(tokens, syntax)
        self._keys = [name_of(token, syntax).upper() if token.kind is NAME else token.key for token in tokens]
        self.names = set(self._keys)
        """Every word and name in upper case, for quick tests."""
        self.effects: list[Effect] = []
        """Those of its own commands, if it is a body."""
        self.parameters: set[str] = set()

    @property
    def has_query(self) -> bool:
        return not self.names.isdisjoint(("FROM", "TABLE", "USING"))

    def key(self, at: int) -> str:
        return self.tokens[at].key if 0 <= at < len(self.tokens) else ""

    def name(self, at: int) -> str:
        is_name = 0 <= at < len(self.tokens) and self.tokens[at].is_name
        return name_of(self.tokens[at], self.syntax) if is_name else ""

    def qualifier(self, at: int) -> str:
        return self.name(at - 2) if self.key(at - 1) == "." else ""

    def key_before(self, at: int) -> str:
        """What stands before a name and its schema."""
        return self.key(at - 3 if self.qualifier(at) else at - 1)

    def places(self, names: frozenset[str] | set[str]) -> Iterator[int]:
        """Where any of these upper-case names stands, other than as an alias."""
        return (at for at, key in enumerate(self._keys) if key in names and self.key(at - 1) != "AS")

    def shape(self, start: int, stop: int) -> str:
        """Tokens as text for a pattern: in upper case and a space apart, with ' for any constant."""
        return " ".join(self._shapes[max(start, 0) : stop])

    def text(self, start: int, stop: int) -> str:
        return "".join(token.text for token in self.tokens[start:stop])

    def constant(self, at: int, params: Sequence[Param]) -> str | None:
        """The value of a string or a placeholder."""
        token = self.tokens[at]
        if token.kind is PLACEHOLDER and token.text[1:].isdecimal():
            number = int(token.text[1:20])
            return str(params[number - 1]) if 0 < number <= len(params) else None
        return string_of(token, self.syntax) if token.kind is STRING else None

    def opener(self, closer: int) -> int:
        return self._openers.get(closer, 0)

    def closer(self, opener: int) -> int:
        return self._brackets[opener].end

    def is_call(self, at: int) -> bool:
        """A table, alias or CTE with a list of columns looks like a call too."""
        before = self.key_before(at)
        if before in _BEFORE_NON_CALL or (
            before in _BEFORE_ROUTINE_NAME and self.key(0) in ("CREATE", "ALTER")
        ):
            return False
        if self.key(at - 1) == ")" and not self.syntax.kingbase:
            return self.key(self.opener(at - 1) - 1) in _BRACKETS_BEFORE_CALL
        end = self._brackets[at + 1].end
        return not _CTE_BODY.match(" ".join(self.key(end + step) for step in range(1, 6)))

    def arguments(self, at: int) -> list[range]:
        """The tokens of each argument of the call whose name is at `at`."""
        end, commas = self._brackets[at + 1]
        if end == at + 2:
            return []
        return [range(left + 1, right) for left, right in zip([at + 1, *commas], [*commas, end], strict=True)]

    def may_be_value(self, name: str) -> bool:
        """Whether `name.f` may call f on a plain value. On a row, it calls only a function that takes one."""
        return not name or name in self.parameters or not self._value_aliases.isdisjoint(("", name.lower()))

    @cached_property
    def _shapes(self) -> list[str]:
        """A quoted name has a shape that no keyword or symbol has, unless it is a plain word."""
        shapes = []
        for token, key in zip(self.tokens, self._keys, strict=True):
            is_odd = token.kind is NAME and (key in NOT_COLUMNS or not key.isidentifier())
            shapes.append("'" if token.kind in (STRING, NUMBER, PLACEHOLDER) else "_" if is_odd else key)
        return shapes

    @cached_property
    def _value_aliases(self) -> set[str]:
        return {self._alias(at) for at in self._functions_in_from()}

    def _alias(self, function: int) -> str:
        """What a function in FROM goes by; "" if that cannot be told."""
        at = (self._brackets[function + 1].end if self.key(function + 1) == "(" else function) + 1
        at += 2 * (self.key(at) == "WITH")  # WITH ORDINALITY
        at += self.key(at) == "AS"
        if not self.name(at) or self.key(at) in NOT_COLUMNS or self.key(at) == "LOOP":
            if self.key(function) in _RENAMED_BY_PARSER or "ROWS" in self.names:
                return ""
            at = function
        # The server may cut or fold any other name.
        alias = self.name(at)
        return alias.lower() if alias.isascii() and len(alias) < 60 else ""

    def _functions_in_from(self) -> Iterator[int]:
        in_from = [False]
        for at, token in enumerate(self.tokens):
            key = token.key
            if key == "(":
                in_from.append(in_from[-1] and self.key(at - 1) in _BEFORE_FROM_ITEM)
            elif key == ")":
                if len(in_from) > 1:
                    in_from.pop()
            elif key in ("FROM", "USING", "JOIN") or (key in _ENDS_FROM and self.key(at - 1) != "AS"):
                in_from[-1] = key not in _ENDS_FROM
            elif in_from[-1] and token.is_name and key not in _NOT_FUNCTIONS:
                starts_item = self.key_before(at) in _BEFORE_FROM_ITEM or self.key_before(at) == "."
                if starts_item and (self.key(at + 1) == "(" or key in NOT_COLUMNS):
                    yield at

    @cached_property
    def _brackets(self) -> dict[int, Bracket]:
        """By the index of the opening bracket. One that never closes ends with the text."""
        found: dict[int, Bracket] = {}
        unclosed: list[int] = []
        for at, token in enumerate(self.tokens):
            if token.key in ("(", "["):
                unclosed.append(at)
                found[at] = Bracket(len(self.tokens), [])
            elif unclosed and token.key == ",":
                found[unclosed[-1]].commas.append(at)
            elif unclosed and token.key in (")", "]"):
                start = unclosed.pop()
                found[start] = Bracket(at, found[start].commas)
        return found

    @cached_property
    def _openers(self) -> dict[int, int]:
        return {bracket.end: start for start, bracket in self._brackets.items()}
