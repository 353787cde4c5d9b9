"""A CSV, TSV, JSON Lines or Excel file as numbered lines of text cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from kingbase_mcp.errors import Failure, Refusal
from kingbase_mcp.files.decoding import decode
from kingbase_mcp.model.params import json_text, read_json
from kingbase_mcp.render.files import FORMULA

LARGEST_FILE_MB = 128
MOST_LINES = 2_000_000
MOST_COLUMNS = 2000
HEADER_WITHIN = 50
"""Lines that are searched for the header."""
SAMPLE_BYTES = 2**17
DELIMITERS = ",;\t|"
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_QUOTED = "\ud800"
"""Marks empty or padded text as quoted on its way through `csv`, which does not tell. No file can hold it."""

Cells = Sequence[str | None]
Line = tuple[int, Cells]
CountNames = Callable[[Cells], int]
"""How many of these cells name a column of the table."""


class Exact(str):
    """Written by a program, so that its notation is no local one, and its spaces are meant."""

    __slots__ = ()


class Unreadable(str):
    """In a cell's place: why it has no value."""

    __slots__ = ()


class Source(NamedTuple):
    form: str
    """For a person: `CSV in gb18030, with semicolons`."""
    lines: Callable[[], Iterator[Line]]
    has_commas: bool = False
    """Commas part the cells only where the point is the decimal mark."""
    is_ragged: bool = False
    """A line may leave out its last cells."""


def open_source(
    path: Path, sheet: str | None, encoding: str | None, hidden: str | None, count_names: CountNames
) -> Source:
    if path.stat().st_size > LARGEST_FILE_MB * 2**20:
        raise Refusal(f"An import reads at most {LARGEST_FILE_MB} MB. Split the file.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        from kingbase_mcp.files.reading_workbook import open_workbook

        return open_workbook(path, sheet, hidden)
    if suffix not in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson"):
        raise Refusal("An import reads .csv, .tsv, .txt, .xlsx and .jsonl. Save the file as one of those.")
    text, encoding = decode(path.read_bytes(), encoding)
    if max(map(text.count, "\r\n")) > MOST_LINES + 1:
        raise Refusal(f"An import reads at most {MOST_LINES:,} lines below its header. Split the file.")
    if suffix in (".jsonl", ".ndjson"):
        return Source(f"JSON Lines in {encoding}", lambda: _json_lines(text))
    return _delimited(text, encoding, count_names)


def is_blank(cells: Cells) -> bool:
    return not any(cell is not None and (isinstance(cell, Exact) or not cell.isspace()) for cell in cells)


def _split(text: str) -> Iterator[str]:
    """Lines with their ends, a piece of the text at a time."""

    def pieces() -> Iterator[StringIO]:
        start = 0
        while start < len(text):
            end = text.find("\n", start + SAMPLE_BYTES) + 1 or len(text)
            yield StringIO(text[start:end], newline="")
            start = end

    return chain.from_iterable(pieces())


def _delimited(text: str, encoding: str, count_names: CountNames) -> Source:
    csv.field_size_limit(LARGEST_FILE_MB * 2**20)

    def top(delimiter: str) -> list[list[str]]:
        return list(islice(csv.reader(_split(text[:SAMPLE_BYTES]), delimiter=delimiter), HEADER_WITHIN))

    def fitness(delimiter: str) -> tuple[int, int, int]:
        rows = top(delimiter)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, times = widths.most_common(1)[0] if widths else (0, 0)
        names = max(map(count_names, rows), default=0)
        return (names, 0, 0) if names else (0, times, width)

    delimiter = max(DELIMITERS, key=fitness)
    header = max(top(delimiter), key=lambda row: (count_names(row), len(row)), default=[])
    is_padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    # Where a program quotes every cell, quotes say nothing about a value.
    first = header[0] if header else ""
    quotes_all = first.isidentifier() and re.search(f'(?<![^\r\n])"{first}"(?!")', text[:SAMPLE_BYTES])
    if not quotes_all and any(mark in text for mark in ('""', '" ', ' "')):
        text = re.sub(rf'"(?<![^{re.escape(delimiter)}\r\n]")(?:[^"]++|"")*+"', _marked, text)
    needs_care = _QUOTED in text or '="' in text or "'" in text

    def lines() -> Iterator[Line]:
        reader = csv.reader(_split(text), delimiter=delimiter, strict=True, skipinitialspace=is_padded)
        number = 1
        try:
            for cells in reader:
                if needs_care:
                    yield number, list(map(_value, cells))
                else:
                    yield number, [cell or None for cell in cells] if "" in cells else cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise Failure(f"Line {number} has a quote that is not closed or not doubled: {error}.") from None

    named = {";": ", with semicolons", "\t": ", with tabs", "|": ", with bars"}.get(delimiter, "")
    return Source(f"CSV in {encoding}{named}", lines, has_commas=delimiter == ",")


def _marked(field: re.Match[str]) -> str:
    inside = field[0][1:-1]
    return field[0] if inside and inside == inside.strip(" ") else f'"{_QUOTED}{inside}"'


def _value(cell: str) -> str | None:
    if cell.startswith(_QUOTED):
        return Exact(_value(cell[1:]) or "")
    if cell.startswith("'") and FORMULA.match(cell):
        return Exact(cell[1:]) if cell[1] == " " else cell[1:]
    if cell.startswith('="') and cell.endswith('"'):  # How programs keep Excel from reading a number.
        return cell[2:-1]
    return cell or None


def _json_lines(text: str) -> Iterator[Line]:
    """The header is line 0. It has the keys of all the objects."""

    def objects() -> Iterator[tuple[int, dict[str, object]]]:
        for number, line in enumerate(_split(text), 1):
            try:
                found = read_json(line) if line.strip() else {}
            except (ValueError, RecursionError):
                found = None
            if not isinstance(found, dict):
                raise Failure(f"Line {number} is not a JSON object.")
            yield number, found

    def cell(value: object) -> str | None:
        if value is None:
            return None
        text = value if isinstance(value, str) else json_text(value)
        return Unreadable("is not valid text") if NOT_TEXT.search(text) else Exact(text)

    keys: dict[str, object] = {}
    for _, each in objects():
        keys |= each
        if len(keys) > MOST_COLUMNS:
            raise Refusal(f"An import reads at most {MOST_COLUMNS:,} columns.")
    yield 0, list(keys)
    for number, each in objects():
        yield number, [cell(each.get(key)) for key in keys]
