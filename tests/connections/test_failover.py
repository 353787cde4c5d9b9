"""Real restarts, a real standby and its promotion."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support.client import eventually, serve
from tests.support.postgres import Cluster

WHERE = "SELECT pg_is_in_recovery(), count(*) FROM t"
REPLICATION = {"wal_level": "hot_standby", "max_wal_senders": 5, "hot_standby": "on"}


@contextmanager
def standby_of(cluster):
    """From a copy of the stopped primary's files."""
    primary = cluster.postgres
    source = f"host={primary.host} port={primary.port} user={primary.user} password={primary.password}"
    with Cluster() as standby:
        shutil.copytree(cluster.data, standby.data)
        if float((standby.data / "PG_VERSION").read_text()) < 12:
            (standby.data / "recovery.conf").write_text(f"standby_mode = on\nprimary_conninfo = '{source}'")
        else:
            (standby.data / "standby.signal").touch()
            (standby.data / "postgresql.auto.conf").write_text(f"primary_conninfo = '{source}'")
        for path in [standby.data, *standby.data.rglob("*")] if standby.owner else ():
            shutil.chown(path, standby.owner)
        yield standby


def listing(*servers):
    ports = ",".join(str(server.port) for server in servers)
    hosts = ",".join(server.host for server in servers)
    return servers[0].env | {
        "DB_HOST": hosts,
        "DB_PORT": ports,
        "ACCESS_MODE": "readwrite",
        "SKIP_CONFIRM": "true",
    }


def insert(client):
    return client.call("kb_execute", sql="INSERT INTO t VALUES (1)", confirmed=True)


@pytest.fixture
def primary(cluster):
    yield cluster
    if (cluster.data / "postmaster.pid").exists():
        cluster.stop()


def test_a_database_that_starts_late_or_restarts_is_found_by_the_next_read(primary):
    with serve(primary.postgres.env) as client:
        assert "KingbaseES or PostgreSQL" in client.client.instructions
        assert "that the database is running" in client.error("kb_query", sql="SELECT 1")
        primary.start()
        assert client.rows("SELECT 1") == [["1"]]
        primary.stop("immediate")
        primary.start()
        assert client.rows("SELECT 2") == [["2"]]


def test_writes_go_to_the_primary_before_and_after_a_promotion(primary):
    with (primary.data / "pg_hba.conf").open("a") as hba:
        hba.write("host replication all 127.0.0.1/32 md5\n")
    primary.start(**REPLICATION).run("CREATE TABLE t (id int)")
    primary.stop()
    with standby_of(primary) as standby:
        first, second = primary.start(**REPLICATION), standby.start(**REPLICATION)
        with serve(listing(second)) as client:
            assert client.rows(WHERE) == [["t", "0"]]
            assert "id" in client.ok("kb_table_stats", table="t") + client.ok("kb_search", query="t")
            assert "is a standby" in insert(client).text
        for servers, target, expected in [
            ((second, first), "read-write", "f"),
            ((first, second), "standby", "t"),
            ((first, second), "prefer-standby", "t"),
            ((first,), "prefer-standby", "f"),
        ]:
            with serve(listing(*servers) | {"DB_TARGET_SESSION_ATTRS": target}) as client:
                assert client.rows(WHERE) == [[expected, "0"]]
        with serve(listing(second) | {"DB_TARGET_SESSION_ATTRS": "primary"}) as client:
            assert "asks for a primary" in client.error("kb_query", sql=WHERE)
        with serve(listing(second, first)) as client:
            assert client.rows(WHERE) == [["t", "0"]]
            assert not insert(client).failed
            assert client.rows(WHERE) == [["f", "1"]]

            eventually(lambda: second.value("SELECT count(*) FROM t") == "1")
            primary.stop("immediate")
            assert client.rows(WHERE) == [["t", "1"]]
            refusal = insert(client).text
            assert f"{first.port}: Connection refused" in refusal
            assert f"{second.port}: it is a standby" in refusal

            standby.run("pg_ctl", "-D", "data", "promote")
            eventually(lambda: second.value("SELECT pg_is_in_recovery()") == "f")
            assert not insert(client).failed
            assert client.rows(WHERE) == [["f", "2"]]
