"""Has pg_dump judge kb_diff on real schemas, and times it on large ones.

    python -m benchmarks.schemas FILE.sql ... OLDER.sql:NEWER.sql ... 2000 20000

A file is recreated from nothing, a pair is migrated, and a number is that many tables. psql loads the files
and goes on after errors, so a schema is judged without what this server lacks, such as PostGIS.
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.schema.conftest import dump, serve_both
from tests.support.postgres import Cluster, installed_binaries

TABLE = """CREATE TABLE t{0} (id int PRIMARY KEY, name text NOT NULL DEFAULT 'x', amount {1},
  parent int REFERENCES t{2});"""


def psql(database, script, *options):
    command = [installed_binaries() / "psql", "-Xq", *options, database.url]
    return subprocess.run(command, input=script, capture_output=True, text=True).stderr


def judge(server, folder, paths):
    with server.scratch() as source, server.scratch() as target:
        for database, path in zip([source, target], reversed(paths), strict=False):
            psql(database, Path(path).read_text(encoding="utf-8"))
        names = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)' ORDER BY oid"
        schemas = [name for (name,) in source.run(names)]
        target.run("".join(f'CREATE SCHEMA IF NOT EXISTS "{name}";' for name in schemas))
        with serve_both(folder, source.url, target.url) as client:
            # Schemas that use one another get there in a few rounds, each of which adds what it can.
            for rounds in range(1, len(schemas) + 1):  # noqa: B007
                errors = ""
                for name in schemas:
                    sql = client.ok("kb_diff", source=f"dev:{name}", target=f"prod:{name}", format="sql")
                    errors += psql(target, sql)
                if "ERROR" not in errors:
                    break
        wanted, made = dump(source), dump(target)
    ours, theirs = (Counter(line.rstrip(",") for line in lines) for lines in (made, wanted))
    odd = [*(f"+{line}" for line in ours - theirs), *(f"-{line}" for line in theirs - ours)]
    verdict = (
        "identical" if made == wanted else f"{len(odd)} lines differ" if odd else "only the order differs"
    )
    print(f"{':'.join(paths)}: {len(wanted):,} lines, {rounds} rounds, {verdict}")
    print(*errors.splitlines()[:6], *odd[:6], sep="\n", end="\n" * bool(errors or odd))


def measure(server, folder, tables):
    with server.scratch() as source, server.scratch() as target:
        for database, changed in (source, "numeric"), (target, "int"):
            made = (TABLE.format(n, "int" if n % 10 else changed, n // 2) for n in range(tables))
            psql(database, "\n".join(made))
        with serve_both(folder, source.url, target.url) as client:
            for form in "summary", "sql":
                start = time.perf_counter()
                client.ok("kb_diff", source="dev:public", target="prod:public", format=form)
                print(f"{tables:,} tables, {form}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with Cluster() as cluster, tempfile.TemporaryDirectory() as temporary:
        postgres = cluster.create().start()
        postgres.run("CREATE ROLE postgres")
        for argument in sys.argv[1:]:
            if argument.isdigit():
                measure(postgres, Path(temporary), int(argument))
            else:
                judge(postgres, Path(temporary), argument.split(":"))
