"""Quoting, redaction and fragments."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.quoting import require_fragment, show_name
from kingbase_mcp.sql.redaction import redact
from kingbase_mcp.sql.statements import parse
from kingbase_mcp.sql.syntax import POSTGRES, SQLITE, Syntax

MYSQL = Syntax("mysql", kingbase=True, double_quoted_names=False, backtick_names=True)
SYNTAXES = [POSTGRES, SQLITE, MYSQL, Syntax("oracle", kingbase=True), Syntax("sqlserver", kingbase=True)]
PIECES = [
    *"'\"`[]()\\$#@:?;.,-*/ \n1eq",
    "/*",
    "*/",
    "--",
    "$$",
    "U&",
    "EXPLAIN ",
    "WITH ",
    "CREATE ",
    "SELECT ",
]


@pytest.mark.parametrize(
    ("syntax", "name", "shown"),
    [
        *((POSTGRES, name, name) for name in ("a_1$", "员工", "update")),
        *(
            (POSTGRES, name, f'"{name}"')
            for name in ("Mixed", "order", "left", "1a", "a b", "员工（旧）", "")
        ),
        (Syntax(folds_to_upper=True), "a", '"a"'),
        (Syntax(folds_to_upper=True), "A", "A"),
        (MYSQL, "a`key", "`a``key`"),
        (SQLITE, "Mixed", "Mixed"),
    ],
)
def test_names_are_bare_where_they_can_be(syntax, name, shown):
    assert show_name(name, syntax) == shown


@pytest.mark.parametrize(
    ("syntax", "sql", "redacted"),
    [
        (POSTGRES, 'SELECT t1.a, "b\'2", -1.5e3, $1 FROM t1', 'SELECT t1.a, "b\'2", -?, $1 FROM t1'),
        (POSTGRES, "a=E'\\'x' /* x /* x */ x */ $q$x$q$ -- x", "a=?   ?  "),
        (POSTGRES, "PASSWORD 'x", "PASSWORD ?"),
        (POSTGRES, "a = 123x /* x", "a = ?  "),
        (MYSQL, 'SELECT `a`, "x" # x', "SELECT `a`, ?  "),
        (SYNTAXES[3], "SELECT q'[x'x]'", "SELECT ?"),
    ],
)
def test_redaction_keeps_the_shape_and_no_data(syntax, sql, redacted):
    assert redact(sql, syntax) == redacted


def test_redaction_counts_what_it_keeps():
    assert redact(f"a = '{'x' * 99}' AND b = 1", POSTGRES, longest=11) == "a = ? AND b"
    names = 'a,"b" ' * 1001
    assert redact(names + "'x'", POSTGRES) == names + "?"


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from(SYNTAXES))
def test_any_text_is_redacted_and_parsed_or_refused(sql, syntax):
    assert len(redact(sql, syntax)) <= len(sql)
    with suppress(Refusal):
        assert all(statement.text in sql for statement in parse(sql, syntax))


@pytest.mark.parametrize("text", ["a = ')' -- (", "a IN (SELECT b FROM t LIMIT 1)", "t.limit DESC, a[1]"])
def test_a_fragment_passes(text):
    assert require_fragment(text, POSTGRES, "where") is None


@pytest.mark.parametrize(
    "text", ["a) OR (b", "(a", "(a]", "a; b", "a /*", "'", "a LIMIT 1", "a FOR UPDATE", "--"]
)
def test_a_fragment_cannot_leave_its_clause(text):
    with pytest.raises(Refusal, match=r"^order_by"):
        require_fragment(text, POSTGRES, "order_by")
