"""An Array that may be for a simulation or for the job, made before MPI has started."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from boxing.frontend.array import Array
from boxing.ir import DType, Shape
from boxing.layouts import Layout


class DeferredArray(Array):
    """A simulation takes `simulated`. Any other use of the data starts MPI, and makes this the job's array."""

    __slots__ = ("_in_job", "simulated")

    def __init__(self, simulated: Array, in_job: Callable[[], Array]) -> None:
        self.simulated, self._in_job = simulated, in_job

    def __getattr__(self, name: str) -> Any:
        if name not in ("given", "held", "root", "version"):
            raise AttributeError(f"'Array' object has no attribute {name!r}")
        super().__init__(self._in_job().storage)
        return getattr(self, name)

    def __repr__(self) -> str:
        return repr(self.simulated)

    @property  # type: ignore[misc]
    def shape(self) -> Shape:
        return self.simulated.shape

    @property
    def dtype(self) -> DType:
        return self.simulated.dtype

    @property
    def layout(self) -> Layout:
        return self.simulated.layout
