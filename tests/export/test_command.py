import json
import os
import select
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.client import COMMAND, eventually

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) "
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a pty")


@pytest.fixture
def on_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "source.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE t (a)")
    return {"DB_URL": f"sqlite:///{path}"}


@pytest.fixture(params=["postgres", "sqlite"])
def on_either(request):
    return (
        request.getfixturevalue("postgres").env
        if request.param == "postgres"
        else request.getfixturevalue("on_sqlite")
    )


@pytest.fixture
def start(tmp_path):
    def begin(env, *arguments, **streams):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        return subprocess.Popen(
            [*COMMAND, "export", *arguments], env=os.environ | env, cwd=tmp_path, **streams
        )

    return begin


@pytest.fixture
def export(start):
    def run(env, *arguments, status=0, stdin=None):
        process = start(env, *arguments)
        output, errors = process.communicate(stdin)
        assert process.returncode == status, errors
        return output.decode() + errors.decode()

    return run


def test_whole_result_past_the_budget(on_either, export, tmp_path):
    sql = NUMBERS.format(30_000) + "SELECT -i AS 编号, '张三' AS a, NULL AS b, '' AS c, '=1' AS d FROM n"
    report = export(on_either, sql, "--output", "out.csv")
    rows = "".join(f'-{i},张三,,"",\'=1\r\n' for i in range(1, 30_001))
    assert (tmp_path / "out.csv").read_bytes() == f"\ufeff编号,a,b,c,d\r\n{rows}".encode()
    assert "Wrote 30,000 rows" in report and '"tool":"export"' in report and "\r" not in report


def test_json_lines_are_exact(postgres, export, tmp_path):
    exact = "12345678901234567890.1234567890"
    sql = "-- 注释\r\nSELECT $1::numeric AS n, NULL AS nothing, repeat('长', 400000) AS long"
    export(postgres.env, "-", "-o", "out.jsonl", "--param", exact, stdin=sql.encode("utf-8-sig"))
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == {
        "n": exact,
        "nothing": None,
        "long": "长" * 400_000,
    }


def test_empty_result_has_its_header(on_either, start):
    output, _ = start(on_either, "SELECT 1 AS a WHERE 1 = 0", "-o", "-").communicate()
    assert output.decode() == "\ufeffa\r\n"


def test_file_is_replaced_only_on_request_and_only_by_a_whole_one(postgres, export, tmp_path):
    (good := tmp_path / "out.csv").write_text("good")
    good.chmod(0o600)
    assert "--force" in export(postgres.env, "SELECT 1", "-o", "out.csv", status=1)
    fails_late = "SELECT 1 / (50000 - i) FROM generate_series(1, 50000) i"
    assert "22012" in export(postgres.env, fails_late, "-o", "out.csv", "--force", status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]
    export(postgres.env, "SELECT 1 AS a", "-o", "out.csv", "--force")
    assert good.read_text("utf-8-sig") == "a\n1\n"
    assert sys.platform == "win32" or good.stat().st_mode & 0o777 == 0o600


def test_refusals_leave_no_file(on_sqlite, export, tmp_path):
    admin, source = on_sqlite | {"ACCESS_MODE": "admin"}, on_sqlite["DB_URL"].removeprefix("sqlite:///")
    assert "only reads" in export(admin, "DELETE FROM t RETURNING a", "-o", "out.csv", status=1)
    assert "--format" in export(admin, "SELECT 1", "-o", "out.pdf", status=2)
    assert "Cannot write" in export(admin, "SELECT 1", "-o", "missing/out.csv", status=1)
    assert "database itself" in export(admin, "SELECT 1", "-o", source, "--format=csv", "--force", status=1)
    assert "UTF-8" in export(admin, "-", "-o", "out.csv", status=2, stdin="SELECT '张'".encode("gbk"))
    assert not list(tmp_path.iterdir())


def test_timeout_counts_only_where_it_is_set(postgres, export):
    show = "SELECT setting::int > 1e9 FROM pg_settings WHERE name = 'statement_timeout'"
    assert "\r\nt\r\n" in export(postgres.env, show, "-o", "-")
    limited = postgres.env | {"STATEMENT_TIMEOUT_MS": "300"}
    assert "STATEMENT_TIMEOUT_MS" in export(
        limited, NUMBERS.format(10**9) + "SELECT max(i) FROM n", "-o", "-", status=1
    )


def test_database_of_a_configuration_file(on_sqlite, export, tmp_path):
    toml = f"[databases.a]\nurl = 'sqlite:///missing.db'\n[databases.b]\nurl = '{on_sqlite['DB_URL']}'"
    (tmp_path / "server.toml").write_text(toml)
    assert "Wrote 0 rows" in export(
        {"CONFIG": "server.toml"}, "SELECT * FROM t", "-o", "-", "--database", "b"
    )


@posix_only
def test_progress_on_a_terminal_and_nothing_left_after_a_signal(on_either, start, tmp_path):
    screen, terminal = os.openpty()
    with start(
        on_either, NUMBERS.format(10**9) + "SELECT i FROM n", "-o", "out.csv", stderr=terminal
    ) as process:
        try:
            eventually(lambda: b" rows, " in os.read(screen, 1000))
            assert [path.suffix for path in tmp_path.iterdir()] == [".part"]
        finally:
            process.terminate()
    for descriptor in screen, terminal:
        os.close(descriptor)
    assert process.returncode == 143 and not list(tmp_path.iterdir())


@posix_only
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_an_export_that_nobody_reads(on_either, start, number, status):
    with start(on_either, NUMBERS.format(10**9) + "SELECT i FROM n", "-o", "-") as process:
        try:
            process.stdout.read(100)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(number)
            assert process.wait(10) == status
        finally:
            process.kill()


@posix_only
def test_an_export_that_nobody_reads_gives_up_its_locks_at_the_timeout(postgres, start):
    locks = "SELECT 1 FROM pg_locks WHERE relation = 't'::regclass"
    with postgres.scratch("CREATE TABLE t AS SELECT generate_series(1, 3000) a") as db:
        env = db.env | {"STATEMENT_TIMEOUT_MS": "1500"}
        with start(env, "SELECT repeat('x', 100) FROM t, t u", "-o", "-") as process:
            try:
                assert select.select([process.stdout], [], [], 15)[0] and db.run(locks)
                assert process.wait(10) == 1 and b"stdout was not read" in process.stderr.read()
                eventually(lambda: not db.run(locks))
            finally:
                process.kill()
