"""What using one member of a package may run."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.postgres.guard.bodies import UNREADABLE, read_body
from kingbase_mcp.engines.postgres.guard.code import Code, Effect, may_be_cut
from kingbase_mcp.engines.postgres.packages import SUBPROGRAMS, split_package
from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import Token, name_of, tokenize
from kingbase_mcp.sql.syntax import Syntax, words

# A rollback does not restore a package's variables, so the session is reset afterwards.
_KEEPS_STATE = Effect("has variables", Mode.READONLY)
_NOT_VARIABLES = words("CONSTANT EXCEPTION PRAGMA SUBTYPE TYPE END CREATE")


class Package:
    def __init__(self, spec: str, body: str, setup: str, syntax: Syntax) -> None:
        self._members: dict[str, list[Code]] = {}
        """By name in upper case. A specification's default values are run too."""
        self._shared: list[Code] = []
        """The declarations and the last block, which run at the first use of any member."""
        self._syntax = syntax
        try:
            self._read(*(tokenize(text, syntax) for text in (spec, body, setup and f"BEGIN {setup}")))
        except Refusal:
            self._shared.append(self._only(UNREADABLE))

    def reached_by(self, name: str) -> Iterator[Code]:
        """The shared code, the members of that name, and the members that any of those names."""
        reached = self._named({name.upper()})
        waiting = [*self._shared, *(code for member in sorted(reached) for code in self._members[member])]
        while waiting:
            yield (code := waiting.pop())
            for other in sorted(self._named(code.names) - reached):
                reached.add(other)
                waiting += self._members[other]

    def _named(self, names: set[str]) -> set[str]:
        """Names that the server may cut short are told apart only by how they start."""
        if not any(map(may_be_cut, (*names, *self._members))):
            return names & self._members.keys()
        starts = {name[:15] for name in names}
        return {member for member in self._members if member[:15] in starts}

    def _read(self, spec: Sequence[Token], body: Sequence[Token], setup: Sequence[Token]) -> None:
        (declared, public), (defined, private) = (split_package(part, self._syntax) for part in (spec, body))
        for tokens in public, private, setup:
            self._shared.append(read_body(tokens, self._syntax, procedural=True))
            if _has_variables(tokens):
                self._shared.append(self._only(_KEEPS_STATE))
        readable = self._subprograms(private)
        for member in *declared, *defined:
            code = read_body(member.tokens, self._syntax, procedural=True)
            code.parameters = code.parameters | {code.name(at) for at in range(code.closer(2))}
            # If its end was misjudged, it holds other members too.
            for name in (names := self._subprograms(member.tokens)):
                self._members.setdefault(name, []).append(code)
            if member.is_defined:
                readable |= names
        for name in (self._members.keys() | self._subprograms(spec)) - readable:
            self._members.setdefault(name, []).append(self._only(UNREADABLE))
        # It is encrypted, or kept where we did not look.
        if not any(token.key == ";" for token in spec):
            self._shared.append(self._only(UNREADABLE))

    def _subprograms(self, tokens: Sequence[Token]) -> set[str]:
        named = (name for word, name in pairwise(tokens) if word.key in SUBPROGRAMS and name.is_name)
        return {name_of(name, self._syntax).upper() for name in named}

    def _only(self, effect: Effect) -> Code:
        code = Code([], self._syntax)
        code.effects = [effect]
        return code


def _has_variables(tokens: Sequence[Token]) -> bool:
    for is_end, declaration in groupby((token.key for token in tokens), lambda key: key == ";"):
        first_words = [*declaration][:2]
        if first_words[0] == "BEGIN":
            break
        if not is_end and _NOT_VARIABLES.isdisjoint(first_words):
            return True
    return False
