"""The server's answer to a batch, read piece by piece as it arrives."""

from collections.abc import Generator, Sequence
from functools import lru_cache
from struct import Struct, iter_unpack

from kingbase_mcp.engines.postgres.request import DISCARD_ALL, SYNC, Step
from kingbase_mcp.engines.postgres.rows import DATA_ROW, clip_row, decode_rows, row_starts
from kingbase_mcp.engines.result import Result, Row
from kingbase_mcp.errors import DatabaseError, Refusal

_header = Struct("!Bi").unpack_from
_oid = Struct("!I").unpack_from
COMPLETE, EMPTY, COLUMNS, ERROR, NOTICE, PARAMETERS, READY, COPY_IN, COPY_OUT = b"CITENtZGH"
GIANT = 1 << 18
"""A message of more bytes than this is read only as far as it is wanted."""
LONGEST_ERROR = 1 << 16
MOST_NOTICES = 100


class Reply:
    def __init__(self, steps: Sequence[Step], codec: str = "utf-8") -> None:
        self.results = [Result() for _ in steps]
        self.error: DatabaseError | None = None
        """The first one."""
        self.status = b""
        """The transaction's state at the last Sync: I (idle), T or E."""
        self.done = False
        self.satisfied = False
        """A step has all the rows that its budget allows."""
        self.steps, self._codec = steps, codec
        self._current = 0
        self._unread = b""
        self._large: Generator[None, bytes, bytes] | None = None

    def feed(self, data: bytes) -> None:
        if self._large:
            try:
                return self._large.send(data)
            except StopIteration as finished:
                self._large, data = None, finished.value
        elif self._unread:
            data = self._unread + data
        at, size = 0, len(data)
        while at + 5 <= size and not self.done:
            kind, length = _header(data, at)
            end = at + length + 1
            if end > size:
                if length > GIANT:
                    self._large, self._unread = self._read_large(kind, length - 4, data[at + 5 :]), b""
                    return next(self._large)
                break
            if kind == DATA_ROW:
                end = self._take_rows(data, at)
            elif kind >= COMPLETE:
                self._take(kind, data[at + 5 : end])
            at = end
        self._unread = data[at:]
        return None

    def _take(self, kind: int, body: bytes) -> None:
        if kind in (COMPLETE, EMPTY):
            self.results[self._current].tag = body[:-1].decode()
            self._current += 1
        elif kind == READY:
            while self.steps[self._current] is not SYNC:
                self._current += 1
            self._current += 1
            self.status, self.done = body, self._current == len(self.steps)
        elif kind == COLUMNS:
            self.results[self._current].columns = _columns(body)
            self._add([])
        elif kind == ERROR:
            # A reset that fails costs the connection, and says nothing of what came before it.
            if not self.error and self.steps[self._current] is not DISCARD_ALL:
                self.error = database_error(_fields(body), self.steps[self._current].sql)
                self.error.notices = self.results[self._current].notices
        elif kind == NOTICE:
            self._add_notice(_fields(body))
        elif kind == PARAMETERS:
            self.results[self._current].rows = [(str(oid),) for (oid,) in iter_unpack("!I", body[2:])]
        elif kind in (COPY_IN, COPY_OUT):
            raise Refusal("COPY to or from the client is not supported.")

    def _take_rows(self, data: bytes, at: int) -> int:
        starts = row_starts(data, at)
        result, budget = self.results[self._current], self.steps[self._current].budget
        if not result.more:
            # One row past the budget shows that there are more.
            self._add(decode_rows(data, starts[: result.room(budget) + 2] if budget else starts, self._codec))
        return starts[-1]

    def _add(self, rows: list[Row]) -> None:
        step, result = self.steps[self._current], self.results[self._current]
        if step.sink:
            step.sink(result.columns, rows)
        elif not step.budget:
            result.rows += rows
        elif rows:
            result.add(rows, step.budget)
            self.satisfied |= result.more

    def _add_notice(self, fields: dict[str, str]) -> None:
        result = self.results[self._current]
        text = " ".join(filter(None, [f"{fields.get('V') or fields.get('S')}:", *map(fields.get, "MDH")]))
        if len(result.notices) < MOST_NOTICES:
            result.notices += (text,)
        elif text.startswith("WARNING"):  # It matters more than the chatter before it.
            result.notices = (*result.notices[1:], text)

    def _read_large(self, kind: int, length: int, data: bytes) -> Generator[None, bytes, bytes]:
        """Takes one message that spans many pieces, and returns what follows it in the last."""
        at = 0

        def read(size: int, keep: int) -> Generator[None, bytes, bytes]:
            nonlocal data, at
            kept = []
            while size:
                if at == len(data):
                    data, at = (yield), 0
                step = min(size, len(data) - at)
                if keep > 0:
                    kept.append(data[at : at + min(step, keep)])
                at, size, keep = at + step, size - step, keep - step
            return b"".join(kept)

        if kind != DATA_ROW:
            self._take(kind, (yield from read(length, length if kind == COLUMNS else LONGEST_ERROR)))
            return data[at:]
        budget = self.steps[self._current].budget
        row = clip_row(budget.characters if budget else length)
        try:
            wanted = next(row)
            while True:
                wanted = row.send((yield from read(*wanted)))
        except StopIteration as finished:
            self._add([finished.value])
        return data[at:]


class Columns(list[str]):
    """A result's column names."""

    def __init__(self, description: bytes) -> None:
        self.tables: list[int] = []
        """The oid of the relation that each is taken straight from, or 0."""
        at = 2
        while at < len(description):
            end = description.index(0, at)
            self.append(description[at:end].decode(errors="replace"))
            self.tables += _oid(description, end + 1)
            at = end + 19


_columns = lru_cache(64)(Columns)


def _fields(body: bytes) -> dict[str, str]:
    return {field[:1]: field[1:] for field in body.decode(errors="replace").split("\0")}


def database_error(fields: dict[str, str], sql: str = "") -> DatabaseError:
    get = fields.get
    position = int(fields["P"]) - 1 if "P" in fields else None
    return DatabaseError(get("M", ""), get("C", ""), get("D", ""), get("H", ""), get("W", ""), sql, position)
