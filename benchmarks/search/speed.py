"""Time and memory of kb_search on 10,000 tables of 20 columns: `python -m benchmarks.search.speed [sqlite]`.

It drives the real server over stdio, and reads its memory from /proc, so it needs Linux.
"""

import os
import random
import re
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.search.sets import load
from kingbase_mcp.search.words import glossary
from tests.support.client import spawn
from tests.support.postgres import any_postgres

TABLES, COLUMNS, SCHEMAS = 10_000, 20, 5


def invent_tables():
    """(name, comment, [(column, type, comment)]). All refer to the first table, and half declare a key."""
    chance = random.Random(7)
    english = sorted(word for word in glossary() if word.isascii())
    chinese = sorted(word for word in glossary() if not word.isascii())
    names = [f"{'_'.join(chance.sample(english, 2))}_{number}" for number in range(TABLES)]
    for number, name in enumerate(names):
        parent = names[chance.randrange(number % SCHEMAS, number, SCHEMAS) if number >= SCHEMAS else number]
        declared = f" REFERENCES {parent}" if number % 2 else ""
        columns = {"id": "int PRIMARY KEY", f"{parent}_id": f"int{declared}", f"{names[0]}_id": "int"}
        while len(columns) < COLUMNS:
            # Quoted, since two words can make a keyword, such as session_user.
            columns[f'"{"_".join(chance.sample(english, 2))}"'] = "int"
        described = [(column, kind, "".join(chance.sample(chinese, 2))) for column, kind in columns.items()]
        yield name, "".join(chance.sample(chinese, 3)) + "表", described


@contextmanager
def on_postgres():
    with any_postgres() as server, server.scratch() as database:
        with database.connect() as connection:
            for number, (name, comment, columns) in enumerate(invent_tables()):
                schema = f"s{number % SCHEMAS}"
                connection.run(
                    f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema};"
                    f"CREATE TABLE {name} ({', '.join(f'{column} {kind}' for column, kind, _ in columns)});"
                    f"COMMENT ON TABLE {name} IS '{comment}';"
                    + "".join(f"COMMENT ON COLUMN {name}.{c} IS '{remark}';" for c, _, remark in columns)
                )
        yield database.env


@contextmanager
def on_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/large.db")) as connection, connection:
            connection.execute("BEGIN")
            for name, comment, columns in invent_tables():
                body = ",\n".join(f"{column} {kind} /* {remark} */" for column, kind, remark in columns)
                connection.execute(f"CREATE TABLE {name} ( -- {comment}\n{body})")
        yield {"DB_URL": f"sqlite:///{folder}/large.db"}


def server_peak_mib():
    tasks = Path(f"/proc/{os.getpid()}/task").glob("*/children")
    children = [Path("/proc", pid) for task in tasks for pid in task.read_text().split()]
    (server,) = (child for child in children if "kingbase_mcp" in (child / "cmdline").read_text())
    return int(re.search(r"VmHWM:\s+(\d+)", (server / "status").read_text())[1]) / 1024


def milliseconds(call, *args, **kwargs):
    started = time.perf_counter()
    call(*args, **kwargs)
    return (time.perf_counter() - started) * 1000


def summary(times):
    return f"median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms, of {len(times)}"


def measure(env):
    questions = [question for half in load()[1].values() for question, _ in half]
    with spawn(env) as client:
        client.ok("kb_query", sql="SELECT 1")
        before, started, others = server_peak_mib(), time.perf_counter(), []
        first = client.start("kb_search", query="customer orders")
        while not first.done():
            others.append(milliseconds(client.ok, "kb_query", sql="SELECT 1"))
            time.sleep(0.02)
        assert not first.result().failed, first.result().text
        print(f"first search: {time.perf_counter() - started:.2f} s")
        print(f"other calls meanwhile: {summary(others)}")
        print(
            f"later searches: {summary([milliseconds(client.ok, 'kb_search', query=q) for q in questions])}"
        )
        print(f"peak memory: {server_peak_mib() - before:.0f} MiB more")


if __name__ == "__main__":
    with (on_sqlite if sys.argv[1:] == ["sqlite"] else on_postgres)() as environment:
        measure(environment)
