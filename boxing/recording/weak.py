"""Run-time values that stand for Python numbers, and so take on the dtype of the arrays beside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxing.recording.dispatch import OPERATORS

NUMBERS = (bool, int, float, complex)
_PROMOTING = {np.where: 1, np.clip: 0, np.isclose: 0, np.allclose: 0}
"""Other functions than ufuncs that treat numbers so, each with the first argument that counts."""


def number_type(operand: Any) -> type | None:
    """The type of Python number that it is or stands for."""
    return type(operand) if type(operand) in NUMBERS else getattr(operand, "weak", None)


def promotes(function: Callable[..., Any]) -> bool:
    return isinstance(function, np.ufunc) or function in OPERATORS or function in _PROMOTING


def settled(function: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
    """The arguments, with each weak tensor in the dtype that NumPy would convert the number to."""
    if not (promotes(function) and any(getattr(arg, "weak", None) for arg in args)):
        return list(args)
    kinds = [_kind(arg) for arg in args]
    ufunc = OPERATORS.get(function, function)
    if isinstance(ufunc, np.ufunc):
        try:
            dtypes: Sequence[Any] = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
        except TypeError:
            return list(args)
    else:
        first = _PROMOTING[function]
        counted = [kind for arg, kind in zip(args[first:3], kinds[first:]) if arg is not None]
        dtypes = [np.result_type(*[kind(0) if isinstance(kind, type) else kind for kind in counted])] * len(args)
        dtypes = [bool, *dtypes[1:]] if first else dtypes
    return [arg.astype(dtype) if getattr(arg, "weak", None) else arg for arg, dtype in zip(args, dtypes)]


def _kind(operand: Any) -> Any:
    weak = number_type(operand)
    if weak not in (None, bool):
        return weak
    return operand.dtype if hasattr(operand, "dtype") else np.asarray(operand).dtype
