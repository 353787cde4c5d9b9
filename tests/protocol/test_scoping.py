"""Whatever a caller is told comes from the engine as scoped to them.

The unscoped engine is on a file whose names and values say `withheld`. Scoping gives an engine on another
file, in which they say who the caller is.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from mcp_types import PromptReference

from kingbase_mcp.access import Caller
from kingbase_mcp.engines.base import DataSource
from kingbase_mcp.server import dispatch
from tests.support.client import serve

CONFIG = """
built_in_tools = true

[tools.listed]
description = "A cached read"
sql = "SELECT name FROM item"
cache_seconds = 60

[tools.handled]
handler = "tools.py:handled"

[resources.items]
uri = "shop://items"
sql = "SELECT name FROM item"
cache_seconds = 60
"""
HANDLER = """
from kingbase_mcp.declared import Database

async def handled(db: Database):
    "A handler's read"
    return await db.query("SELECT name FROM item")
"""
MARKING = """
from kingbase_mcp.engines.base import DataSource
from kingbase_mcp.engines.sqlite.engine import SqliteEngine

engines = {}

def scoped(self, caller):
    path = self.settings.sqlite_path.with_stem(caller.name)
    settings = self.settings.model_copy(update={"db_name": str(path)})
    return engines.setdefault(caller.name, SqliteEngine(settings))
"""
RUN_MAIN = "import runpy; runpy.run_module('kingbase_mcp', None, '__main__')"


@pytest.fixture
def env(tmp_path):
    for mark in ("withheld", "local", "alice"):
        with closing(sqlite3.connect(tmp_path / f"{mark}.db")) as connection:
            connection.executescript(f"""
                CREATE TABLE item (name text, cost_{mark} int, CONSTRAINT {mark}_key UNIQUE (name));
                CREATE INDEX by_{mark} ON item (cost_{mark});
                CREATE INDEX again_by_{mark} ON item (cost_{mark});
                CREATE TABLE stock_{mark} (id int);
                INSERT INTO item VALUES ('{mark}', 1);""")
    (tmp_path / "server.toml").write_text(CONFIG)
    (tmp_path / "tools.py").write_text(HANDLER)
    url = f"sqlite:///{tmp_path / 'withheld.db'}"
    return {"DB_URL": url, "CONFIG": str(tmp_path / "server.toml"), "ACCESS_MODE": "admin"}


def tool(name, **arguments):
    return lambda client: client.call(name, **arguments).text


def request(method, *arguments):
    return lambda client: client.ask(method, *arguments).model_dump_json()


EXITS = {
    "query": tool("kb_query", sql="SELECT name FROM item"),
    "table suggestions": tool("kb_query", sql="SELECT * FROM stock"),
    "column suggestions": tool("kb_query", sql="SELECT cost_ FROM item"),
    "search": tool("kb_search", query="stock"),
    "describe": tool("kb_describe_table", table="item"),
    "ddl": tool("kb_describe_table", table="item", format="ddl"),
    "dependents": tool("kb_describe_table", table="item", format="dependents"),
    "tables": tool("kb_list_tables"),
    "indexes": tool("kb_list_indexes", table="item"),
    "constraints": tool("kb_list_constraints", table="item"),
    "samples": tool("kb_table_data", table="item"),
    "statistics": tool("kb_table_stats", table="item"),
    "explain": tool("kb_explain", sql="SELECT * FROM item ORDER BY 2"),
    "diagnose": tool("kb_diagnose", check="health"),
    "preview": tool("kb_execute", sql="UPDATE item SET name = name || '!'"),
    "declared tool": tool("listed"),
    "handler": tool("handled"),
    "declared resource": request("read_resource", "shop://items"),
    "status": request("read_resource", "kingbase://status"),
    "table resource": request("read_resource", "kingbase://tables/main/item"),
    "diagram": request("read_resource", "kingbase://schemas/main/diagram"),
    "query prompt": request("get_prompt", "kb_query_prompt", {"description": "?", "table": "item"}),
    "overview prompt": request("get_prompt", "kb_schema_overview"),
    "completion": request(
        "complete", PromptReference(name="kb_query_prompt"), {"name": "table", "value": "s"}
    ),
}


@pytest.mark.parametrize("ask", EXITS.values(), ids=EXITS)
def test_each_caller_is_answered_from_their_own_engine(env, monkeypatch, ask):
    exec(MARKING, marking := {})
    monkeypatch.setattr(DataSource, "engine_for", marking["scoped"])
    with serve(env) as client:
        # The second caller would get the first one's answer from a cache that they shared.
        for name, other in ("local", "alice"), ("alice", "local"):
            monkeypatch.setattr(dispatch, "LOCAL_CALLER", Caller(name))
            answer = ask(client)
            assert name in answer
            assert other not in answer
            assert "withheld" not in answer
        for engine in marking["engines"].values():
            client.portal.call(engine.close)


@pytest.mark.parametrize("command", [["export", "SELECT name FROM item", "-o", "-"], ["check"]])
def test_commands_use_the_scoped_engine(env, tmp_path, command):
    (tmp_path / "withheld.db").write_text("Any use of this file fails, since it is no database.")
    program = f"{MARKING}\nDataSource.engine_for = scoped\n{RUN_MAIN}"
    ran = subprocess.run([sys.executable, "-c", program, *command], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "local" in ran.stdout
