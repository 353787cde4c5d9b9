"""The token that the server generates when none is configured, kept in the state folder."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from kingbase_mcp.settings.server import StateSettings

FILE_NAME = "token"
"""It has the format of MCP_AUTH_TOKEN_FILE: the token alone, on one line."""


def new_token() -> str:
    return secrets.token_urlsafe(32)


def read_token(settings: StateSettings, name: str = FILE_NAME) -> str:
    """Raises OSError if there is none."""
    path = settings.state_path / name
    token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise OSError(f"{path} holds no token; delete it")
    return token


def read_or_create_token(settings: StateSettings, name: str = FILE_NAME) -> str:
    """Raises OSError if the state folder cannot keep one."""
    path = settings.make_state_dir() / name
    if not path.exists():
        _create(path, f"{new_token()}\n")
    # The folder may have been open to others until now, and whoever put a token there knows it.
    if path.lstat().st_uid != path.parent.stat().st_uid:
        raise OSError(f"{path} is another account's; delete it")
    return read_token(settings, name)


def _create(path: Path, text: str) -> None:
    """The file appears whole, with mode 0600. Of servers that start together, the first one wins."""
    with NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)
