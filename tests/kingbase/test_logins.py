import hashlib
from dataclasses import replace

import pytest

from kingbase_mcp.engines.postgres.wire.scram import Sm3
from tests.support.client import serve
from tests.support.kingbase import EDITIONS, kingbase

needs_sm3 = pytest.mark.skipif(
    "sm3" not in hashlib.algorithms_available, reason="the stand-in needs an OpenSSL with SM3"
)


@pytest.fixture(scope="module")
def gate(postgres):
    with kingbase(postgres, EDITIONS["pg"]) as stand_in:
        yield stand_in


@pytest.mark.parametrize(
    ("text", "digest"),
    [
        (b"abc", "66c7f0f462eeedd9d1f2d46bdc10e4e24167c4875cf2f7a2297da02b8f4ba8e0"),
        (b"abcd" * 16, "debe9ff92275b8a138604889c18e5a4d6fdb70e5387e5765293dcba39c0c5732"),
    ],
)
def test_sm3_gives_the_examples_of_its_standard(text, digest):
    """GB/T 32905-2016, appendix A."""
    assert Sm3().digest(text).hex() == digest


@needs_sm3
@pytest.mark.parametrize("method", ["sm3", "scram-sm3", "scram-sm3 as sasl"])
def test_the_right_password_is_let_in_and_a_wrong_one_is_not(gate, method):
    gate.login = method
    with serve(gate.database.env) as client:
        assert client.rows("SELECT 1") == [["1"]]
    with serve(replace(gate.database, password="hunter2").env) as client:
        reply = client.error("kb_query", sql="SELECT 1")
    assert "用户密码认证失败" in reply
    assert "DB_PASSWORD" in reply
    assert "hunter2" not in reply


@needs_sm3
def test_a_server_that_does_not_know_the_password_is_not_trusted(gate):
    gate.login = "impostor"
    with serve(gate.database.env) as client:
        assert "impostor" in client.error("kb_query", sql="SELECT 1")


@pytest.mark.parametrize("method", ["sm4", "kcert", "kcert_scram", "mac", "gss", "sha-256"])
def test_another_method_is_named_with_the_remedy(gate, method):
    gate.login = method
    with serve(gate.database.env) as client:
        reply = client.error("kb_query", sql="SELECT 1")
    assert f"method {method}" in reply.lower()
    assert "sys_hba.conf" in reply
