"""np.pad in all its modes. The margins are made from the edges, so only those move."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError, UnsupportedError
from boxing.ir import Array, Literal
from boxing.ir.spec import within_limits
from boxing.ops.arguments import array_of, normalize_axis, stored_as
from boxing.ops.ranges import linspace
from boxing.ops.shape.joining import FEW_TILES, concatenate, repeated, replaced
from boxing.ops.shape.slicing import Pad, flip, slice_along, whole_runs
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, apply, implements

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTIONS: dict[str, str | None] = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(["empty", "edge", "wrap"]),
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}
"""Each mode, and the keyword that it takes."""


@implements(np.pad)
def pad(array: Tensor, pad_width: Any, mode: Any = "constant", **options: Any) -> Tensor:
    if mode not in _OPTIONS:
        raise UnsupportedError(f"pad has no lazy mode {mode!r}. Use one of {', '.join(_OPTIONS)}.")
    if unknown := [name for name in options if name not in (_OPTIONS[mode], "constant_values")]:
        raise ArgumentError(f"pad's mode {mode} doesn't take {unknown[0]}=. Leave it out, or change the mode.")
    widths = _widths(array, pad_width)
    if mode in ("constant", "empty"):
        return _padded_with(array, widths, options.get("constant_values", 0))
    for dim, (before, after) in enumerate(widths):
        length = array.shape[dim]
        if not before + after:
            continue
        if not length:
            raise ShapeError(f"axis {dim} is empty, so it has nothing to pad with in mode {mode}. Use constant.")
        if mode == "linear_ramp":
            array = _with_ramps(array, dim, before, after, options.get("end_values", 0))
        elif mode in _STATISTICS:
            array = _with_statistics(array, dim, before, after, mode, options.get("stat_length"))
        elif options.get("reflect_type") == "odd" and length > 1:
            array = _with_odd_reflections(array, dim, before, after, skipped=int(mode == "reflect"))
        else:
            left, right = _margin(array, dim, -before, 0, mode), _margin(array, dim, length, length + after, mode)
            array = concatenate([*left, array, *right], dim)
    return array


def _widths(array: Tensor, pad_width: Any) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_dim = {normalize_axis(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_dim.get(dim, 0), 2) for dim in range(array.ndim)]
    given = np.asarray(pad_width)
    if given.dtype.kind not in "iu" or (given < 0).any():
        raise ArgumentError(f"the widths {pad_width} can't pad a tensor. Give integers, 0 or more.")
    widths: list[list[int]] = _for_both_ends(given, array.ndim, "pad_width").tolist()
    within_limits(tuple(length + sum(pair) for length, pair in zip(array.shape, widths)))
    return widths


def _with_ramps(a: Tensor, dim: int, before: int, after: int, end_values: Any) -> Tensor:
    given = np.asarray(end_values)
    ends: Sequence[Any] = list(_for_both_ends(given, a.ndim, "end_values")[dim])
    if given.size > 2 or given.shape == (2, 1):
        # NumPy makes Python numbers of these, which don't widen the edge's dtype.
        ends = [end.item() for end in ends]
    left, right = (
        linspace(a.tape, end, a[(slice(None),) * dim + (edge,)], width, endpoint=False, dtype=a.dtype, axis=dim)
        for end, edge, width in zip(ends, (0, -1), (before, after))
    )
    return concatenate([left, a, flip(right, dim)], dim)


def _with_statistics(a: Tensor, dim: int, before: int, after: int, mode: str, stat_length: Any) -> Tensor:
    given = np.asarray(a.shape[dim] if stat_length is None else stat_length)
    if given.dtype.kind not in "iu" or (given < 1).any():
        raise ArgumentError(f"stat_length={stat_length} leaves nothing to pad with. Give integers, 1 or more.")
    first, last = _for_both_ends(given, a.ndim, "stat_length")[dim].tolist()

    def margin(part: Tensor, width: int) -> Tensor:
        value = _STATISTICS[mode](part, axis=dim, keepdims=True)
        if a.dtype.kind in "iu" and value.dtype != a.dtype:
            value = np.rint(value)
        return broadcast_to(value.astype(a.dtype), replaced(a.shape, dim, width))

    left, right = margin(slice_along(a, dim, None, first), before), margin(slice_along(a, dim, -last, None), after)
    return concatenate([left, a, right], dim)


def _with_odd_reflections(a: Tensor, dim: int, before: int, after: int, skipped: int) -> Tensor:
    """Each round turns what there is so far about its ends, in whole periods. `skipped` leaves the edge out."""
    period = a.shape[dim] - skipped

    def turned(x: Tensor, edge: int, start: int, count: int) -> Tensor:
        inner = flip(slice_along(x, dim, start, start + count), dim)
        result: Tensor = (2 * slice_along(x, dim, edge, edge + 1) - inner).astype(x.dtype)
        return result

    while before or after:
        length = a.shape[dim]
        reach = (length - skipped) // period * period
        left, right = min(before, reach), min(after, reach)
        a = concatenate([turned(a, 0, skipped, left), a, turned(a, length - 1, length - skipped - right, right)], dim)
        before, after = before - left, after - right
    return a


def _for_both_ends(values: Array, ndim: int, what: str) -> Array:
    try:
        return np.broadcast_to(values, (ndim, 2))
    except ValueError:
        raise ShapeError(
            f"{what} is {values.tolist()}, but the tensor has {ndim} dims. Give one number, one pair, or a pair "
            "for each dim."
        ) from None


def _padded_with(a: Tensor, widths: list[list[int]], values: Any) -> Tensor:
    if isinstance(values, Tensor):
        fills: Any = [[stored_as(a.tape, values, a.dtype)] * 2] * a.ndim
    else:
        fills = _for_both_ends(array_of(values, a.dtype), a.ndim, "constant_values")
        if any(map(any, widths)) and len(literals := set(map(Literal, fills.flat))) == 1:
            runs = tuple(run._replace(start=before) for run, (before, _) in zip(whole_runs(a.shape), widths))
            return apply(Pad(runs, tuple(n + sum(pair) for n, pair in zip(a.shape, widths)), literals.pop()), a)
    for dim, pair in enumerate(widths):
        left, right = (
            broadcast_to(a.tape.tensor(fill), replaced(a.shape, dim, n)) for fill, n in zip(fills[dim], pair)
        )
        a = concatenate([left, a, right], dim)
    return a


def _margin(a: Tensor, dim: int, start: int, stop: int, mode: str) -> Iterator[Tensor]:
    """Slices of `a` that continue it over these positions, which lie outside it."""
    length = a.shape[dim]
    if start < stop and (mode == "edge" or length == 1):
        edge = slice_along(a, dim, None, 1) if start < 0 else slice_along(a, dim, -1, None)
        count = stop - start
        yield from [edge] * count if count <= FEW_TILES else [broadcast_to(edge, replaced(a.shape, dim, count))]
        return
    period = {"reflect": 2 * length - 2, "symmetric": 2 * length}.get(mode, length)
    if (periods := (stop - start) // max(period, 1)) > FEW_TILES:
        cycle = concatenate(list(_margin(a, dim, start, start + period, mode)), dim)
        yield repeated(cycle, dim, periods, inner=False)
        start += periods * period
    while start < stop:
        phase = start % period
        if phase < length:
            part = slice_along(a, dim, phase, phase + stop - start)
        else:
            first = period - phase - (mode == "symmetric")
            end = first - min(period - phase, stop - start)
            part = slice_along(a, dim, first, end if end >= 0 else None, -1)
        yield part
        start += part.shape[dim]
