"""From names as a caller typed them to names as the catalog spells them."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from heapq import nlargest

from kingbase_mcp.engines.base import Catalog
from kingbase_mcp.errors import DatabaseError, Failure
from kingbase_mcp.model.schema import Name, Table
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import POSTGRES

_PART = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|\[[^\]]+\]|[^."`,\s](?:[^."`,]*[^."`,\s])?'
_NAME = re.compile(rf"\s*(?:({_PART})\s*\.\s*)?({_PART})\s*")
_ITEM = re.compile(r'(?:"[^"]*"|`[^`]*`|\([^()]*\)|[^,])+')
_WORD = re.compile(r'"(?:[^"]|"")+"|\w+')
MOST_CANDIDATES = 10


class UnknownName(Failure):
    """Nothing has that name. One that is ambiguous is a plain Failure."""


def unquote(typed: str) -> str:
    if len(typed) > 2 and typed[0] + typed[-1] in ('""', "``", "[]"):
        return typed[1:-1].replace(typed[-1] * 2, typed[-1])
    return typed


def split_names(typed: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in _ITEM.findall(typed) if item.strip())) or [typed]


def read_name(typed: str, schema: str | None) -> Name:
    """What `typed` means if it is spelled exactly."""
    if match := _NAME.fullmatch(typed):
        return Name(unquote(match[1]) if match[1] else schema, unquote(match[2]))
    return Name(schema, typed)


def nearest(wanted: str, names: Iterable[str]) -> list[str]:
    wanted = wanted.lower()[:100]
    spellings = {name.lower(): name for name in names}
    # Close matching is slow, so it sees only the names that share the most pairs of letters.
    pairs = {wanted[at : at + 2] for at in range(len(wanted))}
    likely = nlargest(200, spellings, key=lambda name: sum(map(name.__contains__, pairs)) - len(name) / 20)
    close = get_close_matches(wanted, likely, 4) + [name for name in likely if wanted in name]
    return [spellings[name] for name in dict.fromkeys(close)][:4]


def choose_schema(typed: str, schemas: Sequence[str]) -> str:
    for spelling in typed, unquote(typed):
        if spelling in schemas:
            return spelling
    alike = [schema for schema in schemas if schema.lower() == unquote(typed.strip()).lower()]
    if len(alike) == 1:
        return alike[0]
    close = alike or nearest(typed, schemas)
    advice = f"Did you mean {', '.join(close)}?" if close else "kb_list_schemas shows them."
    raise UnknownName(f"There is no schema {typed[:200]!r} that this account may use. {advice}")


async def identify(catalog: Catalog, typed: str, schema: str | None) -> Name:
    """The one relation that `typed` can mean in any letter case, on the search path or else off it."""
    names = await catalog.table_names()
    read = read_name(typed, schema)
    for wanted in Name(schema, typed), read:
        found = [name for name in names if name.name.lower() == wanted.name.lower()]
        if wanted.schema:
            found = [name for name in found if (name.schema or "").lower() == wanted.schema.lower()]
            found = [name for name in found if name.schema == wanted.schema] or found
        else:
            path = await catalog.search_path()
            first = next((entry for entry in path if any(name.schema == entry for name in found)), None)
            found = [name for name in found if name.schema == first] or found
        found = [name for name in found if name.name == wanted.name] or found
        if len(found) == 1:
            return found[0]
        if found:
            raise Failure(f"{typed!r} is ambiguous. Name one of: {_listed(found)}.")
    if read.schema:
        await catalog.exact_schema(read.schema)
    raise UnknownName(f"There is no table {typed[:200]!r}. {_nearest_tables(read.name, names)}")


async def guess_tables(catalog: Catalog, typed: Sequence[str], schema: str | None) -> list[Table | None]:
    """In one round trip, each name that is spelled exactly or as SQL would fold it."""
    names = [read_name(name, schema) for name in typed]
    folded = [name._replace(name=name.name.lower()) for name in names]
    guesses = list(dict.fromkeys(names + folded))
    found = dict(zip(guesses, await catalog.describe(guesses), strict=True))
    return [found[name] or found[other] for name, other in zip(names, folded, strict=True)]


async def find_table(catalog: Catalog, typed: str, schema: str | None) -> Table:
    (table,) = await guess_tables(catalog, [typed], schema)
    return table or await search_for_table(catalog, typed, schema)


async def search_for_table(catalog: Catalog, typed: str, schema: str | None) -> Table:
    """For a name that `guess_tables` did not find."""
    (table,) = await catalog.describe([await identify(catalog, typed, schema)])
    if not table:
        raise UnknownName(f"The table {typed!r} has just been dropped.")
    return table


async def suggest_names(catalog: Catalog, error: DatabaseError) -> str:
    """The real names nearest to the table or column that the database did not find."""
    # The last is IvorySQL's code for an unknown column.
    if error.sqlstate not in ("42P01", "42703", "42602") or not (missing := _missing_name(error)):
        return ""
    names = await catalog.table_names()
    if error.sqlstate == "42P01":
        return _nearest_tables(missing, names)
    words = {unquote(word).lower() for word in _WORD.findall(error.sql)}
    named = [name for name in names if name.name.lower() in words][:MOST_CANDIDATES]
    columns = {c.name: f"{t.name}.{c.name}" for t in await catalog.describe(named) if t for c in t.columns}
    close = [columns[column] for column in nearest(missing, columns)]
    return f"Nearest columns: {', '.join(close)}." if close else "kb_describe_table shows the columns."


def _missing_name(error: DatabaseError) -> str:
    if error.position is not None and (
        at_fault := re.match(r'(?:"[^"]+"|[\w.$])+', error.sql[error.position :])
    ):
        return unquote(at_fault[0].rpartition(".")[2])
    quoted = re.search(r'"([^"]+)"|: (.+)$', error.message)
    return (quoted[1] or quoted[2]).rpartition(".")[2] if quoted else ""


def _nearest_tables(wanted: str, names: Sequence[Name]) -> str:
    close = [name for near in nearest(wanted, (n.name for n in names)) for name in names if name.name == near]
    return f"Nearest tables: {_listed(close)}." if close else "kb_search and kb_list_tables find tables."


def _listed(names: Sequence[Name]) -> str:
    shown = (".".join(show_name(str(part), POSTGRES) for part in name) for name in names[:MOST_CANDIDATES])
    return ", ".join(shown) + (
        f" and {len(names) - MOST_CANDIDATES} more" if len(names) > MOST_CANDIDATES else ""
    )
