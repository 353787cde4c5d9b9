"""A read's whole result as a file, written as its rows arrive."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.result import ChartKind, Row, TypedColumns
from kingbase_mcp.render.files import Csv, JsonLines

SUFFIXES = {
    **dict.fromkeys(("", ".csv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".xlsx": "xlsx",
    ".html": "html",
}
WriteBytes = Callable[[bytes], object]


class Output(ABC):
    rows = 0
    size = 0
    """In bytes. A workbook's is that of its text, until it is packed."""

    @abstractmethod
    def write(self, columns: TypedColumns, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def finish(self) -> list[str]:
        """Completes the file, which may take long. Returns what its reader should know."""


class Lines(Output):
    def __init__(self, write: WriteBytes, form: str) -> None:
        self._write, self._form = write, Csv if form == "csv" else JsonLines
        self._writer: Csv | JsonLines | None = None

    def write(self, columns: TypedColumns, rows: Sequence[Row]) -> None:
        if not self._writer:
            self._writer = self._form(columns)
            self._write(self._writer.header.encode(self._writer.encoding))
        self._write(lines := self._writer.lines(rows).encode())
        self.size += len(lines)
        self.rows += len(rows)

    def finish(self) -> list[str]:
        return self._writer.notes() if self._writer else []


@contextmanager
def output_to(file: BinaryIO, path: Path, form: str, chart: ChartKind | None) -> Iterator[Output]:
    """`file` is to become `path`. Each format's code is imported only when it is used."""
    if form == "xlsx":
        from kingbase_mcp.files.workbook import workbook

        with workbook(file, path.parent, chart) as output:
            yield output
    elif form == "html":
        from kingbase_mcp.files.viewer import Page

        yield Page(file.write, path.stem, chart)
    elif chart:
        raise Refusal("A chart needs a file whose name ends in .xlsx or .html.")
    else:
        yield Lines(file.write, form)
