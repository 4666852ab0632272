"""Statistics and norms, composed from reductions."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ir.spec import accumulator, is_inexact
from boxing.ops.arguments import normalize_axes
from boxing.ops.elementwise.checks import required
from boxing.ops.reductions.reduce import axes_of, count_of, mean, mean_dtype, reduce, refuse_out
from boxing.recording import Tensor, implements, tape_of


def _squared_size(x: Any) -> Any:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


def _widened(x: Tensor) -> Tensor:
    return x.astype(accumulator(x.dtype))


def _real_part_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.empty(0, dtype).real.dtype


def _register_variance(function: Callable[..., Any], root: bool, skip_nans: bool = False) -> None:
    @implements(function)
    def lazy(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Any:
        """Two passes, since the mean of the squares loses a spread that is small beside the mean."""
        refuse_out(out)
        x = tape_of([a, where]).tensor(a)
        axes, final = axes_of(x, axis), mean_dtype(x, dtype)
        where = _without_nans(x, where) if skip_nans else where
        centre = x.mean(axes, accumulator(final), keepdims=True, where=where) if mean is None else mean
        squares = _squared_size(_widened(x) - centre).sum(axes, keepdims=keepdims, where=where)
        freedom = count_of(x, axes, keepdims, where, squares.dtype) - float(ddof if correction is None else correction)
        if not isinstance(freedom, Tensor):
            freedom = max(freedom, 0)
        else:
            freedom = np.where(freedom > 0, freedom, np.nan if skip_nans else 0)
        variance = squares / freedom
        return (np.sqrt(variance) if root else variance).astype(_real_part_of(final))


_register_variance(np.var, root=False)
_register_variance(np.std, root=True)
_register_variance(np.nanvar, root=False, skip_nans=True)
_register_variance(np.nanstd, root=True, skip_nans=True)


def _without_nans(x: Any, where: Any) -> Any:
    if not is_inexact(x.dtype):
        return where
    return x == x if where is True else (x == x) & where


@implements(np.nansum)
def nansum(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return a.sum(axis, dtype, out, keepdims, initial, where=_without_nans(a, where))


@implements(np.nanmean)
def nanmean(
    a: Tensor, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return a.mean(axis, dtype, out, keepdims, where=_without_nans(a, where))


def _extreme_past_nans(ufunc: np.ufunc, worst: float, a: Any, axis: Any, keepdims: bool) -> Any:
    if not is_inexact(a.dtype):
        return reduce(ufunc, a, axis, keepdims=keepdims)
    best = reduce(ufunc, np.where(a == a, a, a.dtype.type(worst)), axis, keepdims=keepdims)
    return np.where((a == a).any(axis, keepdims=keepdims), best, a.dtype.type(np.nan))


@implements(np.nanmax)
def nanmax(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme_past_nans(np.maximum, -np.inf, a, axis, keepdims)


@implements(np.nanmin)
def nanmin(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme_past_nans(np.minimum, np.inf, a, axis, keepdims)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        return (result, np.full_like(result, a.size / max(result.size, 1))) if returned else result
    x, w = map(tape_of([a, weights]).tensor, (a, weights))
    axes = normalize_axes(axis, x.ndim)
    if w.shape != x.shape:
        if axis is None or w.shape != tuple(x.shape[dim] for dim in axes):
            raise ShapeError(f"the weights are {w.shape}. Give them the shape {x.shape}, or that of the chosen axes.")
        w = w.transpose(np.argsort(axes)).reshape([n if dim in axes else 1 for dim, n in enumerate(x.shape)])
    final = np.result_type(mean_dtype(x, None), w.dtype)
    w = w.astype(accumulator(final))
    total = w.sum(axes, keepdims=keepdims)
    result = ((x * w).sum(axes, keepdims=keepdims) / total).astype(final)
    return (result, np.broadcast_to(total.astype(final), result.shape).copy()) if returned else result


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    tape = tape_of([m, y, fweights, aweights])
    parts = [tape.tensor(each) for each in (m, y) if each is not None]
    if any(part.ndim not in (1, 2) for part in parts):
        raise ShapeError(f"cov takes vectors or matrices, not {[part.shape for part in parts]}. Reshape them.")
    rows: Any = np.vstack([part if rowvar else part.T for part in parts])
    rows = rows.astype(np.result_type(rows.dtype, float) if dtype is None else dtype)
    lost = int(not bias) if ddof is None else ddof
    given = [tape.tensor(each).astype(float) for each in (fweights, aweights) if each is not None]
    if any(each.shape != rows.shape[1:] for each in given):
        raise ShapeError(f"cov has {rows.shape[1]} observations. Give a vector of that many weights.")
    if given:
        weights: Any = given[0] if len(given) == 1 else given[0] * given[1]
        weights = required(weights, weights >= 0, "a weight given to cov is negative or NaN. Give 0 or more.")
        centre, total = average(rows, 1, weights, returned=True, keepdims=True)
        centred, total = (rows - centre).astype(rows.dtype), total[0, 0].real
        freedom = np.maximum(total - lost * (1 if aweights is None else (weights * given[-1]).sum() / total), 0)
        weighted = centred * weights
    else:
        centred = weighted = rows - rows.mean(1, keepdims=True)
        freedom = max(rows.shape[1] - lost, 0)
    return (centred @ (weighted.conj() if rows.dtype.kind == "c" else weighted).T / freedom).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    scaled = covariance / deviations[:, None] / deviations
    return scaled if scaled.dtype.kind == "c" else scaled.clip(-1, 1)


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if not isinstance(order, numbers.Real):
        raise ArgumentError(f"ord={order!r} is not an order of norm for these axes. Give a number.")
    if order == 2:
        return np.sqrt(_squared_size(x).sum(axes, keepdims=keepdims))
    size = abs(x)
    if order == 0:
        return (x != 0).sum(axes, size.dtype, keepdims=keepdims)
    if order == 1:
        return size.sum(axes, keepdims=keepdims)
    if order == np.inf:
        return size.max(axes, keepdims=keepdims, initial=None if x.size else 0)
    if order == -np.inf:
        return size.min(axes, keepdims=keepdims)
    return (size ** float(order)).sum(axes, keepdims=keepdims) ** (1 / float(order))


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes, keepdims)
    if order in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        size = values.sum(-1) if order == "nuc" else values.max(-1, initial=0) if order == 2 else values.min(-1)
        return np.expand_dims(size, axes) if keepdims else size
    if order not in (1, -1, np.inf, -np.inf):
        raise ArgumentError(
            f'ord={order!r} is not an order of matrix norm. Use 1, 2, inf, their negatives, "fro" or "nuc".'
        )
    sums = abs(x).sum(axes[abs(order) != 1], keepdims=True)
    return (sums.max if order > 0 else sums.min)(axes, keepdims=keepdims)


def _in_floats(measure: Callable[..., Any], x: Tensor, *options: Any) -> Any:
    final = mean_dtype(x, None)
    return measure(x.astype(accumulator(final)), *options).astype(_real_part_of(final))


@implements(np.linalg.vector_norm)
def vector_norm(x: Tensor, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _in_floats(_vector_norm, x, ord, axes_of(x, axis), keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Tensor, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = normalize_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"a norm is over one or two dims, not {len(axes)}. Give axis=, or use np.linalg.vector_norm.")
    return _in_floats(_matrix_norm, x, ord, axes, keepdims)
