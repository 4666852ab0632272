"""Which part of its base an array shows. Starts are kept apart, so that `a[k]` has one type for every `k`."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from boxing.errors import BoundsError, BoxingError
from boxing.ir import DType, Shape, Spec
from boxing.recording.view_steps import Axis, Step, Strided

Starts = tuple[Any, ...]
"""One for each source dim of each `Strided` step, in order."""

MAX_SUBSCRIPTS = 256
"""How many patterns of subscript one type remembers."""


class ViewType:
    """A base's spec and the steps from it. Equal types are one object, which makes them quick keys."""

    __slots__ = (
        "__weakref__",
        "base",
        "dtype",
        "shape",
        "size",
        "slices",
        "steps",
        "strides",
        "subscripts",
        "writeable",
    )
    base: Spec
    steps: tuple[Step, ...]
    shape: Shape
    dtype: DType
    size: int
    strides: tuple[int, ...]
    """In elements, as NumPy would have them. They decide only whether a reshape is a view."""
    writeable: bool
    subscripts: dict[Any, Transition]
    slices: dict[Any, tuple[ViewType, Starts] | None]

    def then(self, step: Step, spec: Spec, strides: Sequence[int], writeable: bool = True) -> ViewType:
        return _interned(self.base, (*self.steps, step), spec, tuple(strides), self.writeable and writeable)

    def strided(self, axes: Sequence[Axis], writeable: bool = True) -> Transition:
        """The view whose axes walk along this one's dims. It merges with a last step of that kind."""
        merges = bool(self.steps) and isinstance(self.steps[-1], Strided)
        last: Any = self.steps[-1] if merges else Strided.whole(self.shape)
        merged = tuple(
            Axis(length, None)
            if dim is None or last.axes[dim].dim is None
            else Axis(length, last.axes[dim].dim, last.axes[dim].step * step if length > 1 else 1)
            for length, dim, step in axes
        )
        step = Strided(last.source, merged)
        strides = tuple(0 if axis.dim is None else self.strides[axis.dim] * axis.step for axis in axes)
        steps = (*self.steps[: len(self.steps) - merges], step)
        made = _interned(self.base, steps, Spec(step.shape, self.dtype), strides, self.writeable and writeable)
        count = len(last.source)
        moves = [(dim, axis.dim - count, axis.step) for dim, axis in enumerate(last.axes) if axis.dim is not None]
        return Transition(made, tuple(moves) if merges else None)

    def get(self, base: Any, starts: Starts) -> Any:
        for step, own in self._placed(starts):
            base = step.get(base, own)
        return base

    def put(self, base: Any, starts: Starts, view: Any) -> Any:
        """The base with new contents in this view."""
        placed, sources = list(self._placed(starts)), [base]
        for step, own in placed[:-1]:
            sources.append(step.get(sources[-1], own))
        for (step, own), source in zip(placed[::-1], sources[::-1]):
            view = step.put(source, own, view)
        return view

    def _placed(self, starts: Starts) -> Iterator[tuple[Step, Starts]]:
        for step in self.steps:
            count = len(step.source) if isinstance(step, Strided) else 0
            yield step, starts[:count]
            starts = starts[count:]


class Transition(NamedTuple):
    """From one view to a view of it."""

    type: ViewType
    moves: tuple[tuple[int, int, int], ...] | None
    """For each dim of the old view: the start that an offset moves, and how far. None if offsets are new starts."""

    def starts(self, old: Starts, offsets: Sequence[int]) -> Starts:
        if self.moves is None:
            return (*old, *offsets)
        moved = list(old)
        for dim, place, step in self.moves:
            moved[place] += offsets[dim] * step
        return tuple(moved)


class View(NamedTuple):
    type: ViewType
    starts: Starts = ()

    def may_overlap(self, other: View) -> bool:
        """Of two views of one base. False only where their ranges along some dim are apart."""
        first, second = self.type.steps[:1], other.type.steps[:1]
        if not (first and second and isinstance(first[0], Strided) and isinstance(second[0], Strided)):
            return True
        pairs = zip(map(_span, self.starts, first[0].walks), map(_span, other.starts, second[0].walks))
        return all(one[0] <= two[1] and two[0] <= one[1] for one, two in pairs)


def _span(start: int, axis: Axis | None) -> list[int]:
    return sorted([start, start + (axis.length - 1) * axis.step if axis else start])


