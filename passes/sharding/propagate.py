"""Layouts chosen op by op in the order written: the baseline that layout inference must beat."""

from __future__ import annotations

from dataclasses import dataclass, field

from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.program import by_form
from boxing.ir.structure import Input, Sink, To
from boxing.ir.written import extend_written, strategy_as_written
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
    if not isinstance(node.op, (Input, To, Sink)) or node.op.layout is None:
        return None
    layout = node.op.layout.fit((node.args + node.results)[0].shape)
    return Strategy((layout,) * len(node.args), (layout,) * len(node.results))


def choose_as_written(program: Program, reduce_at_once: bool) -> Choices:
    """With `reduce_at_once`, a reduction that an op leaves pending is done there, unless a boxing is next."""
    choices = Choices()
    read_by_ops = {arg for node in program if not isinstance(node.op, (To, Sink)) for arg in node.args}
    layouts: dict[Value, Layout | None] = {}
    for node in program:
        strategy, arisen = _as_written(node, *map(layouts.__getitem__, node.args))
        if strategy is None:
            layouts.update(dict.fromkeys(node.results))
            continue
        choices.strategies[node] = strategy
        for result, layout in zip(node.results, strategy.results):
            if arisen and reduce_at_once and result in read_by_ops:
                layout = choices.reduced_at_once[result] = layout.without_partial(arisen).fit(result.shape)
            layouts[result] = layout
    return choices


@by_form
def _as_written(node: Node, *given: Layout | None) -> tuple[Strategy | None, tuple[int, ...]]:
    strategy = fixed_strategy(node)
    if strategy is None and isinstance(node.op, Sink):
        assert given[0] is not None
        strategy = Strategy((given[0].without_partial(),), ())
    strategy = strategy or strategy_as_written(node, *given)
    return strategy, arising_axes(strategy) if strategy else ()


def arising_axes(strategy: Strategy) -> tuple[int, ...]:
    """The mesh axes along which an op leaves a reduction pending that its arguments didn't have."""
    if not strategy.args or not strategy.results:
        return ()
    return tuple(a for a in strategy.results[0].partial_axes if all(a not in arg.partial_axes for arg in strategy.args))
