"""HDF5 files. h5py's plain wheel lets only one process write, so that one makes room and all ranks fill it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boxing.errors import ArgumentError
from boxing.files import replace_file
from boxing.frontend.storage.drafts import PAGE, FlatDraft
from boxing.frontend.storage.groups import checked_name, chosen_name
from boxing.layouts import Layout
from boxing.sparse.extra import import_extra

METADATA_BYTES = 1 << 20
"""More than HDF5 needs beside a new dataset's values."""


def _h5py() -> Any:
    return import_extra("h5py", "an HDF5 file", "hdf5")


class Hdf5(FlatDraft):
    """A file that exists keeps its other datasets: the new one is made in it under a temporary name."""

    @staticmethod
    @contextmanager
    def opened(path: Path, name: str | None) -> Iterator[Any]:
        h5py = _h5py()
        with h5py.File(path, "r") as file:
            if name is None or not isinstance(file.get(name), h5py.Dataset):
                names: list[str] = []
                file.visit(names.append)
                name = chosen_name(path, name, [each for each in names if isinstance(file[each], h5py.Dataset)])
            yield file[name]

    @property
    def _key(self) -> str:
        return self.temporary(Path()).name

    def begin(self, layout: Layout) -> None:
        if self.name is None:
            raise ArgumentError(f'{self.path} holds its arrays by name. Pass one, as in name="u".')
        h5py, self.name = _h5py(), checked_name(self.name)
        options: dict[str, Any] = {"alignment_threshold": PAGE, "alignment_interval": PAGE}
        if self.path.exists():
            self.file = self.path
            with h5py.File(self.path, "r+") as file:
                self._check_place(file)
            _require_room(self.path, self.spec.size * self.spec.dtype.itemsize + METADATA_BYTES)
        else:
            self.file = self.temporary(self.path.parent)
            # So that a later save can use the room of the dataset that it replaces.
            h5py.File(self.file, "x", fs_strategy="fsm", fs_persist=True).close()
        with h5py.File(self.file, "r+", **options) as file:
            dataset = file.create_dataset(self._key, *self.spec, fill_time="never")
            if dataset.size:
                # The first write gives all the values their place in the file.
                dataset[(0,) * dataset.ndim] = self.spec.dtype.type(0)
                self.offset = int(dataset.id.get_offset())

    def _check_place(self, file: Any) -> None:
        """Only a dataset is replaced, and only groups may lead to it."""
        h5py, steps = _h5py(), str(self.name).split("/")
        for depth in range(1, len(steps) + 1):
            found = file.get(place := "/".join(steps[:depth]))
            if found is not None and not isinstance(found, h5py.Dataset if depth == len(steps) else h5py.Group):
                raise ArgumentError(f'"{place}" in {self.path} is a {type(found).__name__.lower()}. Use another name.')

    def publish(self) -> None:
        with _h5py().File(self.file, "r+") as file:
            if self.name in file:
                del file[self.name]
            file.move(self._key, self.name)
        if self.file != self.path:
            replace_file(self.file, self.path)

    def discard(self) -> None:
        self.temporary(self.path.parent).unlink(missing_ok=True)
        if getattr(self, "file", None) == self.path:
            with _h5py().File(self.path, "r+") as file:
                file.pop(self._key, None)


def _require_room(path: Path, more: int) -> None:
    """HDF5 can leave a file unreadable if it fails to grow it, so try that first."""
    with path.open("r+b", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), size, more)
        finally:
            file.truncate(size)
