"""The one way to walk SQL: a `Tree` pairs the brackets among the lexer's tokens, and a `Span` is part of it.

    span = statement.span()                     # DELETE FROM shop.orders AS o WHERE f(a, b) RETURNING id
    span.take("DELETE FROM")
    span.take_name().name                       # orders
    span.after("WHERE").before("RETURNING")     # f(a, b)

The tree is a table of token indexes, made when a bracket is first looked at. Nothing recurses, so reading
the nodes of every level takes linear time however deep the brackets are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from kingbase_mcp.sql.lexer import STRING, Token, name_of, string_of
from kingbase_mcp.sql.syntax import Syntax

BRACKETS = {"(": ")", "[": "]"}
BRACKETS_AND_CASE = BRACKETS | {"CASE": "END"}


class Tree:
    """Says what stands at and around a token's index. Outside the tokens, keys and names are empty."""

    def __init__(self, tokens: Sequence[Token], syntax: Syntax, brackets: dict[str, str] = BRACKETS) -> None:
        self.tokens, self.syntax, self.brackets = tokens, syntax, brackets

    def span(self, start: int = 0, stop: int | None = None) -> "Span":
        return Span(self, start, len(self.tokens) if stop is None else stop)

    def key(self, at: int) -> str:
        return self.tokens[at].key if 0 <= at < len(self.tokens) else ""

    def name(self, at: int) -> str:
        is_name = 0 <= at < len(self.tokens) and self.tokens[at].is_name
        return name_of(self.tokens[at], self.syntax) if is_name else ""

    def qualifier(self, at: int) -> str:
        """The schema or table that is written before a name."""
        return self.name(at - 2) if self.key(at - 1) == "." else ""

    def opener(self, at: int) -> int:
        """The bracket that a token stands in or closes; -1 at the top level."""
        return self._pairs[0][at]

    def closer(self, opener: int) -> int:
        """A bracket that is never closed ends after the last token."""
        return self._pairs[1].get(opener, len(self.tokens))

    def inside(self, opener: int) -> "Span":
        return Span(self, opener + 1, self.closer(opener))

    @property
    def unclosed(self) -> list[Token]:
        """The brackets that are never closed."""
        _, closers = self._pairs
        return [
            token for at, token in enumerate(self.tokens) if token.key in self.brackets and at not in closers
        ]

    @cached_property
    def depth(self) -> int:
        """How deeply the brackets nest."""
        depths = {-1: 0}
        for at, token in enumerate(self.tokens):
            if token.key in self.brackets:
                depths[at] = depths[self.opener(at)] + 1
        return max(depths.values())

    @cached_property
    def _pairs(self) -> tuple[list[int], dict[int, int]]:
        """Each token's opener, and each opener's closer."""
        tokens, brackets = self.tokens, self.brackets
        openers, closers, opener, closing = list[int](), {}, -1, None
        for at, token in enumerate(tokens):
            openers.append(opener)
            if token.key in brackets:
                opener, closing = at, brackets[token.key]
            elif token.key == closing:
                closers[opener] = at
                opener = openers[opener]
                closing = brackets[tokens[opener].key] if opener >= 0 else None
        return openers, closers


