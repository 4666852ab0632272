"""The discrete distributions of `numpy.random.Generator`, and its choices. They are called as `continuous` says."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir import DType
from boxing.ir.spec import as_dtype
from boxing.ops.arguments import as_integer, normalize_axis
from boxing.ops.random import samplers
from boxing.ops.random.continuous import Where, vector_source
from boxing.ops.random.draws import SampleFromWhole
from boxing.ops.random.source import Source, checked
from boxing.recording import Tensor

_LARGEST_MEAN = 9.2e18


def integers(
    key: Tensor,
    layout: Where,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    source, dtype = Source(key, layout, size, low, high), as_dtype(dtype)
    if dtype.kind not in "iub":
        raise DTypeError(f"integers can't draw {dtype}. Give an integer dtype, and convert them with .astype.")
    low, high = _whole(low), _whole(high)
    if math.prod(source.shape):
        high = checked(high, low <= high if endpoint else low < high, "the range is empty. Give a high above low.")
    top = high if endpoint else high - 1
    return source.sample(samplers.integers, _word(low, "low", dtype), _word(top, "high", dtype), dtype=dtype)


def _whole(bound: Any) -> Any:
    """A Python integer, or an array or a tensor of 64-bit ones."""
    if not isinstance(bound, Tensor) and not np.ndim(bound):
        return int(bound)
    bound = bound if isinstance(bound, Tensor) else np.asarray(bound)
    return bound.astype(np.uint64 if bound.dtype == np.uint64 else np.int64)


def _word(bound: Any, name: str, dtype: DType) -> Any:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    refusal = f"{name} is out of bounds for {dtype}. Give a wider dtype."
    if isinstance(bound, int):
        return np.uint64(checked(bound, least <= bound <= most, refusal) % 2**64)
    if bound.dtype != dtype:
        own = np.iinfo(bound.dtype)
        bound = checked(bound, (bound >= max(least, own.min)) & (bound <= min(most, own.max)), refusal)
    return bound.astype(np.uint64)


def _trials(n: Any) -> Any:
    n = _whole(n)
    return checked(n if isinstance(n, int) else n.astype(np.int64), n >= 0, "n is below 0. Give 0 or more.")


def poisson(key: Tensor, layout: Where, lam: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, lam)
    return _poisson(source, source.real(lam), "lam")


def _poisson(source: Source, mean: Any, name: str) -> Any:
    mean = checked(mean, (mean >= 0) & (mean < _LARGEST_MEAN), f"{name} is not from 0 to {_LARGEST_MEAN}. Correct it.")
    return source.sample(samplers.poisson, mean, dtype=np.int64)


def binomial(key: Tensor, layout: Where, n: Any, p: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, n, p)
    return source.sample(samplers.binomial, _trials(n), source.probability(p, "p"), dtype=np.int64)


def negative_binomial(key: Tensor, layout: Where, n: Any, p: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, n, p)
    n, p = source.positive(n, "n"), source.positive(source.probability(p, "p"), "p")
    return _poisson(source, source.sample(samplers.gamma, n) * ((1 - p) / p), "n * (1 - p) / p")


def geometric(key: Tensor, layout: Where, p: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, p)
    return source.sample(samplers.geometric, source.positive(source.probability(p, "p"), "p"), dtype=np.int64)


def zipf(key: Tensor, layout: Where, a: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, a)
    a = source.real(a)
    return source.sample(samplers.zipf, checked(a, a > 1, "a is not above 1. Give a larger one."), dtype=np.int64)


def multinomial(key: Tensor, layout: Where, n: Any, pvals: Any, size: Any = None) -> Any:
    if np.ndim(n):
        raise ShapeError(f"n has shape {np.shape(n)}. Give one number of trials, and a size for more draws.")
    source = vector_source(key, layout, size, pvals, "pvals")
    pvals = source.probability(pvals, "one of pvals")
    pvals = checked(pvals, pvals[:-1].sum() <= 1 + 1e-12, "pvals add up to more than 1. Divide them by their sum.")
    return source.sample(samplers.multinomial, _trials(n), pvals, dtype=np.int64, op=SampleFromWhole)


def choice(
    key: Tensor,
    layout: Where,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    """Where `a` is an array, `layout` is that of the indices into it. Every rank gets `p` whole."""
    if np.ndim(a):
        a = key.tape.tensor(a)
        axis = normalize_axis(axis, a.ndim)
        return np.take(a, choice(key, layout, a.shape[axis], size, replace, p), axis)
    source, length = Source(key, layout, size), as_integer(a, "the number of things to choose from")
    wanted = math.prod(source.shape)
    if wanted and (length < 1 or (wanted > length and not replace)):
        raise ArgumentError(f"{wanted} can't be chosen from {length}. Give more to choose from, or replace=True.")
    if p is None:
        if replace:
            return integers(key, layout, max(length, 1), size=size)
        return source.sample(samplers.permuted, length, dtype=np.int64)
    if np.shape(p) != (length,):
        raise ShapeError(f"p has shape {np.shape(p)}, but there are {length} things to choose from. Give one each.")
    slack = 4e-4 if getattr(p, "dtype", None) == np.float32 else 2e-8
    p = source.at_least(p, "one of p")
    p = checked(p, abs(p.sum() - 1) <= slack, "p doesn't add up to 1. Divide it by its sum.")
    if not replace:
        p = checked(p, (p > 0).sum() >= wanted, f"fewer than {wanted} of p are above 0. Choose fewer.")
    sampler = samplers.weighted if replace else samplers.weighted_distinct
    return source.sample(sampler, p, dtype=np.int64, op=SampleFromWhole)


def permutation(key: Tensor, layout: Where, x: Any, axis: int = 0) -> Any:
    """Of `range(x)`, or of an array along an axis. `layout` is that of the indices, which need no communication."""
    length = np.shape(x)[normalize_axis(axis, np.ndim(x))] if np.ndim(x) else max(as_integer(x, "the length"), 0)
    return choice(key, layout, x if np.ndim(x) else length, length, replace=False, axis=axis)


def permuted(key: Tensor, layout: Where, x: Any, *, axis: int | None = None) -> Any:
    """With each line along `axis` in an order of its own."""
    x = key.tape.tensor(x)
    if axis is None:
        return choice(key, layout, x.reshape(-1), x.shape, replace=False)
    return np.take_along_axis(x, np.argsort(Source(key, layout, x.shape).uniform(), axis, kind="stable"), axis)
