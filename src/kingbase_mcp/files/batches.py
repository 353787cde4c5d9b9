"""A file's header, and the lines below it in batches."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from typing import Self

from kingbase_mcp.errors import Failure
from kingbase_mcp.files.notation import tidy
from kingbase_mcp.files.reading import HEADER_WITHIN, Cells, CountNames, Exact, Line, Source, is_blank

BATCH_ROWS = 5000
FOOTER_LINES = 5
"""A total is looked for among so many last lines, since notes may follow it."""
MOST_PROBLEMS = 20
CHOICES = {
    "dates": {"dmy": "dmy", "mdy": "mdy"},
    "decimal": {"point": ".", "comma": ","},
    "spaces": {"keep": "keep"},
    "short": {"fill": "fill"},
    "hidden": {"load": "load", "skip": "skip"},
}
OPTIONS = (
    "dates=dmy|mdy, decimal=point|comma, spaces=keep, encoding=NAME, null=TEXT, last=LINE, "
    "short=fill, hidden=load|skip, column HEADER=COLUMN"
)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|[合总小共] ?计):?")


@dataclass
class Options:
    """What settles an ambiguity."""

    dates: str | None = None
    decimal: str | None = None
    spaces: str | None = None
    short: str | None = None
    hidden: str | None = None
    encoding: str | None = None
    null: str | None = None
    last: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """By header. An empty name leaves that column out."""

    @classmethod
    def parse(cls, given: Sequence[str]) -> Self:
        options, columns = cls(), {}
        for option in given:
            name, has_value, value = map(str.strip, option.rpartition("="))
            if name.startswith("column "):
                columns[plain_name(name.removeprefix("column "))] = value
            elif value.lower() in CHOICES.get(name, ()):
                setattr(options, name, CHOICES[name][value.lower()])
            elif name in ("encoding", "null") and has_value:
                setattr(options, name, value)
            elif name == "last" and re.fullmatch("[0-9]{1,9}", value):
                options.last = int(value)
            else:
                raise Failure(f"There is no option {option[:100]!r}. There are: {OPTIONS}.")
        options.columns = columns
        return options


class Problems:
    """What is wrong with a file's cells. Only the first few are kept."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[tuple[int, str]] = []

    def add(self, line: int, place: str, problem: str) -> None:
        self.count += 1
        if len(self._first) < MOST_PROBLEMS or line < self._first[-1][0]:
            found = line, f"line {line}{place and ', '}{place}: {problem}"
            self._first = sorted([*self._first, found])[:MOST_PROBLEMS]

    def extend(self, other: "Problems") -> None:
        self.count += other.count
        self._first = sorted(self._first + other._first)[:MOST_PROBLEMS]

    def require_none(self) -> None:
        if self.count:
            more = ["There are more."] * (self.count > len(self._first))
            raise Failure("\n".join(["Nothing was loaded.", *(text for _, text in self._first), *more]))


class Body:
    """One reading of a file."""

    def __init__(self, source: Source, count_names: CountNames, options: Options) -> None:
        self._source, self._options, lines = source, options, source.lines()
        if options.last is not None:
            lines = takewhile(lambda line: line[0] <= (options.last or 0), lines)
        top = list(islice((line for line in lines if not is_blank(line[1])), HEADER_WITHIN))
        if not top:
            raise Failure("The file is empty.")
        names = [count_names(cells) for _, cells in top]
        widths = [sum(map(bool, cells)) for _, cells in top]
        if top[0][0] == 0:
            at = 0
        elif any(names):
            at = names.index(max(names))
        else:
            at = next(at for at, width in enumerate(widths) if 2 * width > max(widths) or not any(widths))
        self.header_line, self._header = top[at]
        self.header = [(cell or "").strip() for cell in self._header]
        self.above = at
        self.problems = Problems()
        self._lines = chain(top[at + 1 :], lines)

    def batches(self) -> Iterator[tuple[Sequence[int], list[Cells]]]:
        """The numbers of some lines, and their cells by column."""
        lines, footer = self._rows(), list[Line]()
        while batch := list(islice(lines, BATCH_ROWS)):
            numbers, rows = zip(*batch, strict=True)
            columns: list[Cells] = list(zip(*rows, strict=True))
            if (null := self._options.null) is not None:
                columns = [[None if cell == null else cell for cell in cells] for cells in columns]
            yield numbers, columns
            footer = (footer + batch)[-FOOTER_LINES:]
        for number, cells in footer if self._options.last is None else ():
            label = next(filter(None, cells), "")
            if not isinstance(label, Exact) and _TOTAL.fullmatch(tidy(label)):
                advice = (
                    f"Give the option last={number - 1} to stop above it, or last={footer[-1][0]} to load it"
                )
                self.problems.add(number, "", f"looks like a total. {advice}")

    def _rows(self) -> Iterator[Line]:
        header, width = self._header, len(self.header)
        named = max((at for at, name in enumerate(self.header, 1) if name), default=0)
        for line in self._lines:
            number, cells = line
            if len(cells) == width and (first := cells[0]) and first != header[0] and not first.isspace():
                yield line
            elif is_blank(cells):
                continue
            elif cells == header:
                self.problems.add(number, "", "repeats the header")
            elif not is_blank(cells[width:]):
                self.problems.add(number, "", f"has {len(cells)} cells, and the header has {named}")
            elif len(cells) < named and not (self._source.is_ragged or self._options.short):
                advice = "If the last ones are just empty, give the option short=fill"
                self.problems.add(number, "", f"has {len(cells)} of {named} cells. {advice}")
            else:
                yield number, [*cells[:width], *[None] * (width - len(cells))]


def plain_name(name: str) -> str:
    """`Order ID`, `order_id` and `*OrderId` are the same."""
    return re.sub(r"[\W_]", "", tidy(name))
