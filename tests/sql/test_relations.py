import pytest

from kingbase_mcp.sql.relations import relations_in
from kingbase_mcp.sql.syntax import POSTGRES, SQLITE

CASES = {
    'SELECT * FROM a, Hr.B x JOIN "C d" USING (i, j), ONLY e ORDER BY i, j': {"a", "hr.b", '"C d"', "e"},
    "SELECT (SELECT 1 FROM a), extract(year FROM d), x IS DISTINCT FROM y, 'FROM z' FROM b": {"a", "b"},
    "SELECT * FROM ((a JOIN b ON f(x, y)) JOIN (SELECT i, j FROM c) s ON true), d": {*"abcd"},
    "SELECT * FROM f(x, y) WITH ORDINALITY AS o (i, j), a AS x, LATERAL (TABLE b) l": {"a", "b"},
    "SELECT * FROM ROWS FROM (f(1), g(2)), (VALUES (x), (y)) v, a set, b view, ONLY (c)": {*"abc"},
    "SELECT 1 AS from, x, 2 AS into FROM a WHERE y = ARRAY[p, q] GROUP BY i, j": {"a"},
    "SELECT 1 AS as FROM a UNION SELECT 1 AS distinct FROM b": {"a", "b"},
    "SELECT 1 FROM a WINDOW v AS (), w AS () UNION TABLE b FOR UPDATE OF x, y": {"a", "b"},
    "WITH a AS (SELECT * FROM a), w (i) AS (TABLE b) SELECT * FROM a, w": {"a", "b"},
    "WITH RECURSIVE w AS (SELECT 1 FROM a UNION SELECT 1 FROM w) SELECT * FROM w, s.w": {"a", "s.w"},
    "SELECT * FROM (WITH a AS (SELECT 1) TABLE a) x, a": {"a"},
    "WITH a AS (SELECT 1) DELETE FROM a USING b, c RETURNING i, j": {*"abc"},
    "INSERT INTO a (i, j) SELECT i, j FROM b ON CONFLICT (i) DO UPDATE SET i = 1, j = 2": {"a", "b"},
    "WITH w AS (UPDATE a SET i = 1, j = 2 FROM b, c RETURNING i, j) TABLE w": {*"abc"},
    "MERGE INTO a USING b ON true WHEN MATCHED THEN UPDATE SET i = 1, j = 2": {"a", "b"},
    "TRUNCATE a, b; DROP TABLE IF EXISTS c, d; CREATE INDEX i ON e (x, y)": {*"abcde"},
    "CREATE TABLE a (i int REFERENCES b (i), j int); CREATE VIEW c AS SELECT 1 FROM d": {*"abcd"},
    "```sql\nEXPLAIN ANALYZE UPDATE a SET i = 1\n```": {"a"},
    "SELECT * FROM 'a": set(),
    ")) FROM": set(),
}


@pytest.mark.parametrize("sql", CASES)
def test_relations(sql):
    assert relations_in(sql, POSTGRES) == CASES[sql]


def test_sqlite_has_more_ways_to_name_a_table():
    sql = "UPDATE OR IGNORE [a] SET i = (SELECT 1 FROM 'b', `c` WHERE 1 IN d AND 2 IN (x) AND 3 IN 'y')"
    assert relations_in(sql, SQLITE) == {*"abcd"}
