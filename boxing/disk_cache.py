"""Plans and machine code that are kept for later processes. Any fault here costs only time."""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

SWITCH = "BOXING_CACHE"
"""The variable that names the folder, or is "off"."""
MAX_BYTES, MAX_ENTRIES = 512 * 2**20, 4096
MAX_ENTRY_BYTES = MAX_BYTES // 8
_SUFFIX, _CHECK_BYTES = ".boxing", 32

_unchecked_bytes = MAX_BYTES
"""Written since the folder's size was last looked at."""


def folder() -> Path | None:
    chosen = os.environ.get(SWITCH)
    if chosen == "off":
        return None
    return _usable(chosen or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "boxing"))


@cache
def _usable(name: str) -> Path | None:
    """Entries are run as code, so the folder must be one that only this user can write to."""
    try:
        path = Path(name).expanduser().absolute()
        path.mkdir(0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    return path if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


@cache
def _versions() -> str:
    """Ours is told by our files, as it may be edited between releases."""
    files = [
        (name, (status := os.stat(os.path.join(place, name))).st_size, status.st_mtime_ns)
        for place, _, names in os.walk(Path(__file__).parent, followlinks=True)
        for name in names
        if name.endswith(".py")
    ]
    return hashlib.sha256(repr((sorted(files), np.__version__, sys.version)).encode()).hexdigest()


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join((_versions(), *parts)).encode(errors="backslashreplace")).hexdigest()


def _check(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def read(key: str) -> bytes | None:
    if (place := folder()) is None:
        return None
    try:
        stored = (path := place / f"{key}{_SUFFIX}").read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    data = stored[_CHECK_BYTES:]
    return data if stored[:_CHECK_BYTES] == _check(key, data) else None


def write(key: str, data: bytes) -> None:
    """An entry appears whole or not at all, however many processes write it."""
    global _unchecked_bytes
    if (place := folder()) is None or len(data) > MAX_ENTRY_BYTES:
        return
    with suppress(OSError):
        descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=place)
        with open(descriptor, "wb") as file:
            file.write(_check(key, data) + data)
        os.replace(draft, place / f"{key}{_SUFFIX}")
    _unchecked_bytes += len(data)
    if _unchecked_bytes > MAX_BYTES // 16:
        _unchecked_bytes = 0
        with suppress(OSError):
            _trim(place)


def _trim(place: Path) -> None:
    """The least recently used go first, and so do drafts that a killed process left."""
    room, entries = MAX_BYTES, [(path.stat(), path) for path in place.glob(f"*{_SUFFIX}")]
    for count, (status, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime)):
        room -= status.st_size
        if room < 0 or count >= MAX_ENTRIES:
            path.unlink(missing_ok=True)
