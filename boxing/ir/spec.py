"""A tensor's shape and dtype, and the checks on those that users write."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from boxing.errors import DTypeError, LayoutError, LimitError, ShapeError
from boxing.layouts import AutoLayout, Layout

Shape = tuple[int, ...]
DType = np.dtype[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
MAX_ELEMENTS = 2**48
MAX_DIMS = 32


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_length(self, dim: int, length: int) -> Spec:
        return Spec((*self.shape[:dim], length, *self.shape[dim + 1 :]), self.dtype)

    @property
    def varlen(self) -> bool:
        """Whether the length of each row is known only at run time: see `VarlenSpec`."""
        return False


class VarlenSpec(Spec):
    """Each row along the last dim is a packet, of which only the start is in use: see `boxing.ir.packets`.

    That dim is never split. Copies and messages may leave out the rest of a packet, so a kernel must not read it.
    This is a subclass, not a third field, so that every spec still unpacks as `shape, dtype`.
    """

    __slots__ = ()
    __hash__ = Spec.__hash__

    @property
    def varlen(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VarlenSpec) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def is_half(dtype: DType) -> bool:
    """Whether it is a float of 16 bits or fewer."""
    return dtype.itemsize <= 2 and is_inexact(dtype)


def is_inexact(dtype: DType) -> bool:
    return bool(dtype.kind in "fc" or dtype == BFLOAT16)


def neutral_zero(dtype: DType) -> Any:
    """The zero that changes no bits when it is added: -0.0 for floats, as -0.0 + 0.0 is 0.0."""
    zero = np.zeros((), dtype)
    return -zero if is_inexact(dtype) else zero


def accumulator(dtype: DType) -> DType:
    """The dtype in which sums and products of `dtype` are formed."""
    return FLOAT32 if is_half(dtype) else dtype


def as_dtype(dtype: Any) -> DType:
    """A numeric or bool dtype, in this machine's byte order."""
    try:
        found: DType = np.dtype(dtype)
    except TypeError:
        raise DTypeError(f'{dtype!r} is not a dtype. Use a NumPy dtype or its name, such as "float32".') from None
    return _native(found)


@lru_cache(maxsize=256)
def _native(found: DType) -> DType:
    if found == BFLOAT16:
        return BFLOAT16
    if found.kind not in "biufc":
        raise DTypeError(f"dtype {found} is not supported. Use bool, an integer, float or complex, or bfloat16.")
    return np.dtype(found.name)


def as_shape(shape: Any) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise ShapeError(f"{shape!r} is not a shape. Give a tuple of integers.") from None
    if any(length < 0 for length in lengths):
        raise ShapeError(f"the shape {lengths} has a negative length. Give every length, 0 or more.")
    return within_limits(lengths)


def within_limits(shape: Shape) -> Shape:
    if len(shape) > MAX_DIMS or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise LimitError(
            f"the shape {shape} is past the limit of {MAX_DIMS} dims and {MAX_ELEMENTS:,} elements. "
            "Use a smaller tensor."
        )
    return shape


def fitted(layout: object, spec: Spec, what: str = "the tensor", may_be_auto: bool = False) -> Layout:
    """The canonical form of a layout that the user gave for a tensor."""
    if isinstance(layout, AutoLayout) and not may_be_auto:
        raise LayoutError(
            f"the layout of {what} is mesh.auto(), which only a graph's dense inputs, variables and outputs may have. "
            "Name a layout, or leave this boxing out."
        )
    if not isinstance(layout, Layout):
        raise LayoutError(
            f"the layout of {what} is {layout!r}, which is not a layout. "
            "Make one with mesh.layout(...) or mesh.spec(...)."
        )
    if any(reduction == "avg" for _, reduction in layout.partial) and not is_inexact(spec.dtype):
        raise LayoutError(
            f'{what} is {spec.dtype}, which can\'t hold an average, but its layout has P("avg"). '
            "Use a float dtype, or P()."
        )
    return layout.fit(spec.shape, what)


def position_dtype(length: int) -> DType:
    """For positions that travel: int32 where it can count to `length`."""
    return np.dtype(np.int32 if length < 2**31 else np.int64)
