"""Tensors whose elements are their own coordinates, and conversions between flat and per-dim indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir.spec import as_dtype, as_shape
from boxing.layouts import Layout
from boxing.ops.creation import arange, full, placed
from boxing.ops.elementwise.checks import required
from boxing.ops.shape.views import broadcast_arrays
from boxing.recording import Tape, Tensor, implements, tape_of


def _open(vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each vector along a dim of its own."""
    dims = range(len(vectors))
    return tuple(x.reshape([x.size if dim == own else 1 for dim in dims]) for own, x in enumerate(vectors))


def _dense(axes: Sequence[Tensor]) -> Any:
    return np.stack(broadcast_arrays(*axes))


def _counting(tape: Tape, dimensions: Any, dtype: Any) -> tuple[Tensor, ...]:
    return _open([arange(tape, length).astype(dtype) for length in as_shape(dimensions)])


def indices(
    tape: Tape, dimensions: Any, dtype: Any = int, sparse: bool = False, *, layout: Layout | None = None
) -> Any:
    """As `numpy.indices`. `layout` is for the dense result; sparse ones are made where they are needed."""
    axes = _counting(tape, dimensions, as_dtype(dtype))
    if sparse:
        return axes
    return placed(_dense(axes) if axes else full(tape, 0, 0, dtype), layout)


def fromfunction(
    tape: Tape,
    function: Callable[..., Any],
    shape: Any,
    *,
    dtype: Any = float,
    layout: Layout | None = None,
    **kwargs: Any,
) -> Any:
    """As `numpy.fromfunction`. The function is called once, on tensors in `layout`."""
    grids = broadcast_arrays(*axes) if (axes := _counting(tape, shape, as_dtype(dtype))) else ()
    # Copies, as the function may write to its arguments.
    return function(*(placed(grid, layout).copy() for grid in grids), **kwargs)


def mgrid(tape: Tape, key: Any, *, layout: Layout | None = None) -> Tensor:
    """As `numpy.mgrid[key]`."""
    return placed(_lone_axis(tape, key) if isinstance(key, slice) else _dense(_axes(tape, key)), layout)


def ogrid(tape: Tape, key: Any) -> Any:
    """As `numpy.ogrid[key]`."""
    return _lone_axis(tape, key) if isinstance(key, slice) else _axes(tape, key)


def _bounds(part: Any) -> tuple[Any, Any, Any]:
    if not isinstance(part, slice) or part.stop is None or part.step == 0:
        raise ArgumentError(f"a grid can't be made from {part!r}. Give slices with a stop, as in [0:5, 0:1:11j].")
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def _spaced(tape: Tape, start: Any, stop: Any, step: Any, dtype: Any) -> Tensor:
    """An imaginary step is a number of points, the last of which is `stop`."""
    if np.iscomplexobj(step):
        count = int(abs(step))
        step = 1 if count == 1 else (stop - start) / float(count - 1)
    else:
        count = math.ceil((stop - start) / step)
    points: Tensor = arange(tape, count).astype(dtype) * step + start
    return points


def _lone_axis(tape: Tape, part: slice) -> Tensor:
    start, stop, step = _bounds(part)
    if np.iscomplexobj(step):
        return _spaced(tape, start, stop, step, np.result_type(start, stop, abs(step)))
    return arange(tape, start, stop, step)


def _axes(tape: Tape, key: Any) -> tuple[Tensor, ...]:
    bounds = [_bounds(part) for part in (key if isinstance(key, tuple) else [key])]
    dtype = np.result_type(0, *(each for start, stop, step in bounds for each in (start, stop, abs(step))))
    return _open([_spaced(tape, *each, dtype).astype(dtype) for each in bounds])


def _major_first(count: int, order: str) -> range:
    if order not in ("C", "F"):
        raise ArgumentError(f'order={order!r} is unknown. Use "C" or "F".')
    return range(count)[:: 1 if order == "C" else -1]


def _as_index(index: Tensor, call: str) -> Any:
    if index.dtype.kind not in "iub":
        raise DTypeError(f"an index given to {call} is {index.dtype}. Convert it to integers with .astype.")
    return index.astype(np.intp)


def _inside(index: Any, length: int, call: str, remedy: str) -> Any:
    refusal = f"an index given to {call} is not from 0 to {length - 1}. {remedy}"
    return required(index, (index >= 0) & (index < length), refusal)


@implements(np.unravel_index)
def unravel_index(indices: Tensor, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    lengths = as_shape(shape)
    rest = _inside(_as_index(indices, "unravel_index"), math.prod(lengths), "unravel_index", "Check the shape.")
    found = {}
    for dim in reversed(_major_first(len(lengths), order)):
        rest, found[dim] = divmod(rest, max(lengths[dim], 1))
    return tuple(found[dim] for dim in range(len(lengths)))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    parts, lengths = list(multi_index), as_shape(dims)
    modes = [mode] * len(lengths) if isinstance(mode, str) else list(mode)
    if not len(parts) == len(lengths) == len(modes) or 0 in lengths:
        raise ShapeError(
            f"ravel_multi_index got {len(parts)} indices and {len(modes)} modes for the shape {lengths}. "
            "Give one of each for every dim, and no empty dim."
        )
    tape = tape_of(parts)
    flat: Any = 0
    for dim in _major_first(len(lengths), order):
        index, length = _as_index(tape.tensor(parts[dim]), "ravel_multi_index"), lengths[dim]
        if modes[dim] == "raise":
            index = _inside(index, length, "ravel_multi_index", 'Check the shape, or give mode="wrap" or "clip".')
        elif modes[dim] == "wrap":
            index = index % length
        elif modes[dim] == "clip":
            index = index.clip(0, length - 1)
        else:
            raise ArgumentError(f'mode={modes[dim]!r} is unknown. Use "raise", "wrap" or "clip".')
        flat = flat * length + index
    return flat