_TYPES: WeakValueDictionary[Any, ViewType] = WeakValueDictionary()


def _interned(base: Spec, steps: tuple[Step, ...], spec: Spec, strides: tuple[int, ...], writeable: bool) -> ViewType:
    strides = tuple([stride if length > 1 else 0 for stride, length in zip(strides, spec.shape)])
    key = base, steps, strides, writeable
    found = _TYPES.get(key)
    if found is None:
        found = _TYPES[key] = ViewType()
        found.base, found.steps, found.strides, found.writeable = key
        found.shape, found.dtype, found.size = spec.shape, spec.dtype, spec.size
        found.subscripts, found.slices = {}, {}
    return found


def base_type(spec: Spec, order: Sequence[int] | None = None) -> ViewType:
    """Of an array that is no view. `order` lists its dims from the outermost in memory, and is C's by default."""
    strides, stride = [0] * spec.ndim, 1
    for dim in reversed(order or range(spec.ndim)):
        strides[dim] = stride
        stride *= max(spec.shape[dim], 1)
    return _interned(spec, (), spec, tuple(strides), True)


def subscripted(kind: ViewType, starts: Starts, index: Any) -> tuple[ViewType, Starts] | None:
    """The view that a subscript of integers, slices, None and ... gives. None for any other, or a malformed one."""
    items = index if type(index) is tuple else (index,)
    if not 0 < len(items) <= len(kind.shape) or type(items[0]) is not slice or type(items[-1]) is not slice:
        return _subscripted(kind, starts, items)
    # A loop takes the same slices in each pass.
    try:
        key = starts, *map(slice.indices, items, kind.shape)
    except (TypeError, ValueError):
        return _subscripted(kind, starts, items)
    if (found := kind.slices.get(key)) is None:
        if len(kind.slices) >= MAX_SUBSCRIPTS:
            kind.slices.clear()
        found = kind.slices[key] = _subscripted(kind, starts, items)
    return found


def _subscripted(kind: ViewType, starts: Starts, items: tuple[Any, ...]) -> tuple[ViewType, Starts] | None:
    shape = kind.shape
    pattern: list[Any] = []
    offsets: list[int] = []
    try:
        for item in items:
            if type(item) is slice:
                places = range(shape[len(offsets)])[item]
                pattern.append((len(places), places.step))
                offsets.append(places.start if places else 0)
            elif item is None:
                pattern.append(None)
            elif item is Ellipsis:
                if Ellipsis in pattern:
                    return None
                spanned = len(shape) - sum(each is not None for each in items) + 1
                pattern += [Ellipsis, *[(length, 1) for length in shape[len(offsets) :][:spanned]]]
                offsets += [0] * spanned
            elif type(item) is int or isinstance(item, np.integer):
                offsets.append(_position(operator.index(item), shape[len(offsets)], len(offsets)))
                pattern.append(0)
            else:
                return None
    except BoxingError:
        raise
    except (IndexError, TypeError, ValueError):
        return None
    key = tuple(pattern)
    transition = kind.subscripts.get(key)
    if transition is None:
        if len(kind.subscripts) >= MAX_SUBSCRIPTS:
            kind.subscripts.clear()
        transition = kind.subscripts[key] = kind.strided(_axes(pattern, shape))
    if len(offsets) < len(shape):
        offsets += [0] * (len(shape) - len(offsets))
    return transition.type, transition.starts(starts, offsets)


def _position(index: int, length: int, dim: int) -> int:
    if not -length <= index < length:
        remedy = f"Keep indices from {-length} to {length - 1}." if length else "An empty dim has no indices."
        raise BoundsError(f"index {index} is out of bounds for axis {dim} of length {length}. {remedy}")
    return index + length if index < 0 else index


def _axes(pattern: list[Any], shape: Shape) -> list[Axis]:
    axes, dim = [], 0
    for item in pattern:
        if item is None:
            axes.append(Axis(1, None))
        elif item is not Ellipsis:
            if item:
                axes.append(Axis(item[0], dim, item[1]))
            dim += 1
    return axes + [Axis(shape[rest], rest) for rest in range(dim, len(shape))]


def is_element(kind: ViewType, index: Any) -> bool:
    """Whether NumPy gives a scalar, and not a 0-d view, for the subscript that led to this type."""
    return not kind.shape and not any(item is Ellipsis for item in (index if type(index) is tuple else (index,)))
