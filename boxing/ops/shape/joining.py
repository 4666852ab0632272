"""Concatenation, and what is made of it: stacks, rolls and repeats. Only elements that change owner move."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from boxing.ir import Array, Example, Label, Literal, Op, Rule, Shard, Spec
from boxing.ir.moves import Move, whole_block
from boxing.ir.rule import Ragged
from boxing.ir.spec import as_dtype, within_limits
from boxing.ops.arguments import as_integers, common_shape, normalize_axis, stored_as
from boxing.ops.indexing.addressing import Addressing, index_tensors
from boxing.ops.indexing.gather import scatter_sum
from boxing.ops.shape.reshaping import expand_dims, ravel, reshape, with_ndim
from boxing.ops.shape.slicing import Run, slice_along
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, apply, implements, tape_of

FEW_TILES = 8
"""Up to this many copies are sent each to its place. For more, it is cheaper to gather the original."""


@dataclass(frozen=True)
class Concatenate(Op):
    dim: int

    def infer(self, *args: Spec) -> Spec:
        return Spec(replaced(args[0].shape, self.dim, sum(arg.shape[self.dim] for arg in args)), args[0].dtype)

    def rule(self, *args: Spec) -> Rule:
        dims, ends = range(args[0].ndim), self._ends(args)
        windows = [Run(start, stop - start).label(self.dim, ends[-1]) for start, stop in pairwise(ends)]
        return Rule.rearranging([replaced(dims, self.dim, window) for window in windows], dims)

    def moves(self, *args: Spec) -> Sequence[Move]:
        return [
            Move.writing(at, replaced(whole_block(arg.shape), self.dim, np.arange(*span)))
            for at, (arg, span) in enumerate(zip(args, pairwise(self._ends(args))))
        ]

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


def replaced(entries: Sequence[Any], dim: int, entry: Any) -> tuple[Any, ...]:
    """The entries, with `entry` at `dim`."""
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
        if part.ndim != first.ndim or replaced(part.shape, dim, 0) != replaced(first.shape, dim, 0):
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


@implements(np.block)
def _block(arrays: Any) -> Tensor:
    def leaves(nested: Any, depth: int) -> Iterator[tuple[Any, int]]:
        if isinstance(nested, tuple) or (isinstance(nested, list) and not nested):
            raise ArgumentError("np.block got a tuple or an empty list. Arrange the blocks in lists, none empty.")
        if isinstance(nested, list):
            for item in nested:
                yield from leaves(item, depth + 1)
        else:
            yield nested, depth

    blocks, depths = zip(*leaves(arrays, 0))
    if len(set(depths)) > 1:
        raise ShapeError("the blocks of np.block lie at different depths of its lists. Nest them all alike.")
    tape, ndim = tape_of(blocks), max(depths[0], *map(np.ndim, blocks))

    def joined(nested: Any, depth: int) -> Tensor:
        if not depth:
            return with_ndim(tape.tensor(nested), ndim)
        return concatenate([joined(item, depth - 1) for item in nested], -depth)

    return joined(arrays, depths[0])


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


@dataclass(frozen=True)
class Repeat(Op):
    """Index i of `dim` fills the result from `offsets[i]` up to `offsets[i + 1]`."""

    dim: int
    offsets: Literal

    def infer(self, arg: Spec) -> Spec:
        return Spec(replaced(arg.shape, self.dim, int(self.offsets.array[-1])), arg.dtype)

    def rule(self, arg: Spec) -> Rule:
        result: Sequence[Label] = replaced(range(arg.ndim), self.dim, Ragged(self.dim, self.offsets))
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
        return repeated(a, dim, int(counts.item()), inner=True)
    # In floats, as a sum of huge counts would wrap around.
    within_limits(replaced(a.shape, dim, int(counts.sum(dtype=float))))
    return apply(Repeat(dim, Literal(np.cumulative_sum(counts, dtype=np.intp, include_initial=True))), a)


def repeated(a: Tensor, dim: int, count: int, inner: bool) -> Tensor:
    """With `count` copies of each index of `dim` side by side, or else of the whole dim."""
    if count == 1:
        return a
    spaced = expand_dims(a, dim + inner)
    copies = broadcast_to(spaced, replaced(spaced.shape, dim + inner, count))
    return reshape(copies, replaced(a.shape, dim, a.shape[dim] * count))


@implements(np.tile)
def _tile(A: Tensor, reps: Any) -> Tensor:
    counts = as_integers(reps, "a count of tiles")
    if min(counts, default=0) < 0:
        raise ArgumentError(f"the counts {reps} can't tile a tensor. Give integers, 0 or more.")
    tiled = with_ndim(A, len(counts))
    for dim, count in enumerate(counts, tiled.ndim - len(counts)):
        few = 0 < count <= FEW_TILES and tiled.shape[dim] > 1
        tiled = concatenate([tiled] * count, dim) if few else repeated(tiled, dim, count, inner=False)
    return tiled


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = tape_of([a, prepend, append]).tensor(a)
    dim, (order,) = normalize_axis(axis, a.ndim), as_integers([n], "the order n")
    if order < 0:
        raise ArgumentError(f"diff has no order {order}. Give n=0 or more.")
    if order:
        parts = _tensors(part for part in (prepend, a, append) if part is not None)
        a = concatenate([part if part.ndim else broadcast_to(part, replaced(a.shape, dim, 1)) for part in parts], dim)
    for _ in range(min(order, max(a.shape[dim], 1))):
        later, earlier = slice_along(a, dim, 1, None), slice_along(a, dim, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a
