"""Random numbers as functions of a key and a counter, which is an element's index in its whole tensor."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from boxing.ir import Array, DType, Shape
from boxing.ir.spec import accumulator
from boxing.layouts import Box, box_shape
from boxing.layouts.strided import Strided

BLOCK = 1 << 14
"""Elements drawn at a time, so that the temporaries stay in cache."""
SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
SEGMENT_SHIFT, SEGMENTS = 46, 1 << 12
"""The low 6 bits of a float64's exponent and the top 6 of its fraction pick a piece of the normal quantile function."""

# NumPy converts a Python integer anew in each call, which doubles the time of a small draw.
_GOLDEN, _FIRST, _SECOND, _30, _27, _31 = (
    np.array(word, np.uint64) for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 30, 27, 31)
)


def keys_of(seed: str) -> Array:
    """Four words that depend on all of the text."""
    return np.frombuffer(hashlib.blake2b(seed.encode(), digest_size=32).digest(), "<u8")


def flat_indices(box: Box, shape: Shape) -> Iterator[Array]:
    """The row-major indices in the whole tensor of a box's elements, in order, a block at a time."""
    lengths = box_shape(box)
    if lengths == shape and (size := math.prod(shape)) <= BLOCK:
        yield np.arange(size, dtype=np.uint64)
        return
    whole = Strided.dense(shape)
    first = sum(start * stride for (start, _), stride in zip(box, whole.strides))
    last_cut = max((dim for dim, length in enumerate(shape) if lengths[dim] != length), default=0)
    rows, width = math.prod(lengths[:last_cut]), math.prod(lengths[last_cut:])
    height = max(BLOCK // max(width, 1), 1)
    for top in range(0, rows, height):
        row = np.arange(top, min(top + height, rows), dtype=np.uint64)
        starts = np.full(len(row), first, np.uint64)
        for dim in reversed(range(last_cut)):
            row, coordinate = np.divmod(row, lengths[dim])
            starts += coordinate * whole.strides[dim]
        for left in range(0, width, BLOCK):
            yield (starts[:, None] + np.arange(left, min(left + BLOCK, width), dtype=np.uint64)).reshape(-1)


def hashed(indices: Any, keys: Any) -> Any:
    """SplitMix64. A second key enters halfway, so that two seeds never give one sequence shifted.

    The compiled kernel runs this very function on its registers.
    """
    bits = indices * _GOLDEN
    bits += keys[0]
    bits ^= bits >> _30
    bits *= _FIRST
    bits ^= bits >> _27
    bits += keys[1]
    bits *= _SECOND
    bits ^= bits >> _31
    return bits


def _fraction(bits: Array, count: int, dtype: DType) -> Array:
    """The top `count` bits as a number from 0 to 1."""
    fraction: Array = (bits >> (64 - count)).view(np.int64).astype(dtype)
    fraction *= 2.0**-count
    return fraction


@cache
def _precision(dtype: DType) -> tuple[int, DType]:
    return SIGNIFICANT_BITS[dtype.name], accumulator(dtype)


def uniform(indices: Array, keys: Array, dtype: DType) -> Array:
    # No more bits than the dtype holds, or rounding could give 1.
    return _fraction(hashed(indices, keys), *_precision(dtype))


def box_muller(indices: Array, keys: Array, dtype: DType) -> Array:
    dtype, bits = accumulator(dtype), hashed(indices, keys)
    count = 53 if dtype == np.float64 else 40
    angle = _fraction(hashed(indices, keys[2:]) if dtype == np.float64 else bits << count, 53, dtype)
    angle *= math.pi
    radius = _fraction(bits, count, dtype)
    radius += 2.0**-count
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    radius *= np.cos(angle, out=angle)
    return radius


@cache
def quantile_table() -> Array:
    """For each segment, the cubic that has the normal quantile's values and slopes at its ends, highest power first.

    Segments shrink with the probability, so the error is below 2e-9 out to 9 standard deviations.
    """
    law, number = NormalDist(), np.arange(SEGMENTS + 1)
    edges = np.ldexp(1 + number % 64 / 64, number // 64 - 64)
    values = np.array([-law.inv_cdf(min(edge, 0.5)) for edge in edges.tolist()])
    slopes = np.array([-1 / law.pdf(value) for value in values.tolist()])
    rise, first, last = np.diff(values), slopes[:-1] * np.diff(edges), slopes[1:] * np.diff(edges)
    table = np.stack([first + last - 2 * rise, 3 * rise - 2 * first - last, first, values[:-1]], 1)
    # The exponent of 1.0 is 1023, whose low bits put the first 64 segments last.
    return np.roll(np.ldexp(table, -SEGMENT_SHIFT * np.arange(3, -1, -1)), -64, 0)  # type: ignore[no-any-return]


def normal(indices: Array, keys: Array, dtype: DType) -> Array:
    """By inversion. It takes only sums and products, so that compiled code can give the same bits."""
    signed = (hashed(indices, keys).view(np.int64) | 1).astype(np.float64)
    pattern = signed.view(np.int64)
    cubic = quantile_table().take((pattern >> SEGMENT_SHIFT) & (SEGMENTS - 1), 0).T
    offset = (pattern & ((1 << SEGMENT_SHIFT) - 1)).astype(np.float64)
    value: Array = cubic[0] * offset
    for coefficient in cubic[1], cubic[2]:
        value += coefficient
        value *= offset
    value += cubic[3]
    return np.copysign(value, signed, out=value)  # type: ignore[no-any-return]


class Stream:
    """As many random numbers as a sampler needs for some elements.

    Each is asked for by name and not in turn, since the number of turns depends on the other elements in the shard.
    """

    def __init__(self, seed: str, indices: Array) -> None:
        self.seed, self.indices = seed, indices

    def __len__(self) -> int:
        return len(self.indices)

    def child(self, name: object, which: Any = ...) -> Stream:
        """An independent stream for some of the elements."""
        return Stream(f"{self.seed}/{name}", self.indices[which])

    def keys(self, name: object = "") -> Array:
        return keys_of(f"{self.seed}.{name}")

    def bits(self, name: object = "") -> Array:
        bits: Array = hashed(self.indices, self.keys(name))
        return bits

    def uniform(self, name: object = "") -> Array:
        """Never 0 or 1."""
        return _fraction(self.bits(name) | (1 << 11), 53, np.dtype(np.float64))

    def normal(self, name: object = "") -> Array:
        return normal(self.indices, self.keys(name), np.dtype(np.float64))
