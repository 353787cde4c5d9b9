"""What a server offers when it has a configuration file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from kingbase_mcp.declared.loading import load_declarations
from kingbase_mcp.server.service import Service
from kingbase_mcp.tools.base import SCHEME, Call, Prompt, PromptArgument, Resource


def configured(built_in: Service, path: Path) -> Service:
    taken = {tool.name for tool in built_in.tools} | {prompt.name for prompt in built_in.prompts}
    syntaxes = {name: database.syntax for name, database in built_in.databases.items()}
    declared = load_declarations(path, syntaxes, taken)
    tools = [*declared.tools, *(built_in.tools if declared.built_in_tools else ())]
    service = replace(built_in, tools=tools).with_chosen_tools()
    resources, prompts = list(built_in.resources), list(built_in.prompts)
    if taken.isdisjoint(tool.name for tool in service.tools):
        # They would show the schema that the operator has kept back, and point to tools that are not there.
        resources, prompts = [], []
    elif len(databases := list(service.databases)) > 1:
        resources += [_of_database(resource, name) for name in databases for resource in built_in.resources]
        prompts = [_choosing_a_database(prompt, databases) for prompt in prompts]
    return replace(
        service,
        resources=[*declared.resources, *resources],
        prompts=[*declared.prompts, *prompts],
        observers=[declared.cache.clear_after_write],
        statements=declared.statements,
    )


def _of_database(resource: Resource, name: str) -> Resource:
    """One for each, so that reading about one database never waits for another."""
    uri = resource.uri.replace(SCHEME, f"{SCHEME}databases/{name}/")
    return replace(resource, uri=uri, name=f"{name} {resource.name}", database=name)


def _choosing_a_database(prompt: Prompt, databases: Iterable[str]) -> Prompt:
    async def render(call: Call, arguments: Mapping[str, str]) -> str:
        return f'Give database="{call.database}" to each tool.\n\n{await prompt.render(call, arguments)}'

    argument = PromptArgument("database", f"One of {', '.join(databases)}; by default the first")
    return replace(prompt, arguments=(*prompt.arguments, argument), render=render)
