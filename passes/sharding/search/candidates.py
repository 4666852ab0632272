"""The strategies among which a node chooses: all that its rule allows, and those that suit its neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from boxing.errors import UnsupportedError
from boxing.ir import Node, Op, Rule, Spec, Strategy
from boxing.ir.caching import weak_cache
from boxing.ir.op import result_specs, strategies_of
from boxing.ir.strategies import every_strategy
from boxing.ir.structure import Input, Sink, To
from boxing.layouts import AutoLayout, Layout, Mesh
from boxing.passes.sharding.split_guards import as_fine

Edge = Input | Sink | To
"""The ops whose operands all have the one layout that they name."""


def is_open(node: Node) -> bool:
    """Whether it names `mesh.auto()`."""
    return isinstance(node.op, Edge) and isinstance(node.op.layout, AutoLayout)


def by_rule(node: Node, mesh: Mesh) -> Sequence[Strategy]:
    """With even cuts, and nothing pending on the arguments."""
    if not isinstance(node.op, Edge):
        return _by_rule(node.op, node.specs, mesh)
    return _edge_strategies(node, _even_layouts((node.args + node.results)[0].spec, mesh))


def reading(node: Node, given: tuple[Layout | None, ...]) -> Sequence[Strategy]:
    """Those that suit arguments which lie so."""
    if isinstance(node.op, Edge):
        return _edge_strategies(node, filter(None, given))
    return strategies_of(node.op, node.specs, given)


def making(node: Node, wish: Layout) -> Sequence[Strategy]:
    """Those that suit a reader who wants the first result so."""
    if isinstance(node.op, Edge):
        return _edge_strategies(node, [wish])
    return strategies_of(node.op, node.specs, (None,) * len(node.args), wish)


def _edge_strategies(node: Node, layouts: Iterable[Layout]) -> list[Strategy]:
    op, spec = node.op, (node.args + node.results)[0].spec
    assert isinstance(op, Edge)
    if op.layout is None or is_open(node):
        allowed = [layout.without_partial() for layout in layouts]
    elif isinstance(op, To) and not op.pinned:
        allowed = [layout for layout in layouts if as_fine(layout, op.layout.fit(spec.shape), spec)]
    elif isinstance(op, Sink) and op.is_default:
        even = [layout for layout in layouts if not layout.partial and not any(each.pieces for each in layout.splits)]
        allowed = [layout for layout in even if as_fine(layout, op.layout.fit(spec.shape), spec)]
    else:
        allowed = []
    return [Strategy((layout,) * len(node.args), (layout,) * len(node.results)) for layout in allowed]


def _even_layouts(spec: Spec, mesh: Mesh) -> list[Layout]:
    return [each.results[0] for each in every_strategy(Rule([], [range(spec.ndim)]), [], [spec], mesh)]


@weak_cache
def _by_rule(op: Op, args: tuple[Spec, ...], mesh: Mesh) -> tuple[Strategy, ...]:
    results = result_specs(op, args)
    if any(spec.varlen for spec in args + results):
        return ()
    try:
        allowed = every_strategy(op.rule(*args), args, results, mesh)
    except UnsupportedError:
        return ()
    if type(op).strategies is Op.strategies:
        return allowed
    # An op with strategies of its own may forbid some of its rule's, so it is asked about each.
    asked = [found for each in allowed for found in strategies_of(op, args, each.args)]
    asked += [found for each in allowed for found in strategies_of(op, args, each.args, each.results[0])]
    return tuple(dict.fromkeys(asked))
