"""Layouts chosen op by op in the order written: the baseline that layout inference must beat."""

from __future__ import annotations

from dataclasses import dataclass, field

from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.program import link
from boxing.ir.structure import Input, Sink, To
from boxing.ir.written import extend_written, nearest_strategy
from boxing.layouts import Layout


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
