import os
import subprocess
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from kingbase_mcp.cli.startup import defer_model_builds
from kingbase_mcp.settings.server import Settings
from tests.support.postgres import any_postgres

# Before the SDK is imported, as in a real server.
defer_model_builds()

# A developer's own settings would point the servers under test at a database that matters.
for name in Settings.model_fields:
    os.environ.pop(name.upper(), None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def temporary_state_folder():
    """Keeps every server out of the developer's state folder, even a process with its own environment."""
    start = subprocess.Popen.__init__

    def start_with_state(process, *arguments, env=None, **options):
        start(process, *arguments, env=None if env is None else {"XDG_STATE_HOME": folder, **env}, **options)

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", folder)
        patch.setattr(subprocess.Popen, "__init__", start_with_state)
        yield


@pytest.fixture(scope="session")
def postgres():
    """The server, as a superuser. `postgres.scratch(script)` makes a database for a test or a module."""
    with any_postgres() as server:
        yield server
