"""Which column of a table each header of a file means."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from kingbase_mcp.errors import Failure
from kingbase_mcp.files.batches import Body, Options, plain_name
from kingbase_mcp.files.fields import Field
from kingbase_mcp.files.reading import Cells
from kingbase_mcp.render.table import short_line


class Headers:
    """Finds the column that a header means: by name, by comment, or by the comment's first words."""

    def __init__(self, fields: Sequence[Field], options: Options) -> None:
        self.fields, self._chosen = fields, options.columns
        spellings: list[Callable[[Field], str]] = [
            lambda field: field.name,
            lambda field: plain_name(field.name),
            lambda field: plain_name(field.column.comment or ""),
            lambda field: plain_name(re.split(r"[(（:：,，;；\n]", field.column.comment or "")[0]),
        ]
        self._indexes = [defaultdict[str, list[Field]](list) for _ in spellings]
        for index, spell in zip(self._indexes, spellings, strict=True):
            for field in fields:
                index[spell(field)].append(field)

    def count(self, cells: Cells) -> int:
        return len(
            {cell for cell in cells if cell and (self.find(cell[:500]) or plain_name(cell) in self._chosen)}
        )

    def find(self, header: str) -> Field | None:
        plain = plain_name(header)
        for index, spelled in zip(self._indexes, (header, plain, plain, plain), strict=True):
            if spelled and (found := index.get(spelled)):
                return found[0] if len(found) == 1 else None
        return None

    def match(self, body: Body) -> dict[int, Field]:
        """By their places in the file."""
        matched, unknown = dict[int, Field](), []
        for at, header in enumerate(body.header):
            if not (name := self._chosen.get(plain_name(header), header)):
                continue
            if not (field := self.find(name)):
                unknown.append(short_line(header, 60))
            elif field in matched.values():
                raise Failure(
                    f"Line {body.header_line}: two headers mean the column {field.name}. Rename one."
                )
            elif not field.column.generated:
                matched[at] = field
        if unknown or not matched:
            raise Failure(
                f"Line {body.header_line}: no one column matches {', '.join(unknown[:20]) or 'the header'}. "
                f"The table has {', '.join(field.name for field in self.fields)[:2000]}. For each header, "
                'give the option "column HEADER=COLUMN", or "column HEADER=" to leave it out.'
            )
        return matched
