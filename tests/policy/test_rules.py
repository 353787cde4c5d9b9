"""The policy file, and who gets which policy."""

import asyncio
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.requests import Request

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.policy.rules import read_policies
from kingbase_mcp.settings.sources import load_settings
from kingbase_mcp.transport.http.authentication import Authentication
from kingbase_mcp.transport.http.network import Rejection


def read(tmp_path, text):
    (tmp_path / "p.toml").write_text(text, encoding="utf-8")
    return read_policies(tmp_path / "p.toml")


def test_rules_match_by_part_in_any_case_and_by_database(tmp_path):
    policy = read(
        tmp_path,
        """[policies.a]
        hide = ['audit*.*', 'hr."a.b"', "crm:hr.pay"]
        mask = { "*.*.*phone" = "phone", "hr.staff.PHONE" = "card" }""",
    )["a"].on("erp")
    assert [policy.hides(*name) for name in [("Audit2", "x"), ("hr", "a.b"), ("hr", "pay")]] == [
        True,
        True,
        False,
    ]
    assert [policy.treatment("hr", "staff", name) for name in ("cellphone", "phone", "phones")] == [
        "phone",
        "full",
        None,
    ]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "write a .policies.NAME. table"),
        ("version = 2\n[policies.a]", "only version = 1"),
        ("hide = []\n[policies.a]", "rules go under"),
        ("[policies.a]\nhidden = []", "hidden: unknown"),
        ("[policies.a]\nhide = ['payroll']", "should be schema.table"),
        ("[policies.a]\nmask = { 'hr.staff' = 'full' }", "should be schema.table.column"),
        ("[policies.a]\nmask = { 'a.b.c' = 'stars' }", "'phone'"),
        ("[policies.a]\nmask = { a.b.c = 'full' }", "double quotes"),
        ("[policies.a]\nsettings = { search_path = 'x' }", "with a dot"),
        ("[policies.a]\nrole = 'none'", "account itself"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, fault):
    with pytest.raises(SettingsError, match=fault):
        read(tmp_path, text)


def test_a_token_or_a_scope_names_a_policy(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    (tmp_path / "keys.json").write_text(json.dumps({"keys": [public]}))
    (tmp_path / "tokens.toml").write_text('[tokens.ann]\ntoken = "a-token"\npolicy = "branch7"')
    env = {
        "MCP_TOKENS_FILE": str(tmp_path / "tokens.toml"),
        "MCP_JWKS": str(tmp_path / "keys.json"),
        "MCP_JWT_ISSUER": "https://id.example.org",
        "MCP_JWT_AUDIENCE": "db",
    }

    def policy_of(token, **more):
        request = Request({"type": "http", "headers": [(b"authorization", f"Bearer {token}".encode())]})
        return asyncio.run(Authentication(load_settings({}, env | more, None)).identify(request)).policy

    def signed(scope):
        claims = {
            "iss": env["MCP_JWT_ISSUER"],
            "aud": "db",
            "sub": "bo",
            "exp": time.time() + 60,
            "scope": scope,
        }
        return jwt.encode(claims, key, "ES256")

    tokens = "a-token", signed("db:full policy:hr"), signed("db:full")
    assert [policy_of(token, POLICY_FILE="p.toml") for token in tokens] == ["branch7", "hr", None]
    with pytest.raises(Rejection):
        policy_of(signed("policy:a policy:b"), POLICY_FILE="p.toml")
    with pytest.raises(Rejection):
        policy_of("a-token")
