"""NumPy's arrays and scalars as operands. A pending call must see the value that they had at its line."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from boxing.frontend.traces.versions import Version
from boxing.ir import Array, Spec
from boxing.ir.spec import as_dtype
from boxing.recording.views import ViewType, base_type
from boxing.runtime.arrays.pool import Pool
from boxing.runtime.execution.function import SMALL_BYTES

MAX_TYPES = 4096
_types: dict[Any, ViewType] = {}


def type_of(value: Any) -> ViewType:
    """Of anything with a shape and a dtype, as if it were contiguous."""
    key = value.shape, value.dtype
    if (found := _types.get(key)) is None:
        if len(_types) >= MAX_TYPES:
            _types.clear()
        found = _types[key] = base_type(Spec(value.shape, as_dtype(value.dtype)))
    return found


def same_bits(one: Array, other: Array) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if one.nbytes > 1 << 16 and one.itemsize in (1, 2, 4, 8):
        return bool((one.view(f"u{one.itemsize}") == other.view(f"u{one.itemsize}")).all())
    return one.tobytes() == other.tobytes()


class Snapshots:
    """Uses of one unchanged array share a copy, and so are one input of their plan."""

    def __init__(self) -> None:
        self._recent: dict[int, tuple[Any, Version]] = {}
        self._older: dict[int, tuple[Any, Version]] = {}
        # A plan stays bound to the buffers of a pool.
        self._pool = Pool()

    def find(self, value: Any) -> Version | None:
        found = self._recent.get(id(value)) or self._older.get(id(value))
        if found is None or (found[0] is not None and not (found[0]() is value and same_bits(value, found[1].whole))):
            return None
        self._recent[id(value)] = found
        return found[1]

    def take(self, value: Any) -> Version:
        version, key = Version(type_of(value)), id(value)
        if isinstance(value, np.generic):
            version.whole = value
            self.remember(version)
            return version
        kind = version.type
        if value.nbytes <= SMALL_BYTES:
            version.whole = np.array(value, kind.dtype, order="C")
        else:
            version.whole = self._pool.take(kind.shape, kind.dtype, value.nbytes)
            version.whole[...] = value
        self._recent[key] = weakref.ref(value, lambda _: self._forget(key)), version
        return version

    def remember(self, version: Version) -> None:
        """Of a scalar, which can't change."""
        self._recent[id(version.whole)] = None, version

    def _forget(self, key: int) -> None:
        self._recent.pop(key, None)
        self._older.pop(key, None)

    def age(self) -> None:
        """Forget those that have not been used since the last time."""
        self._recent, self._older = {}, self._recent
