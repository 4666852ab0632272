"""Reading what stands between a tensor's square brackets, by NumPy's rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, BoundsError, UnsupportedError
from boxing.ir import Array, Shape
from boxing.ops.arguments import as_integer, common_shape
from boxing.ops.shape.reshaping import reshape
from boxing.ops.shape.slicing import Run, Runs, whole_runs
from boxing.ops.shape.views import moveaxis
from boxing.recording import Tensor

Index = Tensor | Array


class Subscript(NamedTuple):
    """A subscript as a slice of every dim, and then index arrays for some dims.

    Those two steps alone give a *plain* selection: it keeps a dim for each integer, has none for
    None, and has the index arrays' dims at `plain_position`.
    """

    runs: Runs
    indices: dict[int, Index]
    index_shape: Shape
    sliced_shape: Shape
    """The result's shape without the index arrays' dims."""
    position: int
    """Where the result has the index arrays' dims."""

    @property
    def shape(self) -> Shape:
        return inserted(self.sliced_shape, self.position, self.index_shape)

    @property
    def moving(self) -> dict[int, tuple[Tensor, int, int]]:
        """If every index is a run-time integer: each as the start of a block of length 1 and step 1."""
        starts = {dim: (index, 1, 1) for dim, index in self.indices.items() if isinstance(index, Tensor)}
        return {} if self.index_shape else starts

    def from_plain(self, plain: Tensor) -> Tensor:
        made, wanted = self._positions
        return reshape(moveaxis(plain, self._index_dims(made), self._index_dims(wanted)), self.shape)

    def to_plain(self, result: Tensor) -> Tensor:
        made, wanted = self._positions
        others = tuple(run.length for dim, run in enumerate(self.runs) if dim not in self.indices)
        result = reshape(result, inserted(others, wanted, self.index_shape))
        return moveaxis(result, self._index_dims(wanted), self._index_dims(made))

    @property
    def _positions(self) -> tuple[int, int]:
        """Where the plain selection has the index arrays' dims, and where among its dims they belong."""
        return plain_position(list(self.indices)), min(self.indices) if self.position else 0

    def _index_dims(self, first: int) -> range:
        return range(first, first + len(self.index_shape))


def plain_position(dims: Sequence[int]) -> int:
    """Where NumPy puts the dims of arrays that index these dims, with slices on all others."""
    return dims[0] if dims and dims[-1] - dims[0] == len(dims) - 1 else 0


def inserted(items: tuple[Any, ...], position: int, more: tuple[Any, ...]) -> tuple[Any, ...]:
    return items[:position] + more + items[position:]


def parse_subscript(subscript: Any, shape: Shape) -> Subscript:
    items = [_item(item) for item in (subscript if isinstance(subscript, tuple) else [subscript])]
    used = sum(map(_dims_used, items))
    if used > len(shape):
        raise BoundsError(f"too many indices: the tensor is {shape}, but {used} dims are indexed. Give fewer.")
    if sum(item is Ellipsis for item in items) > 1:
        raise BoundsError("an index can have only one ellipsis (...). Write : for the other dims.")
    runs = list(whole_runs(shape))
    indices: dict[int, Index] = {}
    lengths: list[int] = []
    picks: dict[int, int] = {}  # for each item that is an integer or an array: the result dims before it
    dim = 0
    for place, item in enumerate(items):
        if item is None:
            lengths.append(1)
        elif item is Ellipsis:
            lengths += shape[dim : dim + len(shape) - used]
            dim += len(shape) - used
        elif isinstance(item, slice):
            runs[dim] = Run.of(item, shape[dim])
            lengths.append(runs[dim].length)
        else:
            picks[place] = len(lengths)
            if isinstance(item, int):
                runs[dim] = Run(int(in_bounds(np.array(item), shape[dim], dim)), 1)
            elif item.dtype == bool:
                indices |= dict(enumerate(_true_places(item, shape, dim), dim))
            else:
                indices[dim] = item if isinstance(item, Tensor) else in_bounds(item, shape[dim], dim)
        dim += _dims_used(item)
    index_shape = common_shape([index.shape for index in indices.values()], "the index arrays")
    adjacent = indices and max(picks) - min(picks) == len(picks) - 1
    return Subscript(tuple(runs), indices, index_shape, (*lengths, *shape[dim:]), picks[min(picks)] if adjacent else 0)


def _dims_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == bool else 1


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        return _slice(item)
    if isinstance(item, Tensor) and item.dtype == bool:
        raise UnsupportedError(
            "a lazy mask selects a number of elements that isn't known when recording. Use np.where(mask, x, y), "
            "or a reduction's where=."
        )
    try:
        index = item if isinstance(item, Tensor) else np.asarray(item)
    except ValueError:
        raise BoundsError(
            f"{item!r} is not an index. A list must be a rectangle of integers; join lazy tensors with np.stack."
        ) from None
    if isinstance(item, list | tuple | range) and not index.size:
        index = index.astype(np.intp)
    if index.dtype.kind not in "iub" or (index.dtype == bool and not index.ndim):
        raise BoundsError(
            f"{item!r} is not an index. Use integers, slices, None, ..., integer arrays or tensors, or NumPy masks."
        )
    return index if isinstance(index, Tensor) or index.ndim else int(index)


def _slice(item: slice) -> slice:
    parts = item.start, item.stop, item.step
    if any(isinstance(part, Tensor) for part in parts):
        raise UnsupportedError(
            "a slice's bounds must be known when recording. Read with bx.dynamic_slice(t, starts, sizes), and write "
            "with t.at[start + np.arange(size)]."
        )
    start, stop, step = (None if part is None else as_integer(part, "a slice's bound") for part in parts)
    if step == 0:
        raise ArgumentError("a slice's step is zero. Give a positive or negative step.")
    return slice(start, stop, step)


def _true_places(mask: Any, shape: Shape, dim: int) -> tuple[Array, ...]:
    if mask.shape != shape[dim : dim + mask.ndim]:
        raise BoundsError(
            f"the mask is {mask.shape}, but the dims that it indexes are {shape[dim : dim + mask.ndim]}. "
            "Make the shapes equal."
        )
    return np.nonzero(mask)


def in_bounds(index: Array, length: int, dim: int, source: str | None = None) -> Array:
    """The indices as non-negative `intp`. Raises if one is out of range."""
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if low < -length or high >= length:
        remedy = f"Keep indices from {-length} to {length - 1}." if length else "An empty dim has no indices."
        raise BoundsError(
            f"index {low if low < -length else high} is out of bounds for axis {dim} of length {length}. {remedy}",
            source,
        )
    index = index.astype(np.intp, copy=False)
    return np.where(index < 0, index + length, index) if low < 0 else index
