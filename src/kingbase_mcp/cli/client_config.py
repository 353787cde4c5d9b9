"""`client-config`: the JSON that makes a client start this server, or connect to it."""

import json
import os
import socket
import sys
import zipfile
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from kingbase_mcp.cli.options import SECRETS, settings_from
from kingbase_mcp.declared.databases import named_variables
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.connection import SYSTEM_ROOTS, Address, ConnectionSettings
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.sources import as_variable, load_settings, read_env_file
from kingbase_mcp.settings.token import read_or_create_token, read_token

ClientEntry = dict[str, Any]
LOGIN = {"db_host", "db_port", "db_user", "db_password", "db_name"}
TOKEN_PLACEHOLDER = "YOUR_MCP_AUTH_TOKEN"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Client:
    place: str
    section: str = "mcpServers"
    stdio_fields: ClientEntry = field(default_factory=dict)
    http_fields: ClientEntry = field(default_factory=dict)
    url_key: str = "url"

    def document(self, entry: ClientEntry) -> ClientEntry:
        return {self.section: {"kingbase": entry}}

    def stdio(self, command: list[str], env: dict[str, str]) -> ClientEntry:
        return self.stdio_fields | {"command": command[0], "args": command[1:], "env": env}

    def http(self, url: str, token: str) -> ClientEntry:
        return self.http_fields | {self.url_key: url, "headers": {"Authorization": f"Bearer {token}"}}


class _ClaudeDesktop(Client):
    def http(self, url: str, token: str) -> ClientEntry:
        """Its file takes no URL, so a bridge stands in. On Windows it mangles spaces in arguments."""
        bridge = ["npx", "-y", "mcp-remote", url, "--header", "Authorization:${AUTHORIZATION}"]
        plain = ["--allow-http"] if url.startswith("http:") else []
        return self.stdio(bridge + plain, {"AUTHORIZATION": f"Bearer {token}"})


class _Opencode(Client):
    def stdio(self, command: list[str], env: dict[str, str]) -> ClientEntry:
        return {"type": "local", "command": command, "environment": env}


CLIENTS = {
    "claude-desktop": _ClaudeDesktop("claude_desktop_config.json (Settings > Developer > Edit Config)"),
    "claude-code": Client(".mcp.json", stdio_fields={"type": "stdio"}, http_fields={"type": "http"}),
    "cursor": Client("~/.cursor/mcp.json"),
    "devin": Client("~/.config/devin/mcp_config.json"),
    "windsurf": Client("~/.codeium/windsurf/mcp_config.json", url_key="serverUrl"),
    "vscode": Client(".vscode/mcp.json", "servers", {"type": "stdio"}, {"type": "http"}),
    "opencode": _Opencode("opencode.json", "mcp", http_fields={"type": "remote", "oauth": False}),
    "cline": Client(
        "cline_mcp_settings.json (MCP Servers > Configure)", http_fields={"type": "streamableHttp"}
    ),
    "cherry-studio": Client(
        "Settings > MCP > Add > Import from JSON",
        stdio_fields={"type": "stdio"},
        http_fields={"type": "streamableHttp"},
        url_key="baseUrl",
    ),
}


def http_configurations(url: str) -> ClientEntry:
    """For the console, which offers every client's."""
    return {
        name: {"place": client.place, "configuration": client.document(client.http(url, TOKEN_PLACEHOLDER))}
        for name, client in CLIENTS.items()
    }


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("client", type=str.lower, choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS))
    parser.add_argument("--url", help="connect to a running server, such as http://db-tools:3000/mcp")


def run(options: Namespace) -> int:
    client, settings = CLIENTS[options.client], settings_from(options)
    if options.url or settings.transport == "http":
        entry = client.http(options.url or _own_url(settings), _token(settings, options.url))
    else:
        arguments = ["--demo"] if options.demo else []
        if options.env_file:
            arguments += ["--env-file", str(options.env_file.absolute())]
        entry = client.stdio(own_command() + arguments, _environment(settings, options))
    print(json.dumps(client.document(entry), indent=2, ensure_ascii=False))
    print(f"Merge this into {client.place}, and replace any YOUR_... value.", file=sys.stderr)
    if not (settings.files_dir or options.url):
        print("To export and import spreadsheets, run this again with --files-dir FOLDER.", file=sys.stderr)
    return 0


def own_command() -> list[str]:
    """By absolute paths, since a desktop client does not have the shell's PATH."""
    started = Path(sys.argv[0]).absolute()
    if started.name == "__main__.py" or os.name == "nt":
        return [sys.executable, "-P", "-m", "kingbase_mcp"]  # -P: import nothing from the client's folder
    if zipfile.is_zipfile(started):
        return [sys.executable, str(started)]
    return [str(started)] if os.access(started, os.X_OK) else ["/bin/sh", str(started)]


def _own_url(settings: Settings) -> str:
    host = socket.gethostname() if settings.mcp_host in ("0.0.0.0", "::") else settings.mcp_host
    scheme = "https" if settings.mcp_tls_cert else "http"
    return f"{scheme}://{Address(host, settings.mcp_port)}/mcp"


def _token(settings: Settings, url: str | None) -> str:
    """The generated token, which is only for a server on this machine. A configured one is never printed."""
    is_local = not url or _host_of(url) in (*LOOPBACK, socket.gethostname().lower())
    if not (is_local and settings.generates_token):
        return TOKEN_PLACEHOLDER
    try:
        # A server that is running has made its token already, perhaps under another account.
        token = read_token(settings) if url else read_or_create_token(settings)
    except OSError as error:
        print(f"STATE_DIR gave no token ({error}). Use the one that the server prints.", file=sys.stderr)
        return TOKEN_PLACEHOLDER
    print(f"This holds the token from {settings.state_path}. Do not commit it.", file=sys.stderr)
    return token


def _host_of(url: str) -> str:
    with suppress(ValueError):
        if url.startswith(("http://", "https://")) and (host := urlsplit(url).hostname):
            return host
    raise SettingsError("--url: write http://HOST:PORT/mcp or https://HOST/mcp")


def _environment(settings: Settings, options: Namespace) -> dict[str, str]:
    """The settings that this command was given, with a placeholder for each secret."""
    names = settings.model_fields_set - HttpSettings.model_fields.keys() - {"transport", "db_url"}
    variables = named_variables(settings.config, settings) if settings.config else []
    if options.env_file:
        # The server reads the file itself. Only what overrides it is repeated.
        in_file = load_settings({}, {}, options.env_file)
        names = {name for name in names if getattr(settings, name) != getattr(in_file, name)}
        variables = [name for name in variables if name.lower() not in read_env_file(options.env_file)]
    elif "config" not in names:
        names |= LOGIN | {"access_mode"}
    if options.demo or settings.sqlite_path:
        names -= ConnectionSettings.model_fields.keys()
    ordered = (name for name in Settings.model_fields if name in names and f"{name}_file" not in names)
    env = {name.upper(): _text(name, getattr(settings, name)) for name in ordered}
    if settings.sqlite_path and not options.demo:
        env["DB_URL"] = f"sqlite:///{quote(settings.sqlite_path.absolute().as_posix(), safe='/:')}"
        env["DB_URL"] += {"ro": "?mode=ro", "immutable": "?immutable=1"}.get(settings.sqlite_opening, "")
    return env | {name: f"YOUR_{name}" for name in variables}


def _text(name: str, value: object) -> str:
    if name in SECRETS:
        return f"YOUR_{name.upper()}"
    if isinstance(value, Path) and value != SYSTEM_ROOTS:
        return str(value.absolute())
    return as_variable(value)
