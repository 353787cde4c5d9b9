"""Passwords, sockets and encodings, on a server that is known to ask for the password."""

from dataclasses import replace

import pytest

from tests.support.client import serve
from tests.support.postgres import PASSWORD, free_port
from tests.support.probing import status
from tests.support.wire import Listener, Relay

ODD_PASSWORDS = ["x@y#z/?%:&= '\"\\$", "密码　ＡＢ", "tab\t😀"]


@pytest.fixture(scope="module")
def server(cluster):
    return cluster.start()


@pytest.fixture
def without_password(server):
    return server.env | {"DB_PASSWORD": ""}


@pytest.mark.parametrize("method", ["md5", "scram-sha-256"])
@pytest.mark.parametrize("password", ODD_PASSWORDS)
def test_a_user_and_password_may_hold_any_character(server, method, password):
    if method != "md5" and server.version < 10:
        pytest.skip("SCRAM came with PostgreSQL 10")
    account = replace(server, user="张 三,=@😀", password=password)
    choice = "" if server.version < 10 else f"SET password_encryption = '{method}';"
    role = f'"{account.user}"'
    server.run(f"{choice} DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN PASSWORD $p${password}$p$")
    raw = f"kingbase://{account.user}:{password}@{server.host}:{server.port}/postgres"
    for env in account.env, {"DB_URL": account.url}, {"DB_URL": raw}:
        found = status(env)
        assert (found.get("user"), found.get("login", "").lower()) == (account.user, method), found


def test_a_password_file_is_read_as_editors_save_it_and_at_each_login(without_password, home):
    (home / "secret").write_text("stale")
    with serve(without_password | {"DB_PASSWORD_FILE": "~/secret"}) as client:
        assert "28P01" in client.error("kb_query", sql="SELECT 1")
        (home / "secret").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
        assert client.rows("SELECT 1") == [["1"]]


@pytest.mark.parametrize("name", [".pgpass", ".kbpass", "PGPASSFILE", "KINGBASE_PASSFILE"])
def test_the_first_matching_line_of_pgpass_is_used(server, without_password, home, monkeypatch, name):
    escaped = "".join(f"\\{character}" for character in PASSWORD)
    lines = [
        "#*:*:*:*:no",
        "*:1:*:*:no",
        "\\*:*:*:*:no",
        f"{server.host}:*:postgres:system:{escaped}",
        "*:*:*:*:no",
    ]
    (home / name).write_bytes("\r\n".join(lines).encode())
    if name.isupper():
        monkeypatch.setenv(name, str(home / name))
    (home / name).chmod(0o644)
    assert "chmod 600" in status(without_password)["error"]
    (home / name).chmod(0o600)
    assert status(without_password)["connected"]


def test_a_unix_socket_is_found_by_either_products_name(server, cluster):
    assert status(server.env | {"DB_HOST": str(cluster.folder), "DB_SSLMODE": "require"})["TLS"] == "off"
    (cluster.folder / ".s.KINGBASE.54321").symlink_to(cluster.folder / f".s.PGSQL.{server.port}")
    assert status(server.env | {"DB_HOST": str(cluster.folder), "DB_PORT": "54321"})["connected"]


def test_options_reach_the_session(server):
    found = status({"DB_URL": server.url + "?options=-c%20search_path%3Dapp%20-c%20timezone%3DUTC-8"})
    assert (found["search path"], found["time zone"]) == ("app", "UTC-8")


def test_another_server_encoding_is_converted(server):
    """EUC_CN is GB2312, the part of GBK that PostgreSQL can store."""
    server.run("CREATE DATABASE gb ENCODING 'EUC_CN' TEMPLATE template0")
    database = replace(server, name="gb")
    with database.connect() as connection:
        connection.run("SET client_encoding = UTF8")
        connection.run("CREATE TABLE 客户 (姓名 text); INSERT INTO 客户 VALUES ('张三')")
    with serve(database.env) as client:
        assert client.rows("SELECT 姓名, octet_length(姓名) FROM 客户 WHERE 姓名 = $1", params=["张三"]) == [
            ["张三", "4"]
        ]
        assert "姓名" in client.ok("kb_describe_table", table="客户")
        assert "encoding" in client.error("kb_query", sql="SELECT '😀'").splitlines()[-1]


def test_gbk_in_a_database_with_no_encoding_is_read_as_the_error_advises(server):
    server.run("CREATE DATABASE raw ENCODING 'SQL_ASCII' TEMPLATE template0")
    database = replace(server, name="raw")
    database.run("CREATE TABLE t AS SELECT convert_from('\\xd5c5c8fd', 'SQL_ASCII') AS c")
    with serve(database.env) as client:
        advised = client.error("kb_query", sql="TABLE t").partition("read column c as ")[2]
        assert client.rows(f"SELECT {advised} FROM t") == [["张三"]]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"DB_PASSWORD": ""}, "Set DB_PASSWORD"),
        ({"DB_PASSWORD": "hunter2"}, "Check DB_USER and DB_PASSWORD"),
        ({"DB_NAME": "nowhere"}, "Check DB_NAME"),
        ({"DB_OPTIONS": "-c nothing=1"}, "Check DB_OPTIONS"),
        ({"DB_HOST": "a..b"}, "no host of that name"),
    ],
)
def test_a_failed_login_names_the_setting(server, changes, said):
    error = status(server.env | changes)["error"]
    assert said in error
    assert "hunter2" not in error


def test_a_wrong_password_is_not_tried_on_the_next_host(server):
    with Relay(server) as second:
        hosts = f"{server.host},127.0.0.1:{second.database.port}"
        assert "28P01" in status(server.env | {"DB_HOST": hosts, "DB_PASSWORD": "wrong"})["error"]
    assert not second.clients


class WebServer(Listener):
    def serve(self, client):
        client.recv(1000)
        client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")


def test_a_port_with_no_database_behind_it_is_named(server):
    assert "DB_PORT" in status(replace(server, port=free_port()).env)["error"]
    with WebServer(server) as web:
        assert "did not answer as a database does" in status(web.database.env)["error"]
