"""Fits the notes to a database as one caller sees it. What that caller's engine does not list is left out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kingbase_mcp.engines.base import Engine
from kingbase_mcp.engines.cache import TtlCache
from kingbase_mcp.engines.lookup import find_table, read_name, unquote
from kingbase_mcp.errors import Failure, Refusal, SettingsError, Unavailable
from kingbase_mcp.model.result import Budget
from kingbase_mcp.model.schema import ForeignKey, Item, Name, Table
from kingbase_mcp.search.dictionary import dictionary_faults, labels_of
from kingbase_mcp.search.index import Additions
from kingbase_mcp.settings.notes import ColumnNote, Example, NotedJoin, Notes, TableNote, read_notes
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.syntax import Syntax

EVERY_TABLE = Name(None, "*")
MOST_EXAMPLES = 2
PLAN = Budget(rows=1000, characters=100_000)

_NO_NOTES = Notes()


class TableNotes(NamedTuple):
    """All that a description adds to a table."""

    note: TableNote
    joins: list[ForeignKey]
    examples: list[Example]


def notes_of(engine: Engine) -> Notes:
    try:
        return read_notes(path) if (path := engine.settings.notes_file) else _NO_NOTES
    except SettingsError:
        # The reason may name what this caller must not see.
        raise Failure("NOTES_FILE can no longer be read. Its owner can run `check` to see why.") from None


class NoteFinder:
    """Names in the notes match in any letter case, and with or without their schema."""

    def __init__(self, notes: Notes, syntax: Syntax) -> None:
        self._notes: defaultdict[Name, list[TableNote]] = defaultdict(list)
        self._examples: defaultdict[Name, list[Example]] = defaultdict(list)
        for typed, note in notes.tables.items():
            self._notes[_folded(typed)].append(note)
        for example in notes.examples:
            with suppress(Refusal):  # It is not SQL, which `check` reports.
                for name in set(_sources(example.sql, syntax)):
                    self._examples[name].append(example)

    def note(self, table: Item | Table, columns: Collection[str]) -> TableNote | None:
        """With its columns spelled as in `columns`. A note under a more exact name overrides the others."""
        found = [note for key in (EVERY_TABLE, *_keys(table)) for note in self._notes.get(key, ())]
        if not found:
            return None
        fields = {key: value for note in found for key, value in note if value}
        noted = {_folded(name).name: column for note in found for name, column in note.columns.items()}
        fields["columns"] = {name: noted[name.lower()] for name in columns if name.lower() in noted}
        fields["joins"] = tuple(join for note in found for join in note.joins)
        return TableNote.model_construct(**fields)

    def examples(self, table: Item | Table) -> list[Example]:
        return [example for key in _keys(table) for example in self._examples.get(key, ())]


async def additions(engine: Engine, finder: NoteFinder, items: Sequence[Item]) -> dict[Item, Additions]:
    """What the index is to know of each item."""
    if not engine.settings.notes_file:
        return {}
    targets, added = _by_name(items), {}
    for item in targets[EVERY_TABLE]:
        examples = [example for example in finder.examples(item) if await _is_sound(engine, example.sql)]
        if (note := finder.note(item, item.columns)) or examples:
            note = note or TableNote()
            added[item] = Additions(
                note.synonyms,
                note.about,
                {name: _words(column) for name, column in note.columns.items()},
                " ".join(example.question for example in examples),
                [key for join in note.joins if (key := _key_among(join, item, targets))],
            )
    return added


async def notes_on(engine: Engine, table: Table) -> TableNotes:
    notes, columns = notes_of(engine), _readable(table)
    if not columns:
        return TableNotes(TableNote(), [], [])
    finder = NoteFinder(notes, engine.syntax)
    note = finder.note(table, columns) or TableNote()
    joins: list[ForeignKey] = []
    for join in note.joins:
        if _spelled(join.columns, columns) and (target := await _find(engine, join.target, table.schema)):
            joins += filter(None, [_key(join, columns, Name(target.schema, target.name), _readable(target))])
    noted = dict(note.columns)
    if notes.dictionary:
        for name, codes in (await labels_of(engine, notes.dictionary, table, note)).items():
            noted[name] = noted.get(name, ColumnNote()).model_copy(update={"codes": codes})
    note = note.model_copy(update={"columns": noted, "filter": await standing_filter(engine, table, note)})
    return TableNotes(note, joins, await sound_examples(engine, finder.examples(table)))


async def standing_filter(engine: Engine, table: Item | Table, note: TableNote) -> str:
    is_shown = note.filter and await _is_sound(engine, _filtered(engine, table, note.filter))
    return note.filter if is_shown else ""


async def sound_examples(engine: Engine, examples: Iterable[Example]) -> list[Example]:
    sound: list[Example] = []
    for example in examples:
        if len(sound) < MOST_EXAMPLES and await _is_sound(engine, example.sql):
            sound.append(example)
    return sound


async def stale_notes(engine: Engine, items: Sequence[Item]) -> list[str]:
    """A line for each note about something that does not exist, or that the account may not read."""
    notes, targets, faults = notes_of(engine), _by_name(items), []
    for typed, note in notes.tables.items():
        if not (tables := targets.get(_folded(typed))):
            faults.append(f"{typed}: there is no such table")
            continue
        faults += (f"{typed}: {fault}" for fault in _missing_names(note, tables, targets))
        if note.filter and (fault := await _filter_fault(engine, tables, note.filter)):
            faults.append(f"{typed}: filter: {fault}")
    if notes.dictionary:
        faults += await dictionary_faults(engine, notes, notes.dictionary)
    for example in notes.examples:
        if fault := await _fault(engine, example.sql):
            faults.append(f"example {example.question!r}: {fault}")
    return faults


def _missing_names(note: TableNote, tables: list[Item], targets: dict[Name, list[Item]]) -> Iterator[str]:
    columns = {column.lower() for table in tables for column in table.columns}
    yield from (f"there is no column {name}" for name in note.columns if _folded(name).name not in columns)
    for join in note.joins:
        if not any(_key_among(join, table, targets) for table in tables):
            yield f"the join of {', '.join(join.columns)} to {join.target} names no such table or column"


async def _filter_fault(engine: Engine, tables: list[Item], condition: str) -> str | None:
    """A filter for several tables has to fit only one."""
    fault = None
    for table in tables:
        if not (fault := await _fault(engine, _filtered(engine, table, condition))):
            break
    return fault


async def _is_sound(engine: Engine, sql: str) -> bool:
    """SQL in a note may name anything, so it is shown only if the caller could run it."""
    verdicts = _verdicts.setdefault(engine, TtlCache())
    if (verdict := verdicts.get(sql)) is None:
        verdict = verdicts.put(sql, not await _fault(engine, sql))
    return verdict


async def _fault(engine: Engine, sql: str) -> str | None:
    """Why this is not a read that the database can plan. It is never run."""
    try:
        checked = await engine.check_unbound(sql)
        checked.single_read()
        await engine.explain(checked, False, "text", PLAN)
    except Unavailable:
        raise
    except Failure as failure:
        return str(failure)
    return None


async def _find(engine: Engine, typed: str, home: str) -> Table | None:
    for schema in home, None:
        with suppress(Failure):
            return await find_table(engine.catalog, typed, schema)
    return None


def _sources(sql: str, syntax: Syntax) -> Iterator[Name]:
    """The names after FROM and JOIN, in lower case."""
    tokens = tokenize(sql, syntax)
    for at, (before, token) in enumerate(pairwise(tokens), 1):
        if before.key in ("FROM", "JOIN") and token.is_name:
            first, *rest = (unquote(part.text).lower() for part in tokens[at : at + 3])
            yield Name(first, rest[-1]) if rest[:1] == ["."] else Name(None, first)


def _key_among(join: NotedJoin, item: Item, targets: dict[Name, list[Item]]) -> ForeignKey | None:
    rivals = targets.get(_folded(join.target), [])
    target = min(rivals, key=lambda rival: rival.schema != item.schema, default=None)
    return _key(join, item.columns, Name(target.schema, target.name), target.columns) if target else None


def _key(
    join: NotedJoin, columns: Sequence[str], target: Name, target_columns: Sequence[str]
) -> ForeignKey | None:
    own, theirs = _spelled(join.columns, columns), _spelled(join.target_columns, target_columns)
    return ForeignKey(own, target, theirs) if len(own) == len(theirs) == len(join.columns) else None


def _spelled(typed: Sequence[str], columns: Sequence[str]) -> list[str]:
    spellings = {column.lower(): column for column in columns}
    return [spellings[name.lower()] for name in typed if name.lower() in spellings]


def _readable(table: Table) -> list[str]:
    return [column.name for column in table.columns if column.readable]


def _by_name(items: Sequence[Item]) -> dict[Name, list[Item]]:
    found: dict[Name, list[Item]] = {EVERY_TABLE: []}
    for item in (item for item in items if item.arguments is None):
        for key in EVERY_TABLE, *_keys(item):
            found.setdefault(key, []).append(item)
    return found


def _keys(table: Item | Table) -> tuple[Name, Name]:
    return Name(None, table.name.lower()), Name(table.schema.lower(), table.name.lower())


def _folded(typed: str) -> Name:
    return read_name(typed.lower(), None)


def _words(note: ColumnNote) -> str:
    codes = (f"{code}={label}" for code, label in note.codes.items())
    return ", ".join(filter(None, [note.about, *codes, *note.synonyms]))


def _filtered(engine: Engine, table: Item | Table, condition: str) -> str:
    name = ".".join(quote_name(part, engine.syntax) for part in (table.schema, table.name))
    return f"SELECT 1 FROM {name} WHERE ({condition}\n)"


_verdicts: WeakKeyDictionary[Engine, TtlCache[str, bool]] = WeakKeyDictionary()
