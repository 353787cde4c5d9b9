"""PgBouncer in transaction mode, with one server session that all its clients share."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.support.client import eventually
from tests.support.postgres import NOBODY, free_port

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

CONFIGURATION = """
[databases]
{db.name} = host={db.host} port={db.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = {sessions}
"""


def is_listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def pgbouncer(database, folder, sessions=1):
    if not PGBOUNCER:
        pytest.skip("pgbouncer is not installed")
    port = free_port()
    folder.chmod(0o755)
    (folder / "pgbouncer.ini").write_text(CONFIGURATION.format(db=database, port=port, sessions=sessions))
    (folder / "users.txt").write_text(f'"{database.user}" "{database.password}"\n')
    user = NOBODY if os.geteuid() == 0 else None
    with subprocess.Popen([PGBOUNCER, "-q", "pgbouncer.ini"], cwd=folder, user=user) as process:
        try:
            eventually(lambda: is_listening(port))
            yield replace(database, host="127.0.0.1", port=port)
        finally:
            process.kill()
