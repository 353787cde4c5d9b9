"""`policy`: the commands that help to write POLICY_FILE."""

from argparse import ArgumentParser, Namespace

from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.policy.rules import read_policies


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    show = actions.add_parser("show", help="list what a policy withholds")
    show.add_argument("name", nargs="?", metavar="NAME", help="by default, the one that POLICY names")
    show.set_defaults(action=_show)


def run(options: Namespace) -> int:
    status: int = options.action(options)
    return status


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
