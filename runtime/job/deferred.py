"""An Array that may be for a simulation or for the job, made before MPI has started."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from boxing.ir import DType, Shape
from boxing.layouts import Layout
from boxing.runtime.arrays.array import Array


class DeferredArray(Array):
    """A simulation takes `_simulated`. Any other use of the data starts MPI, and makes this the job's array."""

    __slots__ = ("_in_job", "_simulated")

    def __init__(self, simulated: Array, in_job: Callable[[], Array]) -> None:
        self._simulated, self._in_job = simulated, in_job

    def __getattr__(self, name: str) -> Any:
        if name not in Array.__slots__:
            raise AttributeError(f"'Array' object has no attribute {name!r}")
        array = self._in_job()
        super().__init__(array._form, array._shards)
        return getattr(array, name)

    @property
    def shape(self) -> Shape:
        return self._simulated.shape

    @property
    def dtype(self) -> DType:
        return self._simulated.dtype

    @property
    def layout(self) -> Layout:
        return self._simulated.layout
