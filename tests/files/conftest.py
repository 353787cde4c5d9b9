import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.client import serve

SCHEMA = """
CREATE TABLE teams (id integer PRIMARY KEY);
INSERT INTO teams VALUES (1), (2);
CREATE TABLE staff (
  id integer PRIMARY KEY, name varchar(20) NOT NULL, phone varchar(11) UNIQUE, id_card varchar(18),
  pay numeric(12,2) CHECK (pay > -100), hired date, team integer REFERENCES teams (id)
);
"""


@pytest.fixture(scope="module", params=["postgres", "sqlite"])
def env(request, tmp_path_factory):
    files = {"FILES_DIR": str(tmp_path_factory.mktemp("files")), "ACCESS_MODE": "admin"}
    if request.param == "postgres":
        comment = "COMMENT ON COLUMN staff.name IS '姓名'; COMMENT ON COLUMN staff.pay IS '工资（元）'"
        with request.getfixturevalue("postgres").scratch(SCHEMA + comment) as database:
            yield files | database.env
    else:
        with closing(sqlite3.connect(path := tmp_path_factory.mktemp("db") / "staff.db")) as connection:
            connection.executescript(SCHEMA)
        yield files | {"DB_URL": f"sqlite:///{path}"}


@pytest.fixture(scope="module")
def db(env):
    with serve(env) as session:
        yield session


@pytest.fixture
def folder(env):
    folder = Path(env["FILES_DIR"])
    yield folder
    for path in folder.iterdir():
        path.unlink()


def commit(db, tool, **arguments):
    db.ok(tool, **arguments)
    return db.ok(tool, **arguments, confirmed=True)


@pytest.fixture
def no_staff(db):
    yield
    if db.rows("SELECT id FROM staff"):
        commit(db, "kb_execute", sql="DELETE FROM staff")


@pytest.fixture
def saved(folder):
    def save(content, name="in.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return {"file": name, "table": "staff"}

    return save
