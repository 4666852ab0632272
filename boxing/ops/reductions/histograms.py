"""Histograms. Each rank counts its own shard, and edges that depend on the data need only its least and greatest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, user_line
from boxing.ir import Array, DType, Example, Op, Rule, Shard, Spec
from boxing.ops.arguments import as_integer
from boxing.ops.elementwise.checks import required
from boxing.ops.elementwise.operands import is_weak
from boxing.ops.reductions.counting import Bincount
from boxing.recording import Tape, Tensor, apply, implements, tape_of


def _numpy_edges(dtype: DType, bins: Any, ends: Any, joint: bool, source: str | None = None) -> Array:
    """The edges of a histogram, or with `joint` of one dim of a histogramdd, which NumPy works out differently."""
    try:
        if joint:
            return np.histogramdd(np.empty((0, 1), dtype), [bins], [ends])[1][0]
        return np.histogram_bin_edges(np.empty(0, dtype), bins, ends)
    except (TypeError, ValueError) as refusal:
        message = f"histogram can't make its bins: {refusal}. Change bins= or range=."
        raise (ArgumentError(message, source) if source else ArgumentError(message)) from None


@dataclass(frozen=True)
class BinEdges(Op):
    """The edges of `count` equal bins for data of `dtype`."""

    count: int
    dtype: DType
    ends: tuple[float | None, ...]
    """Each end of the range if it is a Python number, or None if it is an argument."""
    joint: bool
    source: str = field(default_factory=user_line, compare=False, repr=False)

    def infer(self, *args: Spec) -> Spec:
        given = iter(args)
        probe = [next(given).dtype.type(at) if end is None else type(end)(at) for at, end in enumerate(self.ends)]
        return Spec((self.count + 1,), _numpy_edges(self.dtype, 1, probe, self.joint).dtype)

    def rule(self, *args: Spec) -> Rule:
        return Rule([[] for _ in args], [[None]])

    def kernel(self, shard: Shard, *args: Array, out: Array) -> None:
        given = iter(args)
        ends = [next(given)[()] if end is None else end for end in self.ends]
        out[...] = _numpy_edges(self.dtype, self.count, ends, self.joint, self.source)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: np.histogram(np.nan_to_num(x).clip(-9, 9), 4), [(5, 3)], ["float32", "int8"])
        yield Example(lambda x: np.histogram2d(x[:, 0], x[:, 1], (2, 3)), [(5, 2)], ["int16"])


def _edges(x: Tensor, bins: Any, ends: Any, joint: bool) -> Any:
    """A NumPy array where they are known when recording, or else a tensor."""
    if isinstance(bins, str):
        raise UnsupportedError(f"with bins={bins!r}, the number of bins depends on the data. Give it as an integer.")
    if isinstance(bins, Tensor) and bins.ndim == 1:
        rising = (bins[:-1] <= bins[1:]).all()
        return required(bins, rising, "the edges of a histogram's bins must not fall. Sort them.")
    if np.ndim(bins):
        return _numpy_edges(x.dtype, bins, None, joint)
    count = as_integer(bins, "the number of bins")
    if ends is None and x.size:
        ends = x.min(), x.max()
    lazy = isinstance(ends, Tensor | list | tuple) and len(ends) == 2 and any(isinstance(end, Tensor) for end in ends)
    if count < 1 or not lazy:
        return _numpy_edges(x.dtype, count, ends, joint)
    op = BinEdges(count, x.dtype, tuple(end if is_weak(end) else None for end in ends), joint)
    return apply(op, *(x.tape.tensor(end).reshape(()) for end in ends if not is_weak(end)))


def _samples(tape: Tape, a: Any) -> Tensor:
    x = tape.tensor(a)
    if x.dtype.kind == "c":
        raise DTypeError("a histogram counts real values. Give abs(x) or x.real.")
    return x.astype(np.uint8) if x.dtype == bool else x


def _counts(columns: Sequence[Any], edges: Sequence[Any], weights: Tensor | None) -> Tensor:
    shape = columns[0].shape
    if weights is not None and (weights.shape != shape or not np.can_cast(weights.dtype, float)):
        raise ShapeError(f"the weights are {weights!r}. Give real numbers in the shape {shape}.")
    # Values outside the edges go to one more bin at each end.
    lengths = [len(each) + 1 for each in edges]
    flat: Any = None
    for x, each, length in zip(columns, edges, lengths):
        places = np.where(x == each[-1], len(each) - 1, np.searchsorted(each, x, "right"))
        flat = places if flat is None else flat * length + places
    counts = apply(Bincount(math.prod(lengths)), flat, *([] if weights is None else [weights]))
    return counts.reshape(lengths)[(slice(1, -1),) * len(edges)]


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _edges(_samples(tape_of([a, bins, weights]), a), bins, range, joint=False)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, Any]:
    tape = tape_of([a, bins, weights])
    x, weights = _samples(tape, a), None if weights is None else tape.tensor(weights)
    edges = _edges(x, bins, range, joint=False)
    counts = _counts([x], [edges], weights).astype(np.intp if weights is None else weights.dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, list[Any]]:
    if isinstance(sample, Tensor | np.ndarray):
        sample = list(sample.T) if sample.ndim == 2 else [sample]
    each_bins = list(bins) if _is_sequence(bins) else [bins] * len(sample)
    each_range = [None] * len(sample) if range is None else range
    tape = tape_of([*sample, *each_bins, weights])
    columns = [_samples(tape, column) for column in sample]
    if any(x.shape != (columns[0].size,) for x in columns) or not len(columns) == len(each_bins) == len(each_range):
        raise ShapeError(
            f"the histogram got coordinates of shapes {[x.shape for x in columns]}, {len(each_bins)} bins and "
            f"{len(each_range)} ranges. Give vectors of one length, and bins and a range for each."
        )
    columns = [x.astype(np.result_type(*(x.dtype for x in columns))) for x in columns]
    edges = [_edges(*each, joint=True) for each in zip(columns, each_bins, each_range)]
    result = counts = _counts(columns, edges, None if weights is None else tape.tensor(weights)).astype(float)
    if density:
        for dim, each in enumerate(edges):
            result = result / np.diff(each).reshape((-1,) + (1,) * (len(edges) - 1 - dim))
        result = result / counts.sum()
    return result, edges


def _is_sequence(bins: Any) -> bool:
    return isinstance(bins, list | tuple) or np.ndim(bins) > 0


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, Any, Any]:
    shared_edges = _is_sequence(bins) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if shared_edges else bins, range, density, weights)
    return counts, edges[0], edges[1]


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges: Any = bins if isinstance(bins, Tensor) else np.asarray(bins)
    side: Literal["left", "right"] = "left" if right else "right"
    refusal = "the bins of digitize neither rise nor fall throughout. Give a sorted vector."
    if edges.ndim != 1:
        raise ArgumentError(refusal)
    rising, falling = (edges[1:] >= edges[:-1]).all(), (edges[1:] <= edges[:-1]).all()
    edges = required(edges, rising | falling, refusal)
    if isinstance(rising, Tensor):
        places = np.searchsorted(np.where(rising, edges, edges[::-1]), x, side)
        return np.where(rising, places, len(edges) - places)
    return np.searchsorted(edges, x, side) if rising else len(edges) - np.searchsorted(edges[::-1], x, side)
