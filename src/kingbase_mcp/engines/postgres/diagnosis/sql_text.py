"""SQL that the server has recorded, made fit to show or to plan."""

import re
from collections.abc import Iterator, Sequence

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import PLACEHOLDER, STRING, Token, tokenize
from kingbase_mcp.sql.redaction import mask_secrets, redact
from kingbase_mcp.sql.syntax import Syntax, words

_SECRET_WORD = re.compile(r"passw|pwd|passphrase|secret|identified|crypt|token|api_?key", re.IGNORECASE)
_LITERAL_TYPES = words("INTERVAL DATE TIME TIMESTAMP TIMESTAMPTZ NUMERIC UUID JSON JSONB INET TEXT")
_INTERVAL_UNITS = words("YEAR MONTH DAY HOUR MINUTE SECOND")


def shown(sql: str, syntax: Syntax, characters: int) -> str:
    """On one line, without comments or passwords. Where a secret is spoken of, any string may be it."""
    try:
        tokens = tokenize(sql, syntax)
    except Refusal:  # The server cut it short, inside a string perhaps.
        line = " ".join(redact(sql, syntax).split())
    else:
        is_secret = _SECRET_WORD.search(sql)
        line = joined(tokens, ["?" if is_secret and token.kind is STRING else token.text for token in tokens])
    line = mask_secrets(line)
    return line if len(line) <= characters else line[:characters] + "…"


def repaired(tokens: Sequence[Token]) -> str:
    """Recording turns `interval '1 day'` into `interval $1`, and `extract(year FROM` into `extract($1 FROM`.

    Neither parses, so they are written as a cast and as `date_part`.
    """
    texts, keys = [token.text for token in tokens], [*(token.key for token in tokens), ""]
    for at in (at for at, token in enumerate(tokens) if at and token.kind is PLACEHOLDER):
        if keys[at - 2 : at + 2] == ["EXTRACT", "(", "", "FROM"]:
            texts[at - 2], texts[at + 1] = "date_part", ","
        for start in _type_before(keys, at):
            end = at + 1 + (keys[start] == "INTERVAL" and keys[at + 1] in _INTERVAL_UNITS)
            cast = f"CAST({texts[at]} AS {' '.join(texts[start:at])})"
            texts[start:end] = [cast, *[""] * (end - start - 1)]
    return joined(tokens, texts)


def _type_before(keys: Sequence[str], at: int) -> Iterator[int]:
    """Where the name of a type starts, if one ends at `at`."""
    if keys[at - 1] in _LITERAL_TYPES:
        yield at - 1
    elif at >= 4 and keys[at - 1] == "ZONE" and keys[at - 3] in ("WITH", "WITHOUT"):
        yield at - 4


def joined(tokens: Sequence[Token], texts: Sequence[str]) -> str:
    """With a space wherever the source has a gap."""
    ends = [tokens[0].start if tokens else 0, *(token.end for token in tokens)]
    parts = zip(tokens, texts, ends, strict=False)
    return "".join(f" {text}" if text and token.start > end else text for token, text, end in parts)
