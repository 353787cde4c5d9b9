import pytest

from tests.oracle.conftest import run
from tests.support.client import serve

POLICY = """[policies.default]
hide = ["*.*.sal"]
mask = { "*.*.ename" = "full" }
"""
LEAKS = """
CREATE FUNCTION boss RETURN VARCHAR2 IS v VARCHAR2(10);
  BEGIN SELECT max(ename) INTO v FROM emp; RETURN v; END;
/
CREATE PACKAGE hr IS FUNCTION top_name RETURN VARCHAR2; END;
/
CREATE PACKAGE BODY hr IS FUNCTION top_name RETURN VARCHAR2 IS v VARCHAR2(10);
  BEGIN SELECT max(ename) INTO v FROM emp; RETURN v; END; END;
/
CREATE PACKAGE calm IS FUNCTION f RETURN VARCHAR2; END;
/
CREATE PACKAGE BODY calm IS FUNCTION f RETURN VARCHAR2 IS BEGIN RETURN 'a'; END; END;
/
CREATE VIEW through AS SELECT hr.top_name() AS n FROM dual;
CREATE FORCE VIEW forced AS SELECT ename AS n FROM emp, later;
CREATE TABLE later AS SELECT 1 AS one
"""


@pytest.fixture(scope="module")
def client(payroll, tmp_path_factory):
    run(payroll, LEAKS)
    file = tmp_path_factory.mktemp("policy") / "policy.toml"
    file.write_text(POLICY)
    with serve(payroll.env | {"POLICY_FILE": str(file)}) as session:
        yield session


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM emp",
        'SELECT "ENAME" FROM "EMP"',
        "SELECT LISTAGG(e.ename, ',') WITHIN GROUP (ORDER BY e.empno) FROM emp e WHERE ROWNUM <= 2",
    ],
)
def test_a_mask_holds(client, sql):
    shown = client.ok("kb_query", sql=sql)
    assert "***" in shown
    assert "KING" not in shown
    assert "5000" not in shown


@pytest.mark.parametrize(
    "source",
    ["boss FROM dual", "hr.top_name FROM dual", "* FROM through", "* FROM forced", "* FROM all_source"],
)
def test_code_that_reads_withheld_data_is_refused(client, source):
    assert "data policy" in client.error("kb_query", sql=f"SELECT {source}")


def test_a_package_is_refused_once_it_reads_withheld_data(payroll, client):
    assert client.rows("SELECT calm.f FROM dual") == [["a"]]
    payroll.run(
        "CREATE OR REPLACE PACKAGE BODY calm IS FUNCTION f RETURN VARCHAR2 IS BEGIN RETURN boss; END; END;"
    )
    assert "data policy" in client.error("kb_query", sql="SELECT calm.f FROM dual")
