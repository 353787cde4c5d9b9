"""Times previews, commits and undos on large tables and schemas: `python -m benchmarks.writes [ROWS]`."""

import sqlite3
import statistics
import sys
import time
from contextlib import closing

from benchmarks.tools.clients import Stdio
from tests.support.postgres import Cluster

ROWS = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
BIG = f"""
CREATE TABLE big (id integer PRIMARY KEY, amount integer, note text);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
INSERT INTO big SELECT i, 0, 'note ' || i FROM n
"""


def timed(client, tool, **arguments):
    began = time.perf_counter()
    text = client.call(tool, arguments)
    return (time.perf_counter() - began) * 1000, text


def measure(client, label, statements, tool="kb_execute"):
    """The medians over `statements`, of which the first only warms up."""
    times = []
    for sql in statements:
        preview, _ = timed(client, tool, sql=sql)
        commit, text = timed(client, tool, sql=sql, confirmed=True)
        assert text.startswith("Committed"), text
        undo = []
        if name := text.partition("kb_undo id=")[2]:
            client.call("kb_undo", {"id": name})
            undo = [timed(client, "kb_undo", id=name, confirmed=True)[0]]
        times.append([preview, commit, *undo])
    medians = (f"{statistics.median(column):.1f}" for column in zip(*times[1:], strict=True))
    print(f"| {label} | {' | '.join(medians)} |", flush=True)


def on_rows(client, engine):
    by_key = (f"UPDATE big SET amount = 1 WHERE id = {n * (ROWS // 50)}" for n in range(1, 41))
    measure(client, f"{engine}: update 1 of {ROWS:,} rows by key", by_key)
    for verb in "UPDATE big SET amount = 2", "DELETE FROM big":
        ranges = (f"{verb} WHERE id BETWEEN {n * 10_000 + 1} AND {n * 10_000 + 10_000}" for n in range(4))
        measure(client, f"{engine}: {verb.split()[0].lower()} 10,000 of them", ranges)
    inserts = (
        ";".join(f"INSERT INTO big VALUES (-{n}{i:04}, 0, '')" for i in range(1000)) for n in range(1, 5)
    )
    measure(client, f"{engine}: 1,000 INSERTs in one call", inserts)


def create_each(database, template, count):
    for start in range(0, count, 500):
        database.run(";".join(template.format(n=n) for n in range(start, start + 500)))


def on_schemas(client, database):
    for count in 500, 5000:
        database.run(f"CREATE TABLE p{count} (id int, amount int) PARTITION BY LIST (id)")
        create_each(
            database, f"CREATE TABLE p{count}_{{n}} PARTITION OF p{count} FOR VALUES IN ({{n}})", count
        )
        database.run(f"INSERT INTO p{count} SELECT generate_series(0, {count - 1}), 0")
        updates = (f"UPDATE p{count} SET amount = 1 WHERE id = {n}" for n in range(6))
        measure(client, f"Update 1 row in {count:,} partitions", updates)
    # In two levels, since adding a key to a table takes longer with each one that it has.
    database.run("CREATE TABLE root (id int PRIMARY KEY); INSERT INTO root VALUES (1)")
    create_each(database, "CREATE TABLE hub{n} (id int PRIMARY KEY REFERENCES root)", 500)
    for group in range(39):
        create_each(database, f"CREATE TABLE leaf{group}_{{n}} (id int REFERENCES hub{{n}})", 500)
    taken, _ = timed(client, "kb_execute_ddl", sql="TRUNCATE root CASCADE")
    print(f"| TRUNCATE ... CASCADE with 20,000 linked tables | {taken:.0f} |")


with Cluster() as cluster:
    cluster.create()
    cluster.start(autovacuum="off", fsync="on", max_locks_per_transaction=1024)
    env = {"ACCESS_MODE": "admin", "STATE_DIR": str(cluster.folder / "state")}
    print("| ms | Preview | Commit | Undo |\n|---|--:|--:|--:|")
    with cluster.postgres.scratch(f"{BIG}; ANALYZE big") as database, Stdio(env | database.env) as client:
        on_rows(client, "PostgreSQL")
        on_schemas(client, database)
    with closing(sqlite3.connect(path := cluster.folder / "big.db")) as file:
        file.executescript(BIG)
    with Stdio(env | {"DB_URL": f"sqlite:///{path}"}) as client:
        on_rows(client, "SQLite")
