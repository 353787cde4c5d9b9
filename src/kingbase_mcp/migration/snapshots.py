"""A schema's definitions, kept as a file in the state folder."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kingbase_mcp.errors import Failure
from kingbase_mcp.model.objects import Definitions

VERSION = 1
_NAME = re.compile(r"\w[\w.-]{0,59}")


@dataclass
class _Header:
    version: int


@dataclass
class Snapshot(_Header):
    database: str
    taken: str
    definitions: Definitions


def snapshot_path(state: Path, name: str) -> Path | None:
    """None for a name that no snapshot can have."""
    return state / "snapshots" / f"{name}.json" if _NAME.fullmatch(name) else None


def snapshot_names(state: Path) -> list[str]:
    return sorted(path.stem for path in state.glob("snapshots/*.json"))


def save(path: Path, snapshot: Snapshot) -> None:
    """A snapshot of the same name is replaced whole, or not at all."""
    path.parent.mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(TypeAdapter(Snapshot).dump_json(snapshot, exclude_defaults=True))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def load(path: Path) -> Snapshot:
    try:
        content = path.read_bytes()
        if (version := TypeAdapter(_Header).validate_json(content).version) != VERSION:
            raise Failure(f"The snapshot {path.stem} has format {version}, and this release reads {VERSION}.")
        return TypeAdapter(Snapshot).validate_json(content)
    except OSError as error:
        raise Failure(f"The snapshot {path.stem} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]["msg"]
        raise Failure(f"The snapshot {path.stem} is damaged ({problem}). Take it again.") from None
