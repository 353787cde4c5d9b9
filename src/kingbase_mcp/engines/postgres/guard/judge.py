"""Follows a piece of code into everything that it may run, one round trip for each level of calls."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kingbase_mcp.engines.pacing import in_thread_if_large
from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.guard.bodies import read_body
from kingbase_mcp.engines.postgres.guard.catalogs import is_harmless_member, system_effects, vendor_effects
from kingbase_mcp.engines.postgres.guard.code import Code, Effect, Mention, Use, Verdict
from kingbase_mcp.engines.postgres.guard.compiled import RUNS_ITS_ARGUMENTS
from kingbase_mcp.engines.postgres.guard.credentials import (
    USERS_VIEW,
    Risk,
    is_one_call,
    picks_rows,
    returns_source,
    risks,
    sensitive_sources,
)
from kingbase_mcp.engines.postgres.guard.routines import JudgedRoutine, Routines
from kingbase_mcp.model.params import Param
from kingbase_mcp.sql.lexer import NUMBER, Token, tokenize

_DEEPEST_SQL_IN_SQL = 8


class _Visit(NamedTuple):
    code: Code
    path: Collection[str] | None
    calls: tuple[str, ...] = ()
    allowed: bool = False
    """It was reached through a function in ALLOW_FUNCTIONS."""


class Judge:
    """Serves one check."""

    def __init__(
        self,
        routines: Routines,
        dialect: Dialect,
        allowed: Collection[str],
        params: Sequence[Param] = (),
        shadowed: frozenset[str] = frozenset(),
        plans_only: bool = False,
    ) -> None:
        """Planning writes nothing, but it does run functions that claim to be immutable or stable."""
        self._routines, self._dialect, self._allowed = routines, dialect, allowed
        self._params, self._shadowed, self._plans_only = params, shadowed, plans_only
        self._seen: set[tuple[str, bool, bool]] = set()
        self._verdict = Verdict()
        self._visits: list[_Visit] = []
        self._readers: list[tuple[_Visit, set[str], bool]] = []
        """The code that names a source of credentials, with those names and whether it is masked."""
        self.mentions: list[Mention] = []
        self.risks: list[Risk] = []

    async def follow(self, codes: Sequence[Code], path: Collection[str] | None, size: int = 0) -> Verdict:
        """`size` is that of the codes' text."""
        visits = [_Visit(code, path) for code in codes]
        while visits:
            mentions = [mention for visit in visits for mention in visit.code.mentions]
            self.mentions += mentions
            found = await self._routines.find(mentions, self._dialect.syntax, self._verdict.assumed)
            visits = await in_thread_if_large(size, partial(self._deeper, visits, found))
        for visit in self._visits:
            self._note_sources(visit, await self._routines.views.read_by(visit.code))
        if self._readers:
            self.risks = await in_thread_if_large(size, self._risks)
        return self._verdict

    def _note_sources(self, visit: _Visit, views: list[Token]) -> None:
        code = Code([*views, *visit.code.tokens], visit.code.syntax) if views else visit.code
        named = sensitive_sources(code, self._shadowed, "information_schema" in (visit.path or ()))
        if not named:
            return
        is_plain = "CURRENT_SETTING" in named and picks_rows(code, in_body=bool(visit.calls))
        masked = named - {"CURRENT_SETTING"} if is_plain else set(named)
        if views and returns_source(Code(views, code.syntax), masked):
            masked.add(USERS_VIEW)
        self._verdict.sensitive |= masked
        if not visit.allowed:
            is_masked = USERS_VIEW in masked if views else bool(masked)
            self._readers.append((visit._replace(code=code), named, is_masked))

    def _risks(self) -> list[Risk]:
        """What a function returns can be computed on, unless the statement does nothing but call it."""
        only_calls = len(self._visits) == 2 and is_one_call(self._visits[0].code)
        found: list[Risk] = []
        for (code, _, calls, _), named, is_masked in self._readers:
            params = () if calls else self._params
            is_result = is_masked and (only_calls or not calls)
            found += risks(code, named, params, self._routines.row_functions, bool(calls), is_result)
        return found

    def _deeper(self, visits: list[_Visit], found: dict[str | int, list[JudgedRoutine]]) -> list[_Visit]:
        return [deeper for visit in visits for deeper in self._inspect(visit, found)]

    def _inspect(self, visit: _Visit, found: dict[str | int, list[JudgedRoutine]]) -> Iterator[_Visit]:
        code = visit.code
        effects = [*code.effects, *system_effects(code, self._dialect, self._shadowed)]
        self._visits.append(visit)
        if code.syntax.kingbase:
            effects += vendor_effects(code, self._allowed)
        for effect in effects:
            self._note(effect, visit.calls, visit.allowed)
        for mention in code.mentions if found else ():
            if mention.word in found:
                for routine in _resolve(mention, code, found[mention.word], visit.path):
                    yield from self._enter(visit, mention, routine)

    def _enter(self, visit: _Visit, mention: Mention, routine: JudgedRoutine) -> Iterator[_Visit]:
        syntax = self._dialect.syntax
        if syntax.kingbase and is_harmless_member(visit.code.qualifier(mention.at), routine.name):
            return
        calls = (*visit.calls, _label(mention, routine))
        names = routine.name.lower(), f"{routine.schema}.{routine.name}".lower()
        allowed = visit.allowed or any(name in self._allowed for name in names)
        queries = self._literals(visit, mention) if routine.effect is RUNS_ITS_ARGUMENTS else None
        if queries is not None:
            if self._is_new(repr(queries), visit.path, allowed):
                for sql in queries:
                    yield _Visit(read_body(tokenize(sql, syntax), syntax, False), visit.path, calls, allowed)
        elif routine.effect:
            self._note(routine.effect, calls, allowed)
        if routine.code:
            # A body runs on its caller's search path, unless it sets its own.
            path = None if "SEARCH_PATH" in routine.code.names else visit.path
            if self._is_new(routine.oid, path, allowed):
                yield _Visit(routine.code, path, calls, allowed)

    def _is_new(self, what: str, path: Collection[str] | None, allowed: bool) -> bool:
        key = what, path is None, allowed
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _note(self, effect: Effect, calls: tuple[str, ...], allowed: bool) -> None:
        self._verdict.escapes |= effect.escapes
        if not allowed and (effect.escapes or not self._plans_only):
            self._verdict.add(effect, calls)

    def _literals(self, visit: _Visit, mention: Mention) -> list[str] | None:
        """The text arguments of a call; None unless every argument is a constant."""
        code = visit.code
        if mention.use is not Use.CALL or len(visit.calls) >= _DEEPEST_SQL_IN_SQL:
            return None
        texts = []
        for argument in code.arguments(mention.at):
            if not argument or [code.key(at) for at in range(argument.start, argument.stop)[1:4]] not in (
                [],
                ["::", "TEXT"],
            ):
                return None
            if argument.first.kind is NUMBER:
                continue
            text = code.constant(argument.start, () if visit.calls else self._params)
            if text is None:
                return None
            texts.append(text)
        return texts


