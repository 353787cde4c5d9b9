"""The types of columns and of placeholders."""

import pytest

from kingbase_mcp.engines.postgres.engine import PostgresEngine
from kingbase_mcp.engines.postgres.wire.connection import Connection
from kingbase_mcp.model.result import Budget
from kingbase_mcp.settings.sources import load_settings
from tests.support.client import read_table, serve

TYPED = """
SELECT o.id, total, name, mail, mood, placed_at, current_date, true, ARRAY[1], to_json(1), 1::money
FROM orders o JOIN customers c ON c.id = customer_id WHERE o.id < $1"""
TYPES = [
    ("bigint", "integer"),
    ("numeric(10,2)", "number"),
    ("character varying(40)", "text"),
    ("text", "text"),
    ("public.mood", "text"),
    ("timestamp with time zone", "timestamp"),
    ("date", "date"),
    ("boolean", "boolean"),
    ("integer[]", "other"),
    ("json", "json"),
    ("money", "other"),
]
DECLARED = """
[tools.named]
description = "Customers"
sql = "SELECT id FROM customers WHERE name = ANY($1) ORDER BY 1"
parameters = [{ name = "names", type = "array", items = "string" }]
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def engine(shop):
    yield (made := PostgresEngine(load_settings({}, shop.env, None)))
    await made.close()


@pytest.mark.anyio
@pytest.mark.parametrize("below", [0, 3000])
async def test_results_keep_their_types_also_when_streamed(engine, below):
    checked = await engine.check(TYPED, [below])
    assert (await engine.typed_columns(await engine.query(checked, Budget(5, 1000)))).types == TYPES
    streamed = set()
    await engine.stream(checked, lambda columns, rows: streamed.add(tuple(columns.types)))
    assert streamed == {tuple(TYPES)}


def test_a_declared_array_takes_one_round_trip_when_warm(shop, tmp_path, monkeypatch):
    (config := tmp_path / "server.toml").write_text(DECLARED)
    run, batches = Connection.run, []
    with serve(shop.env | {"CONFIG": str(config)}) as client:
        client.ok("named", names=["customer 1"])
        monkeypatch.setattr(Connection, "run", lambda *a, **k: batches.append(a) or run(*a, **k))
        text = client.ok("named", names=["customer 2", 'a", "customer 3', "NULL"])
        assert (read_table(text)[1:], len(batches)) == ([["2"]], 1)
