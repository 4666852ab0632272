"""Coordinates of a regular grid, and slopes on one."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError, UnsupportedError
from boxing.ir import DType
from boxing.ir.spec import is_inexact
from boxing.ops.arguments import normalize_axes
from boxing.ops.shape.joining import concatenate
from boxing.ops.shape.slicing import slice_along
from boxing.ops.shape.views import broadcast_arrays
from boxing.recording import Tensor, implements, tape_of


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing={indexing!r} is unknown. Use "xy" or "ij".')
    dims = list(range(len(xi)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    vectors = map(tape_of(xi).tensor, xi)
    axes = [x.reshape([x.size if dim == own else 1 for dim in range(len(xi))]) for x, own in zip(vectors, dims)]
    return tuple(axes) if sparse else broadcast_arrays(*axes)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    x = tape_of([f, *varargs]).tensor(f)
    dims = normalize_axes(axis, x.ndim)
    spacings = varargs * len(dims) if len(varargs) == 1 else varargs or (1.0,) * len(dims)
    if len(spacings) != len(dims) or any(map(np.ndim, spacings)):
        raise UnsupportedError("the lazy np.gradient needs an even grid. Give one spacing, or one for each axis.")
    if any(x.shape[dim] < 2 for dim in dims):
        raise ShapeError(f"a tensor of shape {x.shape} has no slope along a dim shorter than 2. Give axis=.")
    # NumPy takes the differences of bfloat16 and float8 as they are, but gives float64, as they are not its own floats.
    dtype = x.dtype if np.issubdtype(x.dtype, np.inexact) else np.dtype(float)
    x = x if is_inexact(x.dtype) else x.astype(dtype)
    slopes = tuple(_slope(x, dim, spacing, dtype) for dim, spacing in zip(dims, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(x: Tensor, dim: int, spacing: Any, dtype: DType) -> Tensor:
    def rise(start: int, stop: int, reach: int) -> Any:
        difference = slice_along(x, dim, start + reach, stop + reach) - slice_along(x, dim, start, stop)
        return (difference / (spacing if reach == 1 else 2.0 * spacing)).astype(dtype)

    last = x.shape[dim] - 1
    return concatenate([rise(0, 1, 1), rise(0, last - 1, 2), rise(last - 1, last, 1)], dim)
