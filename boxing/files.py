"""The small text files that users name: pages, traces and topologies."""

from __future__ import annotations

import os
from pathlib import Path

from boxing.errors import BoxingError


class FileError(BoxingError, OSError):
    """A file can't be read or written."""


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
