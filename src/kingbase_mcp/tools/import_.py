from pathlib import Path

from pydantic import Field

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import DatabaseError, Failure
from kingbase_mcp.tools.base import Arguments, Call, NameText, Reply, Schema, TableName, tool
from kingbase_mcp.tools.execute import Confirmed


class ImportArguments(Arguments):
    file: NameText = Field(description=".csv, .xlsx or .jsonl")
    table: TableName
    schema_: Schema = None
    key: NameText | None = Field(None, description="Columns to update by")
    sheet: NameText | None = Field(None, description="Sheet name")
    options: list[NameText] = Field(default_factory=list, max_length=2000, description="As an error advises")
    confirmed: Confirmed = False


@tool("kb_import", "Import a file", Mode.READWRITE, needs="files")
async def import_(call: Call, args: ImportArguments) -> Reply:
    """Load a file into a table. Previews first."""
    from kingbase_mcp.files.folder import Folder  # Imported here to keep the start of the server quick.

    return await load(call, args, Folder(call.state, call.caller).existing(args.file))


async def load(call: Call, args: ImportArguments, path: Path) -> Reply:
    from kingbase_mcp.files.batches import Options
    from kingbase_mcp.files.loading import Import
    from kingbase_mcp.render.preview import file_preview

    loading = Import(call.engine, path, args.sheet, Options.parse(args.options))
    try:
        await loading.read(args.table, args.schema_, args.key)
    except OSError as error:
        raise Failure(f"Cannot read {args.file}: {error.strerror}.") from None
    # When it commits, the database checks the constraints itself. Then we only look for the lines at fault.
    checks_first = loading.can_foresee and not (args.confirmed or call.engine.settings.skip_confirm)
    if checks_first:
        await loading.constraints.require_kept()
    try:
        reply = await call.write(checked := await loading.checked(), args.confirmed)
    except DatabaseError:
        if not checks_first:
            await loading.constraints.require_kept()
        raise
    if checked.file_rows and (call.outcome == "preview" or call.confirmation == "skipped"):
        return Reply(file_preview(checked.file_rows, reply.text))
    return reply