def _label(mention: Mention, routine: JudgedRoutine) -> str:
    if routine.route == "operator":
        return f"{routine.name}() of the operator {mention.word}"
    return f"a cast to {mention.word}" if routine.route == "type" else f"{routine.name}()"


_ROUTES = {
    Use.CALL: ("function", "type"),
    Use.FIELD: ("function", "type"),
    Use.BARE: ("function",),
    Use.OPERATOR: ("operator",),
    Use.TYPE: ("type",),
    Use.OID: ("oid",),
}


def _resolve(
    mention: Mention, code: Code, routines: list[JudgedRoutine], path: Collection[str] | None
) -> list[JudgedRoutine]:
    """`path` holds the schemas that are searched, the catalog's first; None if they are not known."""
    use, _, at = mention
    routines = [routine for routine in routines if routine.route in _ROUTES[use]]
    qualifier = code.qualifier(at)
    if use is Use.FIELD:
        return [routine for routine in routines if _can_be_field(routine, code, qualifier)]
    if use is Use.BARE:
        return [routine for routine in routines if 0 in routine.arguments]
    if qualifier:
        routines = _prefer(routines, lambda routine: routine.schema == qualifier)
    elif path is not None and not code.syntax.kingbase:
        names_arguments = not code.names.isdisjoint(("=>", ":="))
        routines = [each for each in routines if each.schema in path and (names_arguments or not each.hidden)]
    if use is not Use.CALL or not routines:
        return routines
    if not code.is_call(at):
        return [routine for routine in routines if routine.route == "type"]
    count = len(code.arguments(at))
    return _prefer(routines, lambda routine: routine.route == "type" or count in routine.arguments)


def _can_be_field(routine: JudgedRoutine, code: Code, receiver: str) -> bool:
    if routine.route == "type":
        return receiver == routine.schema or code.may_be_value(receiver)
    # KingbaseES calls `schema.name` and `package.name` without brackets. A package is no schema.
    if code.syntax.kingbase and 0 in routine.arguments and routine.schema.lower() in ("", receiver.lower()):
        return True
    return 1 in routine.arguments and (routine.takes_row or code.may_be_value(receiver))


def _prefer(routines: list[JudgedRoutine], fits: Callable[[JudgedRoutine], bool]) -> list[JudgedRoutine]:
    return list(filter(fits, routines)) or routines
