import json
import os

import pytest

from tests.http.web import listening

TOKENS = 'version = 1\n[tokens.ann]\ntoken = "token-of-ann"\n[tokens.bob]\ntoken = "token-of-bob"\n'
TOKENS += '[tokens.local]\ntoken = "token-of-local"\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def web(folder, tmp_path_factory):
    (home := tmp_path_factory.mktemp("server")).joinpath("tokens.toml").write_text(TOKENS)
    (home / "empty.db").touch()
    env = {"DB_URL": f"sqlite:///{home}/empty.db", "MCP_TOKENS_FILE": home / "tokens.toml"}
    with listening(env, FILES_DIR=folder, FILE_LIMIT_MB=1) as server:
        yield server


def test_a_file_is_its_callers_alone(web):
    ann, bob = web.bearing("token-of-ann"), web.bearing("token-of-bob")
    assert ann.request("PUT", "/files/%E8%A1%A8.csv", b"a\n1\n").status == 201
    got = ann.get("/files/%E8%A1%A8.csv")
    assert (got.body, got.headers["content-disposition"][:10]) == ("a\n1\n", "attachment")
    assert "表.csv" in [file["name"] for file in json.loads(ann.get("/files").body)["files"]]
    assert [who.get("/files/%E8%A1%A8.csv").status for who in (bob, web)] == [404, 401]
    assert ann.request("DELETE", "/files/%E8%A1%A8.csv").status == 204
    assert ann.get("/files/%E8%A1%A8.csv").status == 404


def test_an_export_is_downloaded_by_its_link(web):
    ann = web.bearing("token-of-ann")
    with ann.client("handshake") as client:
        link = client.ok("kb_export", sql="SELECT 1 AS a", file="a b.jsonl").split()[-1]
    assert ann.get(link.removeprefix(web.url)).body == '{"a":"1"}\n'


def test_nothing_is_overwritten_unasked(web):
    ann = web.bearing("token-of-ann")
    assert [ann.request("PUT", "/files/a.csv", body).status for body in (b"1", b"2")] == [201, 409]
    assert ann.get("/files/a.csv").body == "1"
    assert ann.request("PUT", "/files/a.csv?overwrite=true", b"3").status == 201
    assert ann.get("/files/a.csv").body == "3"


@pytest.mark.parametrize("name", ["..", "..%5Cx.csv", ".hidden", "C:x.csv", "a%00b", "x" * 300])
def test_bad_names(web, name):
    assert web.bearing("token-of-ann").request("PUT", f"/files/{name}", b"1").status == 400


def test_size_limits_and_expiry(web, folder):
    bob = web.bearing("token-of-bob")
    assert "FILE_LIMIT_MB" in bob.having(content_length=str(2**21)).request("PUT", "/files/big").problem
    assert [bob.request("PUT", f"/files/{n}", b"x" * 2**20).status for n in range(4)] == [201] * 4
    assert "full" in bob.request("PUT", "/files/more", b"x").problem
    (not_ours := folder / "callers" / "2025" / "march.csv").parent.mkdir()
    not_ours.touch()
    for path in not_ours, *folder.glob("callers/bob-*/*"):
        os.utime(path, (0, 0))
    assert bob.get("/files/0").status == 404
    assert not_ours.exists() and not list(folder.glob("callers/bob-*/*"))


def test_a_token_named_local_is_not_the_local_caller(web, folder, tmp_path):
    (folder / "mine.csv").touch()
    local = web.bearing("token-of-local")
    assert local.get("/files/mine.csv").status == 404
    assert local.request("PUT", "/files/a.csv", b"1").status == 201
    (own,) = folder.glob("callers/token_local-*")
    own.symlink_to(own.rename(tmp_path / "moved"))
    assert "may not be links" in local.get("/files").problem
