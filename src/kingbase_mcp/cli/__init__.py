"""The command line. A command is a module with `add_arguments(parser)` and `run(options) -> int`."""

import gc
import io
import re
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib import import_module
from keyword import iskeyword

from kingbase_mcp import NAME, __version__
from kingbase_mcp.errors import Failure, SettingsError

COMMANDS = {
    "serve": "run the server (the default)",
    "check": "connect, report what is there and try each read tool; run this first",
    "call": "make one call and print the reply; with no tool, list the tools",
    "export": "write the whole result of a read to a CSV, JSON Lines, Excel or HTML file",
    "import": "load a CSV, Excel or JSON Lines file into a table",
    "snapshot": "save a schema's definitions, for kb_diff to compare with later",
    "policy": "write a data policy, or show what one withholds",
    "new": "write a working server of your own to a folder",
    "client-config": "print the configuration for an MCP client",
}


def main() -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.argv[1:] == ["--version"]:
        print(NAME, __version__)
        return 0
    gc.disable()  # Importing makes little garbage, and looking for it takes a tenth of the start.
    try:
        return _run(sys.argv[1:])
    except Failure as failure:
        print(f"{NAME}: {failure}", file=sys.stderr)
        return 2 if isinstance(failure, SettingsError) else 1
    except KeyboardInterrupt:
        return 130


def _run(arguments: list[str]) -> int:
    from kingbase_mcp.cli.options import add_shared_options, refuse_secret_flags

    commands = "\n".join(f"  {name:15}{summary}" for name, summary in COMMANDS.items())
    shared = ArgumentParser(
        NAME,
        usage="%(prog)s [options] [command] ...",
        description=f"An MCP server for KingbaseES, PostgreSQL and SQLite.\n\ncommands:\n{commands}",
        formatter_class=RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    add_shared_options(shared)
    refuse_secret_flags(arguments)
    options, rest = shared.parse_known_args(arguments)
    if rest[:1] in (["-h"], ["--help"]):
        shared.print_help()
        return 0
    name, *rest = rest or ["serve"]
    if name not in COMMANDS:
        # Not all of it is repeated, since it may be a URL with a password.
        start = re.split("[=:]", name)[0]
        raise SettingsError(f"no command or option {start!r}; --help lists them")
    command = import_module(f"{__name__}.{name.replace('-', '_')}{'_' * iskeyword(name)}")
    parser = ArgumentParser(f"{NAME} [options] {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    status: int = command.run(parser.parse_args(rest, options))
    return status
