"""The files that describe the package to other tools."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from kingbase_mcp import __version__
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.sources import load_settings, read_env_file

PACKAGING = Path(__file__).parents[2] / "packaging"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def test_the_version_is_semantic():
    assert re.fullmatch(r"\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?", __version__)


@needs("uv")
def test_nix_has_the_locked_wheels(monkeypatch):
    monkeypatch.syspath_prepend(PACKAGING)
    nix_wheels = import_module("nix_wheels")
    assert nix_wheels.LIST.read_text(encoding="utf-8") == nix_wheels.render(), "run `just relock`"


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "kingbase-mcp-server.service"
    text = (PACKAGING / "systemd" / unit.name).read_text()
    # The program has to exist.
    unit.write_text(text.replace("/usr/local/bin/kingbase-mcp-server", sys.executable))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0
    assert unit.name not in verified.stderr


def test_the_units_env_file_is_valid_and_closed():
    path = PACKAGING / "systemd/kingbase-mcp-server.env"
    assert read_env_file(path).keys() <= Settings.model_fields.keys()
    settings = load_settings({}, {}, path)
    assert (str(settings.access_mode), settings.mcp_host) == ("readonly", "127.0.0.1")


def test_the_unit_and_the_image_keep_their_state_folder():
    unit = (PACKAGING / "systemd/kingbase-mcp-server.service").read_text()
    assert f"StateDirectory={re.search('STATE_DIR=/var/lib/(.+)', unit)[1]}\n" in unit
    image = (PACKAGING.parent / "Dockerfile").read_text()
    assert f"VOLUME {re.search('STATE_DIR=(.+)', image)[1]}\n" in image
