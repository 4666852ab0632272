"""Triangles and diagonals. Each rank works out from its own coordinates which elements count."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ShapeError
from boxing.ops.arguments import as_integer, normalize_axes
from boxing.ops.creation import arange, diagonal_numbers
from boxing.ops.indexing.getitem import getitem
from boxing.ops.shape.padding import pad
from boxing.ops.shape.reshaping import expand_dims
from boxing.ops.shape.views import moveaxis
from boxing.recording import Tensor, implements


def _kept(m: Tensor, compare: np.ufunc, k: int, rows: int, columns: int) -> Any:
    column, row = diagonal_numbers(m.tape, rows, columns, k)
    return np.where(compare(row, column), m, np.zeros((), m.dtype))


def _matrix_shape(m: Tensor) -> tuple[int, int]:
    """As in NumPy, a vector stands for every row of a square."""
    if not m.ndim:
        raise ShapeError("a 0-d tensor has no triangles. Give a matrix.")
    return m.shape[-min(m.ndim, 2)], m.shape[-1]


@implements(np.tril)
def _tril(m: Tensor, k: int = 0) -> Any:
    return _kept(m, np.less_equal, k, *_matrix_shape(m))


@implements(np.triu)
def _triu(m: Tensor, k: int = 0) -> Any:
    return _kept(m, np.greater_equal, k, *_matrix_shape(m))


@implements(np.diagonal)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    if a.ndim < 2:
        raise ShapeError(f"a tensor of shape {a.shape} has no diagonal. Give one of 2 dims or more.")
    a, offset = moveaxis(a, normalize_axes((axis1, axis2), a.ndim), (-2, -1)), as_integer(offset, "the offset")
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(a.shape[-2] - top, a.shape[-1] - left), 0)
    places = arange(a.tape, length)
    return getitem(getitem(a, np.s_[..., top : top + length, left : left + length]), (..., places, places))


@implements(np.diag)
def _diag(v: Tensor, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"diag got a tensor of shape {v.shape}. Give a vector or a matrix.")
    k = as_integer(k, "the diagonal")
    by_row = pad(v, (max(-k, 0), max(k, 0)))
    return _kept(expand_dims(by_row, 1), np.equal, k, len(by_row), len(by_row))


@implements(np.diagflat)
def _diagflat(v: Tensor, k: int = 0) -> Any:
    return _diag(v.ravel(), k)


@implements(np.linalg.diagonal)
def _last_diagonal(x: Tensor, *, offset: int = 0) -> Tensor:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _last_trace(x: Tensor, *, offset: int = 0, dtype: Any = None) -> Tensor:
    return diagonal(x, offset, -2, -1).sum(-1, dtype)


def _register_of_shape(function: Callable[..., Any]) -> None:
    @implements(function)
    def lazy(arr: Tensor, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(np.broadcast_to(0, arr.shape), *args, **kwargs)
        except ValueError as refusal:
            raise ShapeError(f"np.{function.__name__} can't take the shape {arr.shape}: {refusal}.") from None


_register_of_shape(np.diag_indices_from)
_register_of_shape(np.tril_indices_from)
_register_of_shape(np.triu_indices_from)
