import pytest

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.sources import load_settings


@pytest.fixture
def env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".env"


def test_a_flag_beats_the_environment_which_beats_a_file(env_file):
    env_file.write_text("DB_URL=postgres://filed@file-host/filed\nMAX_ROWS=1\nDB_SCHEMA=filed")
    settings = load_settings(
        {"max_rows": "3"}, {"MAX_ROWS": "2", "DB_USER": "env", "DB_SCHEMA": ""}, env_file
    )
    assert (settings.max_rows, settings.db_user, settings.db_name, settings.db_schema) == (
        3,
        "env",
        "filed",
        "filed",
    )


def test_dot_env_is_read_only_when_nothing_names_a_database(env_file):
    env_file.write_text("DB_NAME=theirs\nACCESS_MODE=admin\nOTHER_PROGRAM=1")
    assert load_settings({}, {}, None).access_mode is Mode.ADMIN
    assert load_settings({}, {"DB_HOST": "ours"}, None).access_mode is Mode.READONLY


@pytest.mark.parametrize(
    "saved",
    [
        "DB_PASSWORD=a$b#${c}\nACCESS_MODE=full\n",
        "\ufeffDB_PASSWORD=a$b#${c}\r\nACCESS_MODE=full\r\n",
        "DB_PASSWORD=a$b#${c}\rACCESS_MODE=full",
        "# 数据库\n\nexport DB_PASSWORD='a$b#${c}'\nexport ACCESS_MODE=\"full\" # for now",
        "  db_password = a$b#${c}  \n\tAccess_Mode = FULL ",
    ],
)
def test_env_files_as_people_save_them(env_file, saved):
    env_file.write_bytes(saved.encode())
    settings = load_settings({}, {}, env_file)
    assert (settings.db_password.get_secret_value(), settings.access_mode) == ("a$b#${c}", Mode.FULL)


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ("DB_NAME=x".encode("utf-16"), "UTF-8"),
        ("DB_NAME=x".encode("utf-16-le"), "line 1"),
        ("DB_NAME=数据".encode("gbk"), "UTF-8"),
        (b"DB_NAME=x\n\nDB_PASSWORD='hunter2", "line 3"),
        (b"DB_PASSWORD: hunter2", "line 1"),
        ("DB_PASSWORD=“hunter2”".encode(), "curly quotes"),
        (rb'DB_PASSWORD="hunter2\tx"', "backslash"),
        (rb'AUDIT_LOG="C:\new\audit.log"', "backslash"),
        (b"$env:MCP_ALLOWED_NETWORKS='10.0.0.0/8'", "line 1: write MCP_ALLOWED_NETWORKS="),
        ("\nMAX_ROWS\u200b=5".encode(), "line 2: write MAX_ROWS="),
        ("DB_NAME=x\n\ufeffMAX_ROWS=5".encode(), "line 2: write MAX_ROWS="),
        ("ＭＡＸ＿ＲＯＷＳ=5".encode(), "line 1: write MAX_ROWS="),
        (b"ACCESS_MODE=write", "ACCESS_MODE: should be readonly"),
        (b"MAX_ROWS=0", "MAX_ROWS"),
        (b"DB_URL=mysql://u:hunter2@h/d", "DB_URL"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(env_file, saved, said):
    env_file.write_bytes(saved)
    with pytest.raises(SettingsError, match=said) as raised:
        load_settings({}, {}, env_file)
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)
