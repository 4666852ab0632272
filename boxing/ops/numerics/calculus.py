"""Slopes, integrals and differences of samples. Along a split dim, neighbours exchange their edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir import DType
from boxing.ir.spec import is_inexact
from boxing.ops.arguments import normalize_axes, normalize_axis
from boxing.ops.shape.joining import concatenate
from boxing.ops.shape.slicing import slice_along
from boxing.recording import Tensor, implements, tape_of


def _along(vector: Any, dim: int, ndim: int) -> Any:
    return vector.reshape([vector.size if each == dim else 1 for each in range(ndim)])


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = tape_of([f, *varargs]).tensor(f)
    dims = normalize_axes(axis, x.ndim)
    spacings = varargs * len(dims) if len(varargs) == 1 and not np.ndim(varargs[0]) else varargs or (1.0,) * len(dims)
    if len(spacings) != len(dims) or any(np.shape(h) not in ((), (x.shape[dim],)) for dim, h in zip(dims, spacings)):
        raise ShapeError(
            f"the spacings don't fit the axes {dims} of {x.shape}. Give one number, or for each axis a number or a "
            "vector of its coordinates."
        )
    if edge_order not in (1, 2):
        raise ArgumentError(f"edge_order is {edge_order}. Give 1 or 2.")
    if any(x.shape[dim] <= edge_order for dim in dims):
        raise ShapeError(
            f"a tensor of shape {x.shape} has no slope along a dim shorter than {edge_order + 1}. Give axis=."
        )
    # NumPy takes the differences of bfloat16 and float8 as they are, but gives float64, as they are not its own floats.
    dtype = x.dtype if np.issubdtype(x.dtype, np.inexact) else np.dtype(float)
    x = x if is_inexact(x.dtype) else x.astype(dtype)
    slopes = tuple(_slope(x, dim, spacing, edge_order, dtype) for dim, spacing in zip(dims, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(x: Tensor, dim: int, spacing: Any, order: int, dtype: DType) -> Any:
    def joined(parts: list[Any]) -> Any:
        return concatenate([part.astype(dtype) for part in parts], dim)

    if not np.ndim(spacing):
        return joined(_even_slopes(x, dim, spacing, order))
    coordinates = spacing if isinstance(spacing, Tensor) else np.asarray(spacing)
    gaps: Any = np.diff(coordinates.astype(float) if coordinates.dtype.kind in "iu" else coordinates)
    # Evenly spaced coordinates take the simpler formulas, which round differently.
    even = (gaps == gaps[0]).all()
    if not isinstance(even, Tensor) and even:
        return joined(_even_slopes(x, dim, gaps[0], order))
    uneven = joined(_uneven_slopes(x, dim, x.tape.tensor(_along(gaps, dim, x.ndim)), order))
    return np.where(even, joined(_even_slopes(x, dim, gaps[0], order)), uneven) if isinstance(even, Tensor) else uneven


def _weighted(x: Tensor, dim: int, start: int, count: int, weights: tuple[Any, Any, Any]) -> Any:
    """Weighted sums of three neighbours, for `count` places from `start`."""
    a, b, c = (weight * slice_along(x, dim, at, at + count) for at, weight in enumerate(weights, start))
    return a + b + c


def _rise(x: Tensor, dim: int, start: int, count: int, reach: int) -> Any:
    return slice_along(x, dim, start + reach, start + reach + count) - slice_along(x, dim, start, start + count)


def _even_slopes(x: Tensor, dim: int, h: Any, order: int) -> list[Any]:
    """At the first place, the inner ones and the last."""
    inner = x.shape[dim] - 2
    middle = _rise(x, dim, 0, inner, 2) / (2.0 * h)
    if order == 1:
        return [_rise(x, dim, 0, 1, 1) / h, middle, _rise(x, dim, inner, 1, 1) / h]
    first = _weighted(x, dim, 0, 1, (-1.5 / h, 2.0 / h, -0.5 / h))
    return [first, middle, _weighted(x, dim, inner - 1, 1, (0.5 / h, -2.0 / h, 1.5 / h))]


def _uneven_slopes(x: Tensor, dim: int, gaps: Tensor, order: int) -> list[Any]:
    """The slopes of the parabola through each three neighbours, whose gaps are `p` and `q`."""
    inner = x.shape[dim] - 2
    p, q = slice_along(gaps, dim, None, -1), slice_along(gaps, dim, 1, None)
    middle = _weighted(x, dim, 0, inner, (-q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))))
    first_gap, last_gap = slice_along(gaps, dim, None, 1), slice_along(gaps, dim, -1, None)
    if order == 1:
        return [_rise(x, dim, 0, 1, 1) / first_gap, middle, _rise(x, dim, inner, 1, 1) / last_gap]
    p, q = first_gap, slice_along(gaps, dim, 1, 2)
    first = _weighted(x, dim, 0, 1, (-(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))))
    p, q = slice_along(gaps, dim, -2, -1), last_gap
    last = _weighted(x, dim, inner - 1, 1, (q / (p * (p + q)), -(p + q) / (p * q), (2.0 * q + p) / (q * (p + q))))
    return [first, middle, last]


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = tape_of([y, x]).tensor(y)
    dim = normalize_axis(axis, y.ndim)
    if x is not None:
        dx = _along(np.diff(x), dim, y.ndim) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    return ((slice_along(y, dim, 1, None) + slice_along(y, dim, None, -1)) * dx / 2.0).sum(axis)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    tape = tape_of([ary, to_end, to_begin])
    x = tape.tensor(ary).ravel()
    parts = [tape.tensor(part).ravel() for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return concatenate(parts, dtype=x.dtype)


@implements(np.unwrap)
def unwrap(p: Tensor, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Tensor:
    if p.dtype.kind in "bc":
        raise DTypeError(f"unwrap takes real angles, not {p.dtype}. Use np.angle, or convert with .astype.")
    dim = normalize_axis(axis, p.ndim)
    steps: Any = np.diff(p, axis=dim)
    dtype = np.result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if dtype.kind not in "iu" or period % 2 == 0:
        # A step of just half a period keeps its direction.
        wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    corrections = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    later = slice_along(p, dim, 1, None) + corrections.cumsum(dim)
    return concatenate([slice_along(p, dim, None, 1).astype(dtype), later.astype(dtype)], dim)
