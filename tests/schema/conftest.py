import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.client import serve
from tests.support.postgres import installed_binaries

WHOLE = {"CHARACTER_LIMIT": "100000000"}


def dump(database, schema=None):
    """What pg_dump says, as its entries without comments."""
    if not (binaries := installed_binaries()) or not (binaries / "pg_dump").exists():
        pytest.skip("pg_dump is not installed")
    command = [binaries / "pg_dump", "--schema-only", *(["-n", schema] if schema else []), database.url]
    done = subprocess.run(command, capture_output=True, text=True)
    if "version mismatch" in done.stderr:
        pytest.skip("pg_dump is older than the server")
    assert not done.returncode, done.stderr
    return [line for line in done.stdout.split("\n") if line and not line.startswith(("--", "\\"))]


@contextmanager
def serve_both(folder, source_url, target_url, **env):
    """One server with the databases `dev` and `prod`."""
    config = folder / "both.toml"
    config.write_text(f'[databases.dev]\nurl = "{source_url}"\n[databases.prod]\nurl = "{target_url}"\n')
    with serve({"CONFIG": str(config)} | WHOLE | env) as client:
        yield client


def script(name, postgres):
    version = postgres.version
    text = Path(__file__).with_name(f"{name}.sql").read_text(encoding="utf-8")
    return re.sub(r"(?m)^--(\d+) ", lambda gate: "" if version >= int(gate[1]) else gate[0], text)


@pytest.fixture(scope="module")
def older(postgres):
    with postgres.scratch(script("older", postgres)) as database:
        yield database


@pytest.fixture(scope="module")
def newer(postgres):
    with postgres.scratch(script("older", postgres)) as database:
        database.run(script("changes", postgres))
        yield database
