"""Reading and writing the files that users name."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from boxing.errors import BoxingError


class FileError(BoxingError, OSError):
    """A file can't be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file, or the folder for one, doesn't exist."""


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}. Check the path.") from error


def write_text(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).write_text(text, "utf-8")
    except OSError as error:
        raise FileError(
            f"can't write {path}: {error.strerror}. Name a file in a folder that you can write to."
        ) from error


def write_bytes(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    # Plain writes report a full disk, where writing through a memory map would kill the process.
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def replace_file(draft: Path, target: Path) -> None:
    """In one step, and with the permissions that the earlier file had."""
    with suppress(OSError):
        draft.chmod(target.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)
    draft.replace(target)
    # Some file systems can't sync a folder, and the new file is in place either way.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
