import json
import os
from datetime import UTC, datetime

import pytest
from mcp import MCPError

from tests.support.client import ERAS
from tests.writes.shop import Person, confirm

DELETE = "DELETE FROM orders WHERE id = 1"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.log"


def entries(log, *keys):
    lines = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    return [tuple(line[key] for key in keys) for line in lines] if keys else lines


def test_every_call_leaves_a_line(lite, log):
    with lite.serve(AUDIT_LOG=log, ACCESS_MODE="full") as client:
        client.ok("kb_query", sql="SELECT *\nFROM orders")
        client.ok("kb_list_tables")
        client.error("kb_query", sql="SELECT nothing FROM orders")
        client.error("kb_execute_ddl", sql="DROP TABLE orders")
        with pytest.raises(MCPError):
            client.call("kb_other")
        confirm(client, "DELETE FROM customers WHERE id = 1")
    assert entries(log, "tool", "outcome", "rows", "confirmation") == [
        ("kb_query", "ok", 3, None),
        ("kb_list_tables", "ok", 4, None),
        ("kb_query", "error", None, None),
        ("kb_execute_ddl", "refused", None, None),
        ("kb_other", "refused", None, None),
        ("kb_execute", "preview", 3, None),
        ("kb_execute", "started", None, "argument"),
        ("kb_execute", "ok", 3, "argument"),
    ]
    first, *_, started, ended = entries(log)
    assert (first["v"], first["caller"], first["database"]) == (1, "local", "shop.db")
    assert datetime.fromisoformat(first["time"]) <= datetime.now(UTC) and first["duration_ms"] > 0
    assert started["write_id"] == ended["write_id"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("action", "last"), [("accept", ("ok", "elicitation")), ("decline", ("declined", None))]
)
def test_a_persons_answer_is_recorded(lite, log, era, action, last):
    with lite.serve(Person(action), era, AUDIT_LOG=log) as client:
        client.call("kb_execute", sql=DELETE)
    assert entries(log, "outcome", "confirmation")[-1] == last


def test_by_default_it_goes_to_stderr(lite, capfd):
    with lite.serve(AUDIT_LOG="") as client:
        client.ok("kb_list_tables")
    assert json.loads(capfd.readouterr().err)["tool"] == "kb_list_tables"


def test_no_value_is_recorded(shop, log):
    mark = "?" if shop.is_sqlite else "$1"
    sql = f"UPDATE customers SET name = 'secret', tier = {mark} WHERE id <> 987654321 -- secret"
    with shop.serve(AUDIT_LOG=log, SKIP_CONFIRM=True) as client:
        client.ok("kb_execute", sql=sql, params=["secret"])
        client.error("kb_execute", sql="UPDATE customers SET name = 'secret")
        client.error("kb_execute", sql='ALTER USER a IDENTIFIED BY secret; ALTER USER b PASSWORD "a secret"')
    assert "secret" not in log.read_text() and "987654321" not in log.read_text()
    assert entries(log, "confirmation")[0] == ("skipped",)
    assert entries(log)[0]["statement"].startswith("UPDATE customers SET name = ?, tier")


@pytest.mark.skipif(os.name == "nt", reason="POSIX modes")
def test_the_file_is_private_and_may_be_rotated(lite, log):
    with lite.serve(AUDIT_LOG=log) as client:
        client.ok("kb_list_tables")
        rotated = log.rename(log.with_suffix(".1"))
        client.ok("kb_list_schemas")
    assert entries(rotated, "tool") + entries(log, "tool") == [("kb_list_tables",), ("kb_list_schemas",)]
    assert {path.stat().st_mode & 0o777 for path in (log, rotated)} == {0o600}


def test_a_write_that_cannot_be_recorded_does_not_run(shop, log):
    with shop.serve(AUDIT_LOG=log, SKIP_CONFIRM=True) as client:
        log.unlink()
        log.mkdir()
        assert "audit log" in client.error("kb_execute", sql=DELETE)
        assert client.rows("SELECT count(*) FROM orders") == [["3"]]
        log.rmdir()
        client.ok("kb_list_tables")
    assert entries(log, "lost_before") == [(2,)]


def test_a_torn_line_does_not_swallow_the_next(lite, log):
    torn = '{"v":1,"time":"20'
    with lite.serve(AUDIT_LOG=log, SKIP_CONFIRM=True) as client:
        log.write_text(torn)
        client.ok("kb_execute", sql=DELETE)
    first, *rest = log.read_text().splitlines()
    assert [first, *(json.loads(line)["outcome"] for line in rest)] == [torn, "started", "ok"]


def test_an_ignored_argument_is_not_recorded_as_a_statement(lite, log):
    with lite.serve(AUDIT_LOG=log) as client:
        client.ok("kb_list_tables", sql=DELETE)
    assert entries(log, "statement") == [(None,)]


def test_each_line_names_the_relations_touched(lite, log):
    with lite.serve(AUDIT_LOG=log, ACCESS_MODE="full") as client:
        client.ok("kb_query", sql="WITH o AS (SELECT * FROM orders) SELECT * FROM o, main.customers")
        client.ok("kb_table_stats", table="orders")
        client.ok("kb_describe_table", table="orders, customers", schema="main")
        client.ok("kb_table_data", table="orders", where="id IN (SELECT id FROM customers)")
        client.error("kb_query", sql=f"DELETE /* {'x' * 20_000} */ FROM orders")
        client.ok("kb_list_tables")
        confirm(client, "DELETE FROM customers WHERE id = 1")
        client.ok("kb_search", query="orders")
    *lines, found = [names for (names,) in entries(log, "relations")]
    assert lines == [
        ["main.customers", "orders"],
        ["orders"],
        ["main.customers", "main.orders"],
        ["customers", "main.orders"],
        ["orders"],
        [],
        ["customers", "orders"],
        ["customers"],
        ["customers", "orders"],
    ]
    assert "main.orders" in found
    ((policy, address, session),) = set(entries(log, "policy", "address", "session"))
    assert (policy, address, len(session)) == (None, None, 16)


def test_values_are_recorded_on_request_but_never_credentials(lite, log):
    lookup = {"sql": "SELECT * FROM orders WHERE id IN (?, 4711)", "params": ["13812345678"]}
    with lite.serve(AUDIT_LOG=log) as client:
        client.ok("kb_query", **lookup)
    assert "values" not in entries(log)[0] and "13812345678" not in log.read_text()
    with lite.serve(AUDIT_LOG=log, AUDIT_VALUES=True, ACCESS_MODE="full") as client:
        client.ok("kb_query", **lookup)
        client.call("kb_execute", sql="INSERT INTO users (name, passwordHash) VALUES ('a', 'hunter2')")
        client.call("kb_execute", sql="UPDATE users SET pwd = ?", params=["hunter2"])
        client.call("kb_query", sql="SELECT ?", params=["postgres://ann:hunter2@db/shop"])
        client.call("kb_query", sql="SELECT ?", params=[{"api_key": "hunter2"}])
        client.call("kb_table_data", table="users", where="password = 'hunter2'")
    line = entries(log)[1]
    assert line["values"] == {"sql": lookup["sql"], "params": '["13812345678"]'}
    assert "4711" not in line["statement"] and "hunter2" not in log.read_text()
