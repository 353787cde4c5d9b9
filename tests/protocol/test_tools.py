import json

import pytest
from mcp import MCPError

from tests.support.client import ERAS, serve, spawn


@pytest.fixture(scope="module")
def client(postgres):
    with serve(postgres.env) as session:
        yield session


@pytest.mark.parametrize("era", ERAS)
def test_both_protocol_eras_over_stdio(postgres, era):
    with spawn(postgres.env | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}, mode=era) as client:
        assert client.client.protocol_version.startswith("2026") == (era == "auto")
        assert "PostgreSQL" in client.client.instructions
        assert "readonly" in client.client.instructions
        assert client.rows("SELECT '你好'") == [["你好"]]


def test_schemas_are_plain_and_described(postgres):
    with serve(postgres.env | {"ACCESS_MODE": "admin"}) as client:
        tools = client.tools()
    for tool in tools.values():
        assert tool.title
        assert tool.description
        assert tool.annotations.read_only_hint == (not tool.name.startswith(("kb_execute", "kb_undo")))
        assert set(tool.input_schema) <= {"type", "properties", "required"}
        for argument in tool.input_schema["properties"].values():
            assert {"type", "description"} <= set(argument) <= {"type", "description", "enum", "items"}
            assert isinstance(argument["type"], str)
            assert ("items" in argument) == (argument["type"] == "array")


def test_arguments_are_taken_as_clients_send_them(client):
    assert client.rows("SELECT $1::int", params="[1]", limit="5", schema=None, format=None) == [["1"]]


@pytest.mark.parametrize("filler", ["", 0])
def test_filler_means_unset(client, filler):
    unset = dict.fromkeys(["params", "schema", "limit", "format"], filler)
    assert client.rows("VALUES (1), (2)", **unset) == [["1"], ["2"]]
    unset = dict.fromkeys(["schema", "limit", "offset", "where", "order_by"], filler)
    assert "btree" in client.ok("kb_table_data", table="pg_am", **unset)


def test_a_read_ignores_an_unknown_argument_and_says_so(client):
    arguments = {"sql": "SELECT 1", "format": "json", "toolCallId": "a", "reason": "b"}
    result, note = client.ask("call_tool", "kb_query", arguments).content
    assert json.loads(result.text)["rows"] == [["1"]]
    assert note.text == "Ignored unknown arguments: toolCallId, reason"


def test_a_write_refuses_any_unknown_argument_but_client_noise(postgres):
    env = {"ACCESS_MODE": "readwrite", "SKIP_CONFIRM": "true"}
    with postgres.scratch("CREATE TABLE t (a int)") as db, serve(db.env | env) as client:
        for unknown in {"dry_run": True}, {"action": "preview"}:
            assert "no such argument" in client.error("kb_execute", sql="INSERT INTO t VALUES (1)", **unknown)
        client.ok("kb_execute", sql="INSERT INTO t VALUES (2)", toolCallId="a", params="", confirmed="")
        assert db.value("SELECT sum(a) FROM t") == "2"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "sql: Field required"),
        ({"sql": "SELECT 1", "limt": 1}, "limt: no such argument (this tool takes sql, params"),
        ({"sql": "SELECT 1", "schemaName": "x"}, "schemaName: no such argument"),
        ({"sql": "SELECT 1", "parameters": [1]}, "parameters: no such argument"),
        ({"sql": "SELECT 1", "database": "other"}, "database: no such argument"),
        ({"sql": 0}, "sql:"),
        ({"sql": ["SELECT 1"]}, "sql:"),
        ({"sql": "SELECT 1", "limit": -1}, "limit:"),
        ({"sql": "SELECT 1", "format": "xml"}, "'table' or 'json'"),
        ({"sql": "SELECT '\0'"}, "NUL"),
        ({"sql": "SELECT $1", "params": ["\0"]}, "NUL"),
        ({"sql": "SELECT $1", "params": '["\\ud800"]'}, "surrogate"),
        ({"sql": "SELECT $1", "params": "[1"}, "params:"),
        ({"sql": "SELECT $1", "params": "[" * 100_000}, "params:"),
        ({"sql": "SELECT $1", "params": [1] * 40_000}, "32,766"),
        ({"sql": "SELECT 1;" * 10_001}, "10,000 statements"),
        ({"sql": "SELECT 1" + " " * 2_000_000}, "2000000"),
    ],
)
def test_bad_arguments_are_named(client, arguments, said):
    assert said in client.error("kb_query", **arguments)


def test_an_unknown_tool_gets_the_real_ones(client):
    with pytest.raises(MCPError, match="kb_query"):
        client.call("query")


def test_tools_can_be_a_subset(postgres):
    with serve(postgres.env | {"TOOLS": "kb_query, kb_explain"}) as client:
        assert list(client.tools()) == ["kb_query", "kb_explain"]
        with pytest.raises(MCPError):
            client.call("kb_list_schemas")
