"""Which of NumPy's functions give views, and of what. NumPy itself is asked, on stand-ins that hold no data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from boxing.ir import Array as NDArray
from boxing.ir import Shape, Spec
from boxing.recording.dispatch import OPERATORS, converted
from boxing.recording.view_steps import Axis, ComplexPart, Reshaped, Skewed
from boxing.recording.views import View, ViewType, is_element, subscripted

Function = Callable[..., Any]

_PERMUTING = (np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis)
_SKEWING = (np.einsum, np.diagonal, np.linalg.diagonal, np.diag, sliding_window_view)
PERMUTING = frozenset([*_PERMUTING, *_SKEWING, np.rot90, np.reshape])
"""Those whose results may lie in another order than C's."""
VIEW_FUNCTIONS = PERMUTING | {
    *(np.flip, np.flipud, np.fliplr, np.squeeze, np.expand_dims, np.broadcast_to, np.ravel, np.real, np.imag),
    *(np.split, np.array_split, np.vsplit, np.hsplit, np.dsplit, np.unstack),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, operator.getitem),
}
_ORDER_KEEPING = {
    *(np.copy, np.astype, np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.where, np.clip, np.round),
    *(np.nan_to_num, np.sum, np.mean, np.max, np.min, np.cumsum, np.sort, converted),
}


def viewed_position(function: Function) -> int:
    """Which argument a view function's result may show."""
    return int(function is np.einsum)


