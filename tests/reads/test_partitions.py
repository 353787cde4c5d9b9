"""A table with more partitions than the server's lock table holds. PARTITIONS=5000 tries the default one."""

import os
import re

import pytest

from tests.support.client import read_table, serve
from tests.support.postgres import Cluster

COUNT = int(os.environ.get("PARTITIONS", "300"))
SMALL = {"max_locks_per_transaction": 10, "max_connections": 10, "autovacuum": "off"}


@pytest.fixture(scope="module")
def database():
    with Cluster() as cluster:
        server = cluster.create().start(**({} if "PARTITIONS" in os.environ else SMALL))
        if server.version < 11:
            pytest.skip("A partitioned table has no primary key before PostgreSQL 11.")
        with server.connect() as connection:
            connection.run("CREATE TABLE t (id int PRIMARY KEY, kind text, a int) PARTITION BY RANGE (id)")
            for columns in "kind", "a", "kind, a", "a, kind":
                connection.run(f"CREATE INDEX ON t ({columns})")
            connection.run("CREATE TABLE reordered (a int, kind text, id int NOT NULL)")
            connection.run("ALTER TABLE t ATTACH PARTITION reordered FOR VALUES FROM (0) TO (2)")
            for n in range(2, 2 * COUNT, 2):
                connection.run(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES FROM ({n}) TO ({n + 2})")
            for n in range(0, 400, 20):
                connection.run(
                    f"INSERT INTO t SELECT n, 'k' || n % 2, 7 FROM generate_series({n}, {n + 19}) n"
                )
        yield server


@pytest.fixture(scope="module")
def client(database):
    with serve(database.env) as session:
        yield session


def test_a_query_is_told_the_cause_and_the_advice_works(client):
    assert "Filter on the partition key" in client.error("kb_query", sql="SELECT * FROM t")
    assert "Filter on the partition key" in client.error("kb_table_data", table="t", order_by="a")
    assert client.rows("SELECT a FROM t WHERE id = 9") == [["7"]]


@pytest.mark.parametrize(("where", "step", "limit"), [("", 1, 100), ("t.kind = 'k0'", 2, 70)])
def test_pages_have_each_row_once(client, where, step, limit):
    rows, onward = [], [None, 0]
    while onward:
        text = client.ok("kb_table_data", table="t", where=where, limit=limit, offset=int(onward[1]))
        assert "in order of partition" in text
        rows += read_table(text)[1:]
        onward = re.search(r"next offset=(\d+)", text)
    assert rows == [[str(n), f"k{n % 2}", "7"] for n in range(0, 400, step)]


def test_statistics_say_what_they_rest_on(client):
    text = client.ok("kb_table_stats", table="t")
    assert f"at most 50 of {COUNT} partitions" in text
    assert [row[-2:] for row in read_table(text)[1:]] == [["0", "99"], ["k0", "k1"], ["7", "7"]]


@pytest.mark.parametrize(("rule", "fails"), [("public.other.id", False), ("public.t.a", True)])
def test_a_protected_table_is_not_read_through_its_partitions(database, tmp_path, rule, fails):
    (tmp_path / "policy.toml").write_text(f'[policies.default]\nmask = {{ "{rule}" = "null" }}')
    with serve(database.env | {"POLICY_FILE": str(tmp_path / "policy.toml")}) as client:
        reply = client.call("kb_table_data", table="t")
    assert (reply.failed, "lock table is full" in reply.text) == (fails, fails), reply.text


def test_partitions_are_no_way_around_row_security(database):
    database.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON t USING (kind = 'k1')")
    with database.account() as reader, serve(reader.env) as client:
        assert "lock table is full" in client.error("kb_table_data", table="t")
        assert "k0" not in client.error("kb_table_stats", table="t")
