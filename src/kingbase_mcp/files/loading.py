"""An import: a file's rows, converted and checked, as one write."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from kingbase_mcp.engines.base import Checked, Engine, FileRows
from kingbase_mcp.engines.lookup import UnknownName, find_table, split_names, unquote
from kingbase_mcp.errors import Failure
from kingbase_mcp.files.batches import Body, Options, Problems
from kingbase_mcp.files.constraints import Constraints, unique_keys
from kingbase_mcp.files.fields import Field
from kingbase_mcp.files.headers import Headers
from kingbase_mcp.files.notation import Convention
from kingbase_mcp.files.proposal import propose_table
from kingbase_mcp.files.reading import Cells, CountNames, Source, open_source
from kingbase_mcp.files.rows import Rows
from kingbase_mcp.model.result import count_of
from kingbase_mcp.render.table import short_line, table_lines
from kingbase_mcp.sql.syntax import SQLITE

_FILLING_TRIGGER = re.compile(r"\b(BEFORE|INSTEAD OF) (\w+ OR )*INSERT\b", re.IGNORECASE)


class Import:
    """Call `read`, and then `checked`."""

    def __init__(self, engine: Engine, path: Path, sheet: str | None, options: Options) -> None:
        self._engine, self._path, self._sheet, self._options = engine, path, sheet, options
        self._notes: list[str] = []
        self._is_stopped = False

    async def read(self, name: str, schema: str | None, key: str | None) -> None:
        try:
            self._table = table = await find_table(self._engine.catalog, name, schema)
        except UnknownName as unknown:
            proposal = await asyncio.to_thread(self._proposal, name, schema)
            raise Failure(
                f"{unknown}\nTo make it, run this with kb_execute_ddl first:\n\n{proposal}"
            ) from None
        bases, syntax = {each.name: each.base_type for each in table.domains}, self._engine.syntax
        fields = [Field(each, bases.get(each.type, each.type), syntax) for each in table.columns]
        self._headers = Headers(fields, self._options)
        self._key = self._key_of(key) if key else []
        # Such a trigger may fill in or correct what a constraint would refuse.
        self.can_foresee = syntax is SQLITE or not any(
            _FILLING_TRIGGER.search(t.definition) for t in table.triggers
        )
        try:
            self._rows = await asyncio.to_thread(self._convert)
        finally:
            self._is_stopped = True
        self.constraints = Constraints(self._engine, self._rows, self._key)

    async def checked(self) -> Checked:
        rows, key, new = self._rows, self._key, []
        if key:
            await self.constraints.require_distinct([field.name for field in key])
            new = await self.constraints.new_lines()
        lacking = [f.name for f in self._headers.fields if f.is_required and f not in rows.fields]
        if lacking and self.can_foresee and (new or not key):
            which = f"Line {new[0][0]} has a new key, and a new row" if new else "The table"
            raise Failure(f"Nothing was loaded. {which} needs {', '.join(lacking)}, which the file lacks.")
        checked = await self._engine.check(*(rows.update(key) if key and not new else rows.insert(key)))
        checked.file_rows = FileRows(rows.count, self._summary())
        return checked

    def _open(self, count_names: CountNames) -> Source:
        return open_source(self._path, self._sheet, self._options.encoding, self._options.hidden, count_names)

    def _proposal(self, name: str, schema: str | None) -> str:
        source = self._open(lambda cells: 0)
        return propose_table(Body(source, lambda cells: 0, self._options), name, schema, self._engine.syntax)

    def _key_of(self, typed: str) -> list[Field]:
        key, keys = (
            [self._headers.find(unquote(name)) for name in split_names(typed)],
            unique_keys(self._table),
        )
        if {field.name if field else "" for field in key} not in [set(each) for each in keys]:
            known = " or ".join(",".join(each) for each in keys) or "a unique key, and the table has none"
            raise Failure(f"key should be {known}.")
        return list(filter(None, key))

    def _convert(self) -> Rows:
        source = self._open(self._headers.count)
        marks, fields = Convention(self._options.decimal), self._headers.fields
        for field in fields:
            field.marks, field.order = marks, Convention(self._options.dates)
            field.has_commas, field.keeps_spaces = source.has_commas, bool(self._options.spaces)
        rows, problems = self._one_reading(source)
        if [each for each in (marks, *(field.order for field in fields)) if each.settle()]:
            rows, problems = self._one_reading(source)
        problems.require_none()
        if not rows.count:
            raise Failure("The file has a header, and no rows.")
        return rows

    def _one_reading(self, source: Source) -> tuple[Rows, Problems]:
        body = Body(source, self._headers.count, self._options)
        matched, problems = self._headers.match(body), body.problems
        rows = Rows(self._table, list(matched.values()), self._engine.syntax)
        if self._key and not set(self._key) < set(rows.fields):
            raise Failure("To update by key, the file needs the key's columns and at least one more.")
        # A column that is wholly empty is left to its default. Until that is known, its gaps are kept apart.
        gaps = {
            f: Problems() for f in rows.fields if f.column.not_null and not (f.is_required or f in self._key)
        }
        for lines, columns in body.batches():
            if self._is_stopped:
                raise Failure("Stopped.")
            for at, name in enumerate(body.header):
                for line, cell in () if name else zip(lines, columns[at], strict=True):
                    if cell and cell.strip():
                        problems.add(line, f"column {at + 1}", "has a value, and no header")
            rows.add(lines, [self._cells(f, lines, columns[at], problems, gaps) for at, f in matched.items()])
        for field, found in gaps.items():
            if found.count == rows.count and len(rows.fields) > len(self._key) + 1:
                rows.fields.remove(field)
            elif self.can_foresee:
                problems.extend(found)
        self._notes = [f"{self._path.name}: {source.form}, {count_of(rows.count)}."]
        if body.above:
            self._notes.append(f"The header is on line {body.header_line}. What is above it is left out.")
        names = {at: field.name for at, field in matched.items() if field in rows.fields}
        pairs = [
            name if name == body.header[at] else f"{body.header[at]} → {name}" for at, name in names.items()
        ]
        self._notes.append(f"Columns: {', '.join(pairs)}.")
        if unused := [name for at, name in enumerate(body.header) if name and at not in names]:
            self._notes.append(f"Left out: {', '.join(unused)}.")
        return rows, problems

    def _cells(
        self,
        field: Field,
        lines: Sequence[int],
        cells: Cells,
        problems: Problems,
        gaps: dict[Field, Problems],
    ) -> Cells:
        bad = set()

        def report(at: int, problem: str) -> None:
            bad.add(at)
            problems.add(lines[at], field.name, problem)

        values = field.convert(cells, report)
        needs_value = field in self._key or field in gaps or (field.is_required and self.can_foresee)
        if needs_value and None in values:
            for at, value in enumerate(values):
                if value is None and at not in bad:
                    gaps.get(field, problems).add(lines[at], field.name, "is empty, and needs a value")
        return values

    def _summary(self) -> list[str]:
        rows, notes = self._rows, [short_line(note, 2000) for note in self._notes]
        names = [field.name for field in rows.fields]
        if trimmed := ", ".join(field.name for field in rows.fields if field.was_trimmed):
            notes.append(f"Spaces around values are removed in {trimmed}. The option spaces=keep keeps them.")
        if zoneless := ", ".join(field.name for field in rows.fields if field.lacks_zone):
            notes.append(f"Times with no offset are taken in the session's time zone, in {zoneless}.")
        numbered = (
            f.name for f in rows.fields if f.column.identity or "nextval(" in (f.column.default or "")
        )
        if self._engine.syntax is not SQLITE and not self._key and (name := next(numbered, None)):
            notes.append(f"The file gives {name}, so its sequence will not advance.")
        sample = [[(cell := row[name]) and short_line(cell, 60) for name in names] for row in rows.sample]
        head, *lines = table_lines([names, *sample])
        return [*notes, *(f"|{line}|" for line in (head, "|".join("-" * len(names)), *lines))]
