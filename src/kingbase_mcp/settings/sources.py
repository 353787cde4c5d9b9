"""Gathers settings: a flag beats the environment, which beats an env file."""

import io
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.url import parse_url

NAMING_A_DATABASE = {"db_url", "db_host", "db_port", "db_name", "config"}
DEFAULT_ENV_FILE = Path(".env")


def is_secret(field: FieldInfo) -> bool:
    return SecretStr in get_args(field.annotation)


def as_variable(value: object) -> str:
    """A setting's value, as one would write it in the environment."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def shown_default(field: FieldInfo) -> str:
    return "" if field.default is None else as_variable(field.default)


def load_settings(
    flags: Mapping[str, str], environment: Mapping[str, str], env_file: Path | None
) -> Settings:
    variables = {name: environment.get(name.upper()) for name in Settings.model_fields}
    sources = [_given(variables), _given(flags)]
    # A stdio server starts in somebody's project folder, whose .env may be meant for another program.
    if not env_file and not any(NAMING_A_DATABASE & source.keys() for source in sources):
        env_file = DEFAULT_ENV_FILE if DEFAULT_ENV_FILE.is_file() else None
    in_file = read_env_file(env_file) if env_file else {}
    sources.insert(0, _given(in_file))
    values: dict[str, Any] = {}
    try:
        for source in sources:
            values |= source | (parse_url(source["db_url"]) if "db_url" in source else {})
        settings = Settings.model_validate(values)
        return settings.with_variables({**in_file, **environment}) if settings.config else settings
    except ValidationError as error:
        name, problem = first_problem(error)
        raise SettingsError(f"{name.upper()}: {problem}" if name else problem) from None
    except ValueError as error:
        raise SettingsError(str(error)) from None


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The field, if one is to blame, and what is wrong. Never the value, which may be a secret."""
    problem = error.errors(include_input=False)[0]
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return str(problem["loc"][0]) if problem["loc"] else "", message


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None


def file_stamp(path: Path) -> tuple[int, ...]:
    """Differs once the file has been changed, replaced or removed."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_env_file(path: Path) -> dict[str, str]:
    """Names are read in any letter case; `$` is not expanded, since passwords hold it."""
    from dotenv.parser import parse_stream

    values = {}
    for key, value, original, error in parse_stream(io.StringIO(read_text(path))):
        blank = original.string[: -len(original.string.lstrip())]
        line = original.line + blank.count("\n")
        if error or (key and value is None) or "\0" in original.string:
            raise SettingsError(f"{path}, line {line}: write NAME=value in UTF-8, and close any quotes")
        if key and value is not None:
            if problem := _misreading(key, value, original.string):
                raise SettingsError(f"{path}, line {line}: {problem}")
            values[key.lower()] = value
    return values


def _misreading(key: str, value: str, written: str) -> str | None:
    """How a line that parses would still not give a setting what it seems to. Other programs' lines pass."""
    name = re.sub(r"^\$env:|\W", "", unicodedata.normalize("NFKC", key).lower())
    if name not in Settings.model_fields:
        return None
    if name != key.lower():
        return f"write {name.upper()}=value, with the name in plain ASCII and nothing before it"
    if value.startswith(("“", "‘")):
        return f"{key} is in curly quotes; use straight ones"
    if re.search(r"\\[abfnrtv]", written) and re.search("[\a-\r]", value):
        return f"{key} has a backslash in double quotes, which makes a control character; use single quotes"
    return None


def _given(source: Mapping[str, str | None]) -> dict[str, str]:
    """An empty value is one that is not set."""
    return {name: value for name, value in source.items() if value and name in Settings.model_fields}
