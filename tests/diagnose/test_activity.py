import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from kingbase_mcp.engines.postgres.diagnosis import activity
from kingbase_mcp.engines.postgres.diagnosis.planner import shown
from kingbase_mcp.sql.syntax import POSTGRES
from tests.support.client import eventually, serve


@pytest.fixture(scope="module")
def database(cluster):
    server = cluster.start()
    server.run("CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE u (a int)")
    return server


def look(database):
    with serve(database.env) as client:
        return client.ok("kb_diagnose", check="activity")


@contextmanager
def chain(database):
    """Three pids, each of which waits for the one before."""
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        first, second, third = sessions = [stack.enter_context(database.connect()) for _ in range(3)]
        pids = [session.run("SELECT pg_backend_pid()")[0][0] for session in sessions]
        first.run("BEGIN; UPDATE t SET a = 2")
        second.run("BEGIN; LOCK u")
        threads.submit(second.run, "UPDATE t SET a = 3; ROLLBACK")
        threads.submit(third.run, "SELECT * FROM u")
        try:
            eventually(lambda: database.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == "2")
            yield pids
        finally:
            first.run("ROLLBACK")


def test_a_quiet_server(database):
    assert eventually(lambda: re.fullmatch("No blocking or long transactions.*", look(database)))


def test_who_blocks_whom(database):
    with chain(database) as (first, second, third):
        report = look(database)
    assert re.search(rf"- pid {first} holds up 2 for \d+ s → SELECT pg_terminate_backend\({first}\);", report)
    assert re.search(
        rf"\n- pid {first} \(system\) idle in transaction .*UPDATE t SET a = 2"
        rf"\n  - pid {second} .* waits for a row lock .*"
        rf"\n    - pid {third} .* waits for AccessShareLock on public.u .*: SELECT \* FROM u",
        report,
    )


def test_identical_waiters_share_a_line(database):
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        holder, *waiters = [stack.enter_context(database.connect()) for _ in range(5)]
        holder.run("BEGIN; LOCK u")
        for waiter, sql in zip(waiters, ["TABLE u"] * 3 + ["SELECT a FROM u"], strict=True):
            threads.submit(waiter.run, sql)
        try:
            eventually(lambda: database.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == "4")
            report = look(database)
        finally:
            holder.run("ROLLBACK")
    assert "holds up 4" in report and report.count("waits for") == 2
    assert re.search(r"\n  - 3 alike \(also \d+, \d+\): pid .*TABLE u", report)


def test_without_privileges_the_tree_has_no_sql(database):
    with database.account("SELECT") as nobody, chain(database) as (_, _, third):
        report = look(nobody)
    assert f"\n    - pid {third} " in report
    assert "UPDATE" not in report
    assert "Not checked:\n- the state and SQL of" in report


def test_idle_and_long_transactions(database, monkeypatch):
    with database.connect() as idle, database.connect() as busy, ThreadPoolExecutor() as threads:
        idle.run("BEGIN; CREATE ROLE r PASSWORD 'hunter2'")
        [[pid]] = busy.run("SELECT pg_backend_pid()")
        threads.submit(busy.run, "SELECT pg_sleep(30)")
        report = eventually(lambda: re.search("(?s).*NOTICE running.*pg_sleep.*", look(database)))[0]
        monkeypatch.setattr(activity, "LONG_SECONDS", 0)
        later = look(database)
        database.run(f"SELECT pg_cancel_backend({pid})")
    assert re.search(r"NOTICE idle in transaction:\n- .*CREATE ROLE r PASSWORD \?", report)
    assert "hunter2" not in report
    assert re.search(rf"WARNING long transaction:\n.* → SELECT pg_cancel_backend\({pid}\);", later)


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER USER a WITH ENCRYPTED PASSWORD /* new */ 'hunter2'",
        "ALTER USER a PASSWORD $x$hunter2$x$",
        "ALTER USER a PASSWORD 'hunter2 and the server cut it he",
        'CREATE USER a IDENTIFIED BY "hunter2"',
        "SELECT dblink_connect('host=h password=hunter2')",
        "SELECT dblink_connect('postgresql://a:hunter2@h/d')",
        "INSERT INTO users (name, pwd) VALUES ('a', 'hunter2')",
        "SELECT crypt('hunter2', salt) FROM users",
        "SELECT 1 -- password: hunter2",
    ],
)
def test_passwords_are_not_shown(sql):
    assert "hunter2" not in shown(sql, POSTGRES, 200)
    assert shown(sql, POSTGRES, 200)[:6] == sql[:6]
