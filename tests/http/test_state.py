"""The state folder, and the token that is kept in it."""

import subprocess
import sys
import tempfile

import pytest

from kingbase_mcp.settings.state import StateSettings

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
