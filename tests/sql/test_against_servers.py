"""The real servers judge the lexer and the quoting."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pg8000.exceptions import DatabaseError

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import STRING, name_of, string_of, tokenize
from kingbase_mcp.sql.quoting import quote_literal, show_name
from kingbase_mcp.sql.syntax import POSTGRES, SQLITE, Syntax

NOISE = st.lists(
    st.sampled_from([*"'\"\\,$ \n\r*/-an`]", "''", "\\'", "$$", "$a$", "/*", "*/", "--", ",1"]), max_size=4
)
TEXT = st.text(st.sampled_from("'\"`\\ aZ1_$É员\n%"), min_size=1, max_size=8)


def select_lists(shapes):
    """Lists of items that are well formed but for the noise inside them, which may open or close anything."""
    item = st.builds(lambda shape, noise: shape.format("".join(noise)), st.sampled_from(shapes), NOISE)
    return st.lists(item, min_size=1, max_size=3).map(lambda items: "SELECT " + ",".join(items))


def lexed(sql, syntax):
    """The tokens of each column; None if it is refused."""
    try:
        tokens = tokenize(sql, syntax)[1:]
    except Refusal:
        return None
    columns = [[]]
    for token in tokens:
        columns.append([]) if token.key == "," else columns[-1].append(token)
    return columns


@pytest.fixture(scope="module", params=[True, False], ids=["standard", "backslashes"])
def server(request, postgres):
    with postgres.connect() as connection:
        connection.run(f"SET standard_conforming_strings = {request.param}")
        yield connection, Syntax(standard_strings=request.param)


def test_postgres_finds_the_same_columns_and_values(server):
    connection, syntax = server
    shapes = ["'{}'", "E'{}'", "e'a'\n'{}'", "n'{}'", "$${}$$", "$a${}$a$", "U&'{}'", "x'1'{}", "1{}"]
    accepted = []

    @settings(max_examples=800)
    @given(select_lists([*shapes, '1 AS "a{}"', "1/*{}*/", "1--{}\n", "1+/*{}*/1", "'a' --{}\n'b'"]))
    def agree(sql):
        try:
            [row] = connection.run(sql)
        except DatabaseError:
            return
        columns = lexed(sql, syntax)
        if columns is None:
            # Before version 15, `1a` was read as `1 a`. The lexer refuses it, as later versions do.
            with pytest.raises(Refusal, match="runs into a name"):
                tokenize(sql, syntax)
            return
        accepted.append(sql)
        assert len(columns) == len(row)
        for (first, *rest), value in zip(columns, row, strict=True):
            if first.kind is STRING and not rest:
                assert string_of(first, syntax) in (value, None)

    agree()
    assert len(accepted) > 100


def test_sqlite_finds_the_same_columns():
    accepted = []

    @settings(max_examples=500)
    @given(select_lists(["'{}'", '1 AS "{}"', "1 AS `{}`", "1 AS [{}]", "1/*{}*/", "1--{}\n", "1{}"]))
    def agree(sql):
        try:
            row = connection.execute(sql).fetchone()
        except sqlite3.Error:
            return
        # SQLite lets a comment run to the end of the text.
        columns = lexed(sql, SQLITE) or lexed(sql + " */", SQLITE)
        accepted.append(sql)
        assert len(columns) == len(row)

    with closing(sqlite3.connect(":memory:")) as connection:
        agree()
    assert len(accepted) > 100


@given(text=TEXT)
def test_quoted_text_and_names_mean_themselves(server, text):
    connection, syntax = server
    sql = f"SELECT {quote_literal(text, syntax)} AS {show_name(text, syntax)}"
    assert connection.run(sql) == [[text]]
    assert connection.columns[0]["name"] == name_of(tokenize(sql, syntax)[-1], syntax) == text


def test_every_keyword_is_quoted_where_it_must_be(postgres):
    for word, category in postgres.run("SELECT word, catcode FROM pg_get_keywords()"):
        assert category in "UC" or show_name(word, POSTGRES) == f'"{word}"'
