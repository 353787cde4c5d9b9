import asyncio
from contextlib import contextmanager
from pathlib import Path

import pytest

from kingbase_mcp.engines.postgres.database import Postgres
from kingbase_mcp.engines.postgres.guard.guard import Guard
from kingbase_mcp.settings.database import DatabaseSettings
from tests.support.client import serve


@pytest.fixture(scope="session")
def lab(postgres):
    with postgres.scratch(Path(__file__).with_name("lab.sql").read_text(encoding="utf-8")) as database:
        yield database


@pytest.fixture(scope="module")
def superuser(lab):
    with serve(lab.env) as session:
        yield session


@pytest.fixture(scope="module")
def reader(lab):
    with lab.account() as account, serve(account.env) as session:
        yield session


class SyncGuard:
    """The guard alone, for what it says of SQL that no read tool takes."""

    def __init__(self, runner, database):
        self.run, self.database, self.guard = runner.run, database, Guard(database)

    def check(self, sql, *params, schema=None):
        return self.run(self.guard.check(sql, params, schema))


@pytest.fixture(scope="session")
def open_guard():
    @contextmanager
    def opened(postgres, **settings):
        with asyncio.Runner() as runner:
            database = Postgres(DatabaseSettings(db_url=postgres.url, **settings))
            yield SyncGuard(runner, database)
            runner.run(database.pool.close())

    return opened


@pytest.fixture(scope="module")
def guard(lab, open_guard):
    with open_guard(lab) as opened:
        yield opened
