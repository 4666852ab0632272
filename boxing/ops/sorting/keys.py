"""NumPy's sort order as unsigned integers, and the kernels that sort one rank's rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from boxing.ir import Array, DType
from boxing.ir.spec import BFLOAT16, is_inexact

BLOCK = 1 << 16
"""Elements that stay in cache for several passes."""
_LEAST_UNSTABLE = 64


def has_codes(dtype: DType) -> bool:
    """Whether some integer is as wide as this number, or as each of its parts."""
    return dtype.char not in "gG"


def code_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _top_bit(dtype: DType) -> Array:
    return np.array(1 << 8 * dtype.itemsize - 1, code_dtype(dtype))


def encode(values: Array, codes: Array) -> None:
    """Fill `codes` with integers that rise as the real values do. -0.0 is below 0.0, and every NaN is the greatest."""
    dtype, bits = values.dtype, values.view(codes.dtype)
    if not is_inexact(dtype):
        np.bitwise_xor(bits, _top_bit(dtype) * (dtype.kind == "i"), out=codes)
        return
    signed = f"i{dtype.itemsize}"
    np.right_shift(values.view(signed), 8 * dtype.itemsize - 1, out=codes.view(signed))
    codes |= _top_bit(dtype)
    codes ^= bits
    np.copyto(codes, np.iinfo(codes.dtype).max, where=values != values)


def decode(codes: Array, dtype: DType) -> Array:
    """The opposite of `encode`. It rises over all codes: those below the code of -inf give -inf."""
    codes, top = codes.astype(code_dtype(dtype)), _top_bit(dtype)
    if dtype.kind == "b":
        return codes > 0
    if not is_inexact(dtype):
        return np.asarray(codes ^ top * (dtype.kind == "i")).view(dtype)
    lowest, highest = ~np.array(-np.inf, dtype).view(codes.dtype), np.array(np.inf, dtype).view(codes.dtype) | top
    values: Array = np.where(codes >= top, codes ^ top, ~np.maximum(codes, lowest)).view(dtype)
    values[codes > highest] = np.nan
    return values


class Word(NamedTuple):
    """A real number that is compared after the words before it: a key, or a part of a complex one."""

    key: int
    part: str
    dtype: DType

    @property
    def bits(self) -> int:
        return 2 if self.part == "nans" else 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize

    def of(self, values: Array) -> Array:
        if self.part == "nans":
            return np.asarray(2 * np.isnan(values.real) + np.isnan(values.imag), self.dtype)
        return values.imag if self.part == "imag" else values.real if self.part == "real" else values


def words_of(dtypes: Iterable[DType]) -> list[Word]:
    """NumPy orders complex numbers by which parts are NaN, then by the real part, and then by the imaginary."""
    words = []
    for key, dtype in enumerate(dtypes):
        if dtype.kind == "c":
            real = np.finfo(dtype).dtype
            words += [Word(key, "nans", np.dtype(np.uint8)), Word(key, "real", real), Word(key, "imag", real)]
        else:
            words.append(Word(key, "", dtype))
    return words


def sortable(x: Array) -> Array:
    """bfloat16's own comparison doesn't put NaN last."""
    return x.astype(np.float32) if x.dtype == BFLOAT16 or x.dtype.name.startswith("float8") else x


def ties_differ(x: Array) -> tuple[bool, bool]:
    """Whether it has a -0.0, and whether a NaN: values that sort as equals then differ in their bits."""
    if x.dtype.kind != "f" or not x.size:
        return False, False
    if x.ndim == 1 and x.size > BLOCK:
        zeros, nans = zip(*(ties_differ(x[start : start + BLOCK]) for start in range(0, x.size, BLOCK)))
        return any(zeros), any(nans)
    bits = x.view(f"i{x.itemsize}")
    return bool(bits.min() == np.iinfo(bits.dtype).min), bool(np.isnan(x.max()))


@contextmanager
def keeping_ties(x: Array, zeros: bool, nans: bool) -> Iterator[None]:
    """Whatever reorders the rows of `x` meanwhile, their zeros and their NaNs end in the order that they had."""
    kept = x[x == 0] if zeros else None, x[x != x] if nans else None
    yield
    if zeros:
        x[x == 0] = kept[0]
    if nans:
        x[x != x] = kept[1]


def stable_order(keys: Sequence[Array], axis: int = -1) -> Array:
    """The first key counts most."""
    if len(keys) > 1:
        order: Array = np.lexsort([sortable(key) for key in keys[::-1]], axis)
        return order
    x = np.moveaxis(sortable(keys[0]), axis, -1)
    is_wide = x.dtype.kind in "fiu" and x.itemsize in (4, 8)
    if not is_wide or not _LEAST_UNSTABLE <= x.shape[-1] < 2**31 or not x.size or _has_long_runs(x):
        return sortable(keys[0]).argsort(axis, kind="stable")
    # NumPy's default sort is vectorised, and several times as fast. Then each set of ties is put in order.
    order = x.argsort()
    values = np.sort(x)
    rises = values[..., :-1] < values[..., 1:]
    if not rises.all():
        rises |= np.isnan(values[..., 1:]) > np.isnan(values[..., :-1])
        order[..., 1:] += np.cumsum(rises, -1) << 32
        order.sort()
        order &= 2**32 - 1
    return np.moveaxis(order, -1, axis)


def _has_long_runs(x: Array) -> bool:
    """Whether the rows are mostly in order one way or the other, so that the stable sort has only to merge."""
    falls = np.count_nonzero(x[..., 1:] < x[..., :-1])
    return bool(min(falls, x.size - falls) * _LEAST_UNSTABLE < x.size)


def stable_sort(x: Array, out: Array, axis: int = -1, ties: Iterable[bool] | None = None) -> None:
    """The bits of a stable sort, at the speed of NumPy's default one. `out` may be `x`, and `ties` saves a pass."""
    x, out = np.moveaxis(x, axis, -1), np.moveaxis(out, axis, -1)
    if x.dtype.char not in "efd" and x.dtype.kind not in "biu":
        out[...] = np.take_along_axis(x, stable_order([x]), -1)
        return
    out[...] = x
    with keeping_ties(out, *(ties_differ(out) if ties is None else ties)):
        out.sort(kind="stable" if x.itemsize == 1 else None)
