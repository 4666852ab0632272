"""The layouts that ZeRO is made of, and boxings that no pass may move."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from boxing.graph import Graph
from boxing.ir import Node, Shape, Spec, Value
from boxing.ir.spec import as_dtype, as_shape, fitted
from boxing.ir.structure import To
from boxing.layouts import AutoLayout, Layout
from boxing.layouts.volumes import largest_shard
from boxing.ops.gradients import can_reshard
from boxing.recording import Tape, Tensor, apply

_NEARLY_EVEN = 1.02
"""An outer dim is preferred, for its contiguous shards, if its largest is within this factor of the best."""


def pin(tensor: Tensor, layout: Layout, asker: str = "the optimiser") -> Tensor:
    return apply(To(layout, pinned=True, asker=asker), tensor) if can_reshard(tensor) else tensor


def scattered(layout: Layout, shape: Shape, axes: tuple[int, ...]) -> Layout:
    """`layout`, split further by those of `axes` that only copy it, along the dim that divides best."""
    layout = layout.fit(shape)
    free = tuple(axis for axis in axes if axis in layout.replica_axes)
    if not free or not shape:
        return layout
    choices = [layout.split_further(dim, free, length).fit(shape) for dim, length in enumerate(shape)]
    least = min(largest_shard(choice, shape) for choice in choices)
    return next(choice for choice in choices if largest_shard(choice, shape) <= _NEARLY_EVEN * least)


def scattered_variable(
    graph: Graph, name: str, shape: Any, dtype: Any, layout: Layout, init: Any, axes: tuple[int, ...]
) -> Tensor:
    """A variable that is stored split along `axes` too, and gathered to `layout` for use."""
    if isinstance(layout, AutoLayout):
        return graph.variable(name, shape, dtype, layout, init)
    spec = Spec(as_shape(shape), as_dtype(dtype))
    used = fitted(layout, spec, f'variable "{name}"')
    stored = scattered(used, spec.shape, axes)
    variable = graph.variable(name, shape, dtype, stored, init)
    if stored == used:
        return variable
    return apply(To(used, pinned=True, asker="using a weight", transient=True), variable)


@contextmanager
def as_early_as_possible(tape: Tape) -> Iterator[None]:
    """Each node recorded in this block goes right after the last one that it reads, as a backward hook would.

    Plans follow the order written, so a gradient is then reduced before the next one is made, and never piles up.
    """
    count = len(tape.nodes)
    yield
    place: dict[Node, int] = {}
    ready: dict[Value, int] = {}
    for index, node in enumerate(tape.nodes):
        place[node] = index if index < count else max((ready[arg] for arg in node.args), default=0)
        ready.update(dict.fromkeys(node.results, place[node]))
    tape.reorder(place.__getitem__)
