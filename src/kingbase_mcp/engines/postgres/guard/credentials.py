"""Masks the credentials in a result, and refuses a statement that would get one past the masking."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kingbase_mcp.engines.postgres.database import Postgres, Query
from kingbase_mcp.engines.postgres.dialect import FIRST_USER_OID
from kingbase_mcp.engines.postgres.guard.code import Code
from kingbase_mcp.engines.postgres.guard.flow import COMPUTED, RETURNED, Flow
from kingbase_mcp.engines.postgres.guard.sources import (
    ALL_SETTINGS,
    MAY_LOOK_LIKE_USERS,
    ONE_SETTING,
    SETTINGS,
    SOURCES,
    Source,
    source_names,
)
from kingbase_mcp.engines.postgres.wire.protocol import Columns, Step
from kingbase_mcp.errors import DatabaseError, Refusal
from kingbase_mcp.model.params import Param
from kingbase_mcp.model.result import Clipped, Result, Row
from kingbase_mcp.sql.commands import is_command
from kingbase_mcp.sql.redaction import MASK, holds_secret, mask_secrets, names_secret
from kingbase_mcp.sql.syntax import words

_STANDARD_VIEWS = words("ROUTINES VIEWS TRIGGERS")
_SENSITIVE_SETTING = r"(?i)conn(?!ections)|link|dsn|ur[il]|command|remote|pass|pwd|secret|key|token|cred|auth"
_BETWEEN_WORDS = r"\\[mys][+*]?|\.\*|\\?[.()]|[%|^$]|:(?=%)|(?<= )(as|by|id|if|in|is|on|or|to)\b"
# These are matched against `Code.shape`.
_ONE_TABLE = r"FROM (\w+ \. )?[\w$]+( (AS )?\w+)?( (WHERE|ORDER|LIMIT) .*)?"
_PLAIN_COLUMNS = rf"SELECT (?P<columns>((\w+ \. )?(\w+|\*) , )*(\w+ \. )?(\w+|\*)) {_ONE_TABLE}|TABLE [\w .]+"
_ONE_CALL = r"SELECT (\* FROM )?(\w+ \. )?\w+ \( (' (, ' )*)?\)( AS \w+)?"
_BY_NAME = r"((AS )?\w+ )?WHERE (\w+ \. )?NAME (= '|IN \( '( , ')* \))(?= (\)|;|ORDER|LIMIT) )"


class Risk(NamedTuple):
    """A use of a source that would get a credential past the masking, if the source held one."""

    source: Source
    name: str
    """What the code calls the source."""
    only_bare: bool
    """It would expose only a password that is known by nothing but its name."""
    setting: str | None = None
    """For `current_setting()`, the one that is read; None if that cannot be told."""
    searched: frozenset[str] = frozenset()
    """If there are any, the use is only a search for these words, which is safe if they are public."""


def sensitive_sources(code: Code, shadowed: frozenset[str], sees_standard_views: bool) -> set[str]:
    """`shadowed` holds the upper-case names of system relations for which a user's table is used."""
    named = code.names & source_names(code.syntax)
    if "INFORMATION_SCHEMA" not in code.names and not sees_standard_views:
        named -= _STANDARD_VIEWS
    if "SHOW" in named and not any(is_command(code.tokens, at) for at in code.places({"SHOW"})):
        named.remove("SHOW")
    # A name with its schema is the system's, even where the same name alone is a user's.
    return named - {name for name in named & shadowed if not any(map(code.qualifier, code.places({name})))}


def picks_rows(code: Code, in_body: bool) -> bool:
    """Users' own rows are often picked by a setting such as app.tenant, which is no reason to mask them."""
    if not in_body and "FROM" not in code.names:
        return False
    return all(name and not re.search(_SENSITIVE_SETTING, name) for name in _settings_read(code, ()))


