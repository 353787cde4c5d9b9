import json

import mcp_types as types
import pytest

from tests.support.client import ERAS, spawn

TOOL = '[tools.run]\nhandler = "tools.py:run"\n'
WRITER = TOOL + 'access_mode = "readwrite"\n'
ADD = "INSERT INTO orders (customer) VALUES (?)"


def test_signature_and_docstring_make_the_schema(project):
    python = '''
import datetime, decimal, enum
from typing import Annotated, Literal
from pydantic import Field

class Size(enum.Enum):
    BIG = "big"
    SMALL = "small"

def run(
    json: str, amount: decimal.Decimal, count: Annotated[int, Field(ge=1, description="How many")] = 3,
    size: Size = Size.BIG, kind: Literal["a", "b"] | None = None, *,
    days: list[datetime.date] = [], loud: Annotated[bool, "Shout"] = False,
):
    """Echoes
    its arguments.

    Args:
        json: Some text,
            on two lines
        amount (Decimal): Money
    """
    return [json, amount, count, size.name, kind, [day.year for day in days], loud]
'''
    with project.write(TOOL, python).serve() as server:
        tool = server.tools()["run"]
        assert (tool.description, tool.annotations.read_only_hint) == ("Echoes its arguments.", True)
        assert tool.input_schema["required"] == ["json", "amount"]
        assert tool.input_schema["properties"] == {
            "json": {"type": "string", "description": "Some text, on two lines"},
            "amount": {"type": "number", "description": "Money"},
            "count": {"type": "integer", "description": "How many (at least 1, default 3)"},
            "size": {"type": "string", "enum": ["big", "small"], "description": "default big"},
            "kind": {"type": "string", "enum": ["a", "b"]},
            "days": {"type": "array", "items": {"type": "string"}, "description": "YYYY-MM-DD, default []"},
            "loud": {"type": "boolean", "description": "Shout (default false)"},
        }
        answer = server.ok("run", json="中", amount="0.10", size="small", days='["2026-01-01"]')
        assert json.loads(answer) == ["中", "0.10", 3, "SMALL", None, [2026], False]
        assert "count: Input should be greater" in server.error("run", json="", amount=1, count=-1)


def test_handle_reads_through_the_guard(project, shop):
    python = '''
async def run(db: Database, sql: str):
    """Query"""
    await db.query("SELECT $1::int", 1)
    return await db.query(sql)
'''
    with project.write("max_rows = 2\n" + TOOL, python, url=shop.url, mode="admin").serve() as server:
        assert server.ok("run", sql="SELECT 1.50 AS a, NULL AS b") == '[{"a":"1.50","b":null}]'
        assert "over MAX_ROWS (2)" in server.error("run", sql="SELECT * FROM orders")
        assert "CHARACTER_LIMIT" in server.error("run", sql="SELECT repeat('x', 1000000)")
        assert "same name" in server.error("run", sql="SELECT 1 AS a, 2 AS a")
        assert "declared as readonly" in server.error("run", sql="DELETE FROM orders")
        assert "refused" in server.error("run", sql="SELECT pg_read_file('PG_VERSION')")
    statement = project.audit()[0]["statement"]
    assert "SELECT $1::int" in statement and "AS b" in statement and "1.50" not in statement


def test_failures_are_limited_and_leak_nothing(project):
    python = '''
import sys, time
def run(how: str):
    """Fail"""
    if how == "politely":
        raise ToolError("No such thing.")
    if how == "exit":
        sys.exit(1)
    if how == "slowly":
        time.sleep(1)
    if how == "long":
        return "x" * 100_000
    raise ValueError("hunter2")
'''
    with project.write("statement_timeout_ms = 300\n" + TOOL, python).serve() as server:
        assert server.error("run", how="politely") == "No such thing."
        assert "Internal error" in server.error("run", how="exit")
        assert "hunter2" not in server.error("run", how="badly")
        assert "STATEMENT_TIMEOUT_MS" in server.error("run", how="slowly")
        assert len(server.ok("run", how="long")) <= 50_000


