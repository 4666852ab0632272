"""The steps from an array to a view of it. Each can get the view, and put new contents back.

They are pure, and work on tensors and on NumPy arrays alike. A start may be a 0-d tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Shape
from boxing.recording.dispatch import LAZY_FORMS


def set_at(array: Any, index: Any, values: Any) -> Any:
    """A copy of the array after `array[index] = values`."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values)
    changed = array.copy("K")
    changed[index] = values
    return changed


class Axis(NamedTuple):
    """A dim of a view, which walks along one dim of its source, or along none if it is new or broadcast."""

    length: int
    dim: int | None
    step: int = 1


@dataclass(frozen=True)
class Strided:
    """Any chain of slices, integer indices, transposes, new axes and broadcasts, given a start for each source dim."""

    source: Shape
    axes: tuple[Axis, ...]

    @classmethod
    def whole(cls, shape: Shape) -> Strided:
        return cls(shape, tuple([Axis(length, dim) for dim, length in enumerate(shape)]))

    @property
    def shape(self) -> Shape:
        return tuple([axis.length for axis in self.axes])

    @cached_property
    def walks(self) -> tuple[Axis | None, ...]:
        """For each source dim, the axis that walks along it."""
        found = {axis.dim: axis for axis in self.axes}
        return tuple([found.get(dim) for dim in range(len(self.source))])

    @cached_property
    def _order(self) -> list[int]:
        """The transpose that takes the walked dims, as the source has them, to the view's order."""
        dims = [axis.dim for axis in self.axes if axis.dim is not None]
        return [sorted(dims).index(dim) for dim in dims]

    def _subscript(self, starts: Sequence[Any]) -> tuple[tuple[slice, ...], dict[int, tuple[Any, int, int]]]:
        """A slice of each dim. One with a run-time start is whole, and comes with its start, length and step."""
        fixed, moving = [], {}
        for dim, (start, axis) in enumerate(zip(starts, self.walks)):
            length, _, step = axis or Axis(1, dim)
            if hasattr(start, "tape"):
                moving[dim] = start, length, step
                fixed.append(slice(None))
            else:
                stop = start + length * step
                fixed.append(slice(start, stop if stop >= 0 else None, step))
        return tuple(fixed), moving

    def get(self, array: Any, starts: Sequence[Any]) -> Any:
        fixed, moving = self._subscript(starts)
        if moving:
            part = LAZY_FORMS["read_block"](array[fixed], moving)
            part = part.reshape([axis.length for axis in self.walks if axis])
        else:
            part = array[(*[item if axis else item.start for item, axis in zip(fixed, self.walks)], ...)]
        part = part if self._order == sorted(self._order) else part.transpose(self._order)
        if len(self._order) == len(self.axes):
            return part
        part = part[(*[None if axis.dim is None else slice(None) for axis in self.axes], ...)]
        return part if part.shape == self.shape else np.broadcast_to(part, self.shape)

    def put(self, array: Any, starts: Sequence[Any], view: Any) -> Any:
        if 0 in self.shape:
            return array
        kept = tuple([0 if axis.dim is None else slice(None) for axis in self.axes])
        part = view[(*kept, ...)] if 0 in kept else view
        part = part if self._order == sorted(self._order) else part.transpose(np.argsort(self._order).tolist())
        if part.shape == self.source and all(axis and axis.step == 1 for axis in self.walks):
            return part
        fixed, moving = self._subscript(starts)
        if moving:
            block = part.reshape([axis.length if axis else 1 for axis in self.walks])
            return LAZY_FORMS["write_block"](array, fixed, moving, block)
        return set_at(array, tuple([item if axis else item.start for item, axis in zip(fixed, self.walks)]), part)


@dataclass(frozen=True)
class Reshaped:
    shape: Shape

    def get(self, array: Any, starts: Sequence[Any]) -> Any:
        return array.reshape(self.shape)

    def put(self, array: Any, starts: Sequence[Any], view: Any) -> Any:
        return view.reshape(array.shape)


@dataclass(frozen=True)
class ComplexPart:
    imaginary: bool

    def get(self, array: Any, starts: Sequence[Any]) -> Any:
        return array.imag if self.imaginary else array.real

    def put(self, array: Any, starts: Sequence[Any], view: Any) -> Any:
        real, imag = (array.real, view) if self.imaginary else (view, array.imag)
        if not isinstance(array, np.ndarray):
            return LAZY_FORMS[complex](real, imag)
        joined = np.empty_like(array)
        joined.real, joined.imag = real, imag
        return joined


@dataclass(frozen=True)
class Skewed:
    """A view whose dims don't match its source's one to one, such as a diagonal or sliding windows."""

    function: Callable[..., Any]
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    shape: Shape
    corner: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]
    """For each dim of the view, its step along each dim of the source."""

    def get(self, array: Any, starts: Sequence[Any]) -> Any:
        return self.function(*self.before, array, *self.after, **dict(self.keywords))

    def put(self, array: Any, starts: Sequence[Any], view: Any) -> Any:
        grid = np.indices(self.shape, sparse=True)
        index = [
            np.broadcast_to(first + sum(places * steps[dim] for places, steps in zip(grid, self.steps)), self.shape)
            for dim, first in enumerate(self.corner)
        ]
        return set_at(array, tuple(index), view)


Step = Strided | Reshaped | ComplexPart | Skewed
