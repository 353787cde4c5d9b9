"""A file's converted rows as the parameters of a statement, and the SQL that reads and loads them."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from kingbase_mcp.files.fields import SIZE, Field
from kingbase_mcp.files.reading import Cells
from kingbase_mcp.model.schema import Table
from kingbase_mcp.render.table import to_json
from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.syntax import SQLITE, Syntax

LINE = "kb_line"
_UNSIZED = {"character": "bpchar", "character[]": "bpchar[]", "bit": "varbit", "bit[]": "varbit[]"}
"""Without its size, each of these types would mean a size of one."""


class Sql(NamedTuple):
    text: str
    params: Sequence[str]


class Rows:
    """Kept as text from the start, which takes a tenth of the memory of one object a cell."""

    def __init__(self, table: Table, fields: Sequence[Field], syntax: Syntax) -> None:
        self.table, self.fields, self.count, self.last_line = table, list(fields), 0, 0
        self.sample: list[dict[str, str | None]] = []
        self._syntax, self._is_sqlite = syntax, syntax is SQLITE
        self._places = {field.name: at for at, field in enumerate(fields, 1)}
        self._pieces: list[list[str]] = [[] for _ in range(1 if self._is_sqlite else len(fields) + 1)]
        self._blobs = {f.name: bytearray(1) for f in fields if self._is_sqlite and f.kind == "binary"}
        """JSON cannot carry blobs, so a column's are joined in one literal, and its cells say where."""

    def add(self, lines: Sequence[int], columns: Sequence[Cells]) -> None:
        if not self.count:
            first = zip(*(cells[:3] for cells in columns), strict=True)
            self.sample = [dict(zip(self._places, row, strict=True)) for row in first]
        self.count, self.last_line = self.count + len(lines), lines[-1]
        if not self._is_sqlite:
            self._pieces[0].append(",".join(map(str, lines)))
            for pieces, cells in zip(self._pieces[1:], columns, strict=True):
                pieces.append(_elements(cells))
            return
        stored = [
            [cell and _place_of(cell, self._blobs[name]) for cell in cells] if name in self._blobs else cells
            for name, cells in zip(self._places, columns, strict=True)
        ]
        self._pieces[0].append(to_json(list(zip(lines, *stored, strict=True)))[1:-1])

    def quoted(self, name: str) -> str:
        return quote_name(name, self._syntax)

    def name_of(self, table: Table) -> str:
        return f"{self.quoted(table.schema)}.{self.quoted(table.name)}"

    def select(self, fields: Sequence[Field], with_lines: bool = True) -> Sql:
        """The rows with those columns, named and typed as in the table."""
        items = [f"{self._typed(field)} AS {self.quoted(field.name)}" for field in fields]
        if self._is_sqlite:
            items += [f"json_extract(value, '$[0]') AS {LINE}"] * with_lines
            return Sql(f"SELECT {', '.join(items)} FROM json_each(?)", [f"[{','.join(self._pieces[0])}]"])
        items += [f"CAST(c0 AS integer) AS {LINE}"] * with_lines
        places = [self._places[field.name] for field in fields] + [0] * with_lines
        # In SQL Server's mode, brackets quote a name, and `text` is another type.
        texts = "pg_catalog._text" if self._syntax.family == "sqlserver" else "text[]"
        arrays = ", ".join(f"CAST(${number} AS {texts})" for number in range(1, len(places) + 1))
        names = ", ".join(f"c{place}" for place in places)
        params = ["{" + ",".join(self._pieces[place]) + "}" for place in places]
        return Sql(f"SELECT {', '.join(items)} FROM unnest({arrays}) AS file({names})", params)

    def insert(self, key: Sequence[Field]) -> Sql:
        """With a key, a row that is there already is updated."""
        rows, names = self.select(self.fields, False), self._listed(self.fields)
        overrides = " OVERRIDING SYSTEM VALUE" * any(f.column.identity == "always" for f in self.fields)
        text = f"INSERT INTO {self.name_of(self.table)} ({names}){overrides}\n{rows.text}"
        if key:  # Without a WHERE, SQLite would take the ON for a join's.
            text += (
                f" WHERE true\nON CONFLICT ({self._listed(key)}) DO UPDATE SET {self._set(key, 'excluded')}"
            )
        return Sql(text, rows.params)

    def update(self, key: Sequence[Field]) -> Sql:
        rows, names = self.select(self.fields, False), [field.name for field in key]
        return Sql(
            f"UPDATE {self.name_of(self.table)} AS t SET {self._set(key, 'f')}\n"
            f"FROM ({rows.text}) AS f\nWHERE {self.equal(names, names)}",
            rows.params,
        )

    def equal(self, in_table: Sequence[str], in_file: Sequence[str]) -> str:
        """Compares the aliases `t` and `f`."""
        pairs = zip(in_table, in_file, strict=True)
        return " AND ".join(f"t.{self.quoted(theirs)} = f.{self.quoted(ours)}" for theirs, ours in pairs)

    def _listed(self, fields: Sequence[Field]) -> str:
        return ", ".join(self.quoted(field.name) for field in fields)

    def _set(self, key: Sequence[Field], source: str) -> str:
        names = [self.quoted(f.name) for f in self.fields if f not in key and f.column.identity != "always"]
        return ", ".join(f"{name} = {source}.{name}" for name in names)

    def _typed(self, field: Field) -> str:
        place = self._places[field.name]
        if blobs := self._blobs.get(field.name):
            start, length = (f"json_extract(value, '$[{place}][{at}]')" for at in (0, 1))
            return f"substr(X'{blobs.hex()}', {start}, {length})"
        if self._is_sqlite:
            cell = f"json_extract(value, '$[{place}]')"
            return f"CAST({cell} AS NUMERIC)" if field.kind in ("integer", "number", "boolean") else cell
        # A cast to a type with a size would cut a value that an assignment refuses.
        bare = SIZE.sub("", field.base_type)
        if field.kind == "text" and bare in ("text", "character varying"):
            return f"c{place}"
        if bare == "money":  # From text, it would be read by the server's locale.
            return f"CAST(CAST(c{place} AS numeric) AS money)"
        return f"CAST(c{place} AS {_UNSIZED.get(bare, bare)})"


def _place_of(literal: str, blobs: bytearray) -> tuple[int, int]:
    """Adds the blob, and returns its start and length."""
    blobs += (blob := bytes.fromhex(literal[2:-1]))
    return len(blobs) - len(blob) + 1, len(blob)


def _elements(cells: Cells) -> str:
    """As in an array's literal. No cell holds a NUL."""
    if None not in cells:
        return '"' + _escaped("\0".join(cast("Sequence[str]", cells))).replace("\0", '","') + '"'
    return ",".join(["NULL" if cell is None else f'"{_escaped(cell)}"' for cell in cells])


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')
