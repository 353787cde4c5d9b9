import sqlite3
from contextlib import closing

import pytest

from kingbase_mcp.sql.redaction import redact
from kingbase_mcp.sql.syntax import SQLITE
from tests.support.client import serve


@pytest.fixture(scope="module")
def on_postgres(postgres):
    with postgres.scratch("CREATE TABLE t (id int, doc jsonb)") as database, serve(database.env) as session:
        yield session


@pytest.fixture(scope="module")
def on_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("habits") / "a.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE t (id int)")
    with serve({"DB_URL": f"sqlite:///{path}"}) as session:
        yield session


@pytest.fixture(params=["on_postgres", "on_sqlite"])
def session(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    "fence",
    ["```sql\n{};\n```", "\n```\r\n{} -- one\r\n```\n", "```{}```", "```sql {} ```", "~~~SQL\n{}\n~~~"],
)
def test_fenced_sql_runs(session, fence):
    sql = fence.format("SELECT '```' FROM (SELECT 1) AS one")
    assert session.rows(sql) == [["```"]]
    assert session.ok("kb_explain", sql=sql)


def test_an_error_in_a_fence_keeps_its_place(on_postgres):
    assert "line 3, column 3" in on_postgres.error("kb_query", sql="```sql\nSELECT\n  nope FROM t\n```")


def test_a_fence_does_not_carry_literals_into_the_log():
    assert "ann" not in redact("```sql\nSELECT 'ann'\n```", SQLITE)


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ("SHOW TABLES;", "kb_list_tables"),
        ("\\dt", "kb_list_tables"),
        ("\\dt+ public.*", "kb_list_tables"),
        (".tables", "kb_list_tables"),
        ("show databases", "pg_database"),
        ("SHOW COLUMNS FROM t", "Use kb_describe_table"),
        ("SHOW CREATE TABLE t", "Use kb_describe_table"),
        ("DESCRIBE t", "Use kb_describe_table"),
        ("\\d+ t", "Use kb_describe_table"),
        (".schema t", "Use kb_describe_table"),
    ],
)
def test_another_shells_command_names_the_tool(session, sql, advice):
    assert advice in session.error("kb_query", sql=sql)


@pytest.mark.parametrize("mark", ["?", "%s", ":id", "%(id)s"])
@pytest.mark.parametrize("test", ["id = {}", "id={} AND true", "id IN ({}, 2)", "true LIMIT {}"])
def test_another_drivers_placeholder_names_the_spelling(on_postgres, mark, test):
    sql = f"SELECT * FROM t WHERE {test.format(mark)}"
    assert "placeholders as $1" in on_postgres.error("kb_query", sql=sql, params=[1])


def test_operators_and_built_ins_are_not_mistaken(on_postgres):
    assert on_postgres.rows("""SELECT ('{"a": 1}'::jsonb ? 'a')::int, 5 %s FROM abs(3) s""") == [["1", "2"]]
    assert "placeholders" not in on_postgres.error("kb_query", sql="SELECT id ? 'a' FROM t")
    assert on_postgres.rows("SELECT popen(path '((0,0),(1,1))')") == [["[(0,0),(1,1)]"]]
