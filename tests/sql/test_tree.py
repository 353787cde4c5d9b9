"""Walking SQL, and finding what code refers to."""

import pytest

from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.references import References
from kingbase_mcp.sql.statements import parse
from kingbase_mcp.sql.syntax import POSTGRES
from kingbase_mcp.sql.tree import BRACKETS_AND_CASE, Tree


def span(sql, *brackets):
    return Tree(tokenize(sql, POSTGRES), POSTGRES, *brackets).span()


def texts(spans):
    return [each.text for each in spans]


def test_brackets_are_folded():
    assert texts(span("f(a, (b)) [1] )")) == ["f", "(a, (b))", "[1]", ")"]
    assert texts(span("a (b, (c)")) == ["a", "(b, (c)"]
    assert texts(span("CASE WHEN (end) THEN 1 END x", BRACKETS_AND_CASE))[1:] == ["x"]
    assert texts(span("a (b [c]) (d)").levels()) == ["a (b [c]) (d)", "b [c]", "c", "d"]
    assert texts([span("((a) + (b))").unwrapped(), span("a").inside]) == ["(a) + (b)", ""]


def test_only_the_top_level_is_split():
    assert texts(span("a, f(b, c), ARRAY[1, 2], ','").split(",")) == ["a", "f(b, c)", "ARRAY[1, 2]", "','"]
    assert span("").split(",") == []
    query = span("SELECT (SELECT 1 FROM a) FROM b WHERE c")
    assert texts([query.find("LIMIT"), query.after("LIMIT"), query.before("LIMIT")]) == ["", "", query.text]


def test_a_statement_is_taken_apart():
    sql = 'DELETE FROM Shop."Or""ders" o WHERE f(a, /* why */\n b) RETURNING id'
    rest = parse(sql, POSTGRES)[0].span()
    assert (rest.take("DELETE ONLY"), rest.take("UPDATE", "DELETE FROM")) == ("", "DELETE FROM")
    target = rest.take_name()
    assert (target.name, target.text, rest.take_name().name) == ('Or"ders', 'Shop."Or""ders"', "o")
    condition = rest.after("WHERE").before("RETURNING")
    assert (condition.text, condition.source(sql)) == ("f(a, b)", "f(a, /* why */\n b)")


def test_nothing_is_taken_past_the_end():
    first, _ = span("a., b").split(",")
    assert (first.take_name().text, first.take(","), first.take_name().name) == ("a.", "", "")


def test_deep_brackets_are_walked_without_recursion():
    deep = span("(" * 50_000 + "a" + ")" * 50_000)
    assert (deep.tree.depth, deep.unwrapped().text) == (50_000, "a")
    assert sum(len(level.split(",")) for level in deep.levels()) == 50_001


TAGS = [f" $t{number}$ " for number in range(2000)]


@pytest.mark.parametrize(
    "code",
    [
        """$$ IF a LIKE '%"' THEN DELETE FROM s.outbox WHERE f /* " */ (1); END IF $$""",
        """$$ EXECUTE 'DELETE FROM ONLY "outbox" WHERE f(''"'')' $$""",
        """$$ EXECUTE 'DELETE FROM outbox WHERE f(''' || a $$""",
        r"""E'\x20 DELETE FROM outbox WHERE\nf(1)'""",
        "".join([*TAGS, "DELETE FROM outbox WHERE f()", *reversed(TAGS)]),
    ],
    ids=["quotes", "executed", "unterminated", "escapes", "deep"],
)
def test_code_in_strings_is_read(code):
    found = References.in_definition(code, POSTGRES)
    assert "outbox" in found.names and "f" in found.calls and found.deleted_from == {"outbox"}


def test_a_statements_strings_are_data():
    found = References.in_statement(parse("SELECT 'DELETE FROM t; f()' -- g()", POSTGRES)[0])
    assert (found.names, found.calls, found.deleted_from) == ({"select"}, set(), set())
