"""The faults that a migration leaves behind, and filters that hide a date from its index."""

import re
import sqlite3
from contextlib import closing

from tests.diagnose.workload import apply
from tests.support.client import serve


def test_a_sequence_behind_its_column(postgres):
    script = """
    CREATE TABLE loaded (id serial PRIMARY KEY); INSERT INTO loaded SELECT generate_series(1, 100);
    CREATE TABLE later (id bigserial); INSERT INTO later VALUES (DEFAULT), (50);
    CREATE SEQUENCE down INCREMENT -1; CREATE TABLE falling (id int DEFAULT nextval('down'));
    INSERT INTO falling VALUES (-1), (-7);
    CREATE TABLE fine (id serial PRIMARY KEY); INSERT INTO fine VALUES (DEFAULT), (DEFAULT);
    CREATE SEQUENCE s; CREATE TABLE scaled (id bigint DEFAULT nextval('s') * 10);
    INSERT INTO scaled DEFAULT VALUES
    """
    with postgres.scratch(script) as database, serve(database.env) as client:
        report = client.ok("kb_diagnose", check="health")
        assert re.search(
            r"CRITICAL sequence behind.*\n- public.loaded_id_seq gives 1 next, .* has 100", report
        )
        assert re.search(r"WARNING sequence behind.*\n- public.later_id_seq gives 2 next, .* has 50", report)
        assert "has -7" in report and report.count("setval") == 3
        apply(database, report)
        assert "behind" not in client.ok("kb_diagnose", check="health")
        assert database.value("INSERT INTO loaded DEFAULT VALUES RETURNING id") == "101"


def test_routines_that_name_something_missing(postgres):
    bodies = {
        "no_table": "IF true THEN UPDATE gone SET a = 1; END IF",
        "no_column": "SELECT x.lost INTO n FROM t AS x",
        "no_function": "PERFORM vanished(1)",
        "sound": """SELECT t.a, extract(year FROM now()) FROM t INTO n, m; CREATE TEMP TABLE own (a int);
            FOR r IN WITH w(b) AS (SELECT 1), v(c) AS (SELECT 2) SELECT * FROM w, v, own LOOP
            RAISE NOTICE '%', r.b; END LOOP; SELECT t.z INTO n FROM (SELECT coalesce(a, 1) z FROM t) t""",
    }
    script = "CREATE TABLE t (a int);" + "".join(
        f"CREATE FUNCTION {name}() RETURNS void LANGUAGE plpgsql AS $$DECLARE n int; m int; r record; "
        f"BEGIN {body}; END$$;"
        for name, body in bodies.items()
    )
    with postgres.scratch(script) as database, serve(database.env) as client:
        assert re.findall("- public.(.*)", client.ok("kb_diagnose", check="health")) == [
            "no_column names column t.lost",
            "no_function names function vanished",
            "no_table names table gone",
        ]


def test_a_function_on_a_date_becomes_the_same_rows_as_a_range(postgres):
    script = """CREATE TABLE e AS SELECT c AS created, CAST(c AS date) AS day FROM
      generate_series(timestamptz '2023-11-01', '2024-04-01', '1 hour') c;
      CREATE INDEX ON e (created); ANALYZE e"""
    with postgres.scratch(script) as database, serve(database.env) as client:
        for condition in (
            "to_char(created, 'YYYY-MM-DD') = '2024-02-29'",
            "'202312' = to_char(created, 'yyyymm')",
            "created::date = '2023-12-31'",
            "date_trunc('month', created) = '2024-02-01'",
            "extract(year FROM created) = 2023",
            "to_char(day, 'YYYY') = '2024'",
        ):
            sql = "SELECT count(*) FROM e WHERE "
            report = client.ok("kb_diagnose", check="indexes", sql=sql + condition)
            better, _, index = re.search(r"write a range\):\n.*, use (.*)", report)[1].partition(" → ")
            assert database.value(sql + better) == database.value(sql + condition) != "0"
            assert bool(index) == ("(day" in condition)
        sql = "SELECT * FROM e WHERE to_char(created, 'MM') = '02'"
        assert "range" not in client.ok("kb_diagnose", check="indexes", sql=sql)


def test_on_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("""
            CREATE TABLE e (created); CREATE INDEX i ON e (created); CREATE VIEW v AS SELECT lost FROM e;
            WITH n(g) AS (SELECT 1 UNION ALL SELECT g + 1 FROM n WHERE g < 2000)
            INSERT INTO e SELECT date(2460000 + g) FROM n;
            CREATE TRIGGER t AFTER UPDATE OF created ON e BEGIN DELETE FROM gone; END""")
    with serve({"DB_URL": f"sqlite:///{tmp_path / 'a.db'}"}) as client:
        report = client.ok("kb_diagnose", check="health")
        assert "view v: no such column: lost" in report and "a trigger on e: no such table" in report
        sql = "SELECT * FROM e WHERE strftime('%Y-%m', created) = '2024-12'"
        report = client.ok("kb_diagnose", check="indexes", sql=sql)
        assert "use created >= '2024-12-01' AND created < '2025-01-01'" in report
