"""The names of arrays within an HDF5 file or a zarr group."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from boxing.errors import ArgumentError, UnknownNameError

MOST_LISTED = 8


def checked_name(name: str) -> str:
    """For a save, with no slash at either end."""
    steps = name.strip("/").split("/")
    if any(step in ("", ".", "..") or "\0" in step for step in steps):
        raise ArgumentError(f'{name!r} can\'t name an array. Give a name such as "u" or "fields/u".')
    return "/".join(steps)


def chosen_name(path: Path, name: str | None, names: Sequence[str]) -> str:
    """For a load whose `name` is missing or names no array. With none given, a file's only array is meant."""
    if name is None and len(names) == 1:
        return names[0]
    listed = ", ".join(f'"{each}"' for each in sorted(names)[:MOST_LISTED])
    if len(names) > MOST_LISTED:
        listed += f" and {len(names) - MOST_LISTED} more"
    problem = f"has {len(names)} arrays" if name is None else f'has no array named "{name}"'
    raise UnknownNameError(f"{path} {problem}. " + (f"Pass one of {listed} as name=." if names else "Check the path."))
