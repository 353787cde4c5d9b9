"""Names, text and a caller's fragments as SQL that means just them."""

import re

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import place, switch_case, tokenize
from kingbase_mcp.sql.syntax import NOT_COLUMNS_BY_FAMILY, Syntax, words
from kingbase_mcp.sql.tree import BRACKETS, Tree

_WORD = re.compile(r"(?![\d$])[\w$]+")


def quote_name(name: str, syntax: Syntax) -> str:
    quote = '"' if syntax.double_quoted_names else "`"
    return quote + switch_case(name, syntax).replace(quote, quote * 2) + quote


def show_name(name: str, syntax: Syntax) -> str:
    """Bare where that means the same, since quotes cost tokens."""
    upper = name.upper()
    survives_folding = syntax.family == "sqlite" or name == (upper if syntax.folds_to_upper else name.lower())
    if survives_folding and upper not in NOT_COLUMNS_BY_FAMILY[syntax.family] and _WORD.fullmatch(name):
        return name
    return quote_name(name, syntax)


def quote_literal(text: str, syntax: Syntax) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    if "\\" in text and syntax.family != "sqlite":
        # An E string reads the same whatever the server's settings.
        return "E" + quoted.replace("\\", "\\\\")
    return quoted


_LATER_CLAUSES = words("LIMIT OFFSET FETCH FOR UNION INTERSECT EXCEPT INTO")


def require_fragment(text: str, syntax: Syntax, what: str) -> None:
    """Refuses what could leave its clause. `what` names the argument. Put a line break after the text."""
    try:
        tokens = tokenize(text, syntax)
    except Refusal as refusal:
        raise Refusal(f"{what}: {refusal}") from None
    if not tokens:
        raise Refusal(f"{what} holds no SQL. Leave it out, or give an expression.")
    tree = Tree(tokens, syntax)
    for at, token in enumerate(tokens):
        closes_nothing = token.key in (")", "]") and tree.closer(tree.opener(at)) != at
        if closes_nothing or token.key == ";" or (token.key in _LATER_CLAUSES and tree.opener(at) < 0):
            raise Refusal(
                f"{what} cannot hold the {token.key} at {place(text, token.start)}. "
                "Give only that clause's expressions, or use kb_query."
            )
    if tree.unclosed:
        raise Refusal(f"{what} lacks a closing {BRACKETS[tree.unclosed[-1].key]}.")
