"""Faults of a whole server, each planted in one that no other test uses."""

import re
from contextlib import ExitStack

import pytest

from kingbase_mcp.engines.postgres.database import Query
from kingbase_mcp.engines.postgres.diagnosis import diagnostics as checks
from kingbase_mcp.engines.postgres.diagnosis.server_health import old_transactions
from tests.diagnose.workload import apply, shop
from tests.support.client import eventually, serve
from tests.support.postgres import Cluster


def health(database):
    with serve(database.env) as client:
        return client.ok("kb_diagnose", check="health")


def test_a_fresh_database_is_healthy(start):
    keys = "ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;"
    keys += "CREATE INDEX ON orders (customer_id)"
    with start(fsync="on").scratch(shop(20_000) + keys) as database:
        eventually(lambda: database.value("SELECT pg_stat_get_tuples_inserted('items'::regclass)") != "0")
        assert re.fullmatch(
            r"Healthy\. \d of 97 connections, [\d.]+% cache hits, .* 0% to wraparound", health(database)
        )
        with database.account() as reader:
            assert re.fullmatch("Healthy.*", health(reader))


def test_risky_settings(start):
    with start(full_page_writes="off", autovacuum="off").scratch() as database:
        database.run(f"ALTER DATABASE {database.name} SET work_mem = '2GB'")
        report = health(database)
        assert report.startswith("critical: 2, warning: 2.")
        assert re.search(
            "CRITICAL risky setting:\n- fsync = off.*\n- full_page_writes = off(.*\n)+- autovacuum = off",
            report,
        )
        apply(database, re.search("- work_mem = 2048 MB.*", report)[0])
        assert "work_mem" not in health(database)


def test_connections_and_cache(start):
    script = "CREATE TABLE t AS SELECT repeat('x', 1500) FROM generate_series(1, 4000)"
    with start(max_connections=13, shared_buffers="1MB").scratch(script) as database, ExitStack() as stack:
        database.run("SELECT count(*) FROM t;" * 30)
        for _ in range(7):
            stack.enter_context(database.connect())
        report = eventually(lambda: re.search("(?s).*low cache hit ratio.*", health(database)))[0]
        assert re.search(r"connections near their limit.*\n- [89] of 10 for max_connections", report)


def test_wraparound(start):
    with start(autovacuum="off").scratch("CREATE TABLE old (a int)") as database:
        database.run(
            "UPDATE pg_class SET relfrozenxid "
            "= ((txid_current() + 2^32 - 15e8)::int8::text)::xid WHERE relname = 'old'"
        )
        report = health(database)
    assert re.search(
        r"CRITICAL transaction id wraparound.*\n- public.old has age 15000000\d\d → VACUUM FREEZE", report
    )


def test_multixact_wraparound(start):
    with start(autovacuum="off").scratch("CREATE TABLE old (a int)") as database:
        database.run("UPDATE pg_class SET relminmxid = ((2^32 - 7e8)::int8::text)::xid WHERE relname = 'old'")
        report = health(database)
    assert re.search(
        r"WARNING multixact id wraparound.*\n- public.old has age 7000000\d\d → VACUUM FREEZE", report
    )


def test_connection_limits_of_a_database_and_a_role(start):
    with start().scratch() as database, database.account() as app, ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(app.connect())
        database.run(f"ALTER DATABASE {database.name} CONNECTION LIMIT 6")
        database.run(f'ALTER ROLE "{app.user}" CONNECTION LIMIT 4')
        report = health(database)
        assert re.search(f'CRITICAL connections.*\n(.*\n)?- 4 of 4 for ROLE "{app.user}"', report)
        assert re.search(f"- [56] of 6 for DATABASE {database.name}", report)
        apply(database, "\n".join(re.findall("- . of . for.*", report)))
        assert "near their limit" not in health(database)


def test_forgotten_transactions(start, monkeypatch):
    at_once = Query(re.sub(r">= \d+", ">= 0", old_transactions.queries[0].sql))
    monkeypatch.setattr(checks, "CHECKS", [old_transactions._replace(queries=(at_once,))])
    server = start(max_prepared_transactions=1)
    server.run("BEGIN; PREPARE TRANSACTION 'it''s'")
    idle = server.connect()
    idle.run("BEGIN")
    report = health(server)
    assert report.startswith("warning: 2\nWARNING forgotten transaction")
    apply(server, report)
    eventually(lambda: health(server) == "Healthy")


def test_failing_archive(start):
    server = start(archive_mode="on", archive_command="false", wal_level="replica")
    server.run(
        f"CREATE TABLE IF NOT EXISTS t (); SELECT pg_switch_{'wal' if server.version > 9 else 'xlog'}()"
    )
    eventually(lambda: "CRITICAL WAL archiving fails" in health(server))


def test_replication(cluster, start):
    if not next(cluster.binaries.glob("pg_basebackup*"), None):
        pytest.skip("these binaries have no pg_basebackup")
    with (cluster.data / "pg_hba.conf").open("r+") as rules:
        old = rules.read()
        rules.seek(0)
        rules.write(f"host replication all 127.0.0.1/32 trust\n{old}")
    senders = {"wal_level": "replica", "max_wal_senders": 4, "max_replication_slots": 2}
    primary = start(**senders)
    log = "wal" if primary.version > 9 else "xlog"
    with Cluster() as second:
        source = "-h", primary.host, "-p", str(primary.port), "-U", primary.user
        second.run("pg_basebackup", "-D", "data", "-R", "-X", "fetch", "-c", "fast", *source)
        standby = second.start(hot_standby="on", wal_receiver_status_interval=1, **senders)
        eventually(lambda: primary.run("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"))
        assert "replication" not in health(primary)
        standby.run(f"SELECT pg_{log}_replay_pause()")
        primary.run("SELECT pg_create_physical_replication_slot('left_behind', true)")
        for number in range(3):
            primary.run(f"CREATE TABLE filler{number} (); SELECT pg_switch_{log}()")
        report = eventually(lambda: re.search(r"(?s).*replication lag.*is \d\d MB.*", health(primary)))[0]
        assert re.search(
            r"- left_behind keeps \d+ MB → SELECT pg_drop_replication_slot\('left_behind'\);", report
        )
        paused = re.search("replay is paused:\n.*", health(standby))[0]
        with primary.account("SELECT") as nobody:
            assert "replication lag (needs" in health(nobody)
        apply(standby, paused)
        apply(primary, re.search("- left_behind.*", report)[0])
        eventually(lambda: "replication" not in health(primary))
        cluster.stop()
        try:
            eventually(lambda: "WARNING standby is not streaming" in health(standby))
        finally:
            start()


def test_how_to_turn_recording_on(start):
    server = start(shared_preload_libraries="plpgsql")
    with server.scratch() as database, serve(database.env) as client:
        report = client.ok("kb_diagnose", check="slow_queries")
        assert "shared_preload_libraries = 'plpgsql', 'pg_stat_statements';" in report
        assert report.endswith("CREATE EXTENSION pg_stat_statements;")
        if database.has_extension("pg_stat_statements"):
            database.run("CREATE EXTENSION pg_stat_statements")
            assert "is not loaded → ALTER SYSTEM" in client.ok("kb_diagnose", check="slow_queries")
