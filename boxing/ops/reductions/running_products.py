"""Products of floats along a split dim.

A shard's own product may overflow where NumPy's running product, which enters the shard small or zero, does not. So
each shard is summarised with its exponents held apart, and the summaries are applied in order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxing.ir import Array, DType, Shard, Spec
from boxing.layouts import Layout, Pieces
from boxing.ops.local import per_shard
from boxing.recording import Tensor

_FIELDS = 5
"""A summary is the product's mantissa and exponent, log2 of the highest and of the lowest running product, and
whether the highest comes first."""
_MOST_ROWS = 256
"""Summaries are applied one by one, so past this many rows it is quicker to move the factors."""


def ordered_summaries(
    x: Tensor, layout: Layout, axes: tuple[int, ...], dtype: DType
) -> tuple[Any, tuple[tuple[int, Pieces], ...]]:
    """Summaries of factors that are consecutive in NumPy's order, and the pieces of each of `axes` that they cover.

    A split of an inner axis interleaves the shards' factors, so there each row needs a summary of its own.
    """
    axes = tuple(sorted(axes))
    last_split = max((axis for axis in axes if layout.split_of(axis)), default=0)
    outer = [axis for axis in axes if axis < last_split and x.shape[axis] > 1]
    if math.prod(x.shape[axis] for axis in outer) > _MOST_ROWS:
        moved = tuple(each for split in layout.splits if split.dim in axes for each in split.axes)
        layout = layout.unsplit(moved).split_further(outer[0], moved, x.shape[outer[0]])
        x, outer = x.to(layout), []
    cuts = {axis: layout.pieces_along(axis, x.shape[axis]) for axis in axes}
    cuts |= {axis: tuple((row, row + 1) for row in range(x.shape[axis])) for axis in outer}
    summaries = gather_summaries(x, layout, tuple(axis for axis in axes if axis not in outer), dtype)
    return summaries.to(layout.whole_along(*axes)) if outer else summaries, tuple(cuts.items())


def gather_summaries(x: Tensor, layout: Layout, axes: tuple[int, ...], dtype: DType, reverse: bool = False) -> Any:
    """Every shard's summary, on each rank that shares its rows."""
    spec, own = Spec((*x.shape, _FIELDS), dtype), layout
    for axis in axes:
        spec, own = spec.with_length(axis, len(layout.pieces_along(axis, x.shape[axis]))), own.recut(axis)
    return per_shard(_shard_products, [x], spec, own, axes=axes, reverse=reverse).to(layout.whole_along(*axes))


def _shard_products(shard: Shard, x: Array, out: Array, axes: tuple[int, ...], reverse: bool) -> None:
    if not x.size:
        out[...] = 1, 0, 0, 0, 0
        return
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(out.size // _FIELDS, -1)
    with np.errstate(all="ignore"):
        summaries = _summarise(rows.astype(out.dtype, copy=False)[:, :: -1 if reverse else 1])
    out[...] = summaries.reshape(out.shape)


def combined_products(shard: Shard, summaries: Array, out: Array, cuts: tuple[tuple[int, Pieces], ...]) -> None:
    """`cuts` has each reduced axis with its pieces."""
    for axis, pieces in cuts:
        summaries = summaries.take(sorted(range(len(pieces)), key=pieces.__getitem__), axis)
    summaries = np.moveaxis(summaries, [axis for axis, _ in cuts], range(len(cuts)))
    in_order = summaries.reshape(math.prod(len(pieces) for _, pieces in cuts), out.size, _FIELDS)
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
        # The product is decided at a zero, an infinity or a NaN, or once it has spanned the dtype's whole range.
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
