"""The rest of what `numpy.ndarray` and the array API ask of an array."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.frontend.lazy.computing import whole_value
from boxing.frontend.lazy.fallback import wrapped
from boxing.frontend.lazy.handles import Handle, held_value, tracer
from boxing.recording.view_functions import contiguity

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


def _viewed_as(array: Any, *args: Any, **kwargs: Any) -> Any:
    return array.view(*args, **kwargs)


_viewed_as.__module__, _viewed_as.__name__ = "numpy.ndarray", "view"


def _byte_swapped(array: Any) -> Any:
    return array.byteswap()


_byte_swapped.__module__, _byte_swapped.__name__ = "numpy.ndarray", "byteswap"


class Interchange(Handle):
    __slots__ = ()
    __array_priority__ = 100

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ArgumentError(f"there is no array API version {api_version!r} here. Use {API_VERSIONS[-1]!r}.")
        return importlib.import_module("boxing.numpy")

    @property
    def device(self) -> str:
        return "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        if device != "cpu":
            raise ArgumentError(f'there is no device {device!r}. Use "cpu".')
        return self

    def __dlpack__(self, **options: Any) -> Any:
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def tolist(self) -> Any:
        """Collective if it is pending or split."""
        return whole_value(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """Collective if it is pending or split."""
        return bytes(whole_value(self).tobytes(order))

    def tofile(self, fid: Any, sep: str = "", format: str = "%s") -> None:
        """Collective. One rank writes."""
        self.__array_namespace__().files.tofile(fid, self, sep, format)

    def byteswap(self, inplace: bool = False) -> Any:
        swapped = self.__record__(_byte_swapped, (self,), {})
        if inplace:
            self.fill(swapped)
        return self if inplace else swapped

    def setflags(self, write: bool | None = None, **others: Any) -> None:
        """Only a small array can be made read-only."""
        if (held := held_value(self)) is not None:
            held.setflags(write=write, **others)

    def is_integer(self) -> bool:
        return float(whole_value(self)).is_integer()

    def view(self, *args: Any, **kwargs: Any) -> Any:
        """With another dtype, the result shares memory only if the array is small."""
        wanted = (*args, *kwargs.values())
        if all(each is np.ndarray or each is type(self) or each == self.dtype for each in wanted):
            return self[...]
        return self.__record__(_viewed_as, (self, *args), kwargs)

    @property
    def strides(self) -> tuple[int, ...]:
        """As NumPy would have them."""
        if (held := held_value(self)) is not None:
            return tuple(held.strides)
        return tuple(stride * self.itemsize for stride in self.view_type.strides)

    def __strides__(self) -> tuple[int, ...]:
        return self.strides

    @property
    def base(self) -> Any:
        if (held := held_value(self)) is None:
            return self.root
        return wrapped(held.base, self.session) if isinstance(held.base, np.ndarray) else None

    @property
    def flags(self) -> Any:
        if (held := held_value(self)) is not None:
            return held.flags
        orders = contiguity(self.view_type)
        c, f = "C" in orders, "F" in orders
        return _Flags(c_contiguous=c, f_contiguous=f, writeable=self.view_type.writeable, owndata=self.root is None)

    @property
    def flat(self) -> _Flat:
        return _Flat(self)

    @property
    def at(self) -> Any:
        """`a.at[index].set(x)` and `.add(x)` give an updated copy."""
        return _At(self) if (tape := tracer.get()) is None else tape.adopt(self).at


class _Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}.get(name, name.lower())))


class _Flat:
    """`a.flat`"""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        yield from self._array.ravel()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._array.ravel(), dtype)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self._array[np.unravel_index(range(len(self))[index], self._array.shape)]
        return self._array.ravel()[index].copy()

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(index, slice) or index is Ellipsis:
            index = np.arange(*(slice(None) if index is Ellipsis else index).indices(len(self)))
        elif getattr(index, "dtype", None) == np.dtype(bool):
            index = np.flatnonzero(index)
        np.put(self._array, index, values)


class _At:
    def __init__(self, array: Any, index: Any = None) -> None:
        self._array, self._index = array, index

    def __getitem__(self, index: Any) -> _At:
        return _At(self._array, index)

    def set(self, values: Any) -> Any:
        copy = self._array.copy()
        copy[self._index] = values
        return copy

    def add(self, values: Any) -> Any:
        np.add.at(copy := self._array.copy(), self._index, values)
        return copy
