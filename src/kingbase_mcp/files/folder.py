"""The one folder that a caller's files are in, and how a file gets there whole."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from kingbase_mcp.access import LOCAL_CALLER, Caller
from kingbase_mcp.errors import Refusal
from kingbase_mcp.settings.server import Settings

CALLERS = "callers"
LARGEST_FILES_KEPT = 4
"""A remote caller's folder holds this many times FILE_LIMIT_MB."""
MOST_FILES = 1000
LONGEST_NAME_BYTES = 200
MOST_LISTED = 20
DIGEST_LENGTH = 24


class Exists(Refusal):
    pass


class Missing(Refusal):
    pass


class TooLarge(Refusal):
    pass


class Folder:
    """FILES_DIR itself for the local caller. Over HTTP, each caller has a flat folder inside it."""

    def __init__(self, settings: Settings, caller: Caller) -> None:
        assert settings.files_dir
        self.root = settings.files_dir
        self.is_remote = settings.transport == "http" or caller.name != LOCAL_CALLER.name
        self.largest = settings.file_limit_mb * 2**20
        self.keep_hours = settings.files_keep_hours
        if self.is_remote:
            callers = self.root / CALLERS
            # A name from an identity provider may be any text, and some disks ignore letter case.
            digest = sha256(ascii(caller.name).encode()).hexdigest()[:DIGEST_LENGTH]
            self.root = callers / f"{re.sub('[^A-Za-z0-9]', '_', caller.name)[:40]}-{digest}"
            if Path(os.path.realpath(self.root)) != self.root:
                raise Refusal(f"FILES_DIR/{CALLERS} and the folders in it may not be links.")
            self._expire(callers)

    def path(self, name: str) -> Path:
        spelled = PureWindowsPath(name)  # It knows both kinds of slash, and drives.
        if spelled.anchor or ".." in spelled.parts or (self.is_remote and len(spelled.parts) > 1):
            raise Refusal("Give just a file's name, such as orders.csv. Files stay in FILES_DIR.")
        if (
            not spelled.name
            or any(part.startswith(".") for part in spelled.parts)
            or re.search(r'[\x00-\x1f\x7f<>:"|?*\\\ud800-\udfff]', name)
            or len(name.encode()) > LONGEST_NAME_BYTES
        ):
            raise Refusal(
                f"A file's name has 1 to {LONGEST_NAME_BYTES} bytes, no dot at its start, "
                'and none of < > : " | ? * \\.'
            )
        path = Path(os.path.realpath(self.root / name))
        if not path.is_relative_to(self.root):
            raise Refusal(f"{name} is a link that leads out of FILES_DIR.")
        if not self.is_remote and path.relative_to(self.root).as_posix().casefold().split("/")[0] == CALLERS:
            raise Refusal(f"FILES_DIR/{CALLERS} holds the files of callers over HTTP. Use another folder.")
        return path

    def existing(self, name: str) -> Path:
        if not (path := self.path(name)).is_file():
            names = ", ".join(list(self.listing())[:MOST_LISTED]) or "no files"
            how = "Upload it with PUT /files/NAME." if self.is_remote else f"Put it in {self.root}."
            raise Missing(f"There is no file {name}. {how} The folder has {names}.")
        return path

    def listing(self) -> dict[str, os.stat_result]:
        """The newest first."""
        found = {name: status for name, status in self._files().items() if not name.startswith(".")}
        return dict(sorted(found.items(), key=lambda item: -item[1].st_mtime))

    def make_room(self) -> int:
        """Readies the folder for a new file, and returns how many bytes that may have."""
        if not self.is_remote:
            return self.largest
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        if len(files := self._files()) >= MOST_FILES:
            raise TooLarge(f"Your folder has {MOST_FILES} files. Remove some with DELETE /files/NAME.")
        used = sum(status.st_size for status in files.values())
        return min(self.largest, LARGEST_FILES_KEPT * self.largest - used)

    def require_fit(self, size: int, room: int) -> None:
        if size > self.largest:
            raise TooLarge(f"The file is over the limit of {self.largest >> 20} MB (FILE_LIMIT_MB).")
        if size > room:
            raise TooLarge("Your folder is full. Remove some files with DELETE /files/NAME.")

    def _files(self) -> dict[str, os.stat_result]:
        found = {}
        for path in self.root.glob("*"):
            with suppress(FileNotFoundError):  # Another call may have just removed it.
                if path.is_file() and not path.is_symlink():
                    found[path.name] = path.stat()
        return found

    def _expire(self, callers: Path) -> None:
        oldest = time.time() - self.keep_hours * 3600
        for path in callers.glob(f"*-{'[0-9a-f]' * DIGEST_LENGTH}/*"):
            with suppress(OSError):
                if not path.parent.is_symlink() and path.lstat().st_mtime < oldest:
                    path.unlink()


@contextmanager
def whole_file(path: Path, replace: bool, advice: str) -> Iterator[BinaryIO]:
    """Written beside `path`, whose name it gets only when it is complete and on the disk."""

    def refuse_to_overwrite() -> None:
        if path.exists() and not path.is_file():
            raise Exists(f"{path.name} is not a regular file. Name one.")
        if path.exists() and not replace:
            raise Exists(f"{path.name} exists. {advice}")

    refuse_to_overwrite()
    real = path.resolve()
    partial = real.with_name(f".{os.urandom(4).hex()}.part")
    try:
        with partial.open("xb") as file:
            if real.exists():
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            with suppress(FileExistsError):  # Of several processes that want the name, only one gets it.
                real.touch(exist_ok=False)
                replace = True
        refuse_to_overwrite()
        partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)
