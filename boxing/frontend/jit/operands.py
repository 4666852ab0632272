"""What a recording depends on of each array or number that a jitted function reads, and which of them alias."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from boxing.errors import ArgumentError
from boxing.frontend.lazy.computing import layout_of, stand_in
from boxing.frontend.lazy.handles import Handle, held_value, is_scalar, local, root_of
from boxing.frontend.lazy.placing import placed
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.snapshots import type_of
from boxing.frontend.traces.versions import SMALL
from boxing.ir import DType, Shape, Spec
from boxing.ir.spec import as_dtype, as_shape, fitted
from boxing.layouts import Layout
from boxing.recording.view_functions import memory_order
from boxing.recording.view_steps import Skewed
from boxing.recording.views import View, ViewType, base_type

# What a write to an operand does.
ARRAY = "array"
"""It reaches the caller."""
SCALAR = "scalar"
"""+= only rebinds."""
FLOAT = "float"
"""As for a scalar. Its dtype yields to that of arrays."""
FOREIGN = "foreign"
"""It is refused, as the operand is a NumPy array."""
READ_ONLY = "read-only"


@dataclass(frozen=True)
class Abstract:
    shape: Shape
    dtype: DType
    layout: Layout | None


def abstract(shape: Any, dtype: Any = float, layout: Layout | None = None) -> Abstract:
    """Stands in for an array in `f.plan`. With no layout, it lies as `bx.asarray` would lay it."""
    spec = Spec(as_shape(shape), as_dtype(dtype))
    if layout is not None:
        fitted(layout, spec, "the array")
    return Abstract(spec.shape, spec.dtype, layout)


class Form(NamedTuple):
    type: ViewType
    layout: Layout | None
    """None where every rank has it as a NumPy value."""
    placed: bool
    kind: str


class Grouping(NamedTuple):
    bases: Sequence[Any]
    """The plan's inputs."""
    places: tuple[tuple[int, View | None], ...]
    """For each operand: its base, and the part of it that it shows if not all."""


def grouped(operands: Sequence[Any]) -> Grouping:
    """An operand that aliases no other is its own base, even if it is a view, so that its starts don't count."""
    if len(operands) == 1:
        return Grouping(operands, _apart(1))
    groups: dict[int, list[Any]] = {}
    for operand in operands:
        groups.setdefault(id(_memory(operand)) if isinstance(operand, Handle) else ~len(groups), []).append(operand)
    if len(groups) == len(operands):
        return Grouping(operands, _apart(len(operands)))
    bases: list[Any] = []
    numbers: dict[int, int] = {}
    places: list[tuple[int, View | None]] = []
    for operand in operands:
        base, view, key = operand, None, ~len(places)
        if isinstance(operand, Handle) and not isinstance(operand.held, np.generic):
            key = id(operand)
            if any(other is not operand for other in groups[id(_memory(operand))]):
                base, view, key = _shared(operand, groups[id(_memory(operand))])
        if numbers.setdefault(key, len(bases)) == len(bases):
            bases.append(base)
        places.append((numbers[key], view))
    return Grouping(bases, tuple(places))


@cache
def _apart(count: int) -> tuple[tuple[int, None], ...]:
    return tuple((number, None) for number in range(count))


def _memory(array: Handle) -> Any:
    if (held := held_value(array)) is None:
        return root_of(array)
    return held.base if isinstance(held.base, np.ndarray) else held


def _shared(array: Handle, group: Sequence[Handle]) -> tuple[Handle, View | None, int]:
    memory, held = _memory(array), array.held
    if held is None:
        return memory, None if array.root is None else View(array.view_type, array.starts), id(memory)
    if not any(other is not array and np.shares_memory(held, other.held) for other in group):
        return array, None, id(array)
    if any(other.dtype != memory.dtype for other in group):
        raise ArgumentError("two of these arrays show the same memory as different dtypes. Pass a .copy() of one.")
    flat, size = memory.ravel("K"), held.itemsize
    corner, strides = (held.ctypes.data - byte_bounds(memory)[0]) // size, tuple(s // size for s in held.strides)
    steps = tuple((stride,) for stride in strides)
    step = Skewed(_strided, (), (held.shape, corner, strides), (), held.shape, (corner,), steps)
    kind = type_of(flat).then(step, Spec(held.shape, held.dtype), strides, held.flags.writeable)
    return local(flat, array.session), View(kind), id(memory)


def _strided(flat: Any, shape: Shape, corner: int, strides: Sequence[int]) -> Any:
    if isinstance(flat, Handle):
        return local(as_strided(flat.held[corner:], shape, [each * flat.itemsize for each in strides]), flat.session)
    return flat[corner + sum(places * stride for places, stride in zip(np.indices(shape), strides))]


def input_of(base: Any, session: Session) -> Any:
    """A NumPy value that every rank has, or an array that is no view. It may be pending."""
    if isinstance(base, Handle):
        shown = base if base.version is not None else stand_in(base)
        return shown if shown.held is None else shown.held
    if type(base) is float:
        return np.float64(base)
    if isinstance(base, Abstract | np.generic) or (type(base) is np.ndarray and base.size <= SMALL):
        return base
    return input_of(placed(base, None, session), session)


def form_of(base: Any, value: Any, session: Session) -> Form:
    """`value` is the base's `input_of`."""
    if base is value and isinstance(base, Handle) and (version := base.version) and version.layout and base.shape:
        return Form(version.type, version.layout, version.placed, ARRAY)
    if isinstance(value, Abstract):
        layout = value.layout or session.layout_for(value.shape)
        return Form(type_of(value), layout, value.layout is not None, ARRAY)
    if not isinstance(base, Handle):
        kind = FLOAT if type(base) is float else SCALAR if isinstance(base, np.generic) else FOREIGN
    elif is_scalar(base):
        kind = SCALAR
    else:
        kind = ARRAY if (base.view_type if base.held is None else base.held.flags).writeable else READ_ONLY
    if isinstance(value, Handle):
        return Form(value.view_type, layout_of(value), value.version is None or value.version.placed, kind)
    whole = type_of(value)
    if value.ndim > 1 and not value.flags.c_contiguous:
        whole = base_type(whole.base, memory_order(value.strides))
    return Form(whole, None, False, kind)
