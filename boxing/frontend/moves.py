"""Changes the layouts of computed tensors, through compiled plans that are kept for the next time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from boxing.compiler import compile_program
from boxing.frontend.functions import load_function
from boxing.graph import Graph
from boxing.ir import Spec
from boxing.layouts import Layout
from boxing.passes.options import Options
from boxing.runtime.arrays.shards import Shards
from boxing.runtime.execution.function import Function
from boxing.runtime.job.team import Team

CACHED_PLANS = 16
"""For each communicator, so that its ranks evict alike. The least recently used is closed beyond this many."""
KEPT_BYTES = 2**24
"""A plan that gathers or scatters more is closed at once, to free its scratch memory."""

Move = tuple[Spec, Layout, Layout]
_caches: defaultdict[Team, dict[object, Function]] = defaultdict(dict)


def moved(
    values: Sequence[Any], moves: Sequence[Move], team: Team, transport: str, timeout: float | None, options: Options
) -> list[Shards]:
    """Collective: each value in its target layout, by one plan. A value is as `Function.call` takes it."""
    cache, key = _caches[team], (tuple(moves), transport, timeout, options.reproducible)
    with team.exclusive():
        if (function := cache.pop(key, None)) is None:
            graph = Graph()
            for index, (spec, source, target) in enumerate(moves):
                graph.output(str(index), graph.input(str(index), spec.shape, spec.dtype, source), target)
            plan = compile_program(graph.program, options)
            function = load_function(plan, team, transport, timeout, uses_blas=False)
        cache[key] = function
        if len(cache) > CACHED_PLANS:
            cache.pop(next(iter(cache))).close()
        return function.call(values)


def moved_once(value: Any, move: Move, team: Team, timeout: float | None) -> Shards:
    """Collective: for the way in and out of NumPy. Addends combine in rank order, and no shared memory is taken."""
    options = Options(reproducible=True, reduce_avg=False)
    (result,) = moved([value], [move], team, "mpi", timeout, options)
    if math.prod(move[0].shape) * move[0].dtype.itemsize > KEPT_BYTES:
        cache = _caches[team]
        cache.pop(next(reversed(cache))).close()
    return result
