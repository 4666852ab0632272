"""`t.at[index].set(x)` and `.add(x)`: which op each kind of subscript becomes."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from boxing.errors import DTypeError, GraphError, ShapeError
from boxing.ir import Literal, Shape
from boxing.ir.spec import is_inexact
from boxing.ops.arguments import stored_as
from boxing.ops.indexing.addressing import Addressing, address
from boxing.ops.indexing.dynamic import write_block
from boxing.ops.indexing.extremes import ExtremeAt
from boxing.ops.indexing.getitem import along_axis
from boxing.ops.indexing.scatter import Put, Update
from boxing.ops.indexing.subscripts import Subscript, parse_subscript
from boxing.ops.shape.reshaping import reshape
from boxing.ops.shape.slicing import sliced, whole_runs
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, apply, implements

FEW_INDEX_BYTES = 4096


@implements("at")
class _At:
    def __init__(self, target: Tensor) -> None:
        self._target = target

    def __getitem__(self, index: Any) -> _Places:
        return _Places(self._target, parse_subscript(index, self._target.shape))

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise GraphError("t.at[index] can't be assigned to. Write t[index] = x, or t = t.at[index].set(x).")


class _Places:
    """Some elements of a tensor."""

    def __init__(self, target: Tensor, subscript: Subscript) -> None:
        self._target, self._subscript = target, subscript

    def set(self, values: Any) -> Tensor:
        """The tensor as `t[index] = values` would leave it. Where an index repeats, the last value stays."""
        return self._updated(values, adds=False)

    def add(self, values: Any) -> Tensor:
        """The tensor as `np.add.at(t, index, values)` would leave it. Where an index repeats, all its values count."""
        own, added = self._target.dtype, values.dtype if isinstance(values, Tensor) else np.asarray(values).dtype
        if _generality(added) > _generality(own):
            raise DTypeError(f"adding {added} into a tensor of {own} would lose part of it. Convert one with .astype.")
        return self._updated(values, adds=True)

    def _updated(self, values: Any, adds: bool) -> Tensor:
        target, subscript = self._target, self._subscript
        updates = _updates(target, values, subscript.shape)
        lists = [index for index in subscript.indices.values() if not isinstance(index, Tensor)]
        varies = updates.size > 1
        if not (adds or varies) and len(lists) == len(subscript.indices) and _is_dense(subscript):
            return _filled(target, subscript, reshape(updates, ()))
        updates = subscript.to_plain(broadcast_to(updates, subscript.shape))
        if moving := subscript.moving:
            block = [1 if dim in moving else run.length for dim, run in enumerate(subscript.runs)]
            return write_block(target, subscript.runs, moving, reshape(updates, tuple(block)), adds)
        at, indices = address(target, subscript.indices, subscript.index_shape)
        if len(at.index_shape) == 1 and len(lists) == len(at.looked_up) == len(at.dims):
            lists = list(np.broadcast_arrays(*lists))
            # The sort is stable, so that repeated indices keep their order.
            order = lists[0].argsort(kind="stable")
            if varies and (np.diff(order) < 0).any():
                updates = updates.take(order, at.position)
            put = Put(subscript.runs, at, adds, Literal(lists[0][order]))
            return apply(put, target, updates, *(index[order] for index in lists))
        return apply(Update(subscript.runs, at, adds), target, updates, *indices)


@implements("extreme_at")
def _extreme_at(target: Tensor, better: np.ufunc, index: Any, values: Any) -> Tensor:
    subscript = parse_subscript(index, target.shape)
    if subscript.moving or not subscript.indices:
        return _Places(target, subscript).set(better(target[index], values))
    # NumPy compares in the common type, and converts afterwards.
    values = values if isinstance(values, Tensor | int | float) else np.asarray(values)
    wide = target.astype(np.result_type(target, values))
    updates = subscript.to_plain(broadcast_to(_updates(wide, values, subscript.shape), subscript.shape))
    at, indices = address(target, subscript.indices, subscript.index_shape)
    return apply(ExtremeAt(subscript.runs, at, better), wide, updates, *indices).astype(target.dtype)


@implements("put_along_axis")
def _put_along_axis(target: Tensor, indices: Any, values: Any, axis: int) -> Tensor:
    at, arrays = along_axis(target, indices, axis, "put_along_axis")
    updates = broadcast_to(_updates(target, values, at.index_shape), at.index_shape)
    return apply(Update(whole_runs(target.shape), at, False), target, updates, *arrays)


def _updates(target: Tensor, values: Any, shape: Shape) -> Tensor:
    """The values in the target's dtype, and in a shape that broadcasts to `shape`."""
    updates = stored_as(target.tape, values, target.dtype)
    extra = max(updates.ndim - len(shape), 0)
    if any(length not in (1, wanted) for length, wanted in zip(updates.shape[::-1], shape[::-1] + (1,) * extra)):
        raise ShapeError(
            f"the values are {updates.shape}, but the index selects {shape}. Give values that broadcast to that."
        )
    return reshape(updates, updates.shape[extra:])


def _is_dense(subscript: Subscript) -> bool:
    """Whether its index arrays take more memory than a mask of the elements that they choose from."""
    indices = len(subscript.indices) * math.prod(subscript.index_shape) * np.dtype(np.intp).itemsize
    return indices > max(math.prod(run.length for run in subscript.runs), FEW_INDEX_BYTES)


def _filled(target: Tensor, subscript: Subscript, value: Tensor) -> Tensor:
    runs, indices = subscript.runs, subscript.indices
    mask = np.zeros([run.length if dim in indices else 1 for dim, run in enumerate(runs)], bool)
    mask[tuple(indices.get(dim, 0) for dim in range(len(runs)))] = True
    chosen: Any = np.where(mask, value, sliced(target, runs))
    return apply(Update(runs, Addressing((), (), (), ()), False), target, chosen)


def _generality(dtype: np.dtype[Any]) -> int:
    """0 for bools, 1 for integers, 2 for floats and 3 for complex numbers."""
    return (dtype.kind != "b") + is_inexact(dtype) + (dtype.kind == "c")
