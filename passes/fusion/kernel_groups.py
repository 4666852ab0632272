"""Which nodes of a scheduled program can run as one kernel.

One sweep finds them. A group stays open until something outside it reads one of its values, and
runs where its last member stood. So no cycle can arise, and every collective starts where it did.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Shape, Value
from boxing.ir.structure import Constant, Input
from boxing.layouts import Layout
from boxing.schedule.fused import Stitch
from boxing.schedule.recipe import ELEMENT, ROW, TOTAL

MAX_STEPS = 48
MAX_ROW = 1 << 17
"""A longer row would not stay in the cache between its sweeps."""


@dataclass(eq=False)
class Group:
    shape: Shape
    layout: Layout
    row_dims: int = 0
    levels: dict[Node, str] = field(default_factory=dict)
    """The members, each after those that it reads."""
    allocated: int = 0
    """Bytes that nodes of no group had made when the last member joined."""

    @property
    def row_shape(self) -> Shape:
        return self.shape[: len(self.shape) - self.row_dims] + (1,) * self.row_dims


def find_groups(program: Program, with_reductions: bool) -> list[Group]:
    sweep = _Sweep(program, with_reductions)
    for node in program:
        sweep.visit(node)
    return list(sweep.groups)


class _Sweep:
    def __init__(self, program: Program, with_reductions: bool) -> None:
        self.with_reductions = with_reductions
        self.groups: dict[Group, None] = {}
        self.open: dict[Value, Group] = {}
        self.sealed: set[Value] = set()
        """Reductions that other members can't read: those of everything, and those that drop their dims."""
        self.allocated = 0
        self.root: dict[Value, Value] = {}
        self.resident = {node.results[0] for node in program if isinstance(node.op, Input | Constant)}
        for node in program:
            if is_view(node) or isinstance(node.op, Stitch):
                self.root[node.results[0]] = self.root.get(node.args[0], node.args[0])
        self.unread = Counter(self.root.get(arg, arg) for node in program for arg in node.args)

    def visit(self, node: Node) -> None:
        feeders = list(dict.fromkeys([self.open[arg] for arg in node.args if arg in self.open]))
        group = self._alone(node, feeders)
        for feeder in feeders:
            if group and self._may_join(feeder, group, node):
                group.row_dims = group.row_dims or feeder.row_dims
                group.levels = feeder.levels | group.levels
                del self.groups[feeder]
            else:
                self._close(feeder)
        if group:
            group.allocated = self.allocated
            self.groups[group] = None
            for member in group.levels:
                self.open[member.results[0]] = group
        elif node.args and node.results and node.results[0] not in self.root:
            self.allocated += sum(result.shard_bytes for result in node.results)
        for arg in node.args:
            self.unread[self.root.get(arg, arg)] -= 1

    def _close(self, group: Group) -> None:
        for member in group.levels:
            del self.open[member.results[0]]

    def _alone(self, node: Node, feeders: list[Group]) -> Group | None:
        """A group of just this node, or None if it can't be fused."""
        op = node.op
        if op.elementwise and len(node.results) == 1 and node.args:
            (result,) = node.results
            for feeder in feeders:
                if feeder.row_dims and result.shape == feeder.row_shape:
                    group = Group(feeder.shape, feeder.layout, feeder.row_dims, {node: ROW})
                    if result.layout.splits == feeder.layout.splits and self._may_join(feeder, group, node):
                        feeders.sort(key=lambda each: each is not feeder)
                        return group
            if result.spec.size > 1:
                return Group(result.shape, result.layout.without_partial(), 0, {node: ELEMENT})
        elif self.with_reductions and (axes := op.blockwise_axes()) and node.args[0].spec.size > 1:
            (arg,), (result,) = node.args, node.results
            edge = arg.spec.ndim - len(axes)
            if axes != tuple(range(edge, arg.spec.ndim)):
                return None
            if not edge or result.spec.ndim < arg.spec.ndim:
                self.sealed.add(result)
            if not edge:
                return Group(arg.shape, arg.layout.without_partial(), 0, {node: TOTAL})
            if 1 < math.prod(arg.shape[edge:]) <= MAX_ROW and all(split.dim < edge for split in arg.layout.splits):
                return Group(arg.shape, arg.layout.without_partial(), len(axes), {node: ROW})
        return None

    def _may_join(self, feeder: Group, group: Group, node: Node) -> bool:
        return (
            (feeder.shape, feeder.layout) == (group.shape, group.layout)
            and (feeder.row_dims == group.row_dims or not (feeder.row_dims and group.row_dims))
            and len(feeder.levels) + len(group.levels) <= MAX_STEPS
            and not any(arg in self.sealed and self.open.get(arg) is feeder for arg in node.args)
            and not self._costs_memory(feeder)
        )

    def _costs_memory(self, group: Group) -> bool:
        """Whether delaying the group past other allocations would keep more bytes alive than running it now."""
        since = self.allocated - group.allocated
        if not since:
            return False
        made = {member.results[0] for member in group.levels}
        read = {self.root.get(arg, arg) for member in group.levels for arg in member.args} - made
        held = sum(value.shard_bytes for value in read if not self.unread[value] and value not in self.resident)
        return held > sum(value.shard_bytes for value in made if self.unread[value]) and 4 * since > held
