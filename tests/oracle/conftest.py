"""These tests are in Oracle's SQL, and need TEST_DB_URL to name IvorySQL or KingbaseES in oracle mode."""

import pytest

from tests.support.client import serve

MODE = "SELECT setting FROM pg_settings WHERE name IN ('ivorysql.compatible_mode', 'database_mode')"
PAYROLL = """
CREATE TABLE dept (deptno NUMBER(2) PRIMARY KEY, dname VARCHAR2(14) NOT NULL);
CREATE TABLE emp (empno NUMBER(4) PRIMARY KEY, ename VARCHAR2(10), hired DATE, sal NUMBER(7, 2),
  note CLOB, "ORDER" NUMBER, deptno NUMBER(2) REFERENCES dept ON DELETE CASCADE);
INSERT INTO dept VALUES (10, 'ACCOUNTING'), (20, 'RESEARCH');
INSERT INTO emp VALUES (1, 'KING', TO_DATE('1981-11-17 09:30:05', 'YYYY-MM-DD HH24:MI:SS'), 5000, 'a', 1, 10);
INSERT INTO emp VALUES (2, 'FORD', TO_DATE('1981-12-03', 'YYYY-MM-DD'), 3000.5, '', 2, 20);
CREATE SEQUENCE tickets;
/
CREATE PACKAGE pay IS
  rate CONSTANT NUMBER := 2;
  FUNCTION peek RETURN VARCHAR2;
  FUNCTION indirect RETURN VARCHAR2;
  FUNCTION bonus(salary NUMBER) RETURN NUMBER;
  FUNCTION by_default(t VARCHAR2 DEFAULT pg_read_file('PG_VERSION')) RETURN VARCHAR2;
  FUNCTION sack RETURN NUMBER;
  FUNCTION built(t VARCHAR2) RETURN NUMBER;
  FUNCTION far RETURN VARCHAR2;
END pay;
/
CREATE PACKAGE BODY pay IS
  FUNCTION peek RETURN VARCHAR2 IS BEGIN RETURN pg_read_file('PG_VERSION'); END;
  FUNCTION hidden RETURN VARCHAR2 IS BEGIN RETURN peek; END hidden;
  FUNCTION indirect RETURN VARCHAR2 IS BEGIN RETURN hidden; END;
  FUNCTION bonus(salary NUMBER) RETURN NUMBER IS
    FUNCTION cap(n NUMBER) RETURN NUMBER IS BEGIN RETURN CASE WHEN n > 9000 THEN 9000 ELSE n END; END;
  BEGIN
    IF salary IS NULL THEN RETURN 0; END IF;
    RETURN cap(salary * rate);
  END bonus;
  FUNCTION by_default(t VARCHAR2 DEFAULT pg_read_file('PG_VERSION')) RETURN VARCHAR2 IS BEGIN RETURN t; END;
  FUNCTION sack RETURN NUMBER IS BEGIN DELETE FROM emp; RETURN 1; END;
  FUNCTION built(t VARCHAR2) RETURN NUMBER IS BEGIN EXECUTE IMMEDIATE t; RETURN 1; END;
  FUNCTION far RETURN VARCHAR2 IS BEGIN RETURN 'host=h password=hunter2'; END;
END pay;
/
CREATE FUNCTION yearly(monthly NUMBER) RETURN NUMBER IS BEGIN RETURN monthly * 12; END;
/
CREATE FUNCTION dsn RETURN VARCHAR2 IS BEGIN RETURN 'password=hunter2'; END;
/
CREATE FUNCTION wrapper RETURN VARCHAR2 IS BEGIN RETURN pay.peek; END;
/
CREATE VIEW connection AS SELECT 'password=hunter2' AS dsn FROM dual
"""


def run(database, script):
    for part in script.split("\n/\n"):
        database.run(part)


@pytest.fixture(scope="session")
def oracle(postgres):
    if postgres.run(MODE) != [["oracle"]]:
        pytest.skip("TEST_DB_URL names no server in oracle mode")
    return postgres


@pytest.fixture(scope="module")
def payroll(oracle):
    with oracle.scratch() as database:
        run(database, PAYROLL)
        yield database


@pytest.fixture(scope="module")
def client(payroll):
    with serve(payroll.env) as session:
        yield session
