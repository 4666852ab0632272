"""Compute on the ranks that want the result, where that sends no more than passing partial results along.

Layout inference prices each shifted slice alone, so it may move a running sum from cut to cut, in many rounds.
Slices of one tensor can share a halo, which makes it cheaper to bring them all to the last layout at once.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass, field, replace

from boxing.ir import Node, Program, Value
from boxing.ir.op import strategies_of
from boxing.ir.program import ancestors, link
from boxing.ir.structure import Boxing, Input
from boxing.layouts import Layout
from boxing.ops.indexing.scatter import Update
from boxing.ops.shape.joining import Concatenate
from boxing.ops.shape.reshaping import Reshape
from boxing.ops.shape.slicing import Pad, Slice
from boxing.ops.shape.views import BroadcastTo, Transpose
from boxing.passes.indexing.regions import Region, before_updates, fetched_bytes, is_recut, sliced_from

MAX_NODES = 2048
"""In one expression. This keeps the pass linear."""

Need = tuple[Value, Layout]
_Step = tuple[Node, Layout, tuple[Layout, ...]]
"""A node, with new layouts for its result and its arguments."""


@dataclass
class _Expression:
    """The nodes that serve only one boxing, as they would run in its layout."""

    steps: list[_Step] = field(default_factory=list)
    """Each before those that it reads."""
    leaves: dict[Need, None] = field(default_factory=dict)
    boxings: list[Node] = field(default_factory=list)


def hoist_boxings(program: Program) -> Program:
    """box(f(box(a), b)) -> f(box(a), box(b)), for an `f` made of elementwise ops and rearrangements."""
    if not any(isinstance(node.op, Slice | Concatenate | Pad | Update) for node in program):
        return program
    hoister = _Hoister(program)
    replaced: dict[Node, list[Node]] = {}
    absorbed: set[Node] = set()
    for node in reversed(program):
        if is_recut(node) and node not in absorbed and (expression := hoister.better_expression(node)):
            replaced[node] = _rebuilt(node, expression)
            absorbed.update(expression.boxings)
    if not replaced:
        return program
    unread = {value for value, readers in hoister.links.consumers.items() if not readers}
    nodes = tuple([each for node in program for each in replaced.get(node, [node])])
    return ancestors(nodes, [n for n in nodes if isinstance(n.op, Input) or unread.issuperset(n.results)])


class _Hoister:
    def __init__(self, program: Program) -> None:
        self.links = link(program)
        self.position = {node: index for index, node in enumerate(program)}
        self.constant: set[Value] = set()
        self.indexed: set[Value] = set()
        """Values that indexing feeds through ops that could run in another layout."""
        for node in program:
            if not isinstance(node.op, Input | Boxing) and self.constant.issuperset(node.args):
                self.constant.update(node.results)
            elif isinstance(node.op, Slice | Concatenate | Pad | Update) or (
                (_may_move(node) or is_recut(node)) and not self.indexed.isdisjoint(node.args)
            ):
                self.indexed.update(node.results)

    def better_expression(self, boxing: Node) -> _Expression | None:
        (value,), (result,) = boxing.args, boxing.results
        if value not in self.indexed:
            return None
        expression = self._expression(boxing)
        if len(expression.boxings) == len(expression.steps) or is_recut(self.links.producer[value]):
            return None
        before = self._bytes([(node.args[0], node.results[0].layout) for node in expression.boxings])
        after = self._bytes(list(expression.leaves))
        repeats_work = len(result.layout.split_axes) < len(value.layout.split_axes)
        saves_rounds = not repeats_work and (len(expression.boxings) > 1 or any(map(self._is_early, expression.leaves)))
        return expression if after < before or (after == before and saves_rounds) else None

    def _is_early(self, need: Need) -> bool:
        """Whether it could be fetched ahead of an update, and so together with others."""
        tensor, runs = sliced_from(need[0], self.links.producer)
        return need[0].layout != need[1] and before_updates(tensor, runs, self.links.producer) is not tensor

    def _expression(self, boxing: Node) -> _Expression:
        """Latest first, so that each node is reached with all that the expression wants of it."""
        expression, inside = _Expression(), set[Node]()
        wanted = {boxing.results[0]: {boxing.results[0].layout: None}}
        queue = [(-self.position[boxing], 0, boxing.results[0])]
        while queue:
            *_, value = heapq.heappop(queue)
            node, layouts = self.links.producer[value], wanted[value]
            is_private = node is boxing or inside.issuperset(self.links.consumers[value])
            steps = None
            if len(inside) < MAX_NODES and (is_private or value in self.constant):
                steps = self._steps(node, list(layouts))
            if not steps:
                expression.leaves.update(dict.fromkeys((value, layout) for layout in layouts))
                continue
            inside.add(node)
            expression.steps += steps
            if is_recut(node):
                expression.boxings.append(node)
            for _, _, arg_layouts in steps:
                for arg, layout in zip(node.args, arg_layouts):
                    if arg not in wanted:
                        heapq.heappush(queue, (-self.position[self.links.producer[arg]], len(wanted), arg))
                    wanted.setdefault(arg, {})[layout] = None
        return expression

    def _steps(self, node: Node, layouts: list[Layout]) -> list[_Step] | None:
        if is_recut(node):
            return [(node, layout, (layout,)) for layout in layouts]
        if len(node.results) != 1 or any(value.layout.partial for value in node.args + node.results):
            return None
        (value,) = node.results
        if value not in self.constant and not (_may_move(node) and len(layouts) == 1 and value.layout not in layouts):
            return None
        steps = []
        for layout in layouts:
            found = strategies_of(node.op, node.specs, (None,) * len(node.args), layout)
            if not (fitting := [each for each in found if each.results[0] == layout]):
                return None
            steps.append((node, layout, fitting[0].args))
        return steps

    def _bytes(self, needs: list[Need]) -> int:
        regions: dict[Value, list[Region]] = defaultdict(list)
        for value, layout in needs:
            if layout != value.layout and value.spec.size:
                tensor, runs = sliced_from(value, self.links.producer)
                regions[tensor].append(Region(runs, layout))
        return sum(fetched_bytes(tensor, each) for tensor, each in regions.items())


def _may_move(node: Node) -> bool:
    op = node.op
    if isinstance(op, Update):
        return not op.at.dims
    return op.elementwise or isinstance(op, Concatenate | Pad | Reshape | Transpose | BroadcastTo)


def _rebuilt(boxing: Node, expression: _Expression) -> list[Node]:
    nodes: list[Node] = []
    made: dict[Need, Value] = {}
    for value, layout in reversed(expression.leaves):
        made[value, layout] = value if layout == value.layout else value.at(layout)
    fetched = {made[need]: need[0] for need in expression.leaves if made[need] is not need[0]}
    for node, layout, arg_layouts in reversed(expression.steps):
        args = tuple(made[need] for need in zip(node.args, arg_layouts))
        if is_recut(node):
            made[node.results[0], layout] = args[0]
            continue
        nodes += [replace(boxing, args=(fetched.pop(arg),), results=(arg,)) for arg in args if arg in fetched]
        result = made[node.results[0], layout] = node.results[0].at(layout)
        nodes.append(replace(node, args=args, results=(result,)))
    return [*nodes[:-1], replace(nodes[-1], results=boxing.results)]