@dataclass(slots=True)
class Span:
    """The tokens from index `start` up to `stop`. Only the `take` methods change it, by moving `start`."""

    tree: Tree
    start: int
    stop: int

    def __bool__(self) -> bool:
        return self.start < self.stop

    def __iter__(self) -> Iterator["Span"]:
        """Its top level, as nodes: each is one token, or a pair of brackets with all that is inside."""
        tree, at = self.tree, self.start
        while at < self.stop:
            last = tree.closer(at) if tree.tokens[at].key in tree.brackets else at
            yield Span(tree, at, min(last + 1, self.stop))
            at = last + 1

    @property
    def tokens(self) -> Sequence[Token]:
        return self.tree.tokens[self.start : self.stop]

    @property
    def first(self) -> Token:
        return self.tree.tokens[self.start]

    @property
    def last(self) -> Token:
        return self.tree.tokens[self.stop - 1]

    @property
    def key(self) -> str:
        """That of the first token."""
        return self.tree.tokens[self.start].key if self.start < self.stop else ""

    @property
    def name(self) -> str:
        """The last part of a name, as the catalog spells it. SQLite takes a string for a name too."""
        if self and self.last.kind is STRING:
            return string_of(self.last, self.tree.syntax) or ""
        return self.tree.name(self.stop - 1) if self else ""

    @property
    def text(self) -> str:
        """On one line, without comments, and with no space just inside round brackets."""
        pieces = [self.first.text] if self else []
        for before, token in pairwise(self.tokens):
            is_apart = token.start > before.end and before.key != "(" and token.key != ")"
            pieces.append(f" {token.text}" if is_apart else token.text)
        return "".join(pieces)

    def source(self, sql: str) -> str:
        """Exactly as it is written in `sql`, the text that was tokenized."""
        return sql[self.first.start : self.last.end] if self else ""

    @property
    def inside(self) -> "Span":
        """What the bracket that it starts with holds; empty if it starts with something else."""
        return self.tree.inside(self.start) if self.key in self.tree.brackets else self._until(self.start)

    def unwrapped(self) -> "Span":
        """Without the round brackets around the whole of it."""
        span = self
        while span.key == "(" and self.tree.closer(span.start) == span.stop - 1:
            span = span.inside
        return span

    def levels(self) -> Iterator["Span"]:
        """Itself, and then the inside of every bracket at any depth, in the order of the source."""
        yield self
        for at in range(self.start, self.stop):
            if self.tree.tokens[at].key in self.tree.brackets:
                yield self.tree.inside(at)

    def has(self, *phrases: str) -> bool:
        """Whether any of these stands in it, at any depth. A phrase is keys with spaces between."""
        keys = f" {' '.join(token.key or '_' for token in self.tokens)} "
        return any(f" {phrase} " in keys for phrase in phrases)

    def find(self, *keys: str) -> "Span":
        """From the first of these keys at its top level to its end; empty if there is none."""
        return self._from(next(self._places(keys), self.stop))

    def before(self, *keys: str) -> "Span":
        """Up to the first of these keys at its top level; all of it if there is none."""
        return self._until(self.find(*keys).start)

    def after(self, *keys: str) -> "Span":
        """What follows the first of these keys at its top level; empty if there is none."""
        return self._from(self.find(*keys).start + 1)

    def split(self, *keys: str) -> list["Span"]:
        """The parts between these keys at its top level. An empty span has no parts."""
        cuts = [self.start - 1, *self._places(keys), self.stop]
        return [Span(self.tree, left + 1, right) for left, right in pairwise(cuts)] if self else []

    def take(self, *phrases: str) -> str:
        """Moves past the first of these phrases that comes next, and returns it; "" if none does."""
        for phrase in phrases:
            keys = phrase.split()
            if [token.key for token in self._until(self.start + len(keys)).tokens] == keys:
                self.start += len(keys)
                return phrase
        return ""

    def take_node(self) -> "Span":
        node = next(iter(self), self._until(self.start))
        self.start = node.stop
        return node

    def take_name(self) -> "Span":
        """Moves past a name and its qualifiers, and returns them."""
        name = self.take_node()
        while self.take("."):
            name.stop = self.take_node().stop
        return name

    def _places(self, keys: Sequence[str]) -> Iterator[int]:
        """Where these keys stand at its top level. It makes no nodes, which would take most of the time."""
        tree, at = self.tree, self.start
        while at < self.stop:
            if (key := tree.tokens[at].key) in keys:
                yield at
            at = (tree.closer(at) if key in tree.brackets else at) + 1

    def _from(self, start: int) -> "Span":
        return Span(self.tree, min(start, self.stop), self.stop)

    def _until(self, stop: int) -> "Span":
        return Span(self.tree, self.start, min(stop, self.stop))
