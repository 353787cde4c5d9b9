"""Writes the tool and settings reference, and .env.example, from the declarations."""

from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from kingbase_mcp.server.built_in import BUILT_IN_PROMPTS, BUILT_IN_RESOURCES
from kingbase_mcp.server.dispatch import input_schema
from kingbase_mcp.settings.connection import ConnectionSettings
from kingbase_mcp.settings.database import LimitSettings, WriteSettings
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.settings.server import FileSettings, ServerSettings, StateSettings
from kingbase_mcp.settings.sources import is_secret, shown_default
from kingbase_mcp.tools.registry import BUILT_IN_TOOLS

ROOT = Path(__file__).parents[1]
GENERATED = "<!-- Generated from the declarations by `just docs`. -->"
GROUPS = {
    "Connection": ConnectionSettings,
    "Access and limits": LimitSettings,
    "Writes": WriteSettings,
    "Server": ServerSettings,
    "State": StateSettings,
    "Files": FileSettings,
    "HTTP": HttpSettings,
}
NEEDS = {"files": " Needs `FILES_DIR`.", "apps": " Needs a client that shows MCP Apps."}

SETTINGS_RULES = """\
Each setting is an environment variable and, unless it is a secret, a flag: `DB_HOST` is `--db-host`.
A flag beats the environment, which beats an env file. An empty value counts as not set, and a bad one stops
the start with a line that names it.

`--env-file FILE` reads any env file. `./.env` is read only when no flag or variable names a database, since
a stdio server starts in somebody's project folder. The file is UTF-8, with or without a BOM. Names may be in
any letter case and follow `export`; of two lines for one name, the later counts. `$` is never expanded.
Put a value in single quotes if it has a space before a `#`, or space at either end. Write a value that holds
backslashes without quotes."""


def tools_page() -> Iterator[str]:
    yield from (GENERATED, "# Tools, resources and prompts", "")
    yield "The descriptions are those that a model reads. [Reading](reading.md) shows the replies."
    for tool in BUILT_IN_TOOLS:
        needs = f" Needs `ACCESS_MODE={tool.level}` or higher." if tool.level else ""
        needs += NEEDS.get(tool.needs, "")
        yield from ("", f"## {tool.name}", "", tool.description + needs)
        schema = input_schema(tool.arguments)
        if schema["properties"]:
            yield from ("", "| Argument | Type | Default | |", "|---|---|---|---|")
        for name, field in tool.arguments.model_fields.items():
            declared = schema["properties"][field.alias or name]
            kind = ", ".join(f"`{value}`" for value in declared.get("enum", ())) or declared["type"]
            yield f"| `{field.alias or name}` | {kind} | {_default(field)} | {declared['description']} |"
    yield from ("", "## Resources", "", "| URI | |", "|---|---|")
    yield from (f"| `{resource.uri}` | {resource.description} |" for resource in BUILT_IN_RESOURCES)
    yield from ("", "## Prompts", "", "| Prompt | |", "|---|---|")
    for prompt in BUILT_IN_PROMPTS:
        arguments = ", ".join(a.name + ("" if a.required else "?") for a in prompt.arguments)
        yield f"| `{prompt.name}({arguments})` | {prompt.description} |"
    yield from ("", "Clients can complete the `schema` and `table` arguments of resources and prompts.")


def settings_page() -> Iterator[str]:
    yield from (GENERATED, "# Settings", "", SETTINGS_RULES)
    for title, group in GROUPS.items():
        yield from ("", f"## {title}", "", "| Setting | Default | |", "|---|---|---|")
        for name, field in group.model_fields.items():
            secret = " Secret." if is_secret(field) else ""
            yield f"| `{name.upper()}` | {_default(field)} | {field.description}{secret} |"


def env_example() -> Iterator[str]:
    yield "# Copy to .env and uncomment what you change. docs/settings.md explains these defaults."
    for title, group in GROUPS.items():
        yield from ("", f"# {title}")
        yield from (f"#{name.upper()}={shown_default(field)}" for name, field in group.model_fields.items())


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return f"`{shown}`" if not field.default_factory and (shown := shown_default(field)) else ""


def pages() -> dict[Path, str]:
    writers = {"docs/tools.md": tools_page, "docs/settings.md": settings_page, ".env.example": env_example}
    return {ROOT / name: "\n".join(write()) + "\n" for name, write in writers.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
