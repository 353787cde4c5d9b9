"""The [databases] of the file, each with settings of its own."""

import re
from pathlib import Path
from typing import Any, get_args

from kingbase_mcp.declared.file import ConfigError, TomlTable, check_name, opened, refuse_unknown_keys, under
from kingbase_mcp.settings.connection import SYSTEM_ROOTS, ConnectionSettings
from kingbase_mcp.settings.database import DatabaseSettings
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.url import parse_url

FIELDS = DatabaseSettings.model_fields
SETTING_OF_KEY = {name.removeprefix("db_"): name for name in FIELDS}
INHERITED = FIELDS.keys() - ConnectionSettings.model_fields.keys() - {"access_mode"}
"""The limits. A login is not among them, or one database's password would be sent to another."""
VARIABLE_NAME = re.compile("[A-Z]+|[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")
"""People put the secret itself in an `_env` key by mistake, so only what looks like a name is repeated."""


def declared_databases(path: Path, server: Settings) -> dict[str, DatabaseSettings]:
    databases = {}
    with opened(path) as file:
        for name, table in file.databases.items():
            with under("databases", name):
                check_name(name)
                databases[name] = _database(table, path.absolute().parent, server)
    return databases


def named_variables(path: Path, server: Settings) -> list[str]:
    """Those that the `_env` keys name, whether or not they are set here."""
    names = []
    with opened(path) as file:
        for database, table in file.databases.items():
            for key in (key for key in table if key.endswith("_env")):
                names.append(name := str(table[key]))
                if not VARIABLE_NAME.fullmatch(name):
                    with under("databases", database):
                        _variable(name, key, server)
    return names


def _database(table: TomlTable, folder: Path, server: Settings) -> DatabaseSettings:
    values = {name: getattr(server, name) for name in INHERITED & server.model_fields_set}
    values |= _own_values(table, server)
    try:
        with under():
            settings = DatabaseSettings.model_validate(_with_paths_from(folder, values))
    except ConfigError as mistake:  # It speaks of variables, and the file has keys.
        problem = re.sub(r"\bDB_([A-Z_]+)", lambda variable: variable[1].lower(), mistake.problem)
        raise ConfigError(problem, *(key.removeprefix("db_") for key in mistake.keys)) from None
    changes: dict[str, Any] = {}
    if settings.sqlite_path:
        changes["db_name"] = str(folder / settings.sqlite_path.expanduser())
    if "access_mode" in server.model_fields_set:
        changes["access_mode"] = min(settings.access_mode, server.access_mode)
    return settings.model_copy(update=changes)


def _own_values(table: TomlTable, server: Settings) -> TomlTable:
    values: TomlTable = {}
    for written, value in table.items():
        key = written.removeprefix("db_").removesuffix("_env")
        refuse_unknown_keys({key: value}, SETTING_OF_KEY)
        name = SETTING_OF_KEY[key]
        if name in values:
            raise ConfigError(f"{key} is given twice; keep one", written)
        if written.endswith("_env"):
            value = _variable(str(value), written, server)
        # As text, like a variable's value. Otherwise `max_rows = true` would count as 1.
        values[name] = str(value) if isinstance(value, int) else value
    if not values.keys() & {"db_url", "db_host", "db_name"}:
        raise ConfigError(
            'missing; add url = "kingbase://user@host:54321/name" or "sqlite:///file.db"', "url"
        )
    return values


def _variable(name: str, key: str, server: Settings) -> str:
    if value := server.variable(name):
        return value
    shown = name if VARIABLE_NAME.fullmatch(name) else "that it names"
    raise ConfigError(f"the environment variable {shown} is not set; set it, or give an --env-file", key)


def _with_paths_from(folder: Path, values: TomlTable) -> TomlTable:
    url = values.get("db_url")
    values = (parse_url(url) if isinstance(url, str) else {}) | values
    for name, value in values.items():
        if _is_path(FIELDS[name].annotation) and isinstance(value, str) and value != str(SYSTEM_ROOTS):
            values[name] = str(folder / Path(value).expanduser())
    return values


def _is_path(annotation: object) -> bool:
    return annotation is Path or any(map(_is_path, get_args(annotation)))
