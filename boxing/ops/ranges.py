"""linspace, logspace and geomspace. Each element is a function of its index, so a rank makes only its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir import DType
from boxing.ir.spec import as_dtype, is_inexact
from boxing.layouts import Layout
from boxing.ops.arguments import as_integer, common_shape
from boxing.ops.creation import arange, placed
from boxing.ops.elementwise.checks import required
from boxing.ops.elementwise.operands import as_operand, is_weak
from boxing.recording import Tape, Tensor, implements, tape_of


def linspace(
    tape: Tape,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    layout: Layout | None = None,
) -> Any:
    """As `numpy.linspace`. The step is a tensor only if an end is."""
    count = _count(num)
    start, stop = as_operand(start), as_operand(stop)
    working = as_dtype(np.result_type(*(end if is_weak(end) else end.dtype for end in (start, stop)), 1.0))
    start, stop = _held_as(start, working), _held_as(stop, working)
    span, steps = stop - start, count - bool(endpoint)
    counts = _positions(tape, count, span.ndim, working)
    step = span / steps if steps > 0 else np.nan
    points = (_offsets(counts, span, steps) if steps > 0 else counts * span) + start
    if endpoint and count > 1:
        points = np.where(_positions(tape, count, span.ndim) == steps, stop, points)
    if dtype is not None:
        points = (np.floor(points) if as_dtype(dtype).kind in "iu" else points).astype(dtype)
    points = placed(np.moveaxis(points, 0, axis), layout)
    return (points, step) if retstep else points


def _count(num: Any) -> int:
    count = as_integer(num, "the number of points")
    if count < 0:
        raise ArgumentError(f"there can't be {count} points. Ask for 0 or more.")
    return count


def _held_as(end: Any, dtype: DType) -> Any:
    return end.astype(dtype) if isinstance(end, Tensor) else np.asarray(end, dtype)


def _positions(tape: Tape, count: int, ndim: int, dtype: Any = np.intp) -> Any:
    """0, 1, ... along a first dim, before `ndim` dims that broadcast."""
    return arange(tape, count).astype(dtype).reshape((count,) + (1,) * ndim)


def _offsets(counts: Any, span: Any, steps: int) -> Any:
    """NumPy divides the counts instead of the span where any step would underflow to 0."""
    step = span / steps
    vanishes = (step == 0).any()
    if isinstance(vanishes, Tensor):
        return np.where(vanishes, counts / steps * span, counts * step)
    return counts / steps * span if vanishes else counts * step


def logspace(
    tape: Tape,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
    *,
    layout: Layout | None = None,
) -> Tensor:
    """As `numpy.logspace`."""
    if np.ndim(base):
        given = [each if isinstance(each, Tensor) else np.asarray(each) for each in (start, stop, base)]
        ndim = len(common_shape([each.shape for each in given], "start, stop and base"))
        start, stop, base = (each.reshape((1,) * (ndim - each.ndim) + each.shape) for each in given)
        base = np.expand_dims(base, axis)
    powers: Any = np.power(base, linspace(tape, start, stop, num, endpoint, axis=axis))
    return placed(powers if dtype is None else powers.astype(dtype), layout)


def geomspace(
    tape: Tape,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    *,
    layout: Layout | None = None,
) -> Tensor:
    """As `numpy.geomspace`."""
    count = _count(num)
    ends = [end if isinstance(end, Tensor) else np.asarray(end) for end in (start, stop)]
    working = np.result_type(*(end.dtype for end in ends), as_dtype(float if dtype is None else dtype))
    working = working if is_inexact(working) else np.dtype(float)
    refusal = "a geometric sequence can't include 0. Give other ends, or use linspace."
    start, stop = (required(end, end != 0, refusal).astype(working) for end in ends)
    sign = np.sign(start)
    start, stop = start / sign, stop / sign
    points: Any = logspace(tape, np.log10(start), np.log10(stop), count, endpoint, dtype=working)
    # The ends are exact, which their logarithms' powers need not be.
    positions = _positions(tape, count, points.ndim - 1)
    if endpoint:
        points = np.where(positions == count - 1, stop, points)
    points = np.moveaxis(np.where(positions == 0, start, points) * sign, 0, axis)
    return placed(points if dtype is None else points.astype(dtype), layout)


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    return linspace(tape_of([start, stop]), start, stop, num, endpoint, retstep, dtype, axis)


@implements(np.logspace)
def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    return logspace(tape_of([start, stop, base]), start, stop, num, endpoint, base, dtype, axis)


@implements(np.geomspace)
def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    return geomspace(tape_of([start, stop]), start, stop, num, endpoint, dtype, axis)
