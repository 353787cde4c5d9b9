"""Gives the share of a project's migration files that run through kb_execute_ddl, previewed and confirmed.

    python -m benchmarks.migrations [--sqlite FIRST.db] FILE.sql ...

The files run in the order given, on a scratch PostgreSQL database or on a copy of FIRST.db. The database's
own client runs them on a second one, and the two schemas are then compared.
"""

import argparse
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from kingbase_mcp.writes.flow import NO_ROW
from tests.schema.conftest import dump
from tests.support.client import serve
from tests.support.postgres import Cluster, installed_binaries


class SqliteCopy:
    def __init__(self, first, path):
        self.path, self.url = shutil.copy(first, path), f"sqlite:///{path}"

    def apply(self, file):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(file.read_text(encoding="utf-8"))

    def schema(self):
        with closing(sqlite3.connect(self.path)) as connection:
            found = connection.execute("SELECT sql FROM sqlite_master ORDER BY name")
            return [sql and sql.split() for (sql,) in found]


class PostgresScratch:
    def __init__(self, database):
        self.database, self.url = database, database.url

    def apply(self, file):
        psql = installed_binaries() / "psql"
        subprocess.run(
            [psql, "-qXv", "ON_ERROR_STOP=1", "-f", file, self.url], check=True, capture_output=True
        )

    def schema(self):
        return dump(self.database)


def measure(files, ours, theirs, folder):
    env = {"DB_URL": ours.url, "ACCESS_MODE": "admin", "FILES_DIR": str(folder / "files"), "UNDO_DAYS": "0"}
    (folder / "files").mkdir()
    ran = tried = 0
    with serve(env) as client:
        for file in files:
            theirs.apply(file)
            shutil.copy(file, folder / "files" / "next.sql")
            reply = preview = client.call("kb_execute_ddl", sql="next.sql")
            if not preview.failed:
                reply = client.call("kb_execute_ddl", sql="next.sql", confirmed=True)
            tried += "A trial run, rolled back" in preview.text
            if reply.text.startswith("Committed") or reply.text.endswith(NO_ROW):
                ran += 1
            else:
                print(f"{file}: {reply.text[:300]}")
                ours.apply(file)  # The later files need it.
    verdict = "identical" if ours.schema() == theirs.schema() else "DIFFERENT"
    print(f"{ran} of {len(files)} ran, {tried} were tried in the preview, and the schemas are {verdict}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.sqlite:
            pair = [SqliteCopy(options.sqlite, folder / name) for name in ("ours.db", "theirs.db")]
        else:
            server = stack.enter_context(Cluster()).create().start()
            pair = [PostgresScratch(stack.enter_context(server.scratch())) for _ in range(2)]
        measure(options.files, *pair, folder)


if __name__ == "__main__":
    main()
