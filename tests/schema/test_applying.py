"""The SQL of kb_diff runs through kb_execute_ddl."""

import pytest

from tests.schema import test_sqlite_schemas as lite
from tests.schema.conftest import dump, script, serve_both
from tests.support.client import serve


def apply(folder, source, target, sides):
    with serve_both(folder, source, target) as client:
        sql = client.ok("kb_diff", **sides, format="sql")
    with serve({"DB_URL": target, "ACCESS_MODE": "admin", "STATE_DIR": str(folder)}) as client:
        client.ok("kb_execute_ddl", sql=sql)
        assert client.ok("kb_execute_ddl", sql=sql, confirmed=True).startswith("Committed")


@pytest.mark.parametrize("is_empty", [True, False])
def test_on_postgresql(postgres, tmp_path, newer, is_empty):
    with postgres.scratch("SELECT 1" if is_empty else script("older", postgres)) as target:
        apply(tmp_path, newer.url, target.url, {"source": "dev:public", "target": "prod:public"})
        assert dump(target) == dump(newer)


def test_on_sqlite(tmp_path):
    files = tmp_path / "dev.db", tmp_path / "prod.db"
    lite.run(files[0], lite.NEWER)
    lite.run(files[1], lite.OLDER)
    apply(tmp_path, *(f"sqlite:///{path}" for path in files), lite.SIDES)
    assert lite.rows(files[1]) == lite.rows(files[0])
