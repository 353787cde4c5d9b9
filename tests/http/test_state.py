"""The state folder, and the token that is kept in it."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from kingbase_mcp.settings.server import StateSettings
from kingbase_mcp.settings.token import read_or_create_token
from tests.http.web import listening, started
from tests.support.client import COMMAND

UNSET = {"MCP_ALLOW_ANONYMOUS": ""}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")


@posix
def test_the_folder_is_private_whether_or_not_it_was_there(tmp_path):
    (tmp_path / "old").mkdir(0o755)
    for path in tmp_path / "old", tmp_path / "new" / "state":
        assert StateSettings(state_dir=path).make_state_dir().stat().st_mode & 0o777 == 0o700


@posix
def test_a_shared_folder_is_left_alone(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(PermissionError, match="shared"):
        StateSettings(state_dir=tmp_path).make_state_dir()
    assert tmp_path.stat().st_mode & 0o7777 == 0o1777


def test_tests_and_their_processes_have_a_temporary_folder():
    code = f"from {StateSettings.__module__} import StateSettings; print(StateSettings().state_path)"
    printed = subprocess.check_output([sys.executable, "-c", code], env={}, text=True)
    assert printed.strip() == str(StateSettings().state_path)
    assert printed.startswith(tempfile.gettempdir())


def configured_header(state, *arguments):
    command = [*COMMAND, "client-config", "cursor", "--state-dir", state, *arguments]
    return json.loads(subprocess.check_output(command))["mcpServers"]["kingbase"]["headers"]["Authorization"]


def test_loopback_needs_a_token_which_client_config_gives_and_a_restart_keeps(sqlite, tmp_path, capsys):
    header = configured_header(tmp_path, "--transport", "http")
    for _ in range(2):
        with listening(sqlite | UNSET, STATE_DIR=tmp_path) as web:
            refused = web.initialize()
            assert refused.status == 401
            assert re.search("client-config.*MCP_ALLOW_ANONYMOUS=true", refused.problem)
            with web.having(authorization=header).client("handshake") as client:
                assert client.rows("SELECT 1") == [["1"]]
        assert f"{web.url}/#token={header.split()[1]}\n" in capsys.readouterr().err


def test_client_config_gives_the_token_to_no_other_host(tmp_path):
    token = read_or_create_token(StateSettings(state_dir=tmp_path))
    assert configured_header(tmp_path, "--url", "http://127.0.0.1:3000/mcp") == f"Bearer {token}"
    assert "YOUR_" in configured_header(tmp_path, "--url", "http://localhost@tools.example.com/mcp")


@posix
def test_servers_that_start_together_share_one_private_token(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(read_or_create_token, [StateSettings(state_dir=tmp_path)] * 8))) == 1
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("token", 0o600)]


@pytest.mark.parametrize("folder", ["token/under-a-file", "."])
def test_a_token_that_cannot_be_kept_lasts_one_run(sqlite, tmp_path, capsys, caplog, folder):
    (tmp_path / "token").write_text("\n")
    with listening(sqlite | UNSET, STATE_DIR=tmp_path / folder) as web:
        token = re.search(r"Bearer (\S+)", capsys.readouterr().err)[1]
        assert [each.get("/tools").status for each in (web, web.bearing(token))] == [401, 200]
    assert "this run only" in caplog.text


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="gives a file to another account")
def test_a_token_that_another_account_left_in_the_folder_opens_nothing(sqlite, tmp_path, caplog):
    tmp_path.chmod(0o777)
    (tmp_path / "token").write_text("planted\n")
    os.chown(tmp_path / "token", 12345, -1)
    with listening(sqlite | UNSET, STATE_DIR=tmp_path) as web:
        assert web.bearing("planted").get("/tools").status == 401
    assert "another account" in caplog.text


def test_the_demo_needs_no_token_unless_a_real_database_comes_with_it(sqlite, tmp_path):
    (config := tmp_path / "server.toml").write_text(f"[databases.real]\nurl = '{sqlite['DB_URL']}'")
    with started(UNSET, "--demo") as demo, started(UNSET, "--demo", CONFIG=config) as real:
        assert [server.web.get("/tools").status for server in (demo, real)] == [200, 401]