def risks(
    code: Code,
    named: set[str],
    params: Sequence[Param],
    row_functions: Collection[str],
    in_body: bool,
    is_result: bool,
) -> Iterator[Risk]:
    """`is_result` says that what the code returns goes to the caller as it is."""
    for plain in (*SOURCES, ONE_SETTING):
        source = plain.spelled(code.syntax.kingbase)
        names = named & (source.relations | source.functions)
        if not names or (plain is SETTINGS and _picks_plain_settings(code, names, params)):
            continue
        flow = Flow(code, source, row_functions)
        exposure = flow.exposure()
        searched = _searched_words(code.constant(at, params) for at in flow.patterns)
        if searched is None or (searched and plain is ONE_SETTING):
            exposure = COMPUTED
        elif searched and exposure is not COMPUTED:
            yield Risk(plain, min(names).lower(), only_bare=False, searched=searched)
        only_bare, name = exposure is RETURNED and is_result, min(names).lower()
        if plain is ONE_SETTING and exposure:
            for setting in _settings_read(code, params):
                if setting is None and _reads_listed_settings(code):
                    yield Risk(SETTINGS, name, only_bare)
                elif setting is None and in_body:
                    yield from (Risk(each, name, only_bare=False) for each in ALL_SETTINGS)
                elif setting is None or _may_hold_credential(setting):
                    yield Risk(plain, name, only_bare, setting)
        elif exposure and not (only_bare and (not source.key or _returns_key(code, source.key))):
            yield Risk(plain, name, only_bare)
    if "SHOW" in named and not is_result:
        yield Risk(ONE_SETTING, "SHOW", only_bare=False)


def _searched_words(patterns: Iterable[str | None]) -> frozenset[str] | None:
    """None if a pattern has more than whole words and wildcards, so that it could test single characters."""
    found: set[str] = set()
    for pattern in patterns:
        if pattern is None:
            return None
        found.update(re.sub(_BETWEEN_WORDS, " ", pattern.lower().replace("\\_", "_")).split())
    return frozenset(found) if all(re.fullmatch(r"\w{3,63}|[^\0-\x7f]{2}", word) for word in found) else None


def is_one_call(code: Code) -> bool:
    return bool(re.fullmatch(_ONE_CALL, code.shape(0, 50))) and len(code.tokens) < 50


def returns_source(code: Code, named: set[str]) -> bool:
    sources = (source.spelled(code.syntax.kingbase) for source in (*SOURCES, ONE_SETTING))
    return any(
        Flow(code, each, ()).exposure() for each in sources if named & (each.relations | each.functions)
    )


def _may_hold_credential(setting: str) -> bool:
    """An application's own setting, which has a dot in its name, may hold anything."""
    return "." in setting or bool(re.search(_SENSITIVE_SETTING, setting))


def _settings_read(code: Code, params: Sequence[Param]) -> Iterator[str | None]:
    for at in code.places({"CURRENT_SETTING"}):
        is_constant = re.match(r"\( ' (:: TEXT )?[,)]", code.shape(at + 1, at + 6))
        yield code.constant(at + 2, params) if is_constant else None


def _reads_listed_settings(code: Code) -> bool:
    """As in `SELECT current_setting(name) FROM pg_settings`."""
    shape = code.shape(0, len(code.tokens))
    by_name = shape.count("CURRENT_SETTING") == len(
        re.findall(r"CURRENT_SETTING \( (\w+ \. )?NAME \)", shape)
    )
    is_alone = shape.count("SELECT") == shape.count("FROM") - shape.count("DISTINCT FROM") == 1
    return by_name and is_alone and bool(re.search(rf"(?=FROM (\w+ \. )?PG_SETTINGS\b){_ONE_TABLE}$", shape))


