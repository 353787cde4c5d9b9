import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, HMACAlgorithm, RSAAlgorithm

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.transport.http import provider
from tests.http.web import listening

ISSUER, AUDIENCE = "https://id.example.com/realms/staff", "https://db.example.com/mcp"
PROVIDER = {"MCP_JWT_ISSUER": ISSUER, "MCP_JWT_AUDIENCE": AUDIENCE, "ACCESS_MODE": "admin"}
RSA, EC, STRANGER = rsa.generate_private_key(65537, 2048), *map(ec.generate_private_key, [ec.SECP256R1()] * 2)
SYMMETRIC = "published-by-mistake-" * 2
KEYS = {
    "rsa": RSAAlgorithm.to_jwk(RSA.public_key(), as_dict=True),
    "rs256": RSAAlgorithm.to_jwk(RSA.public_key(), as_dict=True) | {"alg": "RS256"},
    "ec": ECAlgorithm.to_jwk(EC.public_key(), as_dict=True),
    "oct": HMACAlgorithm.to_jwk(SYMMETRIC, as_dict=True),
}


def publish(path, *names):
    path.write_text(json.dumps({"keys": [KEYS[name] | {"kid": name} for name in names]}))
    return path


def signed(key=EC, algorithm="ES256", kid="ec", **changes):
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 3600} | changes
    kept = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(kept, key, algorithm, {"kid": kid} if kid else None)


@pytest.fixture(scope="module")
def web(sqlite, people, tmp_path_factory):
    keys = publish(tmp_path_factory.mktemp("keys") / "jwks.json", *KEYS)
    with listening(sqlite | PROVIDER, MCP_JWKS=keys, MCP_TOKENS_FILE=people) as server:
        yield server


def test_good_tokens_get_in(web):
    for token in signed(), signed(RSA, "RS256", "rsa"), signed(kid=None), signed(aud=["other", AUDIENCE]):
        assert web.bearing(token).get("/tools").status == 200
    with web.bearing(signed()).client("handshake") as client:
        assert client.rows("SELECT 1") == [["1"]]


@pytest.mark.parametrize("algorithm", ["RS512", "PS256", "PS384"])
def test_an_rsa_key_with_no_algorithm_verifies_any_of_them(web, algorithm):
    assert web.bearing(signed(RSA, algorithm, "rsa")).get("/tools").status == 200
    assert web.bearing(signed(RSA, algorithm, "rs256")).get("/tools").status == 401


