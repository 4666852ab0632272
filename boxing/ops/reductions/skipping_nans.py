"""Products, scans, positions and quantiles that leave NaN out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir.spec import is_inexact
from boxing.ops.elementwise.checks import required
from boxing.ops.reductions.reduce import axes_of, reduced_shape
from boxing.recording import Tensor, implements


def _filled(a: Any, value: float) -> Any:
    return np.where(a == a, a, a.dtype.type(value)) if is_inexact(a.dtype) else a


def _register_filling(function: Callable[..., Any], plain: Callable[..., Any], neutral: int) -> None:
    @implements(function)
    def lazy(a: Tensor, *args: Any, **kwargs: Any) -> Any:
        return plain(_filled(a, neutral), *args, **kwargs)


_register_filling(np.nanprod, np.prod, 1)
_register_filling(np.nancumprod, np.cumprod, 1)
_register_filling(np.nancumsum, np.cumsum, 0)


def _register_position(function: Callable[..., Any], plain: Callable[..., Any], worst: float) -> None:
    @implements(function)
    def lazy(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
        position = plain(_filled(a, worst), axis, keepdims=keepdims)
        if not is_inexact(a.dtype):
            return position
        refusal = f"{function.__name__} met a row that is all NaN. Fill it first, with np.nan_to_num."
        return required(position, (a == a).any(axis, keepdims=keepdims), refusal)


_register_position(np.nanargmax, np.argmax, -np.inf)
_register_position(np.nanargmin, np.argmin, np.inf)


def _sorted_rows(a: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """With these axes merged into a last one and sorted, which puts NaN last; and each row's last number's index."""
    kept = [dim for dim in range(a.ndim) if dim not in axes]
    shape = [*(a.shape[dim] for dim in kept), math.prod(a.shape[dim] for dim in axes)]
    rows = np.sort(a.transpose([*kept, *axes]).reshape(shape))
    return rows, np.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0)


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not is_inexact(a.dtype) or not a.size:
        return np.median(a, axis, keepdims=keepdims)
    axes = axes_of(a, axis)
    rows, last = _sorted_rows(a, axes)
    low, high = (np.take_along_axis(rows, place, -1) for place in (last // 2, (last + 1) // 2))
    return np.where(last % 2 == 0, low, (low + high) / 2).reshape(reduced_shape(a.shape, axes, keepdims))


def _register_quantile(function: Callable[..., Any], plain: Callable[..., Any], whole: int) -> None:
    @implements(function)
    def lazy(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        """By NumPy's default method, which interpolates linearly."""
        if a.dtype.kind != "f" or not a.size:
            return plain(a, q, axis, keepdims=keepdims)
        if isinstance(q, Tensor) or not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= whole)):
            raise ArgumentError(f"q is {q!r}. Give Python or NumPy numbers from 0 to {whole}.")
        axes, dtype = axes_of(a, axis), function(np.ones(1, a.dtype), q).dtype
        rows, last = _sorted_rows(a, axes)
        places = last * (np.ravel(q) / whole)
        low, high = (np.take_along_axis(rows, near(places).astype(np.intp), -1) for near in (np.floor, np.ceil))
        share = places % 1
        found = np.where(share == 0, low, low + (high - low) * share).astype(dtype)
        return np.moveaxis(found, -1, 0).reshape(np.shape(q) + reduced_shape(a.shape, axes, keepdims))


_register_quantile(np.nanquantile, np.quantile, 1)
_register_quantile(np.nanpercentile, np.percentile, 100)
