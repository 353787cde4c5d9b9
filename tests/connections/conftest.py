import sys

import pytest

from tests.support.postgres import Cluster


@pytest.fixture(scope="module")
def cluster():
    """A server of the module's own, made but not started."""
    if sys.platform == "win32":
        pytest.skip("needs a server that can be reconfigured through Unix paths")
    with Cluster() as made:
        yield made.create()


@pytest.fixture(scope="module")
def database(postgres):
    with postgres.scratch("CREATE TABLE t (id int); INSERT INTO t VALUES (1)") as made:
        yield made


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """So that nobody's own .pgpass or root.crt is read."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PGPASSFILE", raising=False)
    monkeypatch.delenv("KINGBASE_PASSFILE", raising=False)
    return tmp_path
