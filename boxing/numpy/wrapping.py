"""NumPy's functions as this namespace has them: they record on any array of ours, and make such arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from boxing.frontend.lazy.fallback import wrapped
from boxing.frontend.lazy.handles import is_numeric, making_tape
from boxing.frontend.traces.sessions import current
from boxing.recording.operand import Operand
from boxing.recording.trees import leaves, map_leaves


def public_names(module: ModuleType) -> list[str]:
    return sorted(name for name in module.__all__ if not name.startswith("__"))


def as_ours(result: Any) -> Any:
    """With a lazy array, or a tensor while a function is recorded, for each of NumPy's arrays of numbers."""

    def convert(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray or not is_numeric(leaf):
            return leaf
        return wrapped(leaf, current()) if (tape := making_tape()) is None else tape.tensor(leaf)

    return map_leaves(convert, result)


def _call(function: Any, dispatches: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if dispatches and args and isinstance(args[0], Operand):
        return args[0].__dispatch__(function, args, kwargs)
    operands = leaves((args, kwargs))
    if dispatches and (ours := next((leaf for leaf in operands if isinstance(leaf, Operand)), None)) is not None:
        return ours.__dispatch__(function, args, kwargs)
    result = function(*args, **kwargs)
    # NumPy's own arrays may be one rank's data, such as a shard. A recorded function needs plain values for shapes.
    return result if making_tape() or any(isinstance(leaf, np.ndarray) for leaf in operands) else as_ours(result)


def _function(function: Any) -> Callable[..., Any]:
    dispatches = hasattr(function, "_implementation")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call(function, dispatches, args, kwargs)

    return call


class Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__doc__ = ufunc, ufunc.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        ufunc = self.__wrapped__
        if len(args) > ufunc.nin:
            args, kwargs = args[: ufunc.nin], {**kwargs, "out": args[ufunc.nin :]}
        if args and not kwargs and isinstance(args[0], Operand):
            return args[0].__record__(ufunc, args, kwargs)
        return _call(ufunc, True, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        if name in ("reduce", "accumulate", "reduceat", "outer"):
            return lambda *args, **kwargs: _call(attribute, True, args, kwargs)
        return attribute

    def __reduce__(self) -> tuple[Any, ...]:
        return Ufunc, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def wrapped_name(module: ModuleType, name: str) -> Any:
    if name in ("__path__", "__wrapped__"):
        raise AttributeError(name)
    value = getattr(module, name)
    if isinstance(value, np.ufunc):
        return Ufunc(value)
    return _function(value) if callable(value) and not isinstance(value, type) and hasattr(value, "__name__") else value
