"""Eager boxing, for scripts that have arrays and no graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from boxing.errors import ArgumentError, DTypeError
from boxing.frontend.array import Array
from boxing.frontend.functions import team_for
from boxing.frontend.moves import moved
from boxing.ir import Spec
from boxing.ir.spec import fitted
from boxing.passes.options import Options

_OPTIONS = Options()


def reshard(arrays: Any, layout: Any) -> Any:
    """Collective: an `Array`, or a list, tuple or dict of them, in a new layout.

    `layout` is one for all, or a list or dict with one for each. All the arrays travel in one fused
    plan, which is compiled on the first call and reused for the same shapes, dtypes and layouts.
    """
    if isinstance(arrays, Mapping):
        if isinstance(layout, Mapping) and layout.keys() == arrays.keys():
            layout = [layout[key] for key in arrays]
        return dict(zip(arrays, _reshard_all(list(arrays.values()), layout)))
    if isinstance(arrays, list | tuple):
        moved = _reshard_all(arrays, layout)
        return moved if isinstance(arrays, list) else tuple(moved)
    return _reshard_all([arrays], layout)[0]


def _reshard_all(arrays: Sequence[Array], layouts: Any) -> list[Array]:
    if not isinstance(layouts, (list, tuple, Mapping)):
        layouts = [layouts] * len(arrays)
    if not isinstance(layouts, (list, tuple)) or len(layouts) != len(arrays):
        raise ArgumentError("the layouts don't pair up with the arrays. Give one layout, or one for each array.")
    moves = []
    for array, layout in zip(arrays, layouts):
        if not isinstance(array, Array):
            raise DTypeError(
                f"reshard takes bx.Array values, not {type(array).__name__}. Wrap this rank's part with "
                "bx.from_local(array, layout); in a graph, use .to(layout)."
            )
        spec = Spec(array.shape, array.dtype)
        fitted(layout, spec, "the array")
        moves.append((spec, array.layout, layout))
    if not arrays:
        return []
    values = [array.storage for array in arrays]
    comm = values[0].type.comm
    if any(value.type.comm != comm for value in values):
        raise ArgumentError("these arrays lie on different communicators. Reshard those of each in a call of its own.")
    transport = "simulate" if comm is None else "auto"
    results = moved(values, moves, team_for(comm, transport), transport, 600, _OPTIONS)
    for result, layout in zip(results, layouts):
        if result.type.layout is not layout:
            result.type = result.type._replace(layout=layout)
    return list(map(Array, results))
