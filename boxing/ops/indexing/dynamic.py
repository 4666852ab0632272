"""Reading and writing a block whose start is known only at run time. The kernels use plain slices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import BoundsError
from boxing.ir import Array, Example, Label, Linear, Rule, Shard, Spec
from boxing.ir.rule import ANY_PENDING, SUMS
from boxing.ir.spec import is_inexact, neutral_zero
from boxing.layouts import PICK, Box
from boxing.ops.arguments import stored_as
from boxing.ops.creation import zeros_like
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.scatter import Update
from boxing.ops.indexing.subscripts import in_bounds
from boxing.ops.shape.slicing import Run, Runs, sliced, whole_runs
from boxing.recording import Tensor, apply, implements, tape_of

_Index = tuple[Any, ...]


class Extent(NamedTuple):
    """What a block takes of a dim along which it moves."""

    length: int = 1
    step: int = 1


@dataclass(frozen=True)
class DynamicSlice(Take):
    """The block that has an extent from a 0-d start along each of `at.dims`. A negative start counts from the end."""

    extents: tuple[Extent, ...]

    def infer(self, table: Spec, *starts: Spec) -> Spec:
        lengths = {dim: extent.length for dim, extent in zip(self.at.dims, self.extents)}
        return Spec(tuple(lengths.get(dim, length) for dim, length in enumerate(table.shape)), table.dtype)

    def rule(self, table: Spec, *starts: Spec) -> Rule:
        moving = {dim: f"block {dim}" if extent.length > 1 else None for dim, extent in zip(self.at.dims, self.extents)}
        return Rule(
            [range(table.ndim), *[()] * len(starts)],
            [[moving.get(dim, dim) for dim in range(table.ndim)]],
            reduced=dict.fromkeys(self.at.dims, PICK if is_inexact(table.dtype) else "sum"),
            linear=[Linear((0,), ANY_PENDING)],
        )

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        (table, *starts), (out,) = args, outs
        locate, absent = (
            _locator(self.at, self.extents, starts, shard.args[0], shard.results[0]),
            neutral_zero(out.dtype),
        )

        def run() -> None:
            held, part, is_all = locate()
            if is_all:
                out[...] = table[held]
            else:
                out[...] = absent
                out[part] = table[held]

        return run

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        self.bind(shard, arrays, [out])()

    def gradient(self, grad: Tensor, result: Tensor, table: Tensor, *starts: Tensor) -> Sequence[Tensor | None]:
        update = DynamicUpdate(whole_runs(table.shape), self.at, True, self.extents)
        return [apply(update, zeros_like(table), grad, *starts), *[None] * len(starts)]

    def describe(self) -> str:
        return f"{self.name}[{_shown(self.at, self.extents)}]"

    @classmethod
    def examples(cls) -> Iterable[Example]:
        dtypes = [("float64", "int64"), ("int8", "int8"), ("bool", "int8")]
        yield Example(lambda x, i: x[i % 10 - 5], [(5, 3), ()], dtypes)
        yield Example(lambda x, i: x[i % 5, 1:, i % 2], [(5, 3, 2), ()], dtypes[:1])
        yield Example(
            lambda x, i: read_block(x, {0: (i % 3 + 4, 3, -2), 1: (i % 2, 3, 1)}),
            [(7, 4), ()],
            dtypes[:1],
            lambda x, i: x[i % 3 + 4 :: -2, i % 2 :][:3, :3],
        )


@dataclass(frozen=True)
class DynamicUpdate(Update):
    """An `Update` of the block that `DynamicSlice` would read from the target's `runs`."""

    extents: tuple[Extent, ...]
    combiner: Ufunc | None = None
    """If given, its result is set in the block. It takes the old elements, and then any updates that it needs."""

    def rule(self, target: Spec, updates: Spec, *starts: Spec) -> Rule:
        block: list[Label] = [
            None if dim in self.at.dims else run.label(dim, target.shape[dim]) for dim, run in enumerate(self.runs)
        ]
        linear = [] if self.combiner else [Linear((0, 1), SUMS if self.adds else ANY_PENDING)]
        return Rule([range(target.ndim), block, *[()] * len(starts)], [range(target.ndim)], linear=linear)

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        (target, updates, *starts), (out,), box, given = args, outs, shard.results[0], shard.args[1]
        fixed = [
            slice(None) if dim in self.at.dims else run.local(given[dim], box[dim][0])
            for dim, run in enumerate(self.runs)
        ]
        view, locate = out[tuple(fixed)], _locator(self.at, self.extents, starts, box, given)
        in_place = (target.ctypes.data, target.strides) == (out.ctypes.data, out.strides)
        adds, combiner = self.adds, self.combiner
        is_unary = combiner is not None and combiner.scalars.count(None) == 1

        def run() -> None:
            held, part, _ = locate()
            if not in_place:
                out[...] = target
            if combiner:
                old = view[held]
                combiner.kernel(shard, *((old,) if is_unary else (old, updates[part])), out=old)
            elif adds:
                view[held] += updates[part]
            else:
                view[held] = updates[part]

        return run

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        self.bind(shard, arrays, [out])()

    def gradient(
        self, grad: Tensor, result: Tensor, target: Tensor, updates: Tensor, *starts: Tensor
    ) -> Sequence[Tensor | None]:
        block = apply(DynamicSlice(self.at, self.extents), sliced(grad, self.runs), *starts)
        return [grad if self.adds else apply(self, grad, zeros_like(block), *starts), block, *[None] * len(starts)]

    def describe(self) -> str:
        how = f", by {self.combiner.describe()}" if self.combiner else ""
        return f"{self.name}[{', '.join(map(str, self.runs))}, {_shown(self.at, self.extents)}{how}]"

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def whole(x: Array, block: Array, i: Array) -> Array:
            changed = x.copy()
            changed[i % 3 + 4 :: -2, i % 2 :][:3, :3] = block
            return changed

        def lazy(x: Tensor, block: Tensor, i: Tensor) -> Tensor:
            return write_block(x, whole_runs(x.shape), {0: (i % 3 + 4, 3, -2), 1: (i % 2, 3, 1)}, block)

        yield Example(lazy, [(7, 4), (3, 3), ()], [("float64", "float64", "int64"), "int8"], whole)


