import os
import subprocess
import sys

import pytest

from kingbase_mcp import __version__
from tests.support.client import COMMAND


def run(*arguments):
    return subprocess.run(
        [*COMMAND, *arguments], capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL
    )


def test_call_prints_the_reply():
    done = run("call", "kb_query", "sql=SELECT count(*) > ? AS many FROM orders", "params=[10]", "--demo")
    assert (done.returncode, done.stdout) == (0, "|many|\n|-|\n|1|\n(1 row)\n")


def test_call_without_a_tool_lists_them():
    assert "kb_query sql= [params=]" in run("--demo", "call").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--demo", "call", "kb_query", "sql=DELETE FROM orders"], "not a read"),
        (["--demo", "call", "nothing"], "kb_query"),
        (["--demo", "call", "kb_query", "SELECT 1"], "key=value"),
        (["--db-port", "abc"], "DB_PORT"),
        (["--demo", "--tools", "kb_nothing"], "TOOLS"),
        (["--db-password", "hunter2"], "DB_PASSWORD"),
        (["--db-url=postgres://u:hunter2@h/d"], "DB_URL"),
        (["postgres://u:hunter2@h/d"], "--help"),
    ],
)
def test_a_failure_is_named_and_exits_non_zero(arguments, said):
    done = run(*arguments)
    assert done.returncode
    assert said in done.stderr
    assert not any(word in done.stderr + done.stdout for word in ("hunter2", "Traceback"))


def test_the_start_loads_nothing_that_only_writes_and_diagnosis_need(tmp_path):
    (tmp_path / "empty.db").touch()
    env = os.environ | {"DB_URL": f"sqlite:///{tmp_path / 'empty.db'}"}
    command = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    done = subprocess.run(command, env=env, input="", capture_output=True, text=True, check=True)
    assert "kingbase_mcp.tools.query" in done.stderr
    for module in "model.changes", "model.images", "model.privileges", "writes.flow", "writes.journal":
        assert f"kingbase_mcp.{module}" not in done.stderr


@pytest.mark.parametrize(("flag", "said"), [("--help", "--db-host"), ("--version", __version__)])
def test_help_and_version_do_not_load_the_sdk(flag, said):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], flag], capture_output=True, text=True
    )
    assert said in done.stdout
    assert "mcp_types" not in done.stderr
