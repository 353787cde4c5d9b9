"""What the driver relies on in pg8000 and scramp beyond their documented interfaces."""

import socket

import pytest

from kingbase_mcp.engines.postgres.wire.login import LoginRefused, log_in
from kingbase_mcp.errors import DatabaseError
from kingbase_mcp.settings.connection import ConnectionSettings
from tests.support.wire import message, read_message


def logged_in(postgres, **changes):
    settings = ConnectionSettings(db_url=postgres.url, **changes)
    return log_in(settings, settings.addresses[0], 10)


def test_a_script_gives_the_rows_of_all_its_statements(postgres):
    with logged_in(postgres) as login:
        rows = login.rows("SELECT text '你好'; SET application_name = a; SELECT CAST(NULL AS text)")
    assert rows == [("你好",), (None,)]


def test_an_error_keeps_its_fields_and_the_session(postgres):
    with logged_in(postgres) as login:
        with pytest.raises(DatabaseError) as raised:
            login.rows("SELECT nothing")
        assert (raised.value.sqlstate, raised.value.position) == ("42703", 7)
        assert login.rows("SHOW client_encoding") == [("UTF8",)]


def test_our_handlers_are_the_ones_that_are_called(postgres):
    with pytest.raises(LoginRefused) as raised:
        logged_in(postgres, db_name="no such database")
    assert raised.value.sqlstate == "3D000"
    with logged_in(postgres) as login:
        assert login.message_types[b"R"].__func__ is type(login).handle_AUTHENTICATION_REQUEST


def test_the_cancel_key_starts_with_the_pid(postgres):
    with logged_in(postgres) as login:
        assert login.rows("SELECT CAST(pg_backend_pid() AS text)") == [
            (str(int.from_bytes(login.cancel_key[:4])),)
        ]


def test_the_socket_is_handed_over_with_nothing_unread_and_closes_for_good(postgres):
    sock = logged_in(postgres).hand_over()
    assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    sock.sendall(message(b"S"))
    assert read_message(sock) == (b"Z", b"I")
    sock.close()
    assert sock.fileno() == -1
