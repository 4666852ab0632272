"""Concatenation, and what is made of it: stacks, rolls, pads and repeats. Only elements that change owner move."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from boxing.ir import Array, Example, Label, Literal, Op, Rule, Shard, Spec
from boxing.ir.rule import Ragged
from boxing.ir.spec import as_dtype, within_limits
from boxing.ops.arguments import array_of, as_integers, common_shape, normalize_axis, stored_as
from boxing.ops.indexing.addressing import Addressing, index_tensors
from boxing.ops.indexing.gather import scatter_sum
from boxing.ops.shape.reshaping import expand_dims, ravel, reshape, with_ndim
from boxing.ops.shape.slicing import Pad, Run, slice_along, whole_runs
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, apply, implements, tape_of

_FEW_TILES = 8
"""Up to this many copies are sent each to its place. For more, it is cheaper to gather the original."""


@dataclass(frozen=True)
class Concatenate(Op):
    dim: int

    def infer(self, *args: Spec) -> Spec:
        return Spec(_with(args[0].shape, self.dim, sum(arg.shape[self.dim] for arg in args)), args[0].dtype)

    def rule(self, *args: Spec) -> Rule:
        dims, ends = range(args[0].ndim), self._ends(args)
        windows = [Run(start, stop - start).label(self.dim, ends[-1]) for start, stop in pairwise(ends)]
        return Rule.rearranging([_with(dims, self.dim, window) for window in windows], dims)

    def kernel(self, shard: Shard, *args: Array, out: Array) -> None:
        np.concatenate(args, self.dim, out=out)

    def gradient(self, grad: Tensor, result: Tensor, *args: Tensor) -> Sequence[Tensor]:
        return [slice_along(grad, self.dim, start, stop) for start, stop in pairwise(self._ends(args))]

    def _ends(self, args: Sequence[Spec | Tensor]) -> list[int]:
        return list(accumulate((arg.shape[self.dim] for arg in args), initial=0))

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x, y: np.concatenate([x, y]), [(5, 3), (2, 3)])
        yield Example(lambda x, y: np.concatenate([y, x, y, x]), [(3,), (0,)])
        yield Example(lambda x, y: np.stack([x, y], 1), [(3,), (3,)])
        yield Example(lambda x: np.roll(x, (2, -1), (0, 1)), [(7, 3)])
        yield Example(lambda x: np.pad(x, (2, 5), "reflect"), [(4,)])


def _with(entries: Sequence[Any], dim: int, entry: Any) -> tuple[Any, ...]:
    return (*entries[:dim], entry, *entries[dim + 1 :])


def _tensors(arrays: Iterable[Any]) -> list[Tensor]:
    arrays = list(arrays)
    return list(map(tape_of(arrays).tensor, arrays))


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    parts = _tensors(arrays) if axis is not None else list(map(ravel, _tensors(arrays)))
    first = parts[0]
    if not first.ndim:
        raise ShapeError("0-d tensors have no dim to be joined along. Use np.stack.")
    dim = normalize_axis(axis or 0, first.ndim)
    for part in parts:
        if part.ndim != first.ndim or _with(part.shape, dim, 0) != _with(first.shape, dim, 0):
            raise ShapeError(
                f"tensors of shapes {first.shape} and {part.shape} can't be joined along axis {dim}. "
                "Make all their other dims equal."
            )
    dtype = _joint_dtype(parts) if dtype is None else as_dtype(dtype)
    if lossy := [part.dtype for part in parts if not np.can_cast(part.dtype, dtype, "same_kind")]:
        raise DTypeError(f"joining {lossy[0]} into {dtype} would change its kind of number. Convert it with .astype.")
    parts = [stored_as(first.tape, part, dtype) for part in [p for p in parts if p.shape[dim]] or [first]]
    return parts[0] if len(parts) == 1 else apply(Concatenate(dim), *parts)


def _joint_dtype(parts: Sequence[Tensor]) -> np.dtype[Any]:
    dtypes = list(dict.fromkeys(part.dtype for part in parts))
    try:
        return as_dtype(np.result_type(*dtypes))
    except TypeError:
        raise DTypeError(f"{', '.join(map(str, dtypes))} have no common dtype. Convert them with .astype.") from None


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tensor:
    parts = _tensors(arrays)
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ShapeError(f"tensors of shapes {', '.join(map(str, shapes))} can't be stacked. Make the shapes equal.")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Tensor:
    return concatenate([with_ndim(part, 2) for part in _tensors(tup)], 0, dtype=dtype)


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Tensor:
    parts = [with_ndim(part, 1) for part in _tensors(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.dstack)
def _dstack(tup: Any) -> Tensor:
    return concatenate([np.atleast_3d(part) for part in _tensors(tup)], 2)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Tensor:
    return concatenate([reshape(part, (part.size, 1)) if part.ndim < 2 else part for part in _tensors(tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.roll)
def roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    shifts = as_integers(shift, "the shift")
    if axis is None:
        return reshape(roll(ravel(a), shifts, 0), a.shape)
    dims = [normalize_axis(each, a.ndim) for each in as_integers(axis, "the axis")]
    (count,) = common_shape([(len(shifts),), (len(dims),)], "the shifts and the axes")
    moves = list(zip(shifts * count, dims * count))[:count]
    for dim in dict.fromkeys(dims):
        if by := sum(each for each, along in moves if along == dim) % max(a.shape[dim], 1):
            a = concatenate([slice_along(a, dim, -by, None), slice_along(a, dim, None, -by)], dim)
    return a


@implements(np.pad)
def pad(array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise UnsupportedError(f"pad has no lazy mode {mode!r}. Use constant, edge, reflect, symmetric or wrap.")
    if isinstance(pad_width, dict):
        by_dim = {normalize_axis(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_dim.get(dim, 0), 2) for dim in range(array.ndim)]
    given = np.asarray(pad_width)
    if given.dtype.kind not in "iu" or (given < 0).any():
        raise ArgumentError(f"the widths {pad_width} can't pad a tensor. Give integers, 0 or more.")
    widths: list[list[int]] = _for_both_ends(given, array.ndim, "pad_width").tolist()
    within_limits(tuple(length + sum(pair) for length, pair in zip(array.shape, widths)))
    if mode == "constant":
        return _padded_with(array, widths, constant_values)
    for dim, (before, after) in enumerate(widths):
        length = array.shape[dim]
        if not length and before + after:
            raise ShapeError(f"axis {dim} is empty, so it has nothing to pad with in mode {mode}. Use constant.")
        left, right = _margin(array, dim, -before, 0, mode), _margin(array, dim, length, length + after, mode)
        array = concatenate([*left, array, *right], dim)
    return array


def _for_both_ends(values: Array, ndim: int, what: str) -> Array:
    try:
        return np.broadcast_to(values, (ndim, 2))
    except ValueError:
        raise ShapeError(
            f"{what} is {values.tolist()}, but the tensor has {ndim} dims. Give one number, one pair, or a pair "
            "for each dim."
        ) from None


def _padded_with(a: Tensor, widths: list[list[int]], values: Any) -> Tensor:
    if isinstance(values, Tensor):
        fills: Any = [[stored_as(a.tape, values, a.dtype)] * 2] * a.ndim
    else:
        fills = _for_both_ends(array_of(values, a.dtype), a.ndim, "constant_values")
        if any(map(any, widths)) and len(literals := set(map(Literal, fills.flat))) == 1:
            runs = tuple(run._replace(start=before) for run, (before, _) in zip(whole_runs(a.shape), widths))
            return apply(Pad(runs, tuple(n + sum(pair) for n, pair in zip(a.shape, widths)), literals.pop()), a)
    for dim, pair in enumerate(widths):
        left, right = (broadcast_to(a.tape.tensor(fill), _with(a.shape, dim, n)) for fill, n in zip(fills[dim], pair))
        a = concatenate([left, a, right], dim)
    return a


def _margin(a: Tensor, dim: int, start: int, stop: int, mode: str) -> Iterator[Tensor]:
    """Slices of `a` that continue it over these positions, which lie outside it."""
    length = a.shape[dim]
    if start < stop and (mode == "edge" or length == 1):
        edge = slice_along(a, dim, None, 1) if start < 0 else slice_along(a, dim, -1, None)
        count = stop - start
        yield from [edge] * count if count <= _FEW_TILES else [broadcast_to(edge, _with(a.shape, dim, count))]
        return
    period = {"reflect": 2 * length - 2, "symmetric": 2 * length}.get(mode, length)
    if (periods := (stop - start) // max(period, 1)) > _FEW_TILES:
        cycle = concatenate(list(_margin(a, dim, start, start + period, mode)), dim)
        yield _copies(cycle, dim, periods, inner=False)
        start += periods * period
    while start < stop:
        phase = start % period
        if phase < length:
            part = slice_along(a, dim, phase, phase + stop - start)
        else:
            first = period - phase - (mode == "symmetric")
            end = first - min(period - phase, stop - start)
            part = slice_along(a, dim, first, end if end >= 0 else None, -1)
        yield part
        start += part.shape[dim]


@dataclass(frozen=True)
class Repeat(Op):
    """Index i of `dim` fills the result from `offsets[i]` up to `offsets[i + 1]`."""

    dim: int
    offsets: Literal

    def infer(self, arg: Spec) -> Spec:
        return Spec(_with(arg.shape, self.dim, int(self.offsets.array[-1])), arg.dtype)

    def rule(self, arg: Spec) -> Rule:
        result: Sequence[Label] = _with(range(arg.ndim), self.dim, Ragged(self.dim, self.offsets))
        return Rule.rearranging([range(arg.ndim)], result)

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        start, stop = shard.args[0][self.dim]
        out[...] = arg.repeat(np.diff(self.offsets.array[start : stop + 1]), self.dim)

    def gradient(self, grad: Tensor, result: Tensor, arg: Tensor) -> Sequence[Tensor]:
        length = arg.shape[self.dim]
        origins = np.arange(length).repeat(np.diff(self.offsets.array))
        at = Addressing((self.dim,), (length,), (None,), origins.shape)
        return [scatter_sum(at, grad, index_tensors(grad.tape, [origins], 1))]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: np.repeat(x, [0, 3, 1, 2, 0], 0), [(5, 2)])
        yield Example(lambda x: np.repeat(x, 3, 1), [(2, 3)])


@implements(np.repeat)
def repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    a, dim = (ravel(a), 0) if axis is None else (a, normalize_axis(axis, a.ndim))
    if isinstance(repeats, Tensor):
        raise UnsupportedError("lazy counts would make a shape that isn't known when recording. Give NumPy counts.")
    counts, length = np.asarray(repeats), a.shape[dim]
    if counts.size and (counts.dtype.kind not in "iub" or counts.min() < 0):
        raise ArgumentError(f"the counts {repeats} can't repeat elements. Give integers, 0 or more.")
    if counts.shape not in ((), (1,), (length,)):
        raise ShapeError(f"the counts are {counts.shape}, but axis {dim} has length {length}. Give one, or one each.")
    if counts.size == 1:
        return _copies(a, dim, int(counts.item()), inner=True)
    # In floats, as a sum of huge counts would wrap around.
    within_limits(_with(a.shape, dim, int(counts.sum(dtype=float))))
    return apply(Repeat(dim, Literal(np.cumulative_sum(counts, dtype=np.intp, include_initial=True))), a)


def _copies(a: Tensor, dim: int, count: int, inner: bool) -> Tensor:
    """With `count` copies of each index of `dim` side by side, or else of the whole dim."""
    if count == 1:
        return a
    spaced = expand_dims(a, dim + inner)
    copies = broadcast_to(spaced, _with(spaced.shape, dim + inner, count))
    return reshape(copies, _with(a.shape, dim, a.shape[dim] * count))


@implements(np.tile)
def _tile(A: Tensor, reps: Any) -> Tensor:
    counts = as_integers(reps, "a count of tiles")
    if min(counts, default=0) < 0:
        raise ArgumentError(f"the counts {reps} can't tile a tensor. Give integers, 0 or more.")
    tiled = with_ndim(A, len(counts))
    for dim, count in enumerate(counts, tiled.ndim - len(counts)):
        few = 0 < count <= _FEW_TILES and tiled.shape[dim] > 1
        tiled = concatenate([tiled] * count, dim) if few else _copies(tiled, dim, count, inner=False)
    return tiled


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = tape_of([a, prepend, append]).tensor(a)
    dim, (order,) = normalize_axis(axis, a.ndim), as_integers([n], "the order n")
    if order < 0:
        raise ArgumentError(f"diff has no order {order}. Give n=0 or more.")
    if order:
        parts = _tensors(part for part in (prepend, a, append) if part is not None)
        a = concatenate([part if part.ndim else broadcast_to(part, _with(a.shape, dim, 1)) for part in parts], dim)
    for _ in range(min(order, max(a.shape[dim], 1))):
        later, earlier = slice_along(a, dim, 1, None), slice_along(a, dim, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a
