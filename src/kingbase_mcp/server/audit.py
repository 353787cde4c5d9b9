"""One JSON line for every call."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter

from kingbase_mcp.errors import Refusal, SettingsError
from kingbase_mcp.render.table import to_json
from kingbase_mcp.server.streams import stderr
from kingbase_mcp.sql.redaction import redact
from kingbase_mcp.tools.base import Call

FORMAT = 1
LONGEST_STATEMENT = 10_000


class Audit:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lost = 0
        if path:
            try:
                os.close(_open(path))
            except OSError as error:
                raise SettingsError(f"AUDIT_LOG: cannot write {path}: {error.strerror}") from None

    def record(self, call: Call, outcome: str, seconds: float) -> None:
        """A call is answered even if its record is lost; the next record says how many were."""
        try:
            self._write(call, outcome, seconds, durable=False)
        except OSError:
            self._lost += 1

    def announce(self, call: Call) -> None:
        """A write's first record, without which it does not start."""
        call.write_id = os.urandom(8).hex()
        try:
            self._write(call, "started", perf_counter() - call.began, durable=True)
        except OSError as error:
            raise Refusal(
                f"Nothing was changed: the audit log cannot be written ({error.strerror})."
            ) from None

    def _write(self, call: Call, outcome: str, seconds: float, durable: bool) -> None:
        entry: dict[str, object] = {
            "v": FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "caller": call.caller.name,
            "tool": call.tool,
            "database": call.database,
            "statement": call.statement and redact(call.statement, call.engine.syntax, LONGEST_STATEMENT),
            "outcome": outcome,
            "rows": call.rows,
            "duration_ms": round(seconds * 1000, 2),
            "confirmation": call.confirmation,
        }
        if call.write_id:
            entry["write_id"] = call.write_id
        if call.undo_id:
            entry["undo_id"] = call.undo_id
        if self._lost:
            entry["lost_before"] = self._lost
        line = (to_json(entry) + "\n").encode(errors="replace")
        if self._path:
            _append(self._path, b"\n" + line if self._ends_mid_line(self._path) else line, durable)
        else:
            stderr.write(line)
        self._lost = 0

    def _ends_mid_line(self, path: Path) -> bool:
        """Whether a full disk has left the start of a line at the end, perhaps another process's."""
        with suppress(OSError):
            if not path.stat().st_size:
                return False
            with path.open("rb", buffering=0) as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
        return bool(self._lost) and path.is_file()  # We may be allowed only to write it.


def _open(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _append(path: Path, line: bytes, durable: bool) -> None:
    """Opened anew each time, so that logrotate may move the file whenever it likes."""
    with os.fdopen(_open(path), "wb") as file:
        file.write(line)
        if durable and path.is_file():
            file.flush()
            os.fsync(file.fileno())