BAD = {
    "issuer": signed(iss=ISSUER[:-1]),
    "no issuer": signed(iss=None),
    "audience": signed(aud="other"),
    "no audience": signed(aud=None),
    "expired": signed(exp=time.time() - 10),
    "no expiry": signed(exp=None),
    "too early": signed(nbf=time.time() + 3600),
    "no subject": signed(sub=None),
    "empty subject": signed(sub=""),
    "another key": signed(STRANGER),
    "unknown key": signed(kid="other"),
    "unsigned": signed(None, "none"),
    "symmetric": signed(SYMMETRIC, "HS256", "oct"),
    "another algorithm": signed(SYMMETRIC, "HS256", "rsa"),
    "no JWT": "a.b.c",
    "deeply nested": jwt.utils.base64url_encode(b"[" * 20_000).decode() + ".e30.e30",
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_tokens_do_not(web, fault):
    assert web.bearing(BAD[fault]).get("/tools").status == 401


@pytest.mark.parametrize(
    ("claims", "writers"),
    [
        ({}, []),
        ({"scope": "openid admin db:administrator"}, []),
        ({"scope": "openid db:readwrite"}, ["kb_execute", "kb_undo"]),
        ({"scp": ["db:readonly", "db:full"]}, ["kb_execute", "kb_undo"]),
        ({"roles": ["db:admin"]}, ["kb_execute", "kb_execute_ddl", "kb_undo"]),
    ],
)
def test_a_scope_or_role_gives_the_mode(web, claims, writers):
    tools = web.bearing(signed(**claims)).get("/tools").json["tools"]
    assert [tool["name"] for tool in tools if not tool["annotations"]["readOnlyHint"]] == writers


def test_a_session_outlives_its_token_but_keeps_its_owner(web):
    ann = web.bearing(signed()).opened()
    assert ann.bearing(signed(sub="bob")).request("DELETE", "/mcp").status == 404
    assert ann.bearing("token-of-ann").request("DELETE", "/mcp").status == 404
    assert ann.bearing(signed(jti="renewed")).request("DELETE", "/mcp").status == 200


def test_the_challenge_leads_to_the_provider(web):
    path = "/.well-known/oauth-protected-resource/mcp"
    assert f'resource_metadata="{web.url}{path}"' in web.initialize().headers["www-authenticate"]
    for caller in web, web.bearing("wrong"), web.bearing(signed()):
        metadata = caller.get(path).json
        assert (metadata["resource"], metadata["authorization_servers"]) == (f"{web.url}/mcp", [ISSUER])


def test_keys_at_a_url_are_followed_through_an_outage_and_a_rotation(sqlite, tmp_path, monkeypatch):
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadPoolExecutor(1) as thread, HTTPServer(("127.0.0.1", 0), files) as host:
        thread.submit(host.serve_forever, 0.01)
        try:
            with listening(sqlite | PROVIDER, MCP_JWKS=f"http://127.0.0.1:{host.server_port}/keys") as web:
                old, new = web.bearing(signed()), web.bearing(signed(RSA, "RS256", "rsa"))
                assert old.get("/tools").status == 503
                publish(tmp_path / "keys", "ec")
                assert old.get("/tools").status == 503, "the provider was asked again too soon"
                monkeypatch.setattr(provider, "RETRY_SECONDS", 0)
                assert (old.get("/tools").status, new.get("/tools").status) == (200, 401)
                publish(tmp_path / "keys", "rsa")
                assert (new.get("/tools").status, old.get("/tools").status) == (200, 401)
        finally:
            host.shutdown()


@pytest.fixture
def following(sqlite, tmp_path, monkeypatch):
    """A server that reads its file of keys again whenever it wants to, and that file."""
    monkeypatch.setattr(provider, "RETRY_SECONDS", 0)
    file = publish(tmp_path / "keys", "ec")
    with listening(sqlite | PROVIDER, MCP_JWKS=file) as web:
        assert web.bearing(signed()).get("/tools").status == 200
        yield web, file


@pytest.mark.parametrize("left", [(), ("oct",)])
def test_the_last_key_can_be_withdrawn_but_a_broken_reply_withdraws_none(following, monkeypatch, left):
    web, file = following
    monkeypatch.setattr(provider, "KEEP_KEYS_SECONDS", 0)
    for broken in "<html>", '{"error": "busy"}':
        file.write_text(broken)
        assert web.bearing(signed()).get("/tools").status == 200
    publish(file, *left)
    assert web.bearing(signed()).get("/tools").status == 503


@pytest.mark.parametrize("kid", ["ec", None])
def test_a_new_key_is_followed_even_with_no_new_id(following, kid):
    web, file = following
    key = ECAlgorithm.to_jwk(STRANGER.public_key(), as_dict=True)
    file.write_text(json.dumps({"keys": [key | {"kid": "ec"}]}))
    with web.bearing(signed(STRANGER, kid=kid)).client("handshake") as client:
        assert client.rows("SELECT 1") == [["1"]]
    assert web.bearing(signed(kid=kid)).get("/tools").status == 401


@pytest.mark.parametrize(
    "text", ["", "[]", '{"keys": []}', '{"keys": [1]}', json.dumps({"keys": [KEYS["oct"]]})]
)
def test_a_file_with_no_usable_key_stops_the_start(tmp_path, text):
    (file := tmp_path / "keys").write_text(text)
    settings = HttpSettings(mcp_jwks=str(file), mcp_jwt_issuer=ISSUER, mcp_jwt_audience=AUDIENCE)
    with pytest.raises(SettingsError, match="MCP_JWKS"):
        provider.IdentityProvider(settings)