def _picks_plain_settings(code: Code, names: set[str], params: Sequence[Param]) -> bool:
    """As in `FROM pg_settings WHERE name = 'work_mem'`."""
    for at in code.places(names):
        found = re.match(_BY_NAME, code.shape(at + 1, at + 200) + " ; ")
        if not found or code.key_before(at) != "FROM":
            return False
        # With a qualifier other than the table's own, `name` could be that of an outer query.
        shape = found[0].split()
        if "." in shape and shape[shape.index(".") - 1] != shape[shape.index("WHERE") - 1]:
            return False
        settings = [code.constant(at + 1 + step, params) for step, key in enumerate(shape) if key == "'"]
        if any(setting is None or _may_hold_credential(setting) for setting in settings):
            return False
    return True


def _returns_key(code: Code, key: str) -> bool:
    """Masking recognises a bare password only in its own column beside its name, not in a cast's error."""
    found = code.names.isdisjoint(("UNION", "::")) and re.fullmatch(
        _PLAIN_COLUMNS, code.shape(0, len(code.tokens))
    )
    return bool(found and not {key, "*"}.isdisjoint((found["columns"] or "*").split()))


# Every text that masking would change has one of these, so only a few rows need to be fetched.
_SIGNS = "passw|pwd|passphrase|secret|(access|api)_?key|://|identified|md5|sm3|scram"
_CANDIDATES = "SELECT n, t FROM (<texts>) AS texts(n, t) WHERE length(t) > 0 AND concat(n, ' ', t) ~* $1"
_SCHEMAS = """
SELECT quote_ident(n.nspname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname) = $1 AND c.relkind = 'v'
"""
_PRIVATE_WORDS = """
SELECT word FROM unnest(CAST($2 AS _text)) AS wanted(word)
WHERE CASE WHEN CAST(word AS name) IN (SELECT lower(relname) FROM pg_class UNION ALL SELECT lower(attname)
    FROM pg_attribute UNION ALL SELECT lower(proname) FROM pg_proc UNION ALL SELECT lower(nspname)
    FROM pg_namespace
    {needs pg_get_keywords(): UNION ALL SELECT k.word FROM pg_get_keywords() k |}) THEN false
  ELSE NOT EXISTS (SELECT 1 FROM (<texts>) AS texts(n, t) WHERE CAST($3 AS bool)
    AND concat(n, ' ', t) !~* $1 AND t ~* concat('[[:<:]]', wanted.word, '[[:>:]]')) END
"""
_COMMON_WORDS = words("autovacuum idle raise exception perform loop insert update delete select")
# The statement itself fails so too: the account may not read the source, or the server lacks it.
_UNREADABLE = ("42501", "42P01", "55000")


class Credentials:
    def __init__(self, database: Postgres) -> None:
        self._database = database

    async def questions(self, risks: Iterable[Risk], ask_settings: bool) -> list[Step]:
        """Refuses if a risk is real. Otherwise, steps that refuse if it has become so when they are run.

        Ordinary reads pick rows by a setting, so for those the steps alone may do.
        """
        steps = []
        for risk in dict.fromkeys(risks):
            if risk.source is ONE_SETTING and risk.setting is None:
                raise Refusal(
                    f"This use of {risk.name} could get a password past the masking. "
                    "Write current_setting('name') with the name as a literal."
                )
            if risk.setting and risk.only_bare and not names_secret(risk.setting):
                continue
            for texts in await self._texts(risk):
                steps += await self._question(
                    risk, texts, ask_now=ask_settings or "." not in (risk.setting or "")
                )
        return steps

    async def _texts(self, risk: Risk) -> list[str]:
        texts = risk.source.texts
        if "<schema>" not in texts:
            return [texts]
        [schemas] = await self._database.fetch(Query(_SCHEMAS, [risk.name]))
        return [texts.replace("<schema>", str(schema)) for (schema,) in schemas]

    async def _question(self, risk: Risk, texts: str, ask_now: bool) -> list[Step]:
        query = Query(
            _CANDIDATES.replace("<texts>", texts), [_SIGNS, risk.setting] if risk.setting else [_SIGNS]
        )
        try:
            [rows] = await self._database.fetch(query) if ask_now else [[]]
        except DatabaseError as error:
            if error.sqlstate in _UNREADABLE:
                return []
            raise
        if risk.searched and (not _has_credential(risk, rows) or await self._are_public(risk, texts, rows)):
            return []
        _refuse_credential(risk, (), rows)
        sql = (await self._database.dialect()).sql(query.sql)
        return [Step(sql, query.params, own=True, sink=partial(_refuse_credential, risk))]

    async def _are_public(self, risk: Risk, texts: str, rows: Sequence[Row]) -> bool:
        """The answer must not depend on any credential, or a refusal would confirm a guess.

        A caller could put its guesses into a source of running SQL, so that one's own words do not count.
        """
        trusts_texts = not risk.source.holds_callers_sql
        shown = (
            mask_secrets(text or "") for name, text in rows if trusts_texts and not names_secret(name or "")
        )
        wanted = risk.searched - _COMMON_WORDS - set(re.findall(r"\w+", " ".join(shown).lower()))
        query = Query(_PRIVATE_WORDS.replace("<texts>", texts), [_SIGNS, sorted(wanted), trusts_texts])
        return not wanted or await self._database.fetch(query) == [[]]


