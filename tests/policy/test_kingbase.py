"""A policy on the stand-in for each KingbaseES edition."""

import pytest

from tests.kingbase.conftest import EDITIONS
from tests.support.client import serve
from tests.support.kingbase import kingbase

SCRIPT = """
CREATE TABLE staff (id integer PRIMARY KEY, phone text, pin text);
INSERT INTO staff VALUES (1, '13812345678', '9999');
CREATE VIEW labels AS SELECT id, upper(phone) AS label FROM staff;
"""


@pytest.mark.parametrize("edition", EDITIONS)
def test_masks_hold(postgres, tmp_path, edition):
    (tmp_path / "p.toml").write_text(
        '[policies.default]\nhide = ["*.*.pin"]\nmask = { "*.*.phone" = "phone" }'
    )
    with (
        kingbase(postgres, EDITIONS[edition], SCRIPT) as stand_in,
        serve(stand_in.database.env | {"POLICY_FILE": str(tmp_path / "p.toml")}) as client,
    ):
        assert client.rows("SELECT * FROM staff") == [["1", "138****5678"]]
        assert client.rows("SELECT label FROM labels") == [["138****5678"]]
        assert "data policy" in client.error("kb_query", sql="SELECT * FROM information_schema.columns")
