"""Files of format 1, with every key that it was first documented with, open whole. Never edit the samples."""

import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from tests.http.web import listening, rpc
from tests.support.client import read_table, serve

CONFIGURATION = """\ufeffformat = 1
built_in_tools = true

[databases.shop]
url = "sqlite:///shop.db"
access_mode = "readwrite"
skip_confirm = true
max_rows = 2
pool_size = 2
statement_timeout_ms = 9000

[databases.sales]
url = "kingbase://reader@127.0.0.1:1/sales"
password_env = "SALES_PASSWORD"
schema = "shop"
db_sslmode = "disable"

[tools.big_orders]
title = "Large orders"
description = "Orders of at least a given amount"
database = "shop"
cache_seconds = 60
sql = '''SELECT id FROM orders WHERE cents >= ? AND id IN (SELECT value FROM json_each(?))
  AND state = ? AND ? IS NULL'''
parameters = [
  { name = "cents", type = "integer", description = "The least amount", minimum = 0, maximum = 9000 },
  { name = "ids", type = "array", items = "integer" },
  { name = "state", enum = ["open", "closed"], default = "open" },
  { name = "note", type = "string", max_length = 5, required = false },
]

[tools.close_order]
handler = "tools.py:close_order"
database = "shop"
access_mode = "readwrite"

[resources.order]
uri = "orders://{id}"
description = "One order"
database = "shop"
sql = "SELECT cents FROM orders WHERE id = ?"
parameters = [{ name = "id", type = "integer" }]
mime_type = "application/json"
format = "value"
cache_seconds = 5

[prompts.review]
description = "Review a customer"
text = "Look at {customer} over {{months}} months."
arguments = [
  { name = "customer", description = "Customer id", required = true },
  { name = "months", default = 3 },
]
"""
HANDLER = """
from kingbase_mcp.declared import Database, ToolError


async def close_order(db: Database, order: int) -> str:
    "Close an order."
    if not await db.query("SELECT 1 FROM orders WHERE id = ?", order):
        raise ToolError("There is no such order.")
    await db.execute("UPDATE orders SET state = 'closed' WHERE id = ?", order)
    return "Closed."
"""
TOKENS = f"""
[tokens.ann]
token = "token-of-ann"
access_mode = "full"

[tokens."wang.wei"]
sha256 = "{sha256(b"token-of-wang").hexdigest()}"
"""
AUDIT_LOG = (
    '{"v":1,"time":"2027-01-02T18:10:17.246+00:00","caller":"local","tool":"kb_execute","database":"shop",'
    '"statement":"DELETE FROM 订单 WHERE id = ?","outcome":"started","rows":null,"duration_ms":0.32,'
    '"confirmation":"argument","write_id":"e7081b63e25dad06"}\n'
    '{"v":1,"time":"2027-01-02T18:10:17.253+00:00","caller":"local","tool":"kb_execute","database":"shop",'
    '"statement":"DELETE FROM 订单 WHERE id = ?","outcome":"ok","rows":3,"duration_ms":7.36,'
    '"confirmation":"argument","write_id":"e7081b63e25dad06"}\n'
    '{"v":1,"time":"2027-01-02T18:11:00.000+00:00","caller":"ann","tool":"kb_query","database":"shop",'
    '"statement":"SELECT ?","outcome":"ok","rows":1,"duration_ms":1.5,"confirmation":null,"lost_before":2}\n'
)


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE orders (id integer PRIMARY KEY, cents integer, state text DEFAULT 'open');"
            "INSERT INTO orders (cents) VALUES (100), (5000), (7000)"
        )
    return {"DB_URL": f"sqlite:///{tmp_path / 'shop.db'}"}


@pytest.mark.usefixtures("shop")
def test_a_configuration_file(tmp_path):
    (tmp_path / "server.toml").write_text(CONFIGURATION, encoding="utf-8")
    (tmp_path / "tools.py").write_text(HANDLER)
    with serve({"CONFIG": str(tmp_path / "server.toml"), "SALES_PASSWORD": "secret"}) as client:
        tools = client.tools()
        assert tools["big_orders"].title == "Large orders"
        assert tools["kb_query"].input_schema["properties"]["database"]["enum"] == ["shop", "sales"]
        assert client.rows("SELECT id FROM orders") == [["1"], ["2"]]
        assert read_table(client.ok("big_orders", cents=200, ids=[1, 2]))[1:] == [["2"]]
        assert "cents" in client.error("big_orders", cents=9001, ids=[1])
        assert "no such order" in client.error("close_order", order=9)
        assert client.ok("close_order", order=2).startswith("Closed.")
        assert read_table(client.ok("big_orders", cents=200, ids=[1, 2]))[1:] == []
        assert client.ask("read_resource", "orders://3").contents[0].text == "7000"
        (message,) = client.ask("get_prompt", "review", {"customer": "Alder"}).messages
        assert message.content.text == "Look at Alder over 3 months."


@pytest.mark.parametrize("version", ["version = 1", ""])
def test_a_tokens_file(shop, tmp_path, version):
    (tmp_path / "tokens.toml").write_text(version + TOKENS)
    with listening(shop, MCP_TOKENS_FILE=tmp_path / "tokens.toml", ACCESS_MODE="full") as web:
        for token, writes in ("token-of-ann", True), ("token-of-wang", False):
            with web.bearing(token).client("handshake") as client:
                assert ("kb_execute" in client.tools()) is writes
        assert web.bearing("another").post(rpc("ping")).status == 401


def test_an_audit_log_is_read_and_appended_to(shop, tmp_path):
    log = tmp_path / "audit.log"
    log.write_text(AUDIT_LOG, encoding="utf-8")
    with serve(shop | {"AUDIT_LOG": str(log), "ACCESS_MODE": "full", "SKIP_CONFIRM": "true"}) as client:
        client.ok("kb_execute", sql="DELETE FROM orders WHERE id = 1")
    text = log.read_text(encoding="utf-8")
    assert text.startswith(AUDIT_LOG)
    lines = [json.loads(line) for line in text.splitlines()]
    for old, new in zip(lines[:2], lines[3:], strict=True):
        assert {key: type(new[key]) for key in old} == {key: type(value) for key, value in old.items()}
        assert (new["v"], new["outcome"]) == (1, old["outcome"])
