"""Times CSV export and import against `psql \\copy`: `python -m benchmarks.files 100000 1000000`."""

import os
import subprocess
import sys
import time

from tests.support.client import COMMAND
from tests.support.postgres import Cluster

TABLES = """
CREATE TABLE orders (
  id bigint PRIMARY KEY, customer varchar(40), quantity integer, total numeric(12,2), placed date, note text
);
CREATE TABLE copied (LIKE orders INCLUDING ALL);
INSERT INTO orders SELECT i, '客户 ' || i % 5000, i % 9, i % 100000 / 100.0, date '2020-01-01' + i % 2000,
  CASE WHEN i % 10 > 0 THEN md5(i::text) END
FROM generate_series(1, {rows}) i;
"""
SAME_ROWS = "SELECT count(*) FROM (TABLE orders INTERSECT TABLE copied) same"


def measure(command, env):
    """Seconds and peak megabytes of the whole process, its start included."""
    began = time.perf_counter()
    process = subprocess.Popen(
        command,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, errors
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def compare(cluster, rows):
    ours, theirs = (cluster.folder / f"{name}-{rows}.csv" for name in ("ours", "theirs"))
    with cluster.postgres.scratch(TABLES.format(rows=rows)) as database:
        env = database.env | {"ACCESS_MODE": "readwrite", "MAX_AFFECTED_ROWS": str(rows)}
        env |= {"STATE_DIR": str(cluster.folder / "state"), "SKIP_CONFIRM": "true"}
        psql, load = ["psql", "-X", database.url, "-c"], [*COMMAND, "import", ours, "copied"]

        def show(label, command, baseline, **settings):
            seconds, megabytes = measure(command, env | settings)
            ratio = seconds / baseline
            print(f"| {label} | {rows:,} | {baseline:.2f} | {seconds:.2f} | {ratio:.1f} | {megabytes:.0f} |")

        baseline, _ = measure([*psql, f"\\copy orders TO '{theirs}' CSV HEADER"], env)
        show("export", [*COMMAND, "export", "SELECT * FROM orders", "-o", ours], baseline)
        baseline, _ = measure([*psql, f"\\copy copied FROM '{theirs}' CSV HEADER"], env)
        for label, days in ("import", "7"), ("import, UNDO_DAYS=0", "0"):
            database.run("TRUNCATE copied")
            show(label, load, baseline, UNDO_DAYS=days)
            assert int(database.value(SAME_ROWS)) == rows


if __name__ == "__main__":
    print("| | Rows | psql, s | Ours, s | Ratio | Peak MB |\n|---|--:|--:|--:|--:|--:|")
    with Cluster() as cluster:
        cluster.create()
        cluster.start()
        for size in sys.argv[1:] or ["100000"]:
            compare(cluster, int(size))
