"""NumPy's .npy files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.lib import format as npy_format

from boxing.errors import ArgumentError, DTypeError
from boxing.files import FileError, replace_file
from boxing.frontend.storage.drafts import FlatDraft
from boxing.layouts import Layout


def _refuse_name(name: str | None) -> None:
    if name is not None:
        raise ArgumentError(f'a .npy file holds one array, which has no name. Leave name="{name}" out.')


class Npy(FlatDraft):
    @staticmethod
    @contextmanager
    def opened(path: Path, name: str | None) -> Iterator[Any]:
        _refuse_name(name)
        try:
            mapped = npy_format.open_memmap(path, "r")
        except ValueError as error:
            if "Python objects" in str(error):
                raise DTypeError(f"{path} holds Python objects. Save an array of numbers.") from None
            cause = "it is truncated" if "mmap length" in str(error) else f"it is no whole .npy file ({error})"
            raise FileError(f"can't read {path}: {cause}. Copy it again, or write it with np.save.") from None
        yield mapped

    def begin(self, layout: Layout) -> None:
        _refuse_name(self.name)
        self.file = self.temporary(self.path.parent)
        header = {"descr": self.spec.dtype.str, "fortran_order": False, "shape": self.spec.shape}
        with self.file.open("xb") as file:
            npy_format.write_array_header_1_0(file, header)
            self.offset = file.tell()
            file.truncate(self.offset + self.spec.size * self.spec.dtype.itemsize)

    def publish(self) -> None:
        replace_file(self.file, self.path)

    def discard(self) -> None:
        self.temporary(self.path.parent).unlink(missing_ok=True)
