"""DataRow messages as rows of text."""

from collections.abc import Generator
from itertools import pairwise
from struct import Struct

from kingbase_mcp.engines.result import Clipped, Row

_int32 = Struct("!i").unpack_from
_int16 = Struct("!H").unpack_from
DATA_ROW = ord("D")


def row_starts(data: bytes, at: int) -> list[int]:
    """Where each whole row in a run of them starts, and then where the last one ends."""
    starts = [at]
    size = len(data)
    while at + 5 <= size and data[at] == DATA_ROW:
        at += _int32(data, at + 1)[0] + 1
        if at > size:
            break
        starts.append(at)
    return starts


def decode_rows(data: bytes, starts: list[int], codec: str) -> list[Row]:
    cells = []
    for at, end in pairwise(starts):
        at += 7
        while at < end:
            (size,) = _int32(data, at)
            at += 4
            cells.append(None if size < 0 else data[at : (at := at + size)].decode(codec, "replace"))
    count = len(starts) - 1
    return list(zip(*[iter(cells)] * (len(cells) // count), strict=True)) or [()] * count


def clip_row(characters: int) -> Generator[tuple[int, int], bytes, Row]:
    """Reads a row too large to hold. It yields (bytes to read, how many of them to send back)."""
    cells: list[str | None] = []
    clipped = 0
    for _ in range(_int16((yield 2, 2))[0]):
        size = _int32((yield 4, 4))[0]
        # Cells that are over the budget have to share it, so each further one needs less.
        wanted = characters // (clipped + 1) + 1
        if size <= 0:
            cells.append(None if size else "")
        elif size <= 4 * wanted:
            cells.append((yield size, size).decode(errors="replace"))
        else:
            cells.append(Clipped((yield size, 4 * wanted).decode(errors="replace")[:wanted], size))
            clipped += 1
    return tuple(cells)
