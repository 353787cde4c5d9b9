"""Everything that each database has for itself."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.connection import ConnectionSettings, File
from kingbase_mcp.settings.fields import Group, ModeName, Names

LONGEST_TIMEOUT_MS = 2**31 - 1


def _valid_notes(path: Path) -> Path:
    from kingbase_mcp.settings.notes import read_notes  # Imported here to keep the start quick.

    try:
        read_notes(path)
    except SettingsError as error:
        raise ValueError(str(error)) from None
    return path


class LimitSettings(Group):
    access_mode: ModeName = Field(
        Mode.READONLY,
        description="`readonly`; `readwrite` adds INSERT and UPDATE; `full` adds DELETE; `admin` adds DDL.",
    )
    allow_functions: Names = Field(
        (), description="Functions and views to let past the guard, comma-separated."
    )
    max_rows: int = Field(1000, ge=1, description="Most rows in a reply.")
    character_limit: int = Field(50_000, ge=500, description="Most characters in a reply.")
    statement_timeout_ms: int = Field(
        30_000, ge=1, le=LONGEST_TIMEOUT_MS, description="How long a statement may run."
    )
    lock_timeout_ms: int = Field(
        3000, ge=1, le=LONGEST_TIMEOUT_MS, description="How long a statement may wait for a lock."
    )
    temp_file_limit_mb: int = Field(
        512, ge=1, le=2**21 - 1, description="Most megabytes of temporary files that a statement may write."
    )
    db_pool_size: int = Field(
        5, ge=1, le=1000, description="Most connections to the database. A diagnosis may open one more."
    )
    notes_file: Annotated[File, AfterValidator(_valid_notes)] | None = Field(
        None, description="A TOML or Markdown file that says what tables, columns and codes mean."
    )


class WriteSettings(Group):
    max_affected_rows: int = Field(
        10_000,
        ge=1,
        description="Most rows that a write may change or destroy, in all tables, unless a person agrees.",
    )
    require_human_confirm: bool = Field(
        False, description="Refuse writes from clients that cannot ask a person."
    )
    skip_confirm: bool = Field(False, description="Let clients that cannot ask a person write in one call.")
    ddl_timeout_ms: int = Field(
        600_000, ge=1, le=LONGEST_TIMEOUT_MS, description="How long DDL and maintenance may run."
    )


class DatabaseSettings(WriteSettings, LimitSettings, ConnectionSettings):
    pass
