"""Medians and quantiles: a few order statistics of each row, combined with NumPy's own arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ir.spec import is_inexact
from boxing.ops.arguments import normalize_axes
from boxing.ops.elementwise.checks import required
from boxing.ops.reductions.reduce import reduced_shape
from boxing.ops.sorting.selection import order_statistics, pooled_rows
from boxing.recording import Tensor, implements, tape_of


def _rounded_up(index: Any, stays: Any) -> Any:
    below = np.floor(index)
    return np.maximum(np.where((index == below) & stays, below, below + 1), 0)


def _plotted(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# The place of quantile q among n sorted values. The order of each formula's steps decides NumPy's rounding.
_PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "inverted_cdf": lambda n, q: _rounded_up(n * q - 1, True),
    "closest_observation": lambda n, q: _rounded_up(n * q - 1 - 0.5, np.floor(n * q - 1 - 0.5) % 2 == 1),
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.round((n - 1) * q),
}
_INTERPOLATING: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}


class _Rows:
    """A tensor with the reduced axes last. Results have a dim for the statistics in their place."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nans: bool) -> None:
        self.axes = tuple(normalize_axes(axis, a.ndim))
        self.order = [*(dim for dim in range(a.ndim) if dim not in self.axes), *self.axes]
        self.x, self.kept = a.transpose(self.order), a.ndim - len(self.axes)
        self.shape = reduced_shape(a.shape, self.axes, keepdims)
        self.length = math.prod(self.x.shape[self.kept :])
        self.skips_nans = skips_nans and is_inexact(a.dtype)
        self.count: Any = self.length
        """How many values of each row count. A row of NaNs counts one."""
        if self.skips_nans:
            self.count = np.maximum((a == a).sum(self.axes), 1)[..., None]

    def at(self, *places: Any) -> list[Any]:
        """The sorted rows' values at each of these sets of places."""
        joined, width = np.concatenate(places, -1).astype(np.intp), places[0].shape[-1]
        if isinstance(joined, Tensor):
            return np.split(order_statistics(self.x, self.kept, joined), len(places), -1)
        distinct, inverse = np.unique(joined, return_inverse=True)
        found = order_statistics(self.x, self.kept, distinct)
        return [found[..., each] for each in inverse.reshape(len(places), width)]

    def finished(self, found: Any, leading: tuple[int, ...]) -> Any:
        if is_inexact(self.x.dtype) and not self.skips_nans:
            has_nan = (self.x != self.x).any(tuple(range(self.kept, self.x.ndim)))
            found = np.where(has_nan[..., None], np.array(np.nan, found.dtype), found)
        return np.moveaxis(found, -1, 0).reshape(leading + self.shape)


def _register_median(function: Callable[..., Any], skips_nans: bool) -> None:
    @implements(function)
    def lazy(a: Any, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False) -> Any:
        rows = _Rows(a, axis, keepdims, skips_nans)
        if not a.size:
            return a.mean(axis, keepdims=keepdims)
        low, high = rows.at(np.atleast_1d((rows.count - 1) // 2), np.atleast_1d(rows.count // 2))
        middle = np.stack([low, high]).mean(0)
        return rows.finished(np.where(rows.count % 2 == 1, low.astype(middle.dtype), middle), ())


_register_median(np.median, False)
_register_median(np.nanmedian, True)


def _unweighted(rows: _Rows, q: Any, method: str, dtype: Any) -> Any:
    last = rows.count - 1
    n = rows.count.astype(q.dtype) if rows.skips_nans else rows.count
    if method in _PICKING:
        return rows.at(np.minimum(_PICKING[method](n, q).astype(np.intp), last))[0]
    place = _INTERPOLATING[method](n, q)
    below = np.floor(place).astype(np.intp)
    low, high = rows.at(np.clip(below, 0, last), np.clip(below + 1, 0, last))
    share = (place - below).astype(place.dtype)
    if method == "averaged_inverted_cdf":
        share = np.where(share == 0, 0.5, 1.0)
    step = high - low
    return np.where(share < 0.5, low + step * share.astype(dtype), high - step * (1 - share).astype(dtype))


def _weighted(rows: _Rows, q: Any, weights: Any) -> Any:
    """The first value at which the weights so far reach each share. This takes a sort."""
    if weights.ndim == rows.x.ndim and tuple(weights.shape[dim] for dim in rows.order) == rows.x.shape:
        weights = weights.transpose(rows.order)
    elif weights.shape != rows.x.shape[rows.kept :]:
        raise ShapeError(f"the weights are {weights.shape}. Give them the shape of the tensor, or of its axes.")
    weights = required(weights, weights >= 0, "a quantile's weights must not be negative or NaN. Check them.")
    x, weights = pooled_rows(rows.x, rows.kept), pooled_rows(np.broadcast_to(weights, rows.x.shape), rows.kept)
    order = x.argsort()
    shares = np.take_along_axis(np.where(x == x, weights, 0) if rows.skips_nans else weights, order, -1)
    shares = shares.cumsum(-1, np.float64)
    total = shares[..., -1:]
    usable = ((total > 0) & (total < np.inf)) | (x != x).all(-1, keepdims=True)
    total = required(total, usable, "a quantile's weights are all zero, or infinite. Check them.")
    shares = (shares / np.where(total == 0, 1, total)).astype(q.dtype)[..., None, :]
    places = np.minimum(((shares < q[:, None]) | (shares == 0)).sum(-1), rows.count - 1)
    return np.take_along_axis(x, np.take_along_axis(order, places, -1), -1)


def _register_quantile(function: Callable[..., Any], whole: int, skips_nans: bool) -> None:
    @implements(function)
    def lazy(
        a: Any,
        q: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        tape = tape_of([a, q, weights])
        rows = _Rows(tape.tensor(a), axis, keepdims, skips_nans)
        if method not in (methods := [*_INTERPOLATING, *_PICKING] if weights is None else ["inverted_cdf"]):
            raise ArgumentError(f"method={method!r} doesn't suit this call. Use one of {', '.join(methods)}.")
        if skips_nans and not rows.length:
            return np.nanmean(a, axis, keepdims=keepdims)
        shares: Any = q if isinstance(q, Tensor) else np.asarray(q)
        if shares.dtype.kind not in "biuf":
            raise ArgumentError(f"q is {q!r}. Give real numbers from 0 to {whole}.")
        shares = required(shares, (shares >= 0) & (shares <= whole), f"q is out of range. Give 0 to {whole}.")
        like = (q.weak(0) if q.weak else np.zeros(1, q.dtype)) if isinstance(q, Tensor) else q
        if whole == 1 and shares.dtype.kind != "f" and method == "linear":
            method = "lower"
        if not rows.length or rows.x.dtype.kind in ("c" if method in _PICKING else "bc"):
            raise ArgumentError(f"{a!r} has no quantiles along axis {axis}. Give one or more real numbers.")
        dtype = function(np.ones(1, rows.x.dtype), like, method=method).dtype
        flat = (shares / whole).ravel()
        found = (
            _unweighted(rows, flat, method, dtype) if weights is None else _weighted(rows, flat, tape.tensor(weights))
        )
        return rows.finished(found.astype(dtype), shares.shape)


_register_quantile(np.quantile, 1, False)
_register_quantile(np.percentile, 100, False)
_register_quantile(np.nanquantile, 1, True)
_register_quantile(np.nanpercentile, 100, True)
