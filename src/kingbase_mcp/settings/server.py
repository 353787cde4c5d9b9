"""The settings of one running server."""

import errno
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from kingbase_mcp import NAME
from kingbase_mcp.settings.database import DatabaseSettings
from kingbase_mcp.settings.fields import AnyCase, Group, Names
from kingbase_mcp.settings.http import HttpSettings

PLATFORM_FOLDERS = {"win32": "~/AppData/Local", "darwin": "~/Library/Application Support"}


class StateSettings(Group):
    state_dir: Path | None = Field(
        None,
        description="Private folder for what outlasts a restart, such as the undo journal. "
        "By default, `kingbase-mcp-server` in the platform's state folder.",
    )
    undo_days: float = Field(
        7, ge=0, le=36_500, description="How long a write can be undone. 0 keeps nothing."
    )
    undo_journal_mb: int = Field(
        1024, ge=1, description="The most that the undo journal holds. The oldest writes make room."
    )

    @property
    def state_path(self) -> Path:
        """Where the folder is, or would be; or raises OSError. To write there, use `make_state_dir`."""
        platform = os.environ.get("XDG_STATE_HOME") or PLATFORM_FOLDERS.get(sys.platform, "~/.local/state")
        try:
            return (self.state_dir or Path(platform, NAME)).expanduser()
        except RuntimeError:
            raise FileNotFoundError(errno.ENOENT, "This account has no home folder") from None

    def make_state_dir(self) -> Path:
        """Returns the folder, which only this account can enter, or raises OSError."""
        path = self.state_path
        path.mkdir(0o700, parents=True, exist_ok=True)
        if sys.platform != "win32":
            status = path.stat()
            # Root could change the mode of /tmp or of somebody's home, and would lock others out.
            if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
                raise PermissionError(errno.EPERM, "The folder is shared, or another account's", str(path))
            if status.st_mode & 0o077:
                path.chmod(0o700)
        return path


def _real_folder(path: Path) -> Path:
    if not (path := path.expanduser().resolve()).is_dir():
        raise ValueError("should be a folder that exists")
    return path


class FileSettings(Group):
    files_dir: Annotated[Path, AfterValidator(_real_folder)] | None = Field(
        None, description="The only folder that tools read or write. It turns on `kb_export` and `kb_import`."
    )
    file_limit_mb: int = Field(256, ge=1, description="The largest file that is exported or uploaded there.")
    files_keep_hours: float = Field(
        24, gt=0, le=876_000, description="How long an HTTP caller's file is kept."
    )


class ServerSettings(Group):
    transport: Annotated[Literal["stdio", "http"], AnyCase] = Field("stdio", description="`stdio` or `http`.")
    config: Path | None = Field(
        None, description="A TOML file that declares databases, tools, resources and prompts."
    )
    tools: Names = Field(
        (), description="The tools to offer, comma-separated. By default, all that the mode allows."
    )
    audit_log: Path | None = Field(None, description="File for the audit log. By default it goes to stderr.")
    audit_values: bool = Field(
        False, description="Also record literals and parameters in the audit log. Credentials stay masked."
    )
    policy_file: Path | None = Field(
        None, description="A TOML file of data policies: the tables and columns to hide or mask."
    )
    policy: str = Field("default", description="The policy of a caller who has none of their own.")


class Settings(HttpSettings, FileSettings, StateSettings, ServerSettings, DatabaseSettings):
    _variables: Mapping[str, str] = {}

    def variable(self, name: str) -> str | None:
        """One that the configuration file names, from the environment or the env file."""
        return self._variables.get(name) or self._variables.get(name.lower())

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        self._variables = variables
        return self
