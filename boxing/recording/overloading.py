"""Lets functions that are written for tensors take lazy arrays too."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from boxing.recording.operand import Operand
from boxing.recording.tape import tape_of
from boxing.recording.tensor import Tensor
from boxing.recording.trees import leaves

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

TENSOR_ONLY: set[Callable[..., Any]] = set()
"""Functions that NumPy can't run, so that they are recorded even on small arrays."""


def overloaded(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Called on a `bx.Array`, the function is recorded as one call, and later replayed on tensors."""
    TENSOR_ONLY.add(function)

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        operands = [each for each in leaves((args, kwargs)) if isinstance(each, Operand)]
        if all(isinstance(each, Tensor) for each in operands):
            return function(*args, **kwargs)
        if not any(isinstance(each, Tensor) for each in operands):
            return operands[0].__record__(function, args, kwargs)
        tape = tape_of(operands)
        return function(*tape.adopted(args), **dict(zip(kwargs, tape.adopted(tuple(kwargs.values())))))

    return either
