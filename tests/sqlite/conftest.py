import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest

from kingbase_mcp.engines.sqlite.engine import SqliteEngine
from kingbase_mcp.model.result import Budget
from kingbase_mcp.settings.database import DatabaseSettings


class Sqlite:
    """A database file, and the engine that reads it."""

    def __init__(self, path, **settings):
        self.path = path
        self.url = f"sqlite:///{quote(str(path))}"
        self.engine = SqliteEngine(DatabaseSettings(db_url=self.url, **settings))
        self.catalog = self.engine.catalog

    def write(self, script):
        with closing(sqlite3.connect(self.path, timeout=0)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")

    async def query(self, sql, *params, budget=Budget(1000, 50_000)):  # noqa: B008
        return await self.engine.query(await self.engine.check(sql, params), budget)

    async def rows(self, sql, *params):
        return (await self.query(sql, *params)).rows


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sqlite(tmp_path):
    """Makes a database from a script; with None, the file is left as it is."""
    made = []

    def make(script="CREATE TABLE t (a); INSERT INTO t VALUES (1)", name="test.db", **settings):
        made.append(database := Sqlite(tmp_path / name, **settings))
        if script:
            database.write(script)
        return database

    yield make
    for database in made:
        await database.engine.close()


@pytest.fixture
def file(tmp_path):
    """A database for a test that is not async."""
    database = Sqlite(tmp_path / "test.db")
    database.write("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    return database
