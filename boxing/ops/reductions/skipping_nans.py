"""Products, scans and positions that leave NaN out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.ir.spec import is_inexact
from boxing.ops.elementwise.checks import required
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