def _has_credential(risk: Risk, rows: Sequence[Row]) -> bool:
    return any(
        names_secret(name or "") or (not risk.only_bare and holds_secret(text or "")) for name, text in rows
    )


def _refuse_credential(risk: Risk, _columns: Sequence[str], rows: Sequence[Row]) -> None:
    if _has_credential(risk, rows):
        raise Refusal(
            f"{risk.setting or risk.name} holds a credential, and this statement could get it past "
            f"the masking. {_advice(risk)}"
        )


def _advice(risk: Risk) -> str:
    if risk.setting:
        return "Read it with SHOW."
    if risk.searched:
        return "Search for whole names or keywords, or select the text as it is."
    if risk.source.key:
        return f"Select the value as it is, beside {risk.source.key.lower()}."
    return (
        "Select the text as it is or as left(text, n), and search it only for whole words: LIKE '%orders%'."
    )


USERS_VIEW = "view"
"""Among the sources, it says that one of them is read through a view."""

_VALUE_COLUMNS = words("setting boot_val reset_val option_value value display_value default_value")


def mask_result(result: Result, sources: set[str]) -> None:
    """A column that comes straight from a user's table stays exact, whatever it is joined to."""
    exact = set()
    if isinstance(result.columns, Columns) and sources.isdisjoint({USERS_VIEW, *MAY_LOOK_LIKE_USERS}):
        exact = {at for at, table in enumerate(result.columns.tables) if table >= FIRST_USER_OID}
    secret_columns = {at for at, name in enumerate(result.columns) if _is_secret_setting(name)}
    value_columns = {at for at, name in enumerate(result.columns) if name.lower() in _VALUE_COLUMNS}
    for index, row in enumerate(result.rows):
        is_about_secret = value_columns and any(cell and names_secret(cell) for cell in row)
        hidden = secret_columns | value_columns if is_about_secret else secret_columns
        result.rows[index] = tuple(
            cell if not cell or at in exact else MASK if at in hidden else _masked(cell)
            for at, cell in enumerate(row)
        )


def _masked(cell: str) -> str:
    masked = mask_secrets(cell)
    # A trigger's arguments are stored as bytes.
    binary = re.match(r"(?i)\\x((?:[0-9a-f]{2})++)", cell)
    if binary and holds_secret(bytes.fromhex(binary[1]).decode("latin-1")):
        masked = MASK
    return Clipped(masked, cell.size) if isinstance(cell, Clipped) else masked


def _is_secret_setting(column: str) -> bool:
    """SHOW names its column after the setting. A user's column called `secret` is left alone."""
    return ("." in column or column.endswith("_command")) and names_secret(column)
