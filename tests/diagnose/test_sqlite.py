import json
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.diagnose.workload import fixes
from tests.support.client import serve

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, "the city" TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INT, store INT, paid INT, total REAL, created INT);
CREATE VIEW big AS SELECT * FROM orders WHERE total > 10;
CREATE TABLE tiny (a);
WITH RECURSIVE n(g) AS (SELECT 1 UNION ALL SELECT g + 1 FROM n WHERE g < 20000)
INSERT INTO orders SELECT g, 1 + g * 7 % 4000, g % 41, g % 2, g * 13 % 1000, g * 31 % 20011 FROM n;
INSERT INTO customers SELECT id, id || '@example.com', id % 200 FROM orders WHERE id <= 4000;
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "test.db"

    def write(script):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")

    @contextmanager
    def served(script=""):
        write(SHOP + script)
        with serve({"DB_URL": f"sqlite:///{path}"}) as client:
            yield client, write

    return served


def test_only_what_applies_is_listed(file):
    with file() as (client, _):
        tool = client.tools()["kb_diagnose"]
        assert tool.input_schema["properties"]["check"]["enum"] == ["health", "indexes", "privileges"]
        assert "slow" not in tool.model_dump_json()
        assert "'indexes' or 'privileges'" in client.error("kb_diagnose", check="activity")
        assert "with sql" in client.error("kb_diagnose", check="indexes")


def test_a_sound_file_is_healthy(file):
    sound = "CREATE TABLE notes (id INTEGER PRIMARY KEY REFERENCES orders, a UNIQUE, b); ANALYZE;"
    sound += "CREATE INDEX x ON notes (lower(b)); CREATE INDEX y ON notes (upper(b));"
    sound += "CREATE INDEX z ON notes (a, b)"
    with file(sound) as (client, _):
        report = client.ok("kb_diagnose", check="health")
    assert report.startswith("Healthy")
    assert "\n" not in report


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("CREATE INDEX a ON orders (store); CREATE INDEX b ON orders (STORE)", "b on orders repeats a"),
        (
            "CREATE INDEX a ON orders (store); CREATE INDEX b ON orders (store, paid)",
            "a on orders is the start of b",
        ),
        (
            'CREATE TABLE "x y" (o REFERENCES orders); INSERT INTO "x y" SELECT id FROM orders',
            "WARNING foreign key with",
        ),
        ("CREATE TABLE junk AS SELECT zeroblob(2000000); DROP TABLE junk", "file bloat"),
        ("INSERT INTO tiny VALUES (1); ANALYZE; INSERT INTO tiny SELECT id FROM orders", "stale statistics"),
    ],
)
def test_a_fault_is_found_and_its_fix_works(file, script, expected):
    with file(script) as (client, write):
        report = client.ok("kb_diagnose", check="health")
        assert expected in report
        write("".join(fixes(report)))
        assert "\n" not in client.ok("kb_diagnose", check="health")


def test_faults_in_the_data(file):
    script = """
    CREATE TABLE a (id INTEGER PRIMARY KEY REFERENCES orders); INSERT INTO a VALUES (0);
    CREATE TABLE b (id INTEGER PRIMARY KEY REFERENCES orders (store));
    CREATE TABLE c (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO c VALUES (9000000000000000000);
    PRAGMA writable_schema = ON; INSERT INTO tiny VALUES (NULL);
    UPDATE sqlite_master SET sql = 'CREATE TABLE tiny (a NOT NULL)' WHERE name = 'tiny'
    """
    with file(script) as (client, _):
        report = client.ok("kb_diagnose", check="health")
    assert report.startswith("critical: 2, warning: 2")
    for expected in (
        "1 rows of a have no row in orders",
        "mismatch",
        "c is at 9000000000000000000",
        "NULL value",
    ):
        assert expected in report


@pytest.mark.parametrize(
    ("sql", "needed"),
    [
        ("SELECT * FROM orders WHERE customer_id = ?", ["orders (customer_id)"]),
        ("SELECT * FROM orders WHERE store = 3 AND created BETWEEN 5 AND 90", ["orders (store, created)"]),
        ("SELECT * FROM orders WHERE store = 3 ORDER BY created DESC LIMIT 5", ["orders (store, created)"]),
        ("SELECT * FROM big WHERE customer_id = 5", ["orders (customer_id, total)"]),
        ('DELETE FROM customers WHERE "the city" = 5', ['customers ("the city")']),
        (
            "SELECT * FROM customers c JOIN orders o ON o.customer_id = c.id WHERE email = '7@example.com'",
            ["customers (email)", "orders (customer_id)"],
        ),
        (
            "SELECT * FROM orders WHERE customer_id = 1 OR created = 4",
            ["orders (created)", "orders (customer_id)"],
        ),
        ("SELECT * FROM orders WHERE id = 5", []),
        ("SELECT * FROM orders WHERE paid = 1", []),
        ("SELECT sum(total) FROM orders", []),
        ("SELECT * FROM tiny WHERE a = 1", []),
        ("SELECT * FROM sqlite_master, json_each('[1]') WHERE name = 'x'", []),
    ],
)
def test_index_advice(file, sql, needed):
    with file() as (client, write):
        found = fixes(client.ok("kb_diagnose", check="indexes", sql=sql))
        assert sorted(fix.partition(" ON ")[2].rstrip(";") for fix in found) == needed
        write("".join(found))
        assert client.ok("kb_explain", sql=sql).count("_idx") == len(needed)
        assert client.ok("kb_diagnose", check="indexes", sql=sql) == "No index to suggest"


def test_an_open_range_gets_only_a_notice(file):
    with file() as (client, _):
        assert "\nNOTICE" in client.ok(
            "kb_diagnose", check="indexes", sql="SELECT * FROM orders WHERE total > 3"
        )


def test_a_damaged_file_is_not_healthy(file, tmp_path):
    with file() as (client, _):
        with (tmp_path / "test.db").open("r+b") as pages:
            pages.seek(40 * 4096)
            pages.write(b"\xff" * 5000)
        assert "CRITICAL damaged data" in client.ok("kb_diagnose", check="health")


def test_a_plan_without_values(file):
    with file() as (client, _):
        plan = json.loads(client.ok("kb_explain", sql="SELECT * FROM orders WHERE id = ?", format="json"))
    assert "PRIMARY KEY" in plan["plan"][0]["detail"]
    assert plan["Notes"][0].startswith("Generic plan")


def test_an_index_in_the_reverse_order_is_a_duplicate(file):
    script = "CREATE INDEX up ON orders (store, paid DESC); CREATE INDEX down ON orders (store DESC, paid);"
    with file(script + "CREATE INDEX other ON orders (store, paid)") as (client, _):
        assert fixes(client.ok("kb_diagnose", check="health")) == ["DROP INDEX down;"]
