"""Asks the catalog what a word may run: functions, operators' functions, casts and domains' checks."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple, cast

from kingbase_mcp.engines.cache import TtlCache
from kingbase_mcp.engines.postgres.database import Postgres, Query
from kingbase_mcp.engines.postgres.dialect import FIRST_USER_OID
from kingbase_mcp.engines.postgres.guard.bodies import PROCEDURAL_LANGUAGES, UNREADABLE, read_body
from kingbase_mcp.engines.postgres.guard.code import CALL, Code, Effect, Mention, Use
from kingbase_mcp.engines.postgres.guard.compiled import UNKNOWN, effect_of
from kingbase_mcp.engines.postgres.guard.sources import VERSION, Views
from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.syntax import Syntax

FoundAs = Literal["function", "operator", "type", "oid"]

# Objects from oid 16384 on were made after initdb, and namespace 11 is the catalog, which extensions add to.
# <same x> is true where x is the word that was asked for.
_FUNCTIONS = """
WITH wanted AS (SELECT unnest(CAST($1 AS _text)) AS word), found AS (
  SELECT word, CAST('function' AS text) AS route, p.pronamespace AS home, p.oid AS target,
    CASE WHEN p.oid >= 16384 AND p.pronargdefaults = 0 AND p.provariadic = 0 THEN (SELECT min(1)
      FROM pg_proc b WHERE b.proname = p.proname AND b.proargtypes = p.proargtypes AND b.pronamespace = 11
        AND b.oid <> p.oid AND b.provariadic = 0)
    END AS hidden
  FROM wanted JOIN pg_proc p ON <same p.proname>
  UNION ALL SELECT word, 'operator', o.oprnamespace, CAST(twin.oprcode AS oid), (SELECT min(1)
    FROM pg_operator b WHERE b.oid <> o.oid
    AND b.oprname = o.oprname AND b.oprleft = o.oprleft AND b.oprright = o.oprright AND b.oprnamespace = 11)
  FROM wanted JOIN pg_operator o ON o.oprname = CAST(word AS name) AND o.oid >= 16384
  JOIN pg_operator twin ON twin.oid IN (o.oid, o.oprcom, o.oprnegate)
  UNION ALL SELECT word, 'type', t.typnamespace, c.castfunc, NULL
  FROM wanted JOIN pg_type t ON <same t.typname> AND t.oid >= 16384
  JOIN pg_cast c ON t.oid IN (c.castsource, c.casttarget)
  {needs pg_synonym.refobjname: UNION ALL SELECT word, 'function', p.pronamespace, p.oid, NULL
  FROM wanted JOIN pg_synonym s ON <same s.synname>
  JOIN pg_proc p ON lower(p.proname) = lower(s.refobjname) |}
  UNION ALL SELECT CAST(p.oid AS text), 'oid', p.pronamespace, p.oid, NULL
  FROM pg_proc p WHERE p.oid = ANY($2)
)
SELECT word, route, n.nspname, hidden, p.oid, p.proname, lower(l.lanname), p.provolatile, p.prosrc,
  p.xmin, CASE WHEN route = 'function' AND CAST('internal' AS regtype) = ANY(p.proargtypes) THEN 1 END,
  CASE WHEN a.aggfnoid IS NULL THEN p.pronargs - p.pronargdefaults ELSE 0 END,
  CASE WHEN p.provariadic = 0 AND a.aggfnoid IS NULL {needs pg_proc.prokind: AND p.prokind <> 'p' |}
    THEN p.pronargs END,
  (SELECT t.typtype FROM unnest(p.proargtypes) WITH ORDINALITY AS u(id, place) JOIN pg_type t ON t.oid = u.id
    WHERE u.place = 1),
  CASE WHEN lower(l.lanname) NOT IN ('c', 'internal') AND (p.oid >= 16384 OR p.provolatile = 'v')
    THEN pg_get_functiondef(p.oid) END,
  CASE WHEN p.oid >= 16384 THEN concat_ws(' ', CAST(a.aggtransfn AS oid), CAST(a.aggfinalfn AS oid),
    CAST(a.aggcombinefn AS oid), CAST(a.aggmtransfn AS oid), CAST(a.aggminvtransfn AS oid),
    CAST(a.aggmfinalfn AS oid)) END,
  CASE WHEN p.oid >= 16384 AND lower(l.lanname) IN ('c', 'internal') AND NOT EXISTS (SELECT 1 FROM pg_depend d
      WHERE d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e')
    THEN (SELECT min(CAST(b.proname AS text)) FROM pg_proc b
      WHERE b.prosrc = p.prosrc AND b.prolang = p.prolang AND b.provolatile = 'v' AND b.oid < p.oid) END
FROM found JOIN pg_proc p ON p.oid = target JOIN pg_language l ON l.oid = p.prolang
LEFT JOIN pg_namespace n ON n.oid = home LEFT JOIN pg_aggregate a ON CAST(a.aggfnoid AS oid) = p.oid
"""

_DOMAINS = """
SELECT word, n.nspname, t.oid, concat('CAST(VALUE AS ', format_type(t.typbasetype, NULL), ') ',
  (SELECT string_agg(pg_get_constraintdef(c.oid), ' ') FROM pg_constraint c WHERE c.contypid = t.oid))
FROM unnest(CAST($1 AS _text)) AS wanted(word) JOIN pg_type t ON <same t.typname>
JOIN pg_namespace n ON n.oid = t.typnamespace WHERE t.typtype = 'd' AND t.oid >= 16384
"""


class _Found(NamedTuple):
    word: str
    route: FoundAs
    schema: str | None
    hidden: str | None
    oid: str
    name: str
    language: str
    volatility: str
    source: str | None
    version: str
    uncallable: str | None
    fewest: str
    most: str | None
    """How many arguments a call may have; None for any number."""
    first_type_kind: str | None
    definition: str | None
    support_oids: str | None
    """The functions that an aggregate is made of."""
    original_name: str | None
    """That of an older, volatile function with the same symbol."""


@dataclass(slots=True)
class JudgedRoutine:
    route: FoundAs
    schema: str
    """That of the function, operator or type by which it was found."""
    oid: str
    name: str
    effect: Effect | None = None
    code: Code | None = None
    arguments: range = range(0)
    takes_row: bool = False
    hidden: bool = False
    """A built-in has the same signature, and wins a plain call."""


@dataclass(slots=True)
class _Entry:
    """What the catalog had under one word."""

    routines: list[JudgedRoutine] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    """Those of its rows in pg_proc."""
    has_body: bool = False


class Routines:
    def __init__(self, database: Postgres, views: Views) -> None:
        """`views` is brought up to date in the round trips that are made here anyway."""
        self._database, self.views = database, views
        self._known: TtlCache[str | int, _Entry] = TtlCache()
        self.row_functions: set[str | int] = set()
        """The words seen so far that name a function which takes a whole row."""

    def forget(self) -> None:
        self._known.clear()

    def recall(
        self, mentions: Collection[Mention], assumed: dict[str, list[str]]
    ) -> tuple[dict[str | int, list[JudgedRoutine]], list[str | int]]:
        """What `find` can answer from memory, and the words that it would have to look up."""
        found: dict[str | int, list[JudgedRoutine]] = {}
        unknown = []
        for use, word, _ in mentions:
            known = self._known.get(word)
            if known is None:
                unknown.append(word)
                continue
            if known.routines:
                found[word] = known.routines
            if known.has_body or (use is CALL and not known.versions):
                assumed[str(word)] = known.versions
        return found, unknown

    async def find(
        self, mentions: Collection[Mention], syntax: Syntax, assumed: dict[str, list[str]]
    ) -> dict[str | int, list[JudgedRoutine]]:
        """By each mention's word; nothing for a word whose routines are all harmless.

        `assumed` gets the remembered names that a developer may have just created or replaced.
        """
        found, unknown = self.recall(mentions, assumed)
        if missing := {word: _Entry() for word in unknown}:
            await self._fill(missing, syntax)
            for word, entry in missing.items():
                if any(routine.takes_row and 1 in routine.arguments for routine in entry.routines):
                    self.row_functions.add(word)
                if any(routine.effect or routine.code for routine in entry.routines):
                    found[word] = entry.routines
                else:
                    entry.routines = []
                self._known.put(word, entry)
        return found

    async def _fill(self, wanted: dict[str | int, _Entry], syntax: Syntax) -> None:
        names = [word for word in wanted if isinstance(word, str)]
        oids = [word for word in wanted if isinstance(word, int)]
        # How these are folded depends on the server's settings and encoding.
        any_case = syntax.kingbase or not "".join(names).isascii()
        functions, domains, version = await self._database.fetch(
            Query(_matching(_FUNCTIONS, any_case), (names, oids)),
            Query(_matching(_DOMAINS, any_case), (names,)),
            VERSION,
        )
        await self.views.update(version, syntax)
        for row in map(_Found._make, functions):
            entry = wanted[int(row.word) if row.route == "oid" else row.word]
            if not row.uncallable:
                entry.routines.append(_routine(row, syntax))
            if row.route == "function":
                entry.versions.append(row.version)
                entry.has_body |= bool(row.definition) and int(row.oid) >= FIRST_USER_OID
        for word, schema, oid, checks in cast(list[tuple[str, ...]], domains):
            code = Code(tokenize(checks, syntax), syntax)
            wanted[word].routines.append(JudgedRoutine("type", schema, oid, word, code=code))


@cache
def _matching(template: str, any_case: bool) -> str:
    # The cast to `name` cuts a long word short, as the server's lexer does.
    test = r"lower(\1) = lower(CAST(word AS name))" if any_case else r"\1 = CAST(word AS name)"
    return re.sub(r"<same ([\w.]+)>", test, template)


def _routine(row: _Found, syntax: Syntax) -> JudgedRoutine:
    routine = JudgedRoutine(row.route, row.schema or "", row.oid, row.name, hidden=row.hidden is not None)
    routine.arguments = range(int(row.fewest), int(row.most or 2**31) + 1)
    routine.takes_row = row.first_type_kind in ("c", "d", "p")
    built_in = int(row.oid) < FIRST_USER_OID
    if row.support_oids:
        routine.code = Code([], syntax)
        routine.code.mentions = [Mention(Use.OID, int(oid)) for oid in row.support_oids.split()]
    elif built_in or row.language in ("c", "internal"):
        volatile = row.volatility == "v" or bool(row.original_name)
        routine.effect = effect_of(row.original_name or row.name, row.source or "", volatile)
        if routine.effect is UNKNOWN and row.definition:
            routine.effect, routine.code = _read(row, syntax)
    else:
        routine.effect, routine.code = _read(row, syntax)
    return routine


def _read(row: _Found, syntax: Syntax) -> tuple[Effect | None, Code | None]:
    procedural = row.language in PROCEDURAL_LANGUAGES
    if not procedural and row.language != "sql":
        return Effect(f"is written in {row.language}"), None
    try:
        definition, body = tokenize(row.definition or "", syntax), tokenize(row.source or "", syntax)
    except Refusal:
        return UNREADABLE, None
    keys = [token.key for token in definition]
    header = definition[keys.index("(") :] if "(" in keys else definition[1:]
    # A body in the SQL standard's form is stored parsed, and only the definition shows it.
    code = read_body(body or header, syntax, procedural, header)
    readable = "BEGIN" in code.names if procedural else bool(definition)
    return (None if readable and "STANDARD_CONFORMING_STRINGS" not in code.names else UNREADABLE), code
