"""A real server with TLS, and an account for each rule of its hba file."""

import pytest

from tests.support.certificates import issue
from tests.support.client import eventually, serve
from tests.support.postgres import PASSWORD
from tests.support.probing import ENDLESS, endless_pids, status
from tests.support.wire import Listener, Relay, read_body

HBA = """
hostssl all holder all cert
hostssl all tls_only all md5
hostnossl all plain_only all md5
host all system all md5
"""


@pytest.fixture(scope="module")
def server(cluster):
    data = cluster.data
    authority = issue(data, "right")
    issue(data, "wrong")
    issue(data, "localhost", authority)
    issue(data, "holder", authority, b"open sesame")
    (data / "pg_hba.conf").write_text(HBA)
    files = {"ssl_cert_file": "localhost.crt", "ssl_key_file": "localhost.key", "ssl_ca_file": "right.crt"}
    try:
        started = cluster.start(ssl="on", **files)
    except RuntimeError:
        if "not supported by this build" not in (cluster.folder / "log").read_text():
            raise
        pytest.skip("these PostgreSQL binaries were built without TLS")
    for role in "holder", "tls_only", "plain_only":
        started.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    return started


@pytest.fixture
def env(server, cluster, monkeypatch):
    monkeypatch.chdir(cluster.data)
    return server.env | {"DB_HOST": "localhost"}


@pytest.mark.parametrize(
    ("changes", "encrypted"),
    [
        ({}, True),
        ({"DB_SSLMODE": "disable"}, False),
        ({"DB_SSLMODE": "allow"}, False),
        ({"DB_SSLMODE": "allow", "DB_USER": "tls_only"}, True),
        ({"DB_USER": "plain_only"}, False),
        ({"DB_SSLMODE": "require"}, True),
        ({"DB_SSLMODE": "verify-ca", "DB_SSLROOTCERT": "right.crt", "DB_HOST": "127.0.0.1"}, True),
        ({"DB_SSLMODE": "verify-full", "DB_SSLROOTCERT": "right.crt"}, True),
    ],
)
def test_each_mode_connects_as_in_libpq(env, changes, encrypted):
    with serve(env | changes) as client:
        rows = client.rows("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    assert rows == [["t" if encrypted else "f"]]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"DB_SSLMODE": "require", "DB_SSLROOTCERT": "wrong.crt"}, "not trusted"),
        ({"DB_SSLMODE": "verify-ca", "DB_SSLROOTCERT": "wrong.crt"}, "not trusted"),
        ({"DB_SSLMODE": "verify-full", "DB_SSLROOTCERT": "wrong.crt"}, "not trusted"),
        ({"DB_SSLMODE": "verify-full", "DB_SSLROOTCERT": "right.crt", "DB_HOST": "127.0.0.1"}, "mismatch"),
        ({"DB_SSLMODE": "verify-full"}, "not trusted"),
        ({"DB_SSLROOTCERT": "system"}, "not trusted"),
        ({"DB_SSLMODE": "verify-ca", "DB_SSLROOTCERT": "pg_hba.conf"}, "no certificate"),
        ({"DB_SSLMODE": "disable", "DB_USER": "tls_only"}, "DB_SSLMODE=require"),
        ({"DB_SSLMODE": "disable", "DB_CHANNEL_BINDING": "require"}, "over TLS"),
        ({"DB_USER": "holder"}, "DB_SSLCERT"),
        ({"DB_SSLCERT": "holder.crt", "DB_SSLKEY": "holder.key"}, "DB_SSLPASSWORD"),
    ],
)
def test_a_failure_names_the_remedy(env, changes, said):
    with serve(env | changes) as client:
        assert said in client.error("kb_query", sql="SELECT 1")


def test_a_client_certificate_logs_in(env):
    files = {"DB_SSLCERT": "holder.crt", "DB_SSLKEY": "holder.key", "DB_SSLPASSWORD": "open sesame"}
    assert status(env | files | {"DB_USER": "holder", "DB_PASSWORD": ""})["user"] == "holder"


@pytest.mark.parametrize("folder", [".postgresql", ".kingbase"])
def test_the_ca_is_found_in_a_clients_usual_place(env, cluster, home, folder):
    (home / folder).mkdir()
    (home / folder / "root.crt").write_bytes((cluster.data / "right.crt").read_bytes())
    assert status(env | {"DB_SSLMODE": "verify-full"})["TLS"].startswith("TLSv1.")


def test_require_verifies_once_libpqs_file_exists(env, cluster, home):
    (home / ".postgresql").mkdir()
    (home / ".postgresql/root.crt").write_bytes((cluster.data / "wrong.crt").read_bytes())
    with serve(env | {"DB_SSLMODE": "require"}) as client:
        assert "not trusted" in client.error("kb_query", sql="SELECT 1")


def test_scram_is_bound_to_the_session(env, server):
    if server.version < 11:
        pytest.skip("channel binding came with PostgreSQL 11")
    server.run(f"SET password_encryption = 'scram-sha-256'; ALTER ROLE tls_only PASSWORD '{PASSWORD}'")
    assert status(env | {"DB_USER": "tls_only", "DB_CHANNEL_BINDING": "require"})["login"].endswith("-PLUS")


def test_large_messages_and_cancelling_work_over_tls(env, server):
    with serve(env) as client:
        assert client.rows("SELECT length($1)", params=["x" * 3_000_000]) == [["3000000"]]
        assert len(client.rows("SELECT repeat('x', 40) FROM generate_series(1, 5000)")) == 1000
        call = client.start("kb_query", sql=ENDLESS)
        eventually(lambda: endless_pids(server))
        call.cancel()
        eventually(lambda: not endless_pids(server))


class BrokenTls(Relay):
    """Agrees to TLS and then fails at it, as some old KingbaseES servers do."""

    def serve(self, client):
        if len(self.clients) % 2 == 0:
            return super().serve(client)
        read_body(client)
        return client.sendall(b"S")


class NoTls(Listener):
    def serve(self, client):
        read_body(client)
        client.sendall(b"N")


def test_only_prefer_does_without_tls(postgres):
    with BrokenTls(postgres) as broken, NoTls(postgres) as plain:
        assert status(broken.database.env)["TLS"] == "off"
        with serve(plain.database.env | {"DB_SSLMODE": "require"}) as client:
            assert "TLS switched off" in client.error("kb_query", sql="SELECT 1")
