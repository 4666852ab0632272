"""Eager boxing, for scripts that have arrays and no graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from boxing.compiler import compile_program
from boxing.errors import ArgumentError, DTypeError
from boxing.frontend.array import Array
from boxing.frontend.executable import Executable
from boxing.graph import Graph
from boxing.ir import Spec
from boxing.ir.spec import fitted
from boxing.layouts import Layout
from boxing.passes.options import Options

CACHED_PLANS = 16
"""Each holds buffers for its arrays, so the least recently used is closed beyond this many."""

_Move = tuple[Spec, Layout, Layout]
_cache: dict[tuple[int, tuple[_Move, ...]], tuple[Executable, Any]] = {}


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
    if not isinstance(layouts, list | tuple | Mapping):
        layouts = [layouts] * len(arrays)
    if isinstance(layouts, Mapping) or len(layouts) != len(arrays):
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
    comm = arrays[0].storage.type.comm
    if any(array.storage.type.comm != comm for array in arrays):
        raise ArgumentError("these arrays lie on different communicators. Reshard those of each in a call of its own.")
    # The entry keeps the communicator's object alive, so its id can't pass to another.
    key = id(comm), tuple(moves)
    run, _ = _cache[key] = _cache.pop(key) if key in _cache else (_load(moves, comm), comm)
    if len(_cache) > CACHED_PLANS:
        _cache.pop(next(iter(_cache)))[0].close()
    return list(run(**{str(index): array for index, array in enumerate(arrays)}).values())


def _load(moves: Sequence[_Move], comm: Any) -> Executable:
    graph = Graph()
    for index, (spec, source, target) in enumerate(moves):
        graph.output(str(index), graph.input(str(index), *spec, source, donate=True), target)
    plan = compile_program(graph.program, Options())
    exe = plan.load(comm, "simulate" if comm is None else "auto")
    # It stays in the cache, where the user can't close it, and it never calls BLAS.
    exe._machine.restore_threads()
    return exe
