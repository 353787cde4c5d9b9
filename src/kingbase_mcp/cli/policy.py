"""`policy`: the commands that help to write POLICY_FILE."""

from argparse import ArgumentParser, Namespace

from kingbase_mcp.access import LOCAL_CALLER
from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.cli.startup import assemble, run_service
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.policy.rules import read_policies
from kingbase_mcp.policy.suggest import policy_text, survey


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    show = actions.add_parser("show", help="list what a policy withholds")
    show.add_argument("name", nargs="?", metavar="NAME", help="by default, the one that POLICY names")
    show.set_defaults(action=_show)
    suggest = actions.add_parser("suggest", help="print a policy file for the columns that look sensitive")
    suggest.set_defaults(action=_suggest)


def run(options: Namespace) -> int:
    status: int = options.action(options)
    return status


def _suggest(options: Namespace) -> int:
    # A policy that is already in force would hide the very columns that are looked for.
    service = assemble(settings_from(options).model_copy(update={"policy_file": None}))

    async def work() -> None:
        surveys = {
            name: await survey(database.engine_for(LOCAL_CALLER), sample=True)
            for name, database in service.databases.items()
        }
        print(policy_text(surveys, service.settings.policy))

    return run_service(service, work())


def _show(options: Namespace) -> int:
    settings = settings_from(options)
    if not settings.policy_file:
        raise SettingsError("set POLICY_FILE")
    policies, name = read_policies(settings.policy_file), options.name or settings.policy
    if name not in policies:
        raise SettingsError(f"POLICY_FILE has no policy {name!r}; it has {', '.join(policies)}")
    for rule in policies[name].rules:
        print(rule.text, rule.treatment)
    return 0
