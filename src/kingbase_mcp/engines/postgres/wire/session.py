"""The settings that our statements run under: limits, and the spelling of values.

A session that is ours alone gets them once. Behind a pooler, each transaction sets them for itself.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from kingbase_mcp import NAME
from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.wire.protocol import SYNC, Step
from kingbase_mcp.sql.quoting import quote_literal

ABANDONED_MS = 5000
"""The server ends a transaction of ours that has heard nothing from us for this long."""
SILENT_LINK_MS = 10_000
LONGEST_NAME = 63
KEEPALIVE = {"tcp_keepalives_idle": 5, "tcp_keepalives_interval": 2, "tcp_keepalives_count": 3}


class Limits(NamedTuple):
    """Where the account has a lower limit of its own, that one holds."""

    statement_ms: int
    lock_ms: int
    temp_file_mb: int | None
    """None for an export or DDL, which may sort a whole table, and whose reader may pause."""


class Identity(NamedTuple):
    """What a data policy sets for each transaction."""

    role: str | None
    settings: Sequence[tuple[str, str]]


def identify(dialect: Dialect, identity: Identity, caller: str) -> Step:
    values = [("application_name", f"{NAME} {caller}".rstrip()[:LONGEST_NAME]), *identity.settings]
    values += [("role", identity.role)] if identity.role else []
    calls = (f"pg_catalog.set_config(${at}, ${at + 1}, true)" for at in range(1, 2 * len(values), 2))
    return Step(
        dialect.sql(f"SELECT {', '.join(calls)}"), [part for pair in values for part in pair], own=True
    )


@lru_cache(64)
def session_setup(dialect: Dialect, usual: Limits) -> tuple[Step, ...]:
    """For a session that is ours alone."""
    values = _values(dialect, usual) | _lowest(dialect, KEEPALIVE)
    # With this, a statement ends with our process. Windows refuses the setting.
    if dialect.runs_on_linux:
        values |= _lowest(dialect, {"client_connection_check_interval": 1000})
    return _set(dialect, values, dialect.settings, local=False), SYNC


@lru_cache(64)
def begin(dialect: Dialect, command: str, limits: Limits, usual: Limits | None) -> tuple[Step, ...]:
    """Opens a transaction under `limits`. `usual` are those that the session has been set up with."""
    opening, wanted = Step(command, own=True), _values(dialect, limits)
    present = _values(dialect, usual) if usual else dialect.settings
    if wanted.items() <= present.items():
        return (opening,)
    steps = opening, _set(dialect, wanted, present, local=True)
    # No Sync may follow the last BEGIN: if that failed, the statement would run outside it and commit.
    return (*steps, SYNC, opening) if dialect.arms_timeout_late else steps


def lowest(dialect: Dialect, name: str, ours: int) -> int:
    """Our limit, or the account's own if that is lower."""
    theirs = int(dialect.settings[name])
    has_none = theirs == (-1 if name == "temp_file_limit" else 0)
    return ours if has_none else min(ours, theirs)


def _values(dialect: Dialect, limits: Limits) -> dict[str, str]:
    ours = {
        "statement_timeout": limits.statement_ms,
        "lock_timeout": limits.lock_ms,
        "idle_in_transaction_session_timeout": ABANDONED_MS,
    }
    if limits.temp_file_mb is not None:
        ours["tcp_user_timeout"] = SILENT_LINK_MS
        if dialect.may_limit_temp_files:
            ours["temp_file_limit"] = limits.temp_file_mb * 1024
    values = {name: dialect.settings.get(name, "") for name in ("tcp_user_timeout", "temp_file_limit")}
    values |= _lowest(dialect, ours)
    # A value that we show must find its row again. With fewer digits a float is another number, and the
    # other date styles abbreviate time zones, so that China's CST is read back as Chicago's.
    values["extra_float_digits"] = "3"
    values["datestyle"] = "ISO," + dialect.settings["datestyle"].rpartition(",")[2]
    values |= dialect.exact_date_formats
    return {name: value for name, value in values.items() if name in dialect.settings}


def _lowest(dialect: Dialect, ours: Mapping[str, int]) -> dict[str, str]:
    return {name: str(lowest(dialect, name, ours[name])) for name in ours if name in dialect.settings}


def _set(dialect: Dialect, wanted: Mapping[str, str], present: Mapping[str, str], local: bool) -> Step:
    function = dialect.sql("pg_catalog.set_config")
    calls = (
        f"{function}('{name}', {quote_literal(value, dialect.syntax)}, {str(local).lower()})"
        for name, value in wanted.items()
        if value != present[name]
    )
    return Step(f"SELECT {', '.join(calls) or 1}", own=True)
