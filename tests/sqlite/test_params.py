"""A string that spells another value compares as meant, or is refused."""

import pytest

from kingbase_mcp.errors import DatabaseError, Refusal
from tests.support.client import serve

pytestmark = pytest.mark.anyio

SCRIPT = """
    CREATE TABLE u (id INTEGER PRIMARY KEY, n INT, code TEXT, loose, doc TEXT, active BOOLEAN);
    CREATE INDEX by_n ON u (n);
    CREATE INDEX by_loose ON u (loose);
    INSERT INTO u VALUES (1, 5, '5', 5, '{"zip":"5"}', 1), (2, 10, '05', '5', '{"zip":"10"}', 0);
    CREATE VIEW v AS SELECT id, n, n + 0 AS computed, code || '' AS joined FROM u"""


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("n = ?", "1"),
        ("? < u.n", "2"),
        ("id < ?", "12"),
        ("code = ?", "1"),
        ("code COLLATE NOCASE IS NOT ?", "2"),
        ("n NOT IN (?, 7)", "2"),
        ("n BETWEEN 1 AND ?", "1"),
        ("? BETWEEN id AND n", "12"),
        ("? BETWEEN loose AND n", None),
        ("(n, id) > (?, 1)", "2"),
        ("CASE n WHEN ? THEN 1 END", "1"),
        ("CASE n + 0 WHEN 0 THEN 0 WHEN ? THEN 1 END", "1"),
        ("n = coalesce(?, n)", "1"),
        ("n + 0 = CASE WHEN id THEN (?) END", "1"),
        ("(?1 IS NULL OR n * 1 = ?1)", "1"),
        ("max(n + 0, ?) = 10", "2"),
        ("n = ? + 5", "2"),
        ("code LIKE ?", "1"),
        ("(SELECT count(*) FROM u) < ?", "12"),
        ("id IN (SELECT id FROM v WHERE n = ?)", "1"),
        ("id IN (SELECT id FROM (SELECT id, n * 1 AS m FROM u) q WHERE q.m = ?)", "1"),
        ("id IN (SELECT id FROM (SELECT id, n || '' AS m FROM u) WHERE m = ?)", "1"),
        ("id IN (SELECT id FROM u ORDER BY id LIMIT ?)", "12"),
        ("doc->>'zip' <> CAST(? AS TEXT)", "2"),
        ("id IN (SELECT id FROM v WHERE computed > CAST(? AS NUMERIC))", "2"),
        ("doc->>'zip' <> ?", None),
        ("loose = ?", None),
        ("loose IN (?, 1, 2, 3)", None),
        ("+n = ?", None),
        ("n = 5 = ?", None),
        ("? IN (n, 7)", None),
        ("min(n, ?) = 5", None),
        ("nullif(n, ?) IS NULL", None),
        ("CASE loose WHEN ? THEN 1 END", None),
        ("CASE ? WHEN n + 0 THEN 1 END", None),
        ("coalesce(loose, 0) BETWEEN ? AND 9", None),
        ("n + 0 = (SELECT ?)", None),
        ("n + 0 = ?1 OR code || '' = ?1", None),
        ("id IN (SELECT id FROM v WHERE computed = ?)", None),
        ("id IN (SELECT id FROM v WHERE joined = ?)", None),
        ("EXISTS (SELECT n + 0 AS loose FROM u WHERE loose = ?)", None),
        ("EXISTS (SELECT 1 FROM (SELECT 1 AS m UNION SELECT '5') WHERE m = ?)", None),
        ("id IN (WITH p(x) AS (VALUES (?)) SELECT id FROM u, p WHERE n + 0 = x)", None),
    ],
)
async def test_a_string_of_digits(sqlite, condition, ids):
    asked = sqlite(SCRIPT).rows(f"SELECT id FROM u WHERE {condition} ORDER BY id", "5")
    if ids is None:
        with pytest.raises(Refusal, match=r"CAST\(\? AS NUMERIC\)"):
            await asked
    else:
        assert await asked == [(each,) for each in ids]


@pytest.mark.parametrize(("column", "value"), [("active", "true"), ("loose", "X'00'")])
async def test_booleans_and_blobs_are_text_only_beside_text(sqlite, column, value):
    database = sqlite(SCRIPT)
    assert await database.rows("SELECT id FROM u WHERE code = ?", value) == []
    with pytest.raises(Refusal, match="Parameter 2"):
        await database.rows(f"SELECT id FROM u WHERE id > ? AND {column} <> ?", "0", value)


async def test_a_fault_in_the_sql_is_reported_first(sqlite):
    with pytest.raises(DatabaseError, match="no such column"):
        await sqlite(SCRIPT).rows("SELECT id FROM u WHERE missing = ?", "5")


def test_writes_store_what_was_sent_and_delete_nothing_in_doubt(file):
    file.write(SCRIPT)
    env = {"DB_URL": file.url, "ACCESS_MODE": "full", "SKIP_CONFIRM": "true"}
    with serve(env) as client:
        sql = "DELETE FROM u WHERE doc->>'zip' <> ?"
        assert "CAST(? AS TEXT)" in client.error("kb_execute", sql=sql, params=["5"], confirmed=True)
        sql = "UPDATE u SET code = ?, loose = coalesce(?, loose) WHERE id = ?"
        client.ok("kb_execute", sql=sql, params=["1.50", "7", "1"], confirmed=True)
        sql = "INSERT INTO u (id, code) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET code = ? WHERE n = ?"
        client.ok("kb_execute", sql=sql, params=["2", "8", "9", "10"], confirmed=True)
        assert client.rows("SELECT code, typeof(loose) FROM u") == [["1.50", "text"], ["9", "text"]]


def test_a_list_or_an_object_is_json_text(file):
    with serve({"DB_URL": file.url}) as client:
        sql = "SELECT (SELECT sum(value) FROM json_each(?)), typeof(? ->> 'a')"
        assert client.rows(sql, params=[[1, 2], {"a": 1.5}]) == [["3", "real"]]


def test_a_declared_string_is_text(file, tmp_path):
    file.write(SCRIPT)
    config = tmp_path / "tools.toml"
    config.write_text("""
        [tools.elsewhere]
        description = "Those with another zip code"
        sql = "SELECT doc FROM u WHERE doc->>'zip' <> ?"
        parameters = [{ name = "zip", type = "string", description = "Zip code" }]""")
    with serve({"DB_URL": file.url, "CONFIG": str(config)}) as client:
        answer = client.ok("elsewhere", zip="5")
    assert ("10" in answer, "5" in answer) == (True, False)
