"""`import`: a file's rows into a table, as one write."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from kingbase_mcp.access import LOCAL_CALLER
from kingbase_mcp.cli.call import Terminal
from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.cli.startup import database_named, open_source, run_service
from kingbase_mcp.server.dispatch import Dispatcher
from kingbase_mcp.server.service import Service
from kingbase_mcp.tools.import_ import import_, load
from kingbase_mcp.writes.flow import CONFIRM

NOT_ASKED = "Not run. Run it on a terminal, which asks, or with --skip-confirm."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=".csv, .tsv, .xlsx or .jsonl")
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("--schema", metavar="NAME")
    parser.add_argument("--key", metavar="COLUMNS", help="update the rows that have the same key")
    parser.add_argument("--sheet", metavar="NAME")
    parser.add_argument(
        "--option", action="append", dest="options", help="such as dates=dmy; may be repeated"
    )
    parser.add_argument("--database", metavar="NAME", help="one of those in --config; by default the first")


def run(options: Namespace) -> int:
    settings = settings_from(options)
    name, database = database_named(settings, options.database)
    service = Service(settings, {name: open_source(name, database, settings)}, (), (), ())
    return run_service(service, _import(Dispatcher(service), options))


async def _import(dispatcher: Dispatcher, options: Namespace) -> int:
    tool = replace(import_, name="import", run=partial(load, path=Path(options.file).expanduser()))
    arguments = {
        name: getattr(options, name) for name in ("file", "table", "schema", "key", "sheet", "options")
    }
    outcomes: list[str] = []
    dispatcher.observers.append(lambda call, outcome, seconds: outcomes.append(outcome))
    reply = await dispatcher.call_tool(tool, arguments, LOCAL_CALLER, Terminal())
    print(reply.text.replace(CONFIRM, NOT_ASKED), file=sys.stderr if reply.failed else sys.stdout)
    return int(outcomes != ["ok"])
