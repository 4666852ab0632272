"""The splits that layout inference should respect, since they save the user memory or arithmetic."""

from __future__ import annotations

from typing import NamedTuple

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Spec, Strategy, Value
from boxing.ir.program import by_form
from boxing.ir.structure import Input, To
from boxing.ir.written import strategy_as_written
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard
from boxing.passes.sharding.propagate import choose_as_written, written_layouts

WorkAxes = frozenset[int]
"""The mesh axes along which ranks do different parts of an op's work."""


def as_fine(layout: Layout, model: Layout, spec: Spec) -> bool:
    """Whether `layout` saves all the memory and compute that `model` does."""
    return (
        layout.mesh == model.mesh
        and set(model.split_axes) <= set(layout.split_axes)
        and largest_shard(layout, spec.shape) <= 1.25 * largest_shard(model, spec.shape)
    )


def work_axes(strategy: Strategy) -> WorkAxes:
    return frozenset(axis for layout in strategy.args for axis in layout.split_axes)


def parallel_products(program: Program) -> dict[Node, WorkAxes]:
    """The products whose arithmetic is split as written, each with the axes that split it."""
    products = list(filter(_is_product, program))
    written = choose_as_written(program, reduce_at_once=True).strategies if products else {}
    return {node: axes for node in products if node in written and (axes := work_axes(written[node]))}


@by_form
def _is_product(node: Node) -> bool:
    return len(node.args) > 1 and bool(node.op.flops(*node.specs))


class SplitWeights(NamedTuple):
    """The split inputs or variables that one product reads, each with its layout as written."""

    layouts: tuple[tuple[int, Layout], ...]
    contested: bool
    """Whether the product needs some argument moved even as written."""

    def gathered_by(self, strategy: Strategy) -> int:
        return sum(not set(layout.split_axes) <= set(strategy.args[i].split_axes) for i, layout in self.layouts)

    def disturbs_no_more(self, strategy: Strategy, other: Strategy) -> bool:
        """Whether `strategy` leaves in place each weight that `other` does, and gathers no more of the rest."""
        stay = all(strategy.args[i] == layout for i, layout in self.layouts if other.args[i] == layout)
        return stay and self.gathered_by(strategy) <= self.gathered_by(other)


def split_weights(program: Program) -> dict[Node, SplitWeights]:
    if not any(map(_is_product, program)):
        return {}
    written = written_layouts(program)
    resident: set[Value] = set()
    found = {}
    for node in program:
        passes_on = len(node.args) == 1 and (isinstance(node.op, To) or is_view(node) or node.op.only_converts)
        if isinstance(node.op, Input) or (passes_on and node.args[0] in resident):
            resident.update(node.results)
        elif len(node.args) == 2 and not node.op.elementwise and _is_product(node):
            given = tuple(written[arg] for arg in node.args)
            layouts = tuple((i, g) for i, g in enumerate(given) if g and g.splits and node.args[i] in resident)
            if layouts and (strategy := strategy_as_written(node, *given)):
                moved = any(g and g.splits and g.splits != need.splits for g, need in zip(given, strategy.args))
                found[node] = SplitWeights(layouts, contested=moved)
    return found
