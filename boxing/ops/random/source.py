"""What the distributions share: checking their parameters, and recording their draws."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir import Array, DType, Literal, Shape
from boxing.ir.spec import as_dtype, as_shape
from boxing.layouts import Layout
from boxing.ops.arguments import array_of, common_shape
from boxing.ops.elementwise.checks import required
from boxing.ops.random.counters import SIGNIFICANT_BITS
from boxing.ops.random.draws import Draw, Sample
from boxing.recording import Tensor, apply

FLOAT64: DType = np.dtype(np.float64)


class Source:
    """The draws of one call. All have one shape, and are independent of each other."""

    def __init__(self, key: Tensor, layout: Layout | None, size: Any, *parameters: Any, dtype: Any = FLOAT64) -> None:
        self.key, self.layout, self.dtype = key, layout, as_dtype(dtype)
        self.shape = _shape_of(size, parameters)
        self._draws = 0

    def real(self, value: Any) -> Any:
        """A parameter as a Python float, or as an array or a tensor of the result's dtype."""
        if isinstance(value, Tensor):
            return value.astype(self.dtype, copy=False)
        array = array_of(value, FLOAT64)
        return array.astype(self.dtype) if array.ndim else float(array)

    def at_least(self, value: Any, name: str, least: float = 0) -> Any:
        """As in NumPy, NaN passes and gives NaN."""
        value = self.real(value)
        return checked(value, np.logical_not(value < least), f"{name} is below {least}. Give {least} or more.")

    def positive(self, value: Any, name: str) -> Any:
        value = self.real(value)
        return checked(value, np.logical_not(value <= 0), f"{name} is 0 or less. Give a positive number.")

    def probability(self, value: Any, name: str) -> Any:
        value = self.real(value)
        return checked(value, (value >= 0) & (value <= 1), f"{name} is not a probability. Give one from 0 to 1.")

    def uniform(self) -> Any:
        """From 0 up to 1."""
        return self._basic("uniform")

    def normal(self) -> Any:
        return self._basic("standard_normal")

    def exponential(self) -> Any:
        # 1 - u is exact, and NumPy's log is faster than its log1p.
        return 0.0 - np.log(1.0 - self.uniform())

    def open_uniform(self) -> Any:
        """Never 0 or 1."""
        return np.maximum(self.uniform(), 2.0**-54)

    def sample(
        self, sampler: Callable[..., Array], *parameters: Any, dtype: Any = None, op: type[Sample] = Sample
    ) -> Any:
        scalars = tuple(None if np.ndim(each) or isinstance(each, Tensor) else Literal(each) for each in parameters)
        args = [each for each, scalar in zip(parameters, scalars) if scalar is None]
        self._draws += 1
        drawing = op(sampler, self.shape, self.dtype if dtype is None else as_dtype(dtype), scalars, self._draws)
        return self._placed(apply(drawing, self.key, *args))

    def _basic(self, distribution: str) -> Tensor:
        if self.dtype != FLOAT64 and self.dtype.name not in SIGNIFICANT_BITS:
            raise DTypeError(f"this distribution can't draw {self.dtype}. Draw floats and convert them with .astype.")
        self._draws += 1
        return self._placed(apply(Draw(distribution, self.shape, self.dtype, (None, self._draws)), self.key))

    def _placed(self, drawn: Tensor) -> Tensor:
        return drawn if self.layout is None else drawn.to(self.layout)


def checked(value: Any, holds: Any, message: str) -> Any:
    """`value`, if `holds` is true throughout. The two may broadcast, and either may be a tensor."""
    if not isinstance(holds, Tensor):
        if not (holds if isinstance(holds, bool | np.bool_) else holds.all()):
            raise ArgumentError(message)
        return value
    value = holds.tape.tensor(value)
    return required(value, holds if holds.shape == value.shape else holds.all(), message)


def shifted(x: Any, loc: Any, scale: Any = 1.0) -> Any:
    """`loc + scale * x`, with no op for a neutral number."""
    if not (isinstance(scale, float) and scale == 1):
        x = x * scale
    return x if isinstance(loc, float) and loc == 0 else x + loc


def _shape_of(size: Any, parameters: tuple[Any, ...]) -> Shape:
    shapes = [np.shape(each) for each in parameters if not isinstance(each, int | float)]
    needed = common_shape(shapes, "the parameters") if shapes else ()
    if size is None:
        return needed
    shape = as_shape(size)
    if needed and common_shape([needed, shape], "the parameters and size") != shape:
        raise ShapeError(f"the parameters have shape {needed}, which doesn't fit size={shape}. Leave size out.")
    return shape