def _shown(at: Addressing, extents: Sequence[Extent]) -> str:
    return ", ".join(f"{length} by {step} along dim {dim}" for dim, (length, step) in zip(at.dims, extents))


def _locator(
    at: Addressing, extents: Sequence[Extent], starts: Sequence[Array], table: Box, block: Box
) -> Callable[[], tuple[_Index, _Index, bool]]:
    """The call that finds what a shard of the table shares with one of the block, at the starts' present values.

    It gives an index into each, and whether that is all of the block's shard.
    """
    held, part = [slice(None)] * len(table), [slice(None)] * len(table)
    dims = [
        (dim, start.item, length, extent, (extent.length - 1) * extent.step, *table[dim], *block[dim])
        for dim, start, length, extent in zip(at.dims, starts, at.lengths, extents)
    ]

    def locate() -> tuple[_Index, _Index, bool]:
        is_all = True
        for dim, read, length, (count, step), reach, low, high, first, stop in dims:
            start = given = read()
            if start < 0:
                start += length
            if not (0 <= start < length and 0 <= start + reach < length):
                _check_bounds(given, count, length, dim, at.source)
            # The block's indices j with low <= start + j * step < high.
            if step > 0:
                begin, end = -((start - low) // step), -((start - high) // step)
            else:
                begin, end = (start - high) // -step + 1, (start - low) // -step + 1
            if begin > first or end < stop:
                is_all = False
            begin, end = begin if begin > first else first, end if end < stop else stop
            if begin < end:
                past = start + end * step - low
                held[dim] = slice(start + begin * step - low, past if past >= 0 else None, step)
                part[dim] = slice(begin - first, end - first)
            else:
                held[dim] = part[dim] = slice(0)
        return tuple(held), tuple(part), is_all

    return locate


def _check_bounds(start: int, count: int, length: int, dim: int, source: str) -> None:
    if count == 1:
        in_bounds(np.array(start), length, dim, source)
    elif count:
        raise BoundsError(
            f"index {start} starts a block of {count} that goes out of bounds for axis {dim} of length {length}. "
            "Start where it fits.",
            source,
        )


Moving = Mapping[int, tuple[Tensor, int, int]]
"""For each dim along which a block moves: its 0-d start, its length and its step."""


def _addressed(shape: Sequence[int], moving: Moving) -> tuple[Addressing, tuple[Extent, ...], list[Tensor]]:
    dims = tuple(sorted(moving))
    at = Addressing(dims, tuple(shape[dim] for dim in dims), (None,) * len(dims), ())
    return at, tuple(Extent(*moving[dim][1:]) for dim in dims), [moving[dim][0] for dim in dims]


def read_block(table: Tensor, moving: Moving) -> Tensor:
    """The block, with all of the other dims."""
    at, extents, starts = _addressed(table.shape, moving)
    return apply(DynamicSlice(at, extents), table, *starts)


def write_block(target: Tensor, runs: Runs, moving: Moving, block: Tensor, adds: bool = False) -> Tensor:
    """The target with the block set or added. `runs` place it along the other dims, and are whole along these."""
    at, extents, starts = _addressed(target.shape, moving)
    return apply(DynamicUpdate(runs, at, adds, extents), target, block, *starts)


@implements("read_block")
def _read_view(table: Any, moving: Moving) -> Tensor:
    return read_block(tape_of([table, *(start for start, *_ in moving.values())]).tensor(table), moving)


@implements("write_block")
def _write_view(target: Any, fixed: Sequence[slice], moving: Moving, block: Any) -> Tensor:
    tape = tape_of([target, *(start for start, *_ in moving.values())])
    runs = tuple(map(Run.of, fixed, target.shape))
    return write_block(tape.tensor(target), runs, moving, stored_as(tape, block, target.dtype))
