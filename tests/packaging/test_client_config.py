import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kingbase_mcp import NAME
from kingbase_mcp.cli.client_config import CLIENTS
from tests.support.client import COMMAND, spawn

URL = "https://tools.example.com/mcp"
HEADERS = {"Authorization": "Bearer YOUR_MCP_AUTH_TOKEN"}


@pytest.fixture
def run(tmp_path):
    def run(*arguments, command=COMMAND, **env):
        words = [*command, "client-config", *arguments]
        return subprocess.run(
            words, env=os.environ | env, cwd=tmp_path, capture_output=True, encoding="utf-8"
        )

    return run


def entry_of(process, section="mcpServers"):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)[section]["kingbase"]


def launch(entry):
    return spawn(entry["env"], *entry["args"], command=[entry["command"]])


def test_it_starts_the_server_once_the_password_is_filled_in(run, postgres):
    printed = run("claude-desktop", "--max-rows", "7", DB_URL=postgres.url)
    assert postgres.password not in printed.stdout + printed.stderr
    entry = entry_of(printed)
    others = {"DB_PASSWORD": "YOUR_DB_PASSWORD", "ACCESS_MODE": "readonly", "MAX_ROWS": "7"}
    assert entry["env"] == postgres.env | others
    entry["env"]["DB_PASSWORD"] = postgres.password
    with launch(entry) as server:
        assert server.rows("SELECT current_user") == [[postgres.user]]


def test_a_relative_sqlite_file_is_found_from_any_folder(run, tmp_path):
    with closing(sqlite3.connect(tmp_path / "100% 数据.db")) as database:
        database.execute("CREATE VIEW v AS SELECT 7")
    with launch(entry_of(run("cursor", DB_URL="sqlite:///100%25 数据.db"))) as server:
        assert server.rows("SELECT * FROM v") == [["7"]]


def test_an_env_file_is_named_instead_of_copied(run, tmp_path):
    (tmp_path / "db.env").write_text("DB_HOST=db.example.com\nDB_PASSWORD=hunter2\nMAX_ROWS=5\n")
    entry = entry_of(run("cline", "--env-file", "db.env", "--max-rows", "9"))
    assert entry["args"][-2:] == ["--env-file", str(tmp_path / "db.env")]
    assert entry["env"] == {"MAX_ROWS": "9"}


def test_a_configuration_files_variables_get_placeholders(run, tmp_path):
    toml = '[databases.a]\nhost = "a"\npassword_env = "DB1_PASSWORD"\n[databases.b]\nurl_env = "B_URL"\n'
    (tmp_path / "server.toml").write_text(toml)
    env = entry_of(run("cursor", "--config", "server.toml", DB1_PASSWORD="hunter2"))["env"]
    assert (env["DB1_PASSWORD"], env["B_URL"]) == ("YOUR_DB1_PASSWORD", "YOUR_B_URL")
    (tmp_path / "db.env").write_text("B_URL=sqlite:///b.db")
    assert "B_URL" not in entry_of(run("cursor", "--config", "server.toml", "--env-file", "db.env"))["env"]
    (tmp_path / "server.toml").write_text(toml.replace("DB1_PASSWORD", "hunter2"))
    mistaken = run("cursor", "--config", "server.toml")
    assert "databases.a.password_env" in mistaken.stderr
    assert "hunter2" not in mistaken.stdout + mistaken.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows is given the interpreter instead")
def test_an_installed_command_is_given_by_its_absolute_path(run):
    script = Path(sys.executable).with_name(NAME)
    entry = entry_of(run("opencode", "--demo", command=[NAME], PATH=str(script.parent)), "mcp")
    assert (entry["type"], entry["command"]) == ("local", [str(script), "--demo"])


@pytest.mark.parametrize(
    ("client", "section", "fields"),
    [
        ("claude-code", "mcpServers", {"type": "http", "url": URL}),
        ("cursor", "mcpServers", {"url": URL}),
        ("devin", "mcpServers", {"url": URL}),
        ("windsurf", "mcpServers", {"serverUrl": URL}),
        ("vscode", "servers", {"type": "http", "url": URL}),
        ("opencode", "mcp", {"type": "remote", "oauth": False, "url": URL}),
        ("cline", "mcpServers", {"type": "streamableHttp", "url": URL}),
        ("cherry-studio", "mcpServers", {"type": "streamableHttp", "baseUrl": URL}),
    ],
)
def test_each_client_has_its_own_form_for_http(run, client, section, fields):
    printed = run(client, "--url", URL, MCP_AUTH_TOKEN="a-real-token-of-some-length-0123456789")
    assert entry_of(printed, section) == fields | {"headers": HEADERS}


def test_claude_desktop_reaches_the_servers_own_address_through_a_bridge(run):
    entry = entry_of(run("claude-desktop", "--transport", "http", "--mcp-host", "::1", "--mcp-port", "8080"))
    assert {"mcp-remote", "http://[::1]:8080/mcp", "--allow-http"} <= set(entry["args"])


def test_mistakes_are_told_what_to_write(run):
    unknown_client, bare_host = run("emacs"), run("cursor", "--url", "tools:3000")
    assert unknown_client.returncode == bare_host.returncode == 2
    assert all(name in unknown_client.stderr for name in CLIENTS)
    assert "http://HOST:PORT/mcp" in bare_host.stderr
