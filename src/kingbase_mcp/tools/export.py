import asyncio
from collections.abc import Sequence
from typing import Annotated
from urllib.parse import quote

from pydantic import Field

from kingbase_mcp.errors import Failure, Refusal
from kingbase_mcp.model.result import Budget, ChartKind, Result, Row, TypedColumns, count_of
from kingbase_mcp.render.table import as_table
from kingbase_mcp.settings.fields import AnyCase
from kingbase_mcp.tools.base import Arguments, Call, NameText, Params, Reply, Schema, Sql, tool

SAMPLE = Budget(rows=3, characters=1500, cell=60)


class ExportArguments(Arguments):
    sql: Sql
    file: NameText = Field(description="New .csv, .xlsx, .jsonl or .html")
    params: Params = Field(default_factory=list)
    schema_: Schema = None
    chart: Annotated[ChartKind | None, AnyCase] = Field(None, description="Adds a chart")


@tool("kb_export", "Export to a file", needs="files")
async def export(call: Call, args: ExportArguments) -> Reply:
    """Save a query's whole result to a file."""
    # Imported here to keep the start of the server quick.
    from kingbase_mcp.files.folder import Folder, whole_file
    from kingbase_mcp.files.output import SUFFIXES, output_to

    folder, sample = Folder(call.state, call.caller), Result()
    path = folder.path(args.file)
    if not (path.suffix and (form := SUFFIXES.get(path.suffix.lower()))):
        raise Refusal("End the file's name in .csv, .xlsx, .jsonl or .html.")
    checked = await call.engine.check(args.sql, args.params, args.schema_)
    checked.single_read()

    def sink(columns: TypedColumns, rows: Sequence[Row]) -> None:
        output.write(columns, rows)
        call.rows, sample.columns = output.rows, columns
        sample.add(rows[: sample.room(SAMPLE)], SAMPLE)
        folder.require_fit(output.size, room)

    try:
        room = folder.make_room()
        with (
            whole_file(path, False, "Choose another name.") as file,
            output_to(file, path, form, args.chart) as output,
        ):
            await call.engine.stream(checked, sink)
            notes = await asyncio.to_thread(output.finish)
            folder.require_fit(file.tell(), folder.make_room() + file.tell())
    except OSError as error:
        raise Failure(f"Cannot write {args.file}: {error.strerror}.") from None
    lines = [
        f"Wrote {count_of(output.rows)} to {args.file if folder.is_remote else path}.",
        *checked.notes,
        *notes,
    ]
    if sample.rows:
        lines += ["It starts with:", *filter(_is_row, as_table(sample, SAMPLE)[0].split("\n"))]
    return Reply("\n".join(lines), link=f"files/{quote(args.file)}" if folder.is_remote else "")


def _is_row(line: str) -> bool:
    return line.startswith("|")