def views_from(view: View, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> list[View] | None:
    """What each result of a valid call shows of the view's base. None where NumPy copies."""
    if function is operator.getitem:
        found = subscripted(*view, args[1])
        return None if found is None or is_element(found[0], args[1]) else [View(*found)]
    if function is np.real or function is np.imag:
        return _complex_part(view, function is np.imag)
    if function is np.reshape or function is np.ravel:
        return _reshaped(view, function, args, kwargs)
    position = viewed_position(function)
    if function is np.einsum and len(args) != 2:
        return None
    if function is np.diag and len(view.type.shape) != 2:
        return None
    if function is np.einsum and not _only_rearranges(args[0], len(view.type.shape)):
        return None
    probe = _Probe(view.type.shape)
    made = function(*args[:position], probe.array, *args[position + 1 :], **kwargs)
    results = made if isinstance(made, (list, tuple)) else [made]
    if not all(isinstance(result, np.ndarray) for result in results):
        return None
    call = function, tuple(args[:position]), _frozen(args[position + 1 :]), _frozen(kwargs.items())
    return [probe.decoded(view, result, call) for result in results]


def _frozen(items: Any) -> tuple[Any, ...]:
    return tuple(_frozen(item) if isinstance(item, (list, tuple)) else item for item in items)


def _only_rearranges(subscripts: Any, ndim: int) -> bool:
    ones = np.ones((1,) * ndim)
    return isinstance(subscripts, str) and np.shares_memory(np.einsum(subscripts, ones), ones)


class _Probe:
    """An array of empty elements, whose strides are the digits of one number, so a view's strides spell its steps."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.weights, weight = shape, [0] * len(shape), 1
        for dim in reversed(range(len(shape))):
            self.weights[dim] = weight
            weight *= 2 * max(shape[dim], 1) + 1
        self.array = as_strided(np.empty(1, "V0"), shape, self.weights)

    def _digits(self, number: int) -> tuple[int, ...]:
        digits = []
        for weight in self.weights:
            digits.append((2 * number + weight) // (2 * weight))
            number -= digits[-1] * weight
        return tuple(digits)

    def decoded(self, view: View, result: NDArray, call: tuple[Any, ...]) -> View:
        corner = self._digits(result.ctypes.data - self.array.ctypes.data if result.size else 0)
        steps = tuple(map(self._digits, result.strides))
        walked = [[dim for dim, step in enumerate(each) if step] for each in steps]
        used = [dim for dims, length in zip(walked, result.shape) if length > 1 for dim in dims]
        one_to_one = len(used) == len(set(used)) and all(len(dims) < 2 for dims in walked)
        if not result.size:
            return _empty(view, result.shape)
        if call[0] in _SKEWING and not one_to_one:
            strides = [sum(map(operator.mul, each, view.type.strides)) for each in steps]
            step = Skewed(*call, result.shape, corner, steps)  # type: ignore[call-arg]
            spec = Spec(result.shape, view.type.dtype)
            return View(view.type.then(step, spec, strides, result.flags.writeable), view.starts)
        axes = []
        for length, dims, each in zip(result.shape, walked, steps):
            # NumPy gives a dim of length 1 any stride, so it stands for a source dim only if that is free.
            walks = len(dims) == 1 and (length > 1 or dims[0] not in used)
            axes.append(Axis(length, dims[0], each[dims[0]]) if walks else Axis(length, None))
            used += dims if walks else []
        transition = view.type.strided(axes, result.flags.writeable)
        return View(transition.type, transition.starts(view.starts, corner))


def _empty(view: View, shape: Shape) -> View:
    if view.type.size:
        found: Any = subscripted(*view, (None, ...))
        found = subscripted(found[0], found[1], slice(0))
        view = View(*found)
    return View(view.type.then(Reshaped(shape), Spec(shape, view.type.dtype), [0] * len(shape)), view.starts)


def _complex_part(view: View, imaginary: bool) -> list[View] | None:
    kind = view.type
    if kind.dtype.kind != "c":
        return None if imaginary else [view]
    spec = Spec(kind.shape, np.empty(0, kind.dtype).real.dtype)
    return [View(kind.then(ComplexPart(imaginary), spec, [2 * stride for stride in kind.strides]), view.starts)]


def _reshaped(view: View, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> list[View] | None:
    kind, flat = view.type, function is np.ravel
    named = dict(zip(["order"] if flat else ["shape", "order"], args[1:])) | kwargs
    order, flags = named.get("order") or "C", contiguity(kind)
    if order in "AK":
        order = "F" if flags == "F" else "C"
    if named.get("copy") or (flat and order not in flags):
        return None
    shape = np.empty(kind.shape, "V0").reshape(named.get("shape", -1)).shape
    if order == "F":
        (reversed_view,) = views_from(view, np.transpose, [None], {}) or []
        found = _reshaped(reversed_view, np.reshape, [None, shape[::-1]], {})
        return found and views_from(found[0], np.transpose, [None], {})
    try:
        strides = np.reshape(_bytes_like(kind), shape, copy=False).strides
    except ValueError:
        return None
    return [
        view if shape == kind.shape else View(kind.then(Reshaped(shape), Spec(shape, kind.dtype), strides), view.starts)
    ]


def _bytes_like(kind: ViewType) -> NDArray:
    """It has no memory behind it, and must never be read."""
    return as_strided(np.empty(1, np.uint8), kind.shape, kind.strides)


def contiguity(kind: ViewType) -> str:
    """Which of "C" and "F" the NumPy array would be contiguous in."""
    flags = _bytes_like(kind).flags
    return "C" * flags.c_contiguous + "F" * flags.f_contiguous


def memory_order(strides: Sequence[int]) -> tuple[int, ...] | None:
    """The dims from the outermost in memory, or None if that is C's order."""
    walked = [dim for dim, stride in enumerate(strides) if stride]
    ranked = sorted(walked, key=lambda dim: -abs(strides[dim]))
    rest = iter(ranked)
    return None if ranked == walked else tuple(next(rest) if stride else dim for dim, stride in enumerate(strides))


def keeps_order(function: Function) -> bool:
    """Whether the order of its result in memory follows its operands'."""
    return isinstance(function, np.ufunc) or function in _ORDER_KEEPING or function in OPERATORS


def result_order(function: Function, args: Sequence[Any], kwargs: dict[str, Any], ndim: int) -> Sequence[int] | None:
    """As `memory_order`, for the result of a call that has a `ViewType` in place of each array."""
    if function is np.reshape:
        return range(ndim)[::-1] if "F" in (kwargs.get("order"), *args[2:]) else None
    if ndim < 2 or not keeps_order(function):
        return None
    try:
        with np.errstate(all="ignore"):
            made = function(*map(_surrogate, args), **kwargs)
    except (TypeError, ValueError):
        return None
    made = made[0] if isinstance(made, tuple) else made
    return memory_order([stride * (length > 1) for stride, length in zip(made.strides, made.shape)])


def _surrogate(operand: Any) -> Any:
    """A tiny array that lies in the same order, on which NumPy shows the order of a result."""
    if isinstance(operand, np.ndarray):
        return operand[(slice(2),) * operand.ndim]
    if not isinstance(operand, ViewType):
        return operand
    order = memory_order(operand.strides) or range(len(operand.shape))
    return np.ones([min(operand.shape[dim], 2) for dim in order], operand.dtype).transpose(np.argsort(order).tolist())
