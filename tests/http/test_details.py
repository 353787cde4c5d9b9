"""What a caller is told about themselves, and the data that a client may ask for in `_meta`."""

import json

import pytest

from kingbase_mcp.server.app import DETAILS
from tests.http.web import WIRES, listening, query


@pytest.fixture(scope="module")
def web(sqlite, people):
    with listening(sqlite, ACCESS_MODE="admin", MCP_TOKENS_FILE=people) as server:
        yield server


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("name", "mode"), [("ann", "full"), ("cai", "readonly")])
def test_each_caller_is_told_their_own_mode(web, wire, name, mode):
    with web.bearing(f"token-of-{name}").client(wire) as client:
        assert f"Access mode: {mode}." in client.client.instructions
        config = client.ask("read_resource", "kingbase://config").contents[0].text
        assert json.loads(config)["access_mode"] == mode


def test_details_come_only_when_asked_for(web):
    ann, sql = web.bearing("token-of-ann").opened(), "SELECT id, NULL AS nothing_ FROM notes WHERE id = 1"
    assert "_meta" not in ann.post(query(sql)).json["result"]
    result = ann.post(query(sql, _meta={DETAILS: True})).json["result"]["_meta"][DETAILS]["result"]
    assert (result["rows"], result["types"][0]["kind"]) == ([["1", None]], "integer")
