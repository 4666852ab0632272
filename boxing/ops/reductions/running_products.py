"""Products of floats along a split dim.

A shard's own product may overflow where NumPy's running product, which enters the shard small or zero, does not. So
each shard is summarised with its exponents held apart, and the summaries are applied in order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from boxing.ir import Array, DType, Expander, Shard, Spec, Value
from boxing.layouts import Pieces
from boxing.ops.stages import Stage, recut

_FIELDS = 5
"""A summary is the product's mantissa and exponent, log2 of the highest and of the lowest running product, and
whether the highest comes first."""


def gather_summaries(
    steps: Expander, x: Value, axes: tuple[int, ...], dtype: DType, reverse: bool = False
) -> tuple[Value, list[Pieces]]:
    """Every shard's summary on each rank that shares its rows, and the pieces into which each of `axes` is cut."""
    own = gathered = x.layout
    pieces: list[Pieces] = []
    for axis in axes:
        if split := x.layout.split_of(axis):
            own, gathered = recut(own, split, None), gathered.unsplit(split.axes)
        pieces.append(x.layout.pieces(split, x.shape[axis]) if split else ((0, x.shape[axis]),))
    (summaries,) = steps.apply(ShardProducts(axes, tuple(map(len, pieces)), dtype, reverse), [x], [own])
    return steps.box(summaries, gathered), pieces


@dataclass(frozen=True)
class ShardProducts(Stage):
    axes: tuple[int, ...]
    shards: tuple[int, ...]
    dtype: DType = field(repr=False)
    reverse: bool = False

    def infer(self, x: Spec) -> Spec:
        lengths = dict(zip(self.axes, self.shards))
        return Spec((*(lengths.get(dim, length) for dim, length in enumerate(x.shape)), _FIELDS), self.dtype)

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        if not x.size:
            out[...] = 1, 0, 0, 0, 0
            return
        rows = np.moveaxis(x, self.axes, range(-len(self.axes), 0)).reshape(out.size // _FIELDS, -1)
        with np.errstate(all="ignore"):
            summaries = _summarise(rows.astype(self.dtype, copy=False)[:, :: -1 if self.reverse else 1])
        out[...] = summaries.reshape(out.shape)


@dataclass(frozen=True)
class CombinedProducts(Stage):
    axes: tuple[int, ...]
    pieces: tuple[Pieces, ...] = field(repr=False)
    result: Spec = field(repr=False)

    def infer(self, summaries: Spec) -> Spec:
        return self.result

    def kernel(self, shard: Shard, summaries: Array, out: Array) -> None:
        for axis, pieces in zip(self.axes, self.pieces):
            summaries = summaries.take(sorted(range(len(pieces)), key=pieces.__getitem__), axis)
        summaries = np.moveaxis(summaries, self.axes, range(len(self.axes)))
        in_order = summaries.reshape(math.prod(map(len, self.pieces)), out.size, _FIELDS)
        out[...] = product_of(in_order, np.ones(out.size, out.dtype)).reshape(out.shape)


def product_of(summaries: Iterable[Array], product: Array) -> Array:
    """`product` times each shard in turn. As in NumPy, one that overflows or underflows on the way stays so."""
    ceiling, floor = _exponent_range(product.dtype)
    with np.errstate(all="ignore"):
        for summary in summaries:
            exponent, peak, trough, peak_first = np.moveaxis(summary[..., 1:].real, -1, 0)
            size = np.log2(abs(product))
            overflows, underflows = size + peak >= ceiling, size + trough <= floor
            overflows &= ~underflows | (peak_first > 0)
            product = np.where(overflows | underflows, _scaled(product, np.where(overflows, 2**20, -(2**20))), product)
            own = np.frexp(abs(product))[1]
            product = _scaled(_scaled(product, -own) * summary[..., 0], own + exponent)
    return product


def _summarise(rows: Array) -> Array:
    ceiling, floor = _exponent_range(rows.dtype)
    running = np.multiply.accumulate(rows, 1)
    sizes = abs(running)
    if np.finfo(sizes.dtype).tiny <= sizes.min() and sizes.max() < np.inf:
        exponent = np.frexp(sizes[:, -1])[1]
        mantissa = _scaled(running[:, -1], -exponent)
        peak, trough = np.log2(sizes.max(1)), np.log2(sizes.min(1))
    else:
        logs = np.log2(abs(rows), dtype=np.result_type(sizes, float))
        ordinary = np.isfinite(logs)
        sizes = np.where(ordinary, logs, 0).cumsum(1)
        exponents = np.rint(sizes)
        # Powers of two keep the running product near 1, and change none of its digits.
        mantissa = _scaled(rows, -np.diff(exponents, axis=1, prepend=0)).prod(1)
        exponent = exponents[:, -1].clip(-(2**20), 2**20)
        # Sizes stop mattering at a zero, an infinity or a NaN, and once they have spanned the dtype's whole range.
        settled = ~np.logical_and.accumulate(ordinary, 1)
        settled[:, 1:] |= (np.maximum.accumulate(sizes, 1) - np.minimum.accumulate(sizes, 1))[:, :-1] > ceiling - floor
        sizes[settled] = 0
        peak, trough = sizes.max(1), sizes.min(1)
    return np.stack([mantissa, exponent, peak, trough, sizes.argmax(1) < sizes.argmin(1)], 1)


def _exponent_range(dtype: DType) -> tuple[int, int]:
    """The powers of two that round to infinity and to zero."""
    info = np.finfo(dtype)
    return info.maxexp, info.minexp - info.nmant - 1


def _scaled(x: Array, exponents: Array) -> Array:
    """`np.ldexp`, for complex numbers too."""
    powers, result = exponents.astype(np.intc), np.empty_like(x)
    result.real = np.ldexp(x.real, powers)
    if x.dtype.kind == "c":
        result.imag = np.ldexp(x.imag, powers)
    return result