def test_blocking_handler_holds_up_no_other_call(project):
    python = '''
import threading
both = threading.Barrier(2, timeout=10)
def run():
    """Meet"""
    both.wait()
'''
    with project.write(TOOL, python).serve() as server:
        first = server.start("run")
        assert server.ok("run") == first.result().text == "Done."


CAREFUL = f'''
async def run(db: Database, name: str):
    """Add"""
    try:
        await db.execute("{ADD}", name)
    except Exception:
        pass
    return "added"
'''


def test_handler_ends_at_a_write_that_is_not_confirmed(project):
    with project.write(WRITER, CAREFUL, mode="readwrite").serve() as server:
        assert "confirmed: true" in server.ok("run", name="Bo")
        assert len(project.sql("SELECT * FROM orders")) == 3
        assert server.ok("run", name="Bo", confirmed=True).startswith("added\nTo undo: kb_undo id=")
    assert len(project.sql("SELECT * FROM orders")) == 4


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("agrees", [True, False])
def test_person_is_asked_and_the_write_is_made_once(project, era, agrees):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"approve": agrees})

    with project.write(WRITER, CAREFUL, mode="readwrite").serve(
        mode=era, elicitation_callback=answer
    ) as server:
        assert server.call("run", name="Bo").text.startswith("added" if agrees else "The user declined")
    assert len(project.sql("SELECT * FROM orders")) == 3 + agrees


def test_failure_after_the_write_says_that_it_was_made(project):
    python = f'''
async def run(db: Database):
    """Add twice"""
    await db.execute("{ADD}", "one")
    await db.execute("{ADD}", "two")
'''
    with project.write("skip_confirm = true\n" + WRITER, python, mode="readwrite").serve() as server:
        text = server.error("run")
    assert "That write was made" in text and "once a call" in text
    assert [line["outcome"] for line in project.audit()] == ["started", "ok"]
    assert project.sql("SELECT customer FROM orders WHERE id > 3") == [("one",)]


def test_a_failed_write_is_audited_as_one_though_the_handler_goes_on(project):
    python = '''
async def run(db: Database):
    """Add again"""
    try:
        await db.execute("INSERT INTO orders (id) VALUES (1)")
    except Exception:
        return "It is there already."
'''
    with project.write("skip_confirm = true\n" + WRITER, python, mode="readwrite").serve() as server:
        server.ok("run")
    assert [line["outcome"] for line in project.audit()] == ["started", "error"]


def test_tool_mode_limits_the_handle(project):
    python = 'async def run(db: Database):\n    "Purge"\n    await db.execute("DELETE FROM orders")'
    with project.write("skip_confirm = true\n" + WRITER, python, mode="admin").serve() as server:
        assert "declared as readwrite" in server.error("run")
    assert len(project.sql("SELECT * FROM orders")) == 3


def test_handler_imports_its_neighbour_and_may_print(project):
    project.write(TOOL)
    (project.folder / "rates.py").write_text("RATE = 2")
    (project.folder / "tools.py").write_text('''
from __future__ import annotations
import dataclasses, rates
print("loading")

@dataclasses.dataclass
class Price:
    cents: int

def run(cents: int) -> Price:
    """Convert"""
    print("running", flush=True)
    return Price(cents * rates.RATE)
''')
    with spawn({"PYTHONUNBUFFERED": "1"}, "--config", str(project.config)) as server:
        assert server.ok("run", cents=21) == '{"cents":42}'


def test_a_decorated_function_with_param_lines_and_a_literal_number(project):
    python = """
import functools, typing

@functools.cache
def pick(size: typing.Literal[1, 2]):
    '''Pick one.

    :param int size: How
        many
    '''
    return size
"""
    with project.write('[tools.pick]\nhandler = "tools.py:pick"', python).serve() as server:
        tool = server.tools()["pick"]
        assert tool.description == "Pick one."
        assert tool.input_schema["properties"]["size"]["description"] == "How many (one of 1 2)"
        assert server.ok("pick", size="2") == "2"
