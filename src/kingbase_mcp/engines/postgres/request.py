"""Statements as messages of the extended protocol, which takes one statement a message."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2s
from struct import pack
from typing import NamedTuple

from kingbase_mcp.engines.checked import Param
from kingbase_mcp.engines.result import Budget, Sink

Value = Param | Sequence[Param]


class Step(NamedTuple):
    """One statement of a batch."""

    sql: str
    params: Sequence[Value] = ()
    own: bool = False
    """A fixed text of ours: worth keeping prepared, and its column names are not asked for."""
    budget: Budget | None = None
    """Rows past it are skipped. With none, all rows are kept."""
    sink: Sink | None = None
    describes_only: bool = False
    """It is not run. Its result has a row for each placeholder, with the oid of its type."""


SYNC = Step("")
"""After an error the server skips every step up to the next of these. A batch ends with one."""
DISCARD_ALL = Step("DISCARD ALL")


def _message(kind: bytes, body: bytes = b"") -> bytes:
    return kind + pack("!i", len(body) + 4) + body


_SYNC = _message(b"S")
_DESCRIBE = _message(b"D", b"P\0")
_DESCRIBE_STATEMENT = _message(b"D", b"S\0")
_EXECUTE = _message(b"E", b"\0\0\0\0\0")
TERMINATE = _message(b"X")


def encode(steps: Sequence[Step], prepared: set[str] | None, codec: str = "utf-8") -> bytes:
    """`prepared` holds our statements that the session has parsed, or is None if it can keep none."""
    parts = []
    for step in steps:
        if step is SYNC:
            parts.append(_SYNC)
        elif step.own and prepared is not None:
            name, preparation, plain_run = _named(step.sql)
            if step.sql not in prepared:
                parts.append(preparation)
            parts.append(_bind(name, step.params, codec) + _EXECUTE if step.params else plain_run)
        elif step.describes_only:
            parts += _parse(b"", step.sql), _DESCRIBE_STATEMENT
        else:
            bind = _bind(b"", step.params, codec) if step.params else _PLAIN_BIND
            parts += _parse(b"", step.sql), bind, b"" if step.own else _DESCRIBE, _EXECUTE
    return b"".join(parts)


@lru_cache(256)
def _named(sql: str) -> tuple[bytes, bytes, bytes]:
    name = b"kb_" + blake2s(sql.encode(), digest_size=10).hexdigest().encode()
    # A batch that failed may have left it prepared, and closing what is not there is no error.
    preparation = _message(b"C", b"S" + name + b"\0") + _parse(name, sql)
    return name, preparation, _bind(name, ()) + _EXECUTE


def _parse(name: bytes, sql: str) -> bytes:
    return _message(b"P", b"%b\0%b\0\0\0" % (name, sql.encode()))


def _bind(name: bytes, params: Sequence[Value], codec: str = "utf-8") -> bytes:
    parts = [b"\0", name, b"\0\0\0", pack("!H", len(params))]
    for param in params:
        if param is None:
            parts.append(b"\xff\xff\xff\xff")
        else:
            text = param_text(param).encode(codec, "replace")
            parts += pack("!i", len(text)), text
    return _message(b"B", b"".join(parts) + b"\0\0")


_PLAIN_BIND = _bind(b"", ())


def param_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Sequence):
        return "{" + ",".join(map(_element, value)) + "}"
    return str(value)


def _element(value: Param) -> str:
    if value is None:
        return "NULL"
    return '"' + param_text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
