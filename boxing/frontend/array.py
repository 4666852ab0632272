"""`bx.Array`: a tensor's value, as the shards that this process holds."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.frontend import reading
from boxing.ir import Array as NDArray
from boxing.ir import DType, Shape
from boxing.layouts import Layout
from boxing.runtime.arrays.shards import Shards


def _comparison(compare: Callable[[Any, Any], Any], symbol: str) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        action = f"comparing with {symbol}"
        return compare(
            reading.whole(self.storage, action),
            reading.whole(other.storage, action) if isinstance(other, Array) else other,
        )

    return method


class Array:
    """A whole tensor that lies across ranks. Runs give these, as do `from_shards`, `from_local` and `from_root`."""

    __slots__ = ("storage",)

    def __init__(self, storage: Shards) -> None:
        self.storage = storage

    @property
    def shape(self) -> Shape:
        return self.storage.type.shape

    @property
    def dtype(self) -> DType:
        return self.storage.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        return self.storage.type.layout

    @property
    def local(self) -> NDArray | None:
        """This rank's shard, or None outside the mesh."""
        return reading.local(self.storage)

    @property
    def shards(self) -> dict[int, NDArray]:
        """The shards of the ranks in this process."""
        return reading.by_rank(self.storage)

    def numpy(self) -> NDArray:
        """A copy of the whole value. Collective, unless every rank already has all of it."""
        return reading.to_numpy(self.storage)

    def gather(self, root: int = 0) -> NDArray | None:
        """Collective: the whole value on `root`, and None on the other ranks."""
        return reading.gather(self.storage, root)

    def item(self) -> Any:
        return reading.only_element(self.storage, "item()").item()

    def __float__(self) -> float:
        return float(reading.only_element(self.storage, "float()"))

    def __int__(self) -> int:
        return int(reading.only_element(self.storage, "int()"))

    def __complex__(self) -> complex:
        return complex(reading.only_element(self.storage, "complex()"))

    def __bool__(self) -> bool:
        return bool(reading.only_element(self.storage, "bool()"))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    __eq__, __ne__ = _comparison(operator.eq, "=="), _comparison(operator.ne, "!=")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")
    __hash__ = object.__hash__

    def __str__(self) -> str:
        """The values where this process has them all. It never communicates."""
        return reading.printed(self.storage) or repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(reading.whole(self.storage, "converting to a NumPy array"), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Array({self.dtype}{list(self.shape)}, {self.layout!r})"
