"""Layouts chosen op by op in the order written: the baseline, and the meaning of an output with no layout."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.program import link
from boxing.ir.structure import Input, Sink, To
from boxing.ir.written import extend_written, nearest_strategy
from boxing.layouts import Layout, Mesh


@dataclass
class Choices:
    """A strategy for each node but those made of constants alone, which are built where they are wanted."""

    strategies: dict[Node, Strategy] = field(default_factory=dict)
    reduced_at_once: dict[Value, Layout] = field(default_factory=dict)


def written_layouts(program: Program) -> dict[Value, Layout | None]:
    layouts: dict[Value, Layout | None] = {}
    for node in program:
        extend_written(layouts, node)
    return layouts


def settle_outputs(program: Program) -> Program:
    """Fix the layout of each open output that the user's boxings steered, so that no pass drops their effect.

    An output made of constants alone goes to every rank of the graph's first mesh.
    """
    if not any(isinstance(node.op, Sink) and node.op.layout is None for node in program):
        return program
    layouts = written_layouts(program)
    declared = (node.op.layout for node in program if isinstance(node.op, Input | To | Sink))
    everywhere = Layout(next((layout.mesh for layout in declared if layout), Mesh(rank=1)))
    steered: set[Value] = set()
    nodes = []
    for node in program:
        if isinstance(node.op, To) or not steered.isdisjoint(node.args):
            steered.update(node.results)
        if isinstance(node.op, Sink) and node.op.layout is None:
            written = layouts[node.args[0]]
            if written is None or node.args[0] in steered:
                node = replace(node, op=replace(node.op, layout=(written or everywhere).without_partial()))
        nodes.append(node)
    return tuple(nodes)


def fixed_strategy(node: Node) -> Strategy | None:
    """The strategy of an input, a boxing or a sink that has a layout, taken at its word."""
    if not isinstance(node.op, Input | To | Sink) or node.op.layout is None:
        return None
    layout = node.op.layout.fit((node.args + node.results)[0].shape)
    return Strategy((layout,) * len(node.args), (layout,) * len(node.results))


def choose_as_written(program: Program, reduce_at_once: bool) -> Choices:
    """With `reduce_at_once`, a reduction that an op leaves pending is done there, unless a boxing is next."""
    choices = Choices()
    consumers = link(program).consumers
    layouts: dict[Value, Layout | None] = {}
    for node in program:
        given = tuple([layouts[arg] for arg in node.args])
        strategy = fixed_strategy(node)
        if strategy is None and isinstance(node.op, Sink):
            assert given[0] is not None
            strategy = Strategy((given[0].without_partial(),), ())
        strategy = strategy or nearest_strategy(node.op, node.specs, given)
        if strategy is None:
            layouts.update(dict.fromkeys(node.results))
            continue
        choices.strategies[node] = strategy
        for result, layout in zip(node.results, strategy.results):
            arisen = arising_axes(strategy) if reduce_at_once else ()
            if arisen and not all(isinstance(reader.op, To | Sink) for reader in consumers[result]):
                layout = choices.reduced_at_once[result] = layout.without_partial(arisen).fit(result.shape)
            layouts[result] = layout
    return choices


def arising_axes(strategy: Strategy) -> tuple[int, ...]:
    """The mesh axes along which an op leaves a reduction pending that its arguments didn't have."""
    if not strategy.args or not strategy.results:
        return ()
    return tuple(a for a in strategy.results[0].partial_axes if all(a not in arg.partial_axes for arg in strategy.args))
