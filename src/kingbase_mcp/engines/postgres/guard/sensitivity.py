"""Tells whether code reads something in which a credential may turn up, and whether masking would see it."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kingbase_mcp.engines.checked import Param
from kingbase_mcp.engines.postgres.guard.code import Code
from kingbase_mcp.engines.postgres.guard.flow import RETURNED, Flow
from kingbase_mcp.engines.postgres.guard.sources import (
    ALL_SETTINGS,
    ONE_SETTING,
    SETTINGS,
    SOURCES,
    Source,
    source_names,
)
from kingbase_mcp.sql.keywords import words
from kingbase_mcp.sql.levels import is_command

_STANDARD_VIEWS = words("ROUTINES VIEWS TRIGGERS")
_DELICATE_SETTING = r"(?i)conn(?!ections)|link|dsn|ur[il]|command|remote|pass|pwd|secret|key|token|cred|auth"
# These are matched against `Code.shape`.
_ONE_TABLE = r"FROM (\w+ \. )?\w+( (AS )?\w+)?( (WHERE|ORDER|LIMIT) .*)?"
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


def sensitive_sources(code: Code, shadowed: frozenset[str], sees_standard_views: bool) -> set[str]:
    """`shadowed` holds the upper-case names of system relations for which a user's table is used."""
    named = code.names & source_names(code.syntax.kingbase)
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
    return all(name and not re.search(_DELICATE_SETTING, name) for name in _settings_read(code, ()))


def risks(
    code: Code,
    named: set[str],
    params: Sequence[Param],
    row_functions: Collection[str | int],
    in_body: bool,
    is_result: bool,
) -> Iterator[Risk]:
    """`is_result` says that what the code returns goes to the caller as it is."""
    for plain in (*SOURCES, ONE_SETTING):
        source = plain.spelled(code.syntax.kingbase)
        names = named & (source.relations | source.functions)
        if not names or (plain is SETTINGS and _picks_plain_settings(code, names, params)):
            continue
        exposure = Flow(code, source, row_functions).exposure()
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


def is_one_call(code: Code) -> bool:
    return bool(re.fullmatch(_ONE_CALL, code.shape(0, 50))) and len(code.tokens) < 50


def returns_source(code: Code, named: set[str]) -> bool:
    sources = (source.spelled(code.syntax.kingbase) for source in (*SOURCES, ONE_SETTING))
    return any(
        Flow(code, each, ()).exposure() for each in sources if named & (each.relations | each.functions)
    )


def _may_hold_credential(setting: str) -> bool:
    """An application's own setting, which has a dot in its name, may hold anything."""
    return "." in setting or bool(re.search(_DELICATE_SETTING, setting))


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
    """Masking knows a bare password only in its own column, beside its name, and not in a cast's error."""
    found = code.names.isdisjoint(("UNION", "::")) and re.fullmatch(
        _PLAIN_COLUMNS, code.shape(0, len(code.tokens))
    )
    return bool(found and not {key, "*"}.isdisjoint((found["columns"] or "*").split()))
