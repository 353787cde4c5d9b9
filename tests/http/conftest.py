import sqlite3
from contextlib import closing

import pytest

from tests.http.web import listening

NOTES = "CREATE TABLE notes (id integer PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'a'), (2, 'b');"
PEOPLE = """
version = 1

[tokens.ann]
token = "token-of-ann"
access_mode = "full"

[tokens.bob]
token = "token-of-bob"
access_mode = "full"

[tokens.cai]
token = "token-of-cai"
"""


@pytest.fixture(scope="session")
def sqlite(tmp_path_factory):
    """The settings of a database that no test changes."""
    path = tmp_path_factory.mktemp("http") / "notes.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(NOTES)
    return {"DB_URL": f"sqlite:///{path}"}


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    path = tmp_path_factory.mktemp("http") / "tokens.toml"
    path.write_text(PEOPLE)
    return path


@pytest.fixture(scope="module")
def web(sqlite):
    """A server that needs no token, and otherwise has the default settings."""
    with listening(sqlite) as server:
        yield server


@pytest.fixture(scope="module")
def database(postgres):
    with postgres.scratch(NOTES) as scratch:
        yield scratch


@pytest.fixture
def sleepers(database):
    """Counts the statements that are sleeping in the database."""
    return lambda: int(
        database.value(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' "
            "AND query LIKE 'SELECT pg_sleep%'"
        )
    )
