"""The options that every command takes, and the settings that come of them."""

import atexit
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from kingbase_mcp import NAME, __version__
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.sources import is_secret, load_settings, shown_default

SECRETS = [name for name, field in Settings.model_fields.items() if is_secret(field)]
FLAGS = {name: field for name, field in Settings.model_fields.items() if name not in SECRETS}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_shared_options(parser: ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"{NAME} {__version__}")
    parser.add_argument("--demo", action="store_true", help="serve a sample database")
    parser.add_argument("--env-file", type=Path, metavar="FILE", help="read settings from this file")
    secrets = ", ".join(map(str.upper, SECRETS))
    group = parser.add_argument_group(
        "settings", f"Each is a variable too: --db-host is DB_HOST. Secrets have no flag:\n{secrets}."
    )
    for name, field in FLAGS.items():
        default = f" Default: {shown}." if (shown := shown_default(field)) else ""
        text = f"{field.description}{default}".replace("`", "").replace("%", "%%")
        if field.annotation is bool:
            group.add_argument(_flag(name), action="store_const", const="true", help=text)
        else:
            group.add_argument(_flag(name), metavar="VALUE", help=text)


def refuse_secret_flags(arguments: Sequence[str]) -> None:
    """Before argparse can repeat the value in an error."""
    for name in SECRETS:
        if any(argument.partition("=")[0] == _flag(name) for argument in arguments):
            raise SettingsError(f"{_flag(name)} would show in the process list; set {name.upper()} instead")


def settings_from(options: Namespace) -> Settings:
    flags = {name: value for name in FLAGS if (value := getattr(options, name)) is not None}
    if options.demo:
        flags["db_url"] = f"sqlite:///{quote(str(_demo_database()))}"
    settings = load_settings(flags, os.environ, options.env_file)
    # The sample data needs no token, but a configuration file may name real databases.
    if options.demo and not settings.config and "mcp_allow_anonymous" not in settings.model_fields_set:
        return settings.model_copy(update={"mcp_allow_anonymous": True})
    return settings


def _demo_database() -> Path:
    from kingbase_mcp.engines.sqlite.demo import create_demo

    folder = TemporaryDirectory(prefix="kingbase-demo-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    create_demo(path := Path(folder.name, "demo.db"))
    return path
