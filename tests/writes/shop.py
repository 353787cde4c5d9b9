"""The same small shop on either engine, seen from connections that are not the server's."""

import re
import sqlite3
from contextlib import closing
from urllib.parse import quote

from mcp_types import ElicitResult

from tests.support.client import serve

SCRIPT = """
CREATE TABLE customers (id integer PRIMARY KEY, name text, tier text);
CREATE TABLE orders (
  id integer PRIMARY KEY, customer_id integer REFERENCES customers ON DELETE CASCADE, total integer);
CREATE VIEW large_orders AS SELECT * FROM orders WHERE total > 15;
CREATE TABLE items (id integer PRIMARY KEY, stock integer);
INSERT INTO customers VALUES (1, 'Ann', 'gold'), (2, 'Bob', 'basic'), (3, 'Cy', 'basic');
INSERT INTO orders VALUES (1, 1, 10), (2, 1, 20), (3, 2, 30);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
INSERT INTO items SELECT i, 0 FROM n;
"""


class SqliteFile:
    def __init__(self, path):
        self.path = path
        self.env = {"DB_URL": f"sqlite:///{quote(str(path))}"}

    def connect(self):
        return closing(sqlite3.connect(self.path, isolation_level=None, timeout=5))

    def run(self, script):
        with self.connect() as connection:
            if not script.startswith("SELECT"):
                return connection.executescript(f"PRAGMA synchronous = OFF; {script}") and []
            return [
                [cell if cell is None else str(cell) for cell in row] for row in connection.execute(script)
            ]


class Shop:
    def __init__(self, database, run=None):
        self.database, self.run = database, run or database.run
        self.is_sqlite = isinstance(database, SqliteFile)

    def value(self, query):
        return self.run(query)[0][0]

    def count(self, rows):
        return int(self.value(f"SELECT count(*) FROM {rows}"))

    def contents(self):
        """Every table's rows, by its name."""
        names = self.run(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
            if self.is_sqlite
            else "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        )
        return {name: sorted(map(str, self.run(f'SELECT * FROM "{name}"'))) for (name,) in names}

    def env(self, **settings):
        return self.database.env | {"ACCESS_MODE": "admin"} | {k: str(v) for k, v in settings.items()}

    def serve(self, person=None, era="legacy", **settings):
        return serve(self.env(**settings), elicitation_callback=person, mode=era)


class Person:
    """Answers every question alike, after doing whatever is to happen meanwhile."""

    def __init__(self, action="accept", approve=True, meanwhile=lambda: None):
        self.questions = []
        self._meanwhile = meanwhile
        self._answer = ElicitResult(
            action=action, content={"approve": approve} if action == "accept" else None
        )

    async def __call__(self, context, params):
        self.questions.append(params.message)
        self._meanwhile()
        return self._answer


def confirm(client, sql, tool="kb_execute", **arguments):
    """The reply to the second of the two calls that a write takes."""
    client.ok(tool, sql=sql, **arguments)
    return client.call(tool, sql=sql, confirmed=True, **arguments)


def undo_id(text):
    found = re.search(r"\nTo undo: kb_undo id=([a-z0-9]+)$", text)
    assert found, text
    return found[1]


def commit(client, sql, tool="kb_execute", **arguments):
    """Returns its undo id."""
    reply = confirm(client, sql, tool, **arguments)
    assert not reply.failed, reply.text
    return undo_id(reply.text)


def undo(client, name):
    assert "confirmed: true" in (text := client.ok("kb_undo", id=name)), text
    return client.ok("kb_undo", id=name, confirmed=True)


def preview(shop, sql, tool="kb_execute", **settings):
    before = shop.contents()
    with shop.serve(**settings) as client:
        text = client.ok(tool, sql=sql)
    assert shop.contents() == before
    return text


def trigger(event, table, body, kind="TRIGGER", timing=""):
    return f"""
    CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN NULL; END$$;
    CREATE {kind} on_{table} AFTER {event} ON {table} {timing} FOR EACH ROW EXECUTE PROCEDURE on_{table}();
    """
