"""Slices, which are views with shifted cuts, and their opposite: laying a tensor into a larger one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, LimitError, ShapeError
from boxing.ir import Aliasing, Array, Example, Label, Linear, Literal, Op, Rule, Shape, Shard, Spec, Window
from boxing.ir.moves import Indices, Move
from boxing.ir.rule import ANY_PENDING
from boxing.layouts import Box
from boxing.layouts.boxes import Span
from boxing.layouts.strided import Strided
from boxing.ops.arguments import as_integer, as_integers, normalize_axes, normalize_axis
from boxing.ops.shape.reshaping import squeeze
from boxing.recording import Tensor, apply, implements

_MAX_SECTIONS = 2**20


class Run(NamedTuple):
    """`length` evenly spaced indices of a dim."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(part: slice, dim_length: int) -> Run:
        kept = range(dim_length)[part]
        return Run(kept.start if kept else 0, len(kept), kept.step if len(kept) > 1 else 1)

    @staticmethod
    def at(start: int, length: int, step: int = 1) -> Run:
        """In the one spelling that `of` gives."""
        return Run(start if length else 0, length, step if length > 1 else 1)

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step

    def indices(self) -> Indices:
        return self.start + self.step * np.arange(self.length)

    def then(self, inner: Run) -> Run:
        """The indices that slicing by this run, and then by `inner`, keeps."""
        return Run.at(self.start + inner.start * self.step, inner.length, self.step * inner.step)

    def overlap(self, other: Run) -> tuple[Run, Run]:
        """Where the indices that both have lie in this run, ascending, and where those same ones lie in `other`."""
        low, high = sorted((other.start, other.last))
        ((first, stop),) = self.window(0, 0).from_factor(((low, high + 1),), self.length)
        common = math.gcd(self.step, other.step)
        period = abs(other.step) // common
        gap, off_grid = divmod(other.start - self.start, common)
        first += (gap * pow(self.step // common, -1, period) - first) % period
        count = 0 if off_grid or not other.length else len(range(first, stop, period))
        there = (self.start + first * self.step - other.start) // other.step
        return Run.at(first, count, period), Run.at(there, count, period * self.step // other.step)

    def label(self, factor: int, dim_length: int) -> Label:
        """For a dim that holds this run of `factor`."""
        return factor if self == (0, dim_length, 1) else self.window(factor, dim_length)

    def window(self, factor: int, dim_length: int) -> Window:
        return Window(factor, dim_length, self.start, self.step)

    def local(self, part: Span, base: int = 0) -> slice:
        """Where a part of the run lies in an array that starts at index `base` of the dim."""
        if part[0] == part[1]:
            return slice(0, 0)
        start, stop = (self.start + at * self.step - base for at in part)
        return slice(start, stop if stop >= 0 else None, self.step)

    def __str__(self) -> str:
        part = self.local((0, self.length))
        return f"{part.start}:{'' if part.stop is None else part.stop}" + ("" if self.step == 1 else f":{self.step}")


Runs = tuple[Run, ...]


@lru_cache(maxsize=4096)
def whole_runs(shape: Shape) -> Runs:
    return tuple(Run(0, length) for length in shape)


@lru_cache(maxsize=4096)
def overlap(runs: Runs, others: Runs) -> tuple[Runs, Runs] | None:
    """`Run.overlap` along every dim, or None if the two have no element in common."""
    pairs = [run.overlap(other) for run, other in zip(runs, others)]
    if not all(here.length for here, _ in pairs):
        return None
    return tuple(here for here, _ in pairs), tuple(there for _, there in pairs)


def _labels(runs: Runs, shape: Shape) -> list[Label]:
    return [run.label(dim, shape[dim]) for dim, run in enumerate(runs)]


def _local(runs: Runs, part: Box, holder: Box) -> tuple[slice, ...]:
    return tuple(run.local(span, base) for run, span, (base, _) in zip(runs, part, holder))


@dataclass(frozen=True)
class Slice(Op):
    runs: Runs

    def slice_read(self) -> Runs:
        return self.runs

    def moves(self, arg: Spec) -> Sequence[Move]:
        return [Move.reading(0, map(Run.indices, self.runs))]

    def infer(self, arg: Spec) -> Spec:
        return Spec(tuple(run.length for run in self.runs), arg.dtype)

    def rule(self, arg: Spec) -> Rule:
        return Rule.rearranging([range(arg.ndim)], _labels(self.runs, arg.shape))

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        out[...] = arg[_local(self.runs, shard.results[0], shard.args[0])]

    def aliasing(self, arg: Spec) -> Aliasing:
        return Aliasing(keeps_contiguous=self.runs[0].step == 1 and self.runs[1:] == whole_runs(arg.shape[1:]))

    def view(self, shard: Shard, arg: Strided) -> Strided:
        return arg.slice(_local(self.runs, shard.results[0], shard.args[0]))

    def gradient(self, grad: Tensor, result: Tensor, arg: Tensor) -> Sequence[Tensor]:
        return [apply(Pad(self.runs, arg.shape, Literal(0, grad.dtype)), grad)]

    def describe(self) -> str:
        return f"slice[{', '.join(map(str, self.runs))}]"

    @classmethod
    def examples(cls) -> Iterable[Example]:
        for index in np.s_[1:, :-1], np.s_[::2, ::-1], np.s_[5:0:-3], np.s_[2:2], np.s_[-2], np.s_[None, 1:3, 0]:
            yield Example(lambda x, index=index: x[index], [(7, 3)])


@dataclass(frozen=True)
class Pad(Op):
    """A tensor of `shape` that has the argument at `runs`, and `fill` elsewhere."""

    runs: Runs
    shape: Shape
    fill: Literal

    def infer(self, arg: Spec) -> Spec:
        return Spec(self.shape, arg.dtype)

    def moves(self, arg: Spec) -> Sequence[Move]:
        return [Move.broadcasting(self.fill, (), self.shape), Move.writing(0, [run.indices() for run in self.runs])]

    def rule(self, arg: Spec) -> Rule:
        # Every rank writes the fill, so a reduction may pass only if reducing copies of it gives it back.
        fill = self.fill.array
        kept = ANY_PENDING if fill == 0 else ("max", "min", "prod") if fill == 1 else ("max", "min")
        return Rule([_labels(self.runs, self.shape)], [range(arg.ndim)], linear=[Linear((0,), kept)])

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        inside = _local(self.runs, shard.args[0], shard.results[0])
        if arg.size and all(run.step == 1 for run in self.runs):
            for dim, part in enumerate(inside):
                out[(*inside[:dim], slice(part.start))] = self.fill.array
                out[(*inside[:dim], slice(part.stop, None))] = self.fill.array
        else:
            out[...] = self.fill.array
        out[inside] = arg

    def gradient(self, grad: Tensor, result: Tensor, arg: Tensor) -> Sequence[Tensor]:
        return [sliced(grad, self.runs)]

    def describe(self) -> str:
        return f"pad[{', '.join(map(str, self.runs))} of {self.shape}, fill={self.fill}]"

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: np.pad(x, ((1, 2), (0, 1))), [(5, 3)])
        yield Example(lambda x: np.pad(x, (7, 0), constant_values=3), [(3,)])
        yield Example(lambda x: np.pad(x, 1, constant_values=1), [(0, 2)])


def sliced(a: Tensor, runs: Iterable[Run]) -> Tensor:
    runs = tuple(runs)
    return a if runs == whole_runs(a.shape) else apply(Slice(runs), a)


def slice_along(a: Tensor, dim: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    runs = list(whole_runs(a.shape))
    runs[dim] = Run.of(slice(start, stop, step), a.shape[dim])
    return sliced(a, runs)


@implements(np.flip)
def flip(m: Tensor, axis: Any = None) -> Tensor:
    dims = normalize_axes(axis, m.ndim)
    return sliced(m, [Run.of(slice(None, None, -1 if dim in dims else 1), n) for dim, n in enumerate(m.shape)])


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.array_split)
def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    dim = normalize_axis(axis, ary.ndim)
    cuts = list(as_integers(indices_or_sections, "a place to split at"))
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1:
            raise ArgumentError(f"a tensor can't be split into {cuts[0]} sections. Ask for 1 or more.")
        if cuts[0] > _MAX_SECTIONS:
            raise LimitError(
                f"{cuts[0]:,} sections are past the limit of {_MAX_SECTIONS:,}, as each is a step of the plan. "
                "Use reshape to give the sections a dim of their own."
            )
        size, longer = divmod(ary.shape[dim], cuts[0])
        cuts = [part * size + min(part, longer) for part in range(1, cuts[0])]
    return [slice_along(ary, dim, start, stop) for start, stop in zip([0, *cuts], [*cuts, None])]


@implements(np.split)
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and parts[0].shape != parts[-1].shape:
        raise ShapeError(
            f"a dim of length {ary.shape[axis]} doesn't split into {len(parts)} equal sections. Use np.array_split."
        )
    return parts


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1)))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@implements(np.unstack)
def _unstack(x: Tensor, *, axis: int = 0) -> tuple[Tensor, ...]:
    dim = normalize_axis(as_integer(axis, "the axis"), x.ndim)
    return tuple(squeeze(slice_along(x, dim, at, at + 1), dim) for at in range(x.shape[dim]))
