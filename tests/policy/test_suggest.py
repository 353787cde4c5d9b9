import sqlite3
from contextlib import closing

import pytest

from kingbase_mcp.policy.rules import read_policies
from kingbase_mcp.policy.sensitive import by_comment, by_values
from tests.policy.shop import run_command
from tests.support.kingbase import EDITIONS, kingbase

VALUES = ("11010519491231002X", "4111 1111 1111 1111", "13812345678", "ann@example.org", "$2a$10$" + "x" * 53)
SCRIPT = f"""
CREATE TABLE staff (id int, "passwordHash" text, password_changed date, token_type text, is_mobile int,
  mobile bigint, salary numeric, 身份证号 text, "a.b\nc_email" text, note text);
CREATE TABLE plain (a text, b text, c text, d text, e text, wrong_id text, wrong_card text, n bigint);
INSERT INTO plain VALUES ('{"', '".join(VALUES)}', '110105194912310021', '4111111111111112', 13812345678);
CREATE VIEW seen AS SELECT * FROM staff;
"""
EXPECTED = {
    ("staff", "passwordHash"): "hide",
    ("staff", "mobile"): "null",
    ("staff", "salary"): "null",
    ("staff", "身份证号"): "id_card",
    ("staff", "a.b*c_email"): "email",
    **dict(
        zip((("plain", name) for name in "abcde"), ("id_card", "card", "phone", "email", "hide"), strict=True)
    ),
}


def command(env, *arguments):
    done = run_command(env, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not any(value in done.stdout + done.stderr for value in VALUES)
    return done.stdout


def suggested(env, path):
    path.write_text(command(env, "policy", "suggest"), encoding="utf-8")
    return {(rule.table, rule.column): rule.treatment for rule in read_policies(path)["default"].rules}


def test_on_postgres(postgres, tmp_path):
    with postgres.scratch(SCRIPT + "COMMENT ON COLUMN staff.note IS '联系电话(手机)'") as database:
        assert suggested(database.env, tmp_path / "p.toml") == EXPECTED | {("staff", "note"): "phone"}
        with database.account("GRANT SELECT (id) ON staff TO {role}") as limited:
            assert "# Not examined: 2 relations" in command(limited.env, "policy", "suggest")


@pytest.mark.parametrize("edition", ["mysql", "v8r3"])
def test_sampling_on_kingbase(postgres, tmp_path, edition):
    script = f"CREATE TABLE plain (a text); INSERT INTO plain VALUES ('{VALUES[0]}')"
    with kingbase(postgres, EDITIONS[edition], script) as stand_in:
        assert list(suggested(stand_in.database.env, tmp_path / "p.toml").values()) == ["id_card"]


def test_on_sqlite_with_the_hint_of_check(tmp_path):
    with closing(sqlite3.connect(tmp_path / "hr.db")) as connection:
        connection.executescript(SCRIPT)
    env, path = {"DB_URL": f"sqlite:///{tmp_path / 'hr.db'}"}, tmp_path / "p.toml"
    assert "5 columns look sensitive" in command(env, "check")
    assert suggested(env, path) == EXPECTED
    assert "policy suggest" not in command(env | {"POLICY_FILE": str(path)}, "check")


@pytest.mark.parametrize("comment", ["是否显示手机号", "密码修改时间", "登录方式: 手机", "Email verified"])
def test_a_comment_that_only_mentions_something_sensitive(comment):
    assert not by_comment(comment, "text")


def test_ids_that_pass_luhn_by_chance_are_no_cards():
    assert not by_values([str(4111111111111100 + number) for number in range(100)], "text")
