"""Checks on the axes, counts and shapes that users pass to ops."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, BoundsError, BoxingError, DTypeError, ShapeError
from boxing.ir import Array, DType, Shape
from boxing.recording import Tape, Tensor


def as_integer(value: Any, what: str) -> int:
    """A parameter that must be known when the op is recorded."""
    if isinstance(value, Tensor):
        raise DTypeError(f"{what} is a lazy tensor, but shapes are fixed when recording. Give a Python integer.")
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{what} is {value!r}. Give an integer.") from None


def as_integers(values: Any, what: str) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    several = not isinstance(values, Tensor) and np.iterable(values)
    return tuple(as_integer(value, what) for value in (values if several else [values]))


def normalize_axis(axis: Any, ndim: int) -> int:
    index = as_integer(axis, "the axis")
    if not -ndim <= index < ndim:
        remedy = f"Use one from {-ndim} to {ndim - 1}." if ndim else "It has no axes, so leave the axis out."
        raise BoundsError(f"axis {index} is out of bounds for a tensor of {ndim} dims. {remedy}")
    return index % ndim


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Non-negative axes in the order given. None means all of them."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(normalize_axis(each, ndim) for each in as_integers(axis, "the axis"))
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"{axis} names an axis twice. Name each once.")
    return axes


def common_shape(shapes: list[Shape], what: str) -> Shape:
    """What these shapes broadcast to."""
    ndim = max(map(len, shapes), default=0)
    columns = [set(column) - {1} for column in zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes))]
    if any(len(column) > 1 for column in columns):
        raise ShapeError(
            f"{what} have shapes {', '.join(map(str, shapes))}, which don't broadcast together. "
            "Make each dim's lengths equal, or 1."
        )
    return tuple(max(column, default=1) for column in columns)


def stored_as(tape: Tape, value: Any, dtype: DType) -> Tensor:
    """What assigning `value` into an array of `dtype` would store."""
    if isinstance(value, Tensor):
        return tape.tensor(value) if value.dtype == dtype else tape.tensor(value).astype(dtype)
    return tape.tensor(array_of(value, dtype))


def array_of(value: Any, dtype: DType) -> Array:
    try:
        return np.asarray(value, dtype)
    except BoxingError:
        raise
    except (OverflowError, TypeError, ValueError) as error:
        raise ArgumentError(f"this value can't be held as {dtype}: {error}. Change it, or the dtype.") from None
