"""The names by which a program asks what kind of value it has."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.frontend.array import Array
from boxing.frontend.lazy.handles import is_scalar
from boxing.numpy import constructors
from boxing.recording.operand import Operand

__all__ = ["finfo", "iinfo", "isscalar", "ndarray"]


def isscalar(element: Any) -> bool:
    """As `numpy.isscalar`, and true of a lazy array where NumPy would have a scalar."""
    return is_scalar(element) if isinstance(element, Array) else np.isscalar(element)


class _AnyArray(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(instance)
        return isinstance(instance, np.ndarray | Operand) and not isscalar(instance)


class ndarray(np.ndarray[Any, Any], metaclass=_AnyArray):
    """NumPy's arrays and ours are its instances. Calling it gives zeros."""

    def __new__(cls, shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is ndarray and buffer is None:
            return constructors.zeros(shape, dtype, order=kwargs.get("order"))
        return np.ndarray.__new__(np.ndarray if cls is ndarray else cls, shape, dtype, buffer, *args, **kwargs)


def finfo(dtype: Any, /) -> Any:
    """As `numpy.finfo`. The array API lets it take an array."""
    return np.finfo(dtype.dtype if isinstance(dtype, Operand | np.ndarray) else dtype)


def iinfo(int_type: Any, /) -> Any:
    """As `numpy.iinfo`. The array API lets it take an array."""
    return np.iinfo(int_type.dtype if isinstance(int_type, Operand | np.ndarray) else int_type)
