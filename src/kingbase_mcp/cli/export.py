"""`export`: the whole result of a read, streamed to a file."""

import asyncio
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import wait
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic
from typing import get_args

from kingbase_mcp.access import LOCAL_CALLER
from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.cli.startup import database_named, open_source, run_service
from kingbase_mcp.engines.base import Engine
from kingbase_mcp.errors import Failure, Refusal, SettingsError
from kingbase_mcp.files.folder import whole_file
from kingbase_mcp.files.output import SUFFIXES, Lines, Output, WriteBytes, output_to
from kingbase_mcp.model.result import Budget, ChartKind, Row, TypedColumns
from kingbase_mcp.server.dispatch import Dispatcher
from kingbase_mcp.server.service import Service
from kingbase_mcp.server.streams import STDERR, STDOUT, BackgroundWriter
from kingbase_mcp.tools.base import Call, Reply

FORMATS = list(dict.fromkeys(SUFFIXES.values()))
STANDARD_STREAM = "-"
PROGRESS_SECONDS = 0.2
POLL_SECONDS = 0.05
UNIT_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86400}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sql", metavar="SQL", help="one read, or - to take it from stdin")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="where to write; - is stdout")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="by default, as FILE's name ends")
    parser.add_argument("--chart", choices=get_args(ChartKind), help="for .xlsx or .html")
    parser.add_argument("--force", action="store_true", help="replace FILE, once the export is complete")
    parser.add_argument("--param", action="append", default=[], metavar="VALUE", help="the next placeholder")
    parser.add_argument("--database", metavar="NAME", help="one of those in --config; by default the first")


def run(options: Namespace) -> int:
    form = options.format or SUFFIXES.get(Path(options.output).suffix.lower())
    if not form:
        raise SettingsError("--output: end the name in .csv, .jsonl, .xlsx or .html, or give --format")
    if options.output == STANDARD_STREAM and (options.chart or form not in ("csv", "jsonl")):
        raise SettingsError("--output: a workbook, page or chart needs a file")
    if options.sql == STANDARD_STREAM:
        options.sql = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    if re.search("[\0\ud800-\udfff]", "".join([options.sql, *options.param])):
        raise SettingsError("the SQL or a --param is not UTF-8 text; save or type it as UTF-8")
    settings = settings_from(options)
    name, database = database_named(settings, options.database)
    service = Service(settings, {name: open_source(name, database, settings)}, (), (), ())
    return run_service(service, _report(Dispatcher(service), options, form))


async def _report(dispatcher: Dispatcher, options: Namespace, form: str) -> int:
    call = dispatcher.begin("export", LOCAL_CALLER)
    reply = await dispatcher.run(call, _export(call, options, form))
    report = "\n".join([reply.text, *reply.notes, ""]).encode(errors="backslashreplace")
    await asyncio.wrap_future(BackgroundWriter(STDERR).write(report))
    return int(reply.failed)


async def _export(call: Call, options: Namespace, form: str) -> Reply:
    call.statement = options.sql
    checked = await call.engine.check(options.sql, options.param)
    if checked.level:
        raise Refusal(f"{checked.cause} is not a read, and export only reads.")
    to_stdout = options.output == STANDARD_STREAM
    target, source = Path(options.output).expanduser(), call.engine.settings.sqlite_path
    shown = "stdout" if to_stdout else target
    progress = _Progress(sys.stderr.isatty() and not (to_stdout and sys.stdout.isatty()))

    async def fill(output: Output) -> list[str]:
        def sink(columns: TypedColumns, rows: Sequence[Row]) -> None:
            output.write(columns, rows)
            progress.update(output)

        try:
            await call.engine.stream(checked, sink)
            return output.finish()
        finally:
            call.rows = output.rows
            progress.show("")

    try:
        if source and target.exists() and target.samefile(source.expanduser()):
            raise Refusal(f"{target} is the database itself. Choose another --output.")
        if to_stdout:
            async with _stdout(call.engine) as write:
                notes = await fill(Lines(write, form))
        else:
            with (
                whole_file(target, options.force, "Choose another name, or replace it with --force.") as file,
                output_to(file, target, form, options.chart) as output,
            ):
                notes = await fill(output)
    except OSError as error:
        raise Failure(f"Cannot write {shown}: {error.strerror}.") from None
    count = f"{call.rows:,} row{'' if call.rows == 1 else 's'}"
    return Reply(f"Wrote {count} to {shown}.", notes=(*checked.notes, *notes))


class _Progress:
    def __init__(self, has_terminal: bool) -> None:
        self._has_terminal, self._began, self._shown_at = has_terminal, monotonic(), 0.0

    def update(self, output: Output) -> None:
        if (now := monotonic()) > self._shown_at + PROGRESS_SECONDS:
            self._shown_at = now
            self.show(f"{output.rows:,} rows, {output.size / 1e6:,.1f} MB, {now - self._began:.0f} s")

    def show(self, text: str) -> None:
        if self._has_terminal:
            print(f"{text:50}", end="\r", file=sys.stderr, flush=True)


@asynccontextmanager
async def _stdout(engine: Engine) -> AsyncIterator[WriteBytes]:
    """A database cannot end a statement whose rows wait to be sent, so here we keep its time limit."""
    writer, task = BackgroundWriter(STDOUT), asyncio.current_task()
    seconds = await _time_limit(engine)
    deadline = monotonic() + seconds

    def write(data: bytes) -> None:
        while not wait([writer.latest], POLL_SECONDS).done:
            if task and task.cancelling():
                raise Failure("Stopped.")
            if monotonic() > deadline:
                raise Failure(
                    f"Timeout: stdout was not read within {seconds:g} s (STATEMENT_TIMEOUT_MS, or the "
                    "account's own limit). The output is incomplete."
                )
        writer.latest.result()
        writer.write(data)

    yield write
    await asyncio.wrap_future(writer.latest)


async def _time_limit(engine: Engine) -> float:
    """In seconds. The account may have a lower one than ours."""
    if not engine.settings.sqlite_path:
        checked = await engine.check("SHOW statement_timeout")
        ((shown,),) = (await engine.query(checked, Budget(rows=1, characters=100))).rows
        if match := re.fullmatch(r"(\d+)(ms|s|min|h|d)", str(shown)):
            return int(match[1]) * UNIT_SECONDS[match[2]]
    return engine.settings.statement_timeout_ms / 1000
