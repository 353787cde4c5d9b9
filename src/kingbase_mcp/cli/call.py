"""`call`: one call of a tool, for a script or a host that has no client.

It goes to the dispatcher as a client's call does, but not by way of MCP, whose SDK is slow to import.
"""

import sys
from argparse import ArgumentParser, Namespace

from kingbase_mcp.access import LOCAL_CALLER
from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.cli.startup import assemble, run_service
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.server.dispatch import Dispatcher
from kingbase_mcp.tools.base import Decision

NO_SECOND_CALL = (
    "Not run. A preview does not outlive this command, so confirmed=true cannot work here. "
    "Run it on a terminal, which asks, or with SKIP_CONFIRM=true."
)


class Terminal:
    """The person at it, if there is one."""

    def is_reachable(self) -> bool:
        return bool(sys.stdin and sys.stdin.isatty())

    def earlier_answer(self) -> Decision | None:
        return None

    async def ask(self, question: str, ticket: str) -> bool:
        print(question, "Run it? [y/N] ", sep="\n\n", end="", file=sys.stderr, flush=True)
        # Nothing else is going on, so the loop may block.
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tool", nargs="?", metavar="TOOL")
    parser.add_argument(
        "arguments", nargs="*", metavar="key=value", help="such as sql='SELECT $1' params='[7]'"
    )


def run(options: Namespace) -> int:
    if not all("=" in argument for argument in options.arguments):
        raise SettingsError("write each argument as key=value, such as sql='SELECT 1'")
    arguments = dict(argument.split("=", 1) for argument in options.arguments)
    service = assemble(settings_from(options))
    return run_service(service, _call(Dispatcher(service), options.tool, arguments))


async def _call(dispatcher: Dispatcher, tool: str | None, arguments: dict[str, str]) -> int:
    if not tool:
        for listed in dispatcher.definitions(LOCAL_CALLER):
            names, required = listed["inputSchema"]["properties"], listed["inputSchema"].get("required", ())
            keys = (f"{name}=" if name in required else f"[{name}=]" for name in names)
            print(" ".join([listed["name"], *keys]), f"    {listed['description']}", sep="\n")
        return 0
    outcomes: list[str] = []
    dispatcher.observers.append(lambda call, outcome, seconds: outcomes.append(outcome))
    reply = await dispatcher.call_tool(
        dispatcher.find(tool, LOCAL_CALLER), arguments, LOCAL_CALLER, Terminal()
    )
    print(reply.text, *reply.notes, sep="\n", file=sys.stderr if reply.failed else sys.stdout)
    if outcomes[-1:] == ["preview"]:
        print(NO_SECOND_CALL, file=sys.stderr)
        return int("confirmed" in arguments)
    return int(reply.failed)
