"""Inserting, deleting and turning, at places that are known when recording."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, BoundsError, DTypeError, ShapeError, UnsupportedError
from boxing.ir import Array
from boxing.ir.spec import as_shape
from boxing.ops.arguments import as_integer, as_integers, normalize_axes, normalize_axis, stored_as
from boxing.ops.creation import arange, zeros
from boxing.ops.indexing.getitem import take
from boxing.ops.shape.joining import concatenate, replaced, stack
from boxing.ops.shape.reshaping import ravel, with_ndim
from boxing.ops.shape.slicing import flip, slice_along
from boxing.ops.shape.views import broadcast_to, moveaxis, swapaxes
from boxing.recording import Tensor, implements, tape_of

_FEW_CUTS = 16
"""Up to this many cuts are made as slices, which need no index as long as the dim."""


def _along(a: Tensor, axis: Any) -> tuple[Tensor, int]:
    return (ravel(a), 0) if axis is None else (a, normalize_axis(axis, a.ndim))


def _places(obj: Any, length: int, last: int) -> Array:
    """The places that a slice, a mask or integers name in a dim, none past `last`."""
    if isinstance(obj, Tensor):
        raise UnsupportedError("these places are lazy, but must be known when recording. Give Python or NumPy values.")
    if isinstance(obj, slice):
        return np.arange(*obj.indices(length))
    given = np.asarray(obj)
    if given.dtype == bool and given.ndim == 1:
        given = np.flatnonzero(given)
    if given.size and given.dtype.kind not in "iu":
        raise DTypeError(f"the places are {given.dtype}. Give integers, a slice or a vector of bools.")
    places = given.astype(np.intp).ravel()
    if (wrong := places[(places < -length) | (places > last)]).size:
        raise BoundsError(f"index {wrong[0]} is out of bounds for length {length}. Use one from {-length} to {last}.")
    return np.where(places < 0, places + length, places)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    a, dim = _along(tape_of([arr, obj]).tensor(arr), axis)
    length = a.shape[dim]
    if isinstance(obj, slice) and abs((run := range(length)[obj]).step) == 1 and run:
        low, high = sorted((run[0], run[-1]))
        return concatenate([slice_along(a, dim, None, low), slice_along(a, dim, high + 1, None)], dim)
    gone = np.unique(_places(obj, length, length - 1))
    if np.asarray(obj).dtype == bool and len(obj) != length:
        raise ShapeError(f"the mask has {len(obj)} entries, but axis {dim} has {length}. Give one for each.")
    if len(gone) > _FEW_CUTS:
        return take(a, np.delete(np.arange(length), gone), dim)
    return concatenate([slice_along(a, dim, cut + 1, end) for cut, end in zip([-1, *gone], [*gone, None])], dim)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    tape = tape_of([arr, obj, values])
    a, dim = _along(tape.tensor(arr), axis)
    length, new = a.shape[dim], with_ndim(stored_as(tape, values, a.dtype), a.ndim)
    places = _places(obj, length, length)
    if np.ndim(obj) > 1:
        raise ShapeError(f"the places to insert at are {np.shape(obj)}. Give one, or a vector.")
    if len(places) == 1:
        # One place takes any number of values. After a scalar, they are listed along their first dim.
        new = new if isinstance(obj, slice) or np.ndim(obj) else moveaxis(new, 0, dim)
        new = broadcast_to(new, replaced(a.shape, dim, new.shape[dim]))
        return concatenate([slice_along(a, dim, None, places[0]), new, slice_along(a, dim, places[0], None)], dim)
    new = broadcast_to(new, replaced(a.shape, dim, len(places)))
    if len(places) > _FEW_CUTS:
        sources = np.insert(np.arange(length), places, length + np.arange(len(places)))
        return take(concatenate([a, new], dim), sources, dim)
    parts, done = [], 0
    for which in places.argsort(kind="stable"):
        parts += [slice_along(a, dim, done, places[which]), slice_along(new, dim, which, which + 1)]
        done = places[which]
    return concatenate([*parts, slice_along(a, dim, done, None)], dim)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    if isinstance(condition, Tensor):
        raise UnsupportedError("with a lazy condition, the shape depends on the data. Use np.where(mask, x, y).")
    if np.ndim(condition) != 1:
        raise ShapeError(f"the condition is {np.shape(condition)}. Give a vector.")
    return take(a, np.flatnonzero(condition), axis)


@implements(np.resize)
def resize(a: Tensor, new_shape: Any) -> Tensor:
    shape = as_shape(new_shape)
    if not a.size:
        return zeros(a.tape, shape, a.dtype)
    size = math.prod(shape)
    copies: Any = np.tile(ravel(a), -(-size // a.size))
    return slice_along(copies, 0, None, size).reshape(shape)


@implements(np.rot90)
def rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    dims, turns = normalize_axes(axes, m.ndim), as_integer(k, "the number of turns") % 4
    if len(dims) != 2:
        raise ArgumentError(f"the axes {axes} don't make a plane. Name two.")
    flipped = flip(m, [(), dims[1], dims, dims[0]][turns])
    return swapaxes(flipped, dims[0], dims[1]) if turns % 2 else flipped


@implements(np.rollaxis)
def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    dim = normalize_axis(axis, a.ndim)
    before = a.ndim if start == a.ndim else normalize_axis(start, a.ndim)
    return moveaxis(a, dim, before - (dim < before))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Tensor, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Tensor:
    widths = as_integers(window_shape, "a window's length")
    axes = range(x.ndim) if axis is None else as_integers(axis, "the axis")
    if len(widths) != len(axes):
        raise ShapeError(f"the window {widths} doesn't match {len(axes)} axes. Give one length for each.")
    for width, dim in zip(widths, [normalize_axis(each, x.ndim) for each in axes]):
        count = x.shape[dim] - width + 1
        if width < 0 or count < 1:
            raise ShapeError(f"a window of {width} doesn't fit in axis {dim} of {x.shape}. Give a shorter one.")
        if 0 < width <= 4 * _FEW_CUTS:
            x = stack([slice_along(x, dim, shift, shift + count) for shift in range(width)], -1)
        else:
            x = moveaxis(take(x, arange(x.tape, count)[:, None] + arange(x.tape, width), dim), dim + 1, -1)
    return x
