"""Indexing, and NumPy's other ways of reading by index."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from boxing.ir import Literal
from boxing.ops.arguments import as_integer, as_integers, common_shape, normalize_axis
from boxing.ops.indexing.addressing import Addressing, address, index_tensors
from boxing.ops.indexing.dynamic import read_block
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.static_gather import Pick
from boxing.ops.indexing.subscripts import Index, in_bounds, parse_subscript
from boxing.ops.shape.reshaping import ravel, reshape
from boxing.ops.shape.slicing import sliced
from boxing.recording import Tensor, apply, implements, tape_of
from boxing.recording.overloading import overloaded


@implements(operator.getitem)
def getitem(a: Tensor, index: Any) -> Tensor:
    subscript = parse_subscript(index, a.shape)
    plain = sliced(a, subscript.runs)
    if moving := subscript.moving:
        return reshape(read_block(plain, moving), subscript.shape)
    if subscript.indices:
        at, indices = address(plain, subscript.indices, subscript.index_shape)
        first = next(iter(subscript.indices.values()))
        known = len(at.dims) == len(indices) == 1 and not isinstance(first, Tensor)
        plain = apply(Pick(at, Literal(first)) if known else Take(at), plain, *indices)
    return subscript.from_plain(plain)


def _integers(indices: Any, call: str) -> Index:
    index = indices if isinstance(indices, Tensor) else np.asarray(indices)
    if index.dtype.kind not in "iub" and index.size:
        raise DTypeError(f"the indices of {call} are {index.dtype}. Convert them to integers with .astype.")
    return index if index.dtype.kind in "iu" else index.astype(np.intp)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    table, index = tape_of([a, indices]).tensor(a), _integers(indices, "take")
    dim = 0 if axis is None else normalize_axis(axis, table.ndim)
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'mode={mode!r} is unknown. Use "raise", "wrap" or "clip".')
    length = table.size if axis is None else table.shape[dim]
    if mode != "raise" and length:
        index = index.astype(np.intp)
        index = index % length if mode == "wrap" else index.clip(0, length - 1)
    return _take_flat(table, index) if axis is None else getitem(table, (slice(None),) * dim + (index,))


def _take_flat(table: Tensor, index: Index) -> Tensor:
    """Ravelling a table that is split past its first dim would move it, so the index is unravelled instead."""
    if not (table.size and table.layout and any(split.dim for split in table.layout.splits)):
        return getitem(ravel(table), index)
    outer: Any = index.astype(np.intp) if isinstance(index, Tensor) else in_bounds(index, table.size, 0)
    inner: list[Index] = []
    for length in table.shape[:0:-1]:
        outer, place = divmod(outer, length)
        inner.insert(0, place)
    return getitem(table, (outer, *inner))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    table = tape_of([arr, indices]).tensor(arr)
    table = ravel(table) if axis is None else table
    at, arrays = along_axis(table, indices, axis or 0, "take_along_axis")
    return apply(Take(at), table, *arrays)


def along_axis(table: Tensor, indices: Any, axis: int, call: str) -> tuple[Addressing, list[Tensor]]:
    """The addressing in which the other dims follow those of the indices, and the index tensors that it needs."""
    index, along = _integers(indices, call), normalize_axis(axis, table.ndim)
    if index.ndim != table.ndim:
        raise ShapeError(f"the indices are {index.shape}, but the tensor is {table.shape}. Give them as many dims.")
    others = tuple(1 if dim == along else length for dim, length in enumerate(table.shape))
    shape = common_shape([others, index.shape], f"apart from axis {along}, the tensor and the indices")
    if not isinstance(index, Tensor):
        index = in_bounds(index, table.shape[along], along)
    follows = tuple(dim if dim != along and others[dim] == shape[dim] else None for dim in range(table.ndim))
    at = Addressing(tuple(range(table.ndim)), table.shape, follows, shape)
    arrays = [index if dim == along else np.zeros((), np.intp) for dim in at.looked_up]
    return at, index_tensors(table.tape, arrays, table.ndim)


@implements(np.ix_)
def open_mesh(*args: Any) -> tuple[Any, ...]:
    vectors = [arg if isinstance(arg, Tensor) else np.ix_(arg)[0] for arg in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ShapeError(f"np.ix_ got shapes {[vector.shape for vector in vectors]}. Give it vectors.")
    return tuple(
        vector.reshape([len(vector) if dim == own else 1 for dim in range(len(args))])
        for own, vector in enumerate(vectors)
    )


@overloaded
def dynamic_slice(t: Tensor, starts: Any, sizes: Any) -> Tensor:
    """The block of shape `sizes` from `starts`, each an integer or a 0-d integer tensor, or all one tensor.

    A negative start counts from the end. A block that leaves the tensor raises, and is never shifted to fit.
    """
    several = starts.ndim if isinstance(starts, Tensor) else np.iterable(starts)
    starts, sizes = list(starts) if several else [starts], as_integers(sizes, "a size")
    t = tape_of([t, *starts]).tensor(t)
    if not len(starts) == len(sizes) == t.ndim:
        raise ShapeError(
            f"the tensor is {t.shape}, but dynamic_slice got {len(starts)} starts and {len(sizes)} sizes. "
            "Give one of each for every dim."
        )
    fixed: list[slice] = []
    moving: dict[int, tuple[Tensor, int, int]] = {}
    for dim, (start, size, length) in enumerate(zip(starts, sizes, t.shape)):
        first = 0 if isinstance(start, Tensor) else as_integer(start, "a start")
        first += length * (first < 0)
        if not 0 <= first <= first + size <= length:
            raise BoundsError(f"{size} elements from {start} don't fit in axis {dim} of length {length}. Take fewer.")
        fixed.append(slice(None) if isinstance(start, Tensor) else slice(first, first + size))
        if isinstance(start, Tensor):
            moving[dim] = _as_start(start), size, 1
    t = getitem(t, tuple(fixed))
    return read_block(t, moving) if moving else t


def _as_start(start: Tensor) -> Tensor:
    if start.size != 1 or start.dtype.kind not in "iu":
        raise DTypeError(f"a start of dynamic_slice is {start!r}. Give an integer or a 0-d integer tensor.")
    return reshape(start, ())
