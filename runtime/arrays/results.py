"""Copies a run's outputs into Arrays that later runs leave alone."""

from __future__ import annotations

from collections.abc import Iterable
from sys import getrefcount

import numpy as np

from boxing.ir import Array as NDArray
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.binding import bind_copy, in_turn
from boxing.runtime.execution.bound_plan import Buffers, RunCounter


class _Copy:
    """An Array with buffers of its own, and the call that fills them."""

    __slots__ = ("array", "buffers", "fill", "unused")

    def __init__(self, form: ArrayType, sources: Buffers) -> None:
        self.array = Shards(form, {rank: np.empty_like(source, order="C") for rank, source in sources.items()})
        self.fill = in_turn([bind_copy(sources[rank], buffer) for rank, buffer in self.array.buffers.items()])
        self.buffers: Iterable[NDArray] = self.array.buffers.values()
        self.unused = self.references()

    def references(self) -> int:
        """An Array gives out only views, each of which refers to its buffer."""
        count = getrefcount(self.array) + getrefcount(self.array.buffers)
        for buffer in self.buffers:
            count += getrefcount(buffer)
        return count


class Result:
    """One output. It refills an earlier Array once nothing refers to that or to its memory.

    Fresh memory would cost more in page faults than the copy does. Keeping two serves `out = exe(...)` in a loop.
    """

    __slots__ = ("_form", "_newer", "_older", "_series", "_sources")

    def __init__(self, form: ArrayType, sources: Buffers, series: RunCounter) -> None:
        self._form, self._sources, self._series = form, sources, series
        self._newer: _Copy | None = None
        self._older: _Copy | None = None

    def take(self) -> Shards:
        copy = self._newer
        if copy is None or copy.references() != copy.unused:
            copy = self._older
            if copy is None or copy.references() != copy.unused:
                copy = _Copy(self._form, self._sources)
            self._newer, self._older = copy, self._newer
        copy.fill()
        copy.array.run = self._series.count
        return copy.array
