"""The tables, columns and functions that a routine's body surely needs. Where in doubt, it leaves one out."""

from collections.abc import Iterator

from kingbase_mcp.sql.lexer import OPERATOR, STRING, tokenize
from kingbase_mcp.sql.relations import relations_in
from kingbase_mcp.sql.syntax import Syntax, words
from kingbase_mcp.sql.tree import Tree

_BEFORE_STATEMENT = words("BEGIN THEN ELSE")
_AS_PLAIN_SQL = {"PERFORM": "SELECT", "LOOP": ";"}
_BEFORE_CALL = words("PERFORM CALL SELECT RETURN IF AND OR NOT WHERE FROM JOIN THEN ELSE := ( ,")
_PROCEDURAL = words("IF ELSIF ELSEIF WHILE RETURN QUERY PERFORM ASSERT CASE RAISE")
_BEFORE_TABLE = words("FROM JOIN UPDATE INTO USING ONLY ,")
_CHECKS_FIRST = words("TO_REGCLASS TO_REGPROC UNDEFINED_TABLE UNDEFINED_COLUMN UNDEFINED_FUNCTION")


class Body:
    """Of a routine in SQL or PL/pgSQL. SQL inside its strings is not read."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self._tree, self._syntax = Tree(tokenize(text, syntax), syntax), syntax

    @property
    def expects_absence(self) -> bool:
        """It tests whether things exist, or catches the error."""
        return any(token.key in _CHECKS_FIRST for token in self._tree.tokens)

    def created(self) -> Iterator[str]:
        """The tables and views that it makes or drops, also in SQL that it builds."""
        tree = self._tree
        for at, token in enumerate(tree.tokens):
            if token.kind is STRING and "CREATE" in token.text.upper():
                yield from "".join(c if c.isalnum() or c == "_" else " " for c in token.text.lower()).split()
            elif token.key in ("TABLE", "VIEW") and tree.key(at - 1) not in ("ALTER", "TRUNCATE", "LOCK"):
                rest = tree.span(at + 1)
                rest.take("IF NOT EXISTS", "IF EXISTS")
                yield rest.take_name().name

    def relations(self) -> set[tuple[str, str]]:
        """Each one's schema, which may be empty, and its name."""
        shown = relations_in(" ".join(map(self._as_plain_sql, range(len(self._tree.tokens)))), self._syntax)
        trees = (Tree(tokenize(name, self._syntax), self._syntax) for name in shown)
        return {(tree.qualifier(len(tree.tokens) - 1), tree.span().name) for tree in trees}

    def columns(self) -> Iterator[tuple[str, str]]:
        """Those written after a table's name or alias, each with the table's name."""
        for statement in self._tree.span().split(";"):
            tree, places = self._tree, range(statement.start, statement.stop)
            meanings: dict[str, set[str]] = {}
            for at in places:
                if tree.name(at) and tree.key(at + 1) != ".":
                    meanings.setdefault(tree.name(at), set()).add(self._table_at(at))
            for at in places:
                tables = meanings.get(tree.qualifier(at), set()) - {"."}
                if len(tables) == 1 and tree.name(at) and tree.key(at + 1) not in ("(", "."):
                    yield tables.pop(), tree.name(at)

    def calls(self) -> Iterator[str]:
        tree = self._tree
        places = range(1, len(tree.tokens))
        cursors = {tree.name(at - 1) for at in places if tree.key(at) in ("CURSOR", "SCROLL", "NO")}
        for at in places:
            if tree.name(at) and tree.key(at + 1) == "(" and tree.key(at) not in _PROCEDURAL:
                before = tree.tokens[max(at - 3, 0) if tree.qualifier(at) else at - 1]
                after = tree.span(tree.closer(at + 1) + 1)
                is_defined = tree.name(at) in cursors or after.take("AS (", "AS MATERIALIZED", "AS NOT")
                if (before.key in _BEFORE_CALL or before.kind is OPERATOR) and not is_defined:
                    yield tree.name(at)

    def _table_at(self, at: int) -> str:
        """The table that this word names or is the alias of; "." for a column, and otherwise empty."""
        tree = self._tree
        for place in at, at - (2 if tree.key(at - 1) == "AS" else 1):
            before = tree.key(place - (3 if tree.qualifier(place) else 1))
            if before in _BEFORE_TABLE and tree.name(place) and tree.key(at + 1) != "(":
                return tree.name(place)
        return "." if tree.qualifier(at) else ""

    def _as_plain_sql(self, at: int) -> str:
        tree = self._tree
        key = tree.key(at)
        if key == "INTO" and tree.key(at - 1) not in ("INSERT", "MERGE"):
            return "LIMIT"  # It is followed by variables, and ends a FROM list too.
        if (
            key in _BEFORE_STATEMENT
            and tree.key(at + 1) in ("UPDATE", "DELETE")
            and tree.key(at + 2) != "SET"
        ):
            return ";"
        return _AS_PLAIN_SQL.get(key, tree.tokens[at].text)
