"""Large SQL is cheap where it can be, and never holds up other calls."""

import threading

import pytest

from kingbase_mcp.engines.postgres.guard import guard
from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql import lexer
from kingbase_mcp.sql.syntax import POSTGRES

NUMBERS = ", ".join(str(n) for n in range(-5, 5000))
STRINGS = ",\n".join(f"'it''s {n}'" for n in range(5000))


@pytest.mark.parametrize(
    "condition", [f"7 IN ({NUMBERS})", f"'it''s 7' in( {STRINGS} )", f"7 = ANY(ARRAY[{NUMBERS}])"], ids=len
)
def test_a_long_list_is_one_token(superuser, condition):
    assert len(lexer.tokenize(condition, POSTGRES)) < 10
    assert superuser.rows(f"SELECT {condition}") == [["t"]]


@pytest.mark.parametrize("last", ["1e3", "1.", "'a'\n'b'", r"E'\''", "'a'::text", "1 /* , */", "f(1)"])
@pytest.mark.parametrize("items", [NUMBERS, STRINGS], ids=len)
def test_a_list_ends_at_the_first_thing_that_is_not_plain(items, last):
    expected = [token.text for token in lexer.tokenize(f", {last})", POSTGRES)]
    assert [token.text for token in lexer.tokenize(f"IN ({items}, {last})", POSTGRES)[3:]] == expected


def test_too_many_tokens_are_refused(monkeypatch):
    monkeypatch.setattr(lexer, "MOST_TOKENS", 3)
    assert len(lexer.tokenize("a /**/ b /**/ c", POSTGRES)) == 3
    with pytest.raises(Refusal, match="over 3 words"):
        lexer.tokenize("a /**/ b /**/ c d", POSTGRES)


def test_other_calls_are_answered_meanwhile(superuser, monkeypatch):
    started, answered, parse = threading.Event(), threading.Event(), guard.parse_script

    def held_up(sql, syntax):
        if "large" in sql:
            started.set()
            assert answered.wait(10)
        return parse(sql, syntax)

    monkeypatch.setattr(guard, "parse_script", held_up)
    large = superuser.start("kb_query", sql=f"SELECT 7 IN ({NUMBERS}) AS large")
    assert started.wait(10)
    assert superuser.rows("SELECT 1") == [["1"]]
    answered.set()
    assert not large.result().failed
