"""A short cut for sorting one long vector on a few ranks: partition it, and sort only around each cut.

A sample gives two values that very likely bracket each cut, and exact counts tell whether they do. If not, the shard is
sorted whole. Either way the cuts are exact.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.ir import Array, Shard, Spec
from boxing.layouts import Layout
from boxing.ops.local import Local, per_shard
from boxing.ops.sorting.bisection import INT64, by_shards
from boxing.ops.sorting.keys import BLOCK, keeping_ties, stable_sort, ties_differ
from boxing.recording import Tensor

MOST_SHARDS = 8
"""Each cut costs a few passes over the shard, so with more of them sorting it is faster."""
LEAST_LENGTH = 1 << 19
SAMPLES = 1 << 12
MARGIN = 2 * math.isqrt(SAMPLES)
"""Four standard deviations of the median's place in the sample."""


def suits(x: Spec, shards: int, however_short: bool) -> bool:
    is_plain = x.dtype.kind in "iuf" and x.dtype.itemsize in (4, 8)
    return is_plain and x.ndim == 1 and (however_short or x.size >= LEAST_LENGTH) and shards <= MOST_SHARDS


def partitioned(x: Tensor, layout: Layout, cuts: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The shards, each in order but within the stretches between some ranges; those, as a bisection takes them; and
    all shards' tallies."""
    pieces, whole, split = layout.pieces_along(0, len(x)), Layout(layout.mesh), by_shards(layout, 0)
    sampled = layout.recut(0, tuple((a * SAMPLES // len(x), b * SAMPLES // len(x)) for a, b in pieces))
    sample = per_shard(_sample, [x], Spec((SAMPLES,), x.dtype), sampled).to(whole)
    spec = Spec((len(pieces), len(cuts), 3), INT64)
    tallies = Spec((len(pieces), len(cuts), 4), INT64)
    counts = per_shard(_bracket, [x, sample], tallies, split, middles=tuple(cut * SAMPLES // len(x) for cut in cuts))
    shared = counts.to(whole)
    found: Any = _Partition.record([x, shared, counts], [x.value.spec, spec], [layout, split], tuple(cuts))
    return found[0], found[1], shared


def ties_in(tallies: Array) -> Array:
    """As `ties_differ`, for the shards that these tallies are of."""
    return np.asarray(tallies[:, 0, 2:].any(0))


def _sample(shard: Shard, x: Array, out: Array) -> None:
    out[...] = x[np.random.default_rng(shard.args[0][0]).integers(len(x), size=len(out))]


def _bracket(shard: Shard, x: Array, sample: Array, out: Array, middles: tuple[int, ...]) -> None:
    """For each cut, the elements below its bracket, those not above it, and the blocks with -0.0 and NaN."""
    ordered = np.sort(sample)
    brackets = [(ordered[max(at - MARGIN, 0)], ordered[min(at + MARGIN, SAMPLES - 1)]) for at in middles]
    out.fill(0)
    for start in range(0, len(x), BLOCK):
        block = x[start : start + BLOCK]
        differ = ties_differ(block)
        out += [(np.count_nonzero(block < low), np.count_nonzero(block <= high), *differ) for low, high in brackets]


@dataclass(frozen=True)
class _Partition(Local):
    cuts: tuple[int, ...]

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)

    def in_place_result(self, position: int, results: int) -> int | None:
        return 0

    def kernel(self, shard: Shard, x: Array, counts: Array, own: Array, out: tuple[Array, Array]) -> None:
        values, ranges = out
        below, not_above = counts.sum(0).T[:2]
        if not ((below <= self.cuts) & (not_above > self.cuts)).all():
            stable_sort(x, values)
            ranges[...] = 0, len(x), 0
            return
        values[...], ranges[..., :2], ranges[..., 2] = x, own[..., :2], 0
        windows = own[0, :, :2].tolist()
        with keeping_ties(values, *ties_in(own)):
            _partition(values, sorted({bound for window in windows for bound in window}), 0, len(x))
            for start, stop in windows:
                values[start:stop].sort()


def _partition(values: Array, bounds: list[int], start: int, stop: int) -> None:
    """About one bound at a time, as NumPy has vector code only for that."""
    if inner := [bound for bound in bounds if start < bound < stop]:
        middle = inner[len(inner) // 2]
        values[start:stop].partition(middle - start)
        _partition(values, inner, start, middle)
        _partition(values, inner, middle, stop)
