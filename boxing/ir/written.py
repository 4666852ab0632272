"""Layouts as written: what follows from reading a program forwards, one op at a time."""

from __future__ import annotations

from functools import partial

from boxing.errors import LayoutError
from boxing.ir.caching import weak_cache
from boxing.ir.op import Op, result_specs, strategies_of
from boxing.ir.program import Node, Value, by_form
from boxing.ir.spec import Spec, is_half
from boxing.ir.strategies import Strategy
from boxing.ir.structure import Input, Sink, To
from boxing.layouts import Layout
from boxing.layouts.volumes import lacking


def _reduction_elements(layout: Layout, axes: set[int], spec: Spec) -> int:
    return 2 * spec.size * (layout.mesh.count(axes) - 1)


def bytes_needed(op: Op, args: tuple[Spec, ...], given: tuple[Layout | None, ...], strategy: Strategy) -> int:
    """To bring the arguments to their layouts, and to finish the reductions that the op starts."""
    total, carried = 0, set[int]()
    for spec, source, target in zip(args, given, strategy.args):
        carried.update(target.partial_axes)
        if source is not None:
            reduced = {axis for axis, kind in source.partial if (axis, kind) not in target.partial}
            elements = lacking(source, target, spec.shape) + _reduction_elements(source, reduced, spec)
            total += elements * spec.dtype.itemsize
    for spec, layout in zip(result_specs(op, args), strategy.results):
        total += _reduction_elements(layout, set(layout.partial_axes) - carried, spec) * spec.dtype.itemsize
    return total


@weak_cache
def nearest_strategy(op: Op, args: tuple[Spec, ...], given: tuple[Layout | None, ...]) -> Strategy | None:
    """The one that needs least communication before the op, or None if the op may run anywhere."""
    choices = strategies_of(op, args, given)
    if not choices and any(given):
        raise LayoutError(f"{op.name} has no way to run on {given}. Check its sharding rule.")
    return choices[0] if len(choices) == 1 else min(choices, key=partial(bytes_needed, op, args, given), default=None)


def strategy_for_constant(node: Node, wish: Layout) -> Strategy:
    """For a node made of constants alone: built in `wish` if it can be, or else whole on every rank of that mesh."""
    anywhere = (None,) * len(node.args)
    if len(node.results) == 1:
        for strategy in strategies_of(node.op, node.specs, anywhere, wish):
            if strategy.results[0] == wish:
                return strategy
    return strategies_of(node.op, node.specs, anywhere, Layout(wish.mesh))[0]


def rounds_to_half(node: Node) -> bool:
    return node.op.only_converts and is_half(node.results[0].dtype)


@by_form
def strategy_as_written(node: Node, *given: Layout | None) -> Strategy | None:
    return nearest_strategy(node.op, node.specs, given)


def extend_written(layouts: dict[Value, Layout | None], node: Node) -> None:
    """Add the layouts of a node's results. None marks a value made from constants alone."""
    if isinstance(node.op, (Input, To)):
        layouts[node.results[0]] = node.op.layout.fit(node.results[0].shape)
    elif not isinstance(node.op, Sink):
        strategy = strategy_as_written(node, *map(layouts.__getitem__, node.args))
        for index, result in enumerate(node.results):
            layouts[result] = strategy.results[index] if strategy else None
