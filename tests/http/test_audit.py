import json

import pytest

from tests.http.web import listening


@pytest.mark.parametrize("wire", ["handshake", "stateless", "sse"])
def test_a_line_has_the_address_the_session_and_the_policy(sqlite, tmp_path, wire):
    log, policies = tmp_path / "audit.log", tmp_path / "policy.toml"
    policies.write_text("[policies.default]")
    with listening(sqlite, AUDIT_LOG=log, POLICY_FILE=policies) as web:
        for _ in range(2):
            with web.client(wire) as client:
                client.rows("SELECT 1")
                client.rows("SELECT 2")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert {(line["address"], line["policy"]) for line in lines} == {("127.0.0.1", "default")}
    first, second, third, fourth = (line["session"] for line in lines)
    assert {first, third} == {None} if wire == "stateless" else first == second != third == fourth
