"""The array API's running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ops.arguments import normalize_axis
from boxing.ops.shape.padding import pad
from boxing.ops.shape.reshaping import with_ndim
from boxing.recording import Tensor, implements


def _register(function: Callable[..., Any], ufunc: np.ufunc) -> None:
    @implements(function)
    def lazy(x: Tensor, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
        if axis is None and x.ndim > 1:
            raise ArgumentError(f"{function.__name__} of a tensor of shape {x.shape} needs an axis. Give axis=.")
        x = with_ndim(x, 1)
        dim = normalize_axis(axis or 0, x.ndim)
        running: Any = ufunc.accumulate(x, dim, dtype)
        return pad(running, {dim: (1, 0)}, constant_values=ufunc.identity) if include_initial else running


_register(np.cumulative_sum, np.add)
_register(np.cumulative_prod, np.multiply)
