"""`policy`: the commands that help to write POLICY_FILE."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from kingbase_mcp.access import LOCAL_CALLER
from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.cli.startup import assemble, run_service
from kingbase_mcp.errors import Refusal, SettingsError
from kingbase_mcp.policy.protection import Protections
from kingbase_mcp.policy.reach import Reach
from kingbase_mcp.policy.rules import rule_name
from kingbase_mcp.policy.source import PolicySource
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
    settings = settings_from(options)
    service = assemble(settings.model_copy(update={"policy_file": None, "policy": "default"}))

    async def work() -> None:
        surveys = {
            name: await survey(database.engine_for(LOCAL_CALLER), sample=True)
            for name, database in service.databases.items()
        }
        print(policy_text(surveys, settings.policy))

    return run_service(service, work())


def _show(options: Namespace) -> int:
    service = assemble(settings_from(options))

    async def work() -> None:
        for name, source in service.databases.items():
            if not isinstance(source, PolicySource):
                raise SettingsError("set POLICY_FILE to the file that has the policy")
            protections = await source.protections(options.name or service.settings.policy)
            print(f"{name}, under the policy {protections.policy.name}")
            print(
                *(f"  {line}" for line in list(_withheld(protections)) or ["Nothing is withheld."]), sep="\n"
            )

    return run_service(service, work())


def _withheld(protections: Protections) -> Iterator[str]:
    policy = protections.policy
    if policy.role:
        yield f"runs as the role {policy.role}"
    yield from (f"sets {name} to {value}" for name, value in policy.settings)
    for relation in protections.schema.relations:
        own, name = protections.of(relation), rule_name(relation.schema, relation.name)
        if own.hidden:
            yield f"{name}: hidden"
            continue
        try:
            Reach(protections).read(relation)
        except Refusal as refusal:
            yield f"{name}: refused. {str(refusal).partition('. ')[0]}."
            continue
        for column in relation.columns:
            if how := own.treatments.get(column):
                computed = column not in own.columns and how == "null"
                shown = (
                    "hidden"
                    if how == "hide"
                    else "made from masked values"
                    if computed
                    else f"masked ({how})"
                )
                yield f"{name}.{rule_name(column)}: {shown}"
        if own.shapes_rows:
            yield f"{name}: its rows are made from masked values"
    yield from (f"{rule.text} matches nothing here" for rule in protections.idle_rules())
