"""Give every value its chosen layout, with an abstract boxing wherever a reader needs another."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from boxing.cost.model import Topology
from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.structure import Boxing, Cause, Sink, To
from boxing.ir.written import strategy_for_constant
from boxing.layouts import Layout
from boxing.ops.composite import placed_steps
from boxing.passes.sharding.propagate import Choices, choose_as_written
from boxing.passes.sharding.provenance import Provenance
from boxing.passes.sharding.route_search import fan_out, find_route

Readers = dict[Value, dict[Layout, list[Node]]]


def place(program: Program, choices: Choices, topology: Topology, share: bool = True) -> Program:
    """With `share`, readers that need a value in one layout use one boxing of it."""
    strategies, readers = _with_constants(program, choices)
    placer = _Placer(readers, Provenance(program, choices.strategies), topology, share)
    for node in program:
        for strategy in strategies[node]:
            placer.emit(node, strategy)
        for result in node.results:
            if result in choices.reduced_at_once:
                placer.reduce_at_once(result, choices.reduced_at_once[result], node)
    return tuple(placer.nodes)


def place_as_written(program: Program, topology: Topology, share: bool) -> Program:
    return place(program, choose_as_written(program, reduce_at_once=True), topology, share)


def _with_constants(program: Program, choices: Choices) -> tuple[dict[Node, list[Strategy]], Readers]:
    """Nodes made of constants alone are repeated in each layout that is wanted, which sends nothing."""
    strategies: dict[Node, list[Strategy]] = {}
    readers: Readers = defaultdict(dict)
    for node in reversed(program):
        if node in choices.strategies:
            strategies[node] = [choices.strategies[node]]
        else:
            wishes = dict.fromkeys(w.without_partial() for result in node.results for w in readers[result])
            wishes = {Layout(w.mesh) if Layout(w.mesh) in wishes else w: None for w in wishes}
            built = [strategy_for_constant(node, wish) for wish in wishes or _any_wish(choices)]
            strategies[node] = list(dict.fromkeys(built))
        for strategy in strategies[node]:
            for arg, layout in zip(node.args, strategy.args):
                readers[arg].setdefault(layout, []).append(node)
    return strategies, readers


def _any_wish(choices: Choices) -> list[Layout]:
    """A layout for a constant that nothing reads, which happens when `dead_code` is disabled."""
    return [Layout((s.args + s.results)[0].mesh) for s in list(choices.strategies.values())[:1]]


class _Placer:
    def __init__(self, readers: Readers, provenance: Provenance, topology: Topology, share: bool) -> None:
        self.readers, self.provenance, self.topology, self.share = readers, provenance, topology, share
        self.nodes: list[Node] = []
        self.made: dict[Value, dict[Layout, Value]] = defaultdict(dict)
        """A value as its producer makes it."""
        self.boxed: dict[Value, dict[Layout, Value]] = defaultdict(dict)

    def emit(self, node: Node, strategy: Strategy) -> None:
        found = [self.made[arg].get(layout) for arg, layout in zip(node.args, strategy.args)]
        args = tuple(filter(None, found))
        if len(args) < len(found):
            needs = list(zip(node.args, strategy.args))
            fetched = {need: self._fetch(*need, node) for need in dict.fromkeys(needs)}
            args = tuple([fetched[need] for need in needs])
        op = node.op
        if isinstance(op, Sink) and (op.layout is None or op.is_default):
            op = replace(op, layout=strategy.args[0])
            node = replace(node, op=op)
        steps, results = ((), args) if isinstance(op, To) else placed_steps(node, args, strategy.results)
        self.nodes += steps
        for result, placed in zip(node.results, results):
            self.made[result][placed.layout] = placed

    def reduce_at_once(self, value: Value, layout: Layout, producer: Node) -> None:
        (pending,) = self.made[value].values()
        self.made[value] = {layout: _box(self.nodes, pending, layout, self.provenance.of(value, layout, [producer]))}

    def _fetch(self, value: Value, layout: Layout, reader: Node) -> Value:
        made, boxed = self.made[value], self.boxed[value]
        if found := made.get(layout) or boxed.get(layout):
            return found
        source = next(iter(made))
        if len(made) > 1:
            source = min(made, key=lambda at_hand: find_route(value.spec, at_hand, layout, self.topology).weight)
        if not self.share:
            return _box(self.nodes, made[source], layout, self.provenance.of(value, layout, [reader]))
        readers = self.readers[value]
        parents = fan_out(value.spec, source, tuple(readers), self.topology).parents
        parent = self._fetch(value, parents[layout], reader)
        boxed[layout] = _box(self.nodes, parent, layout, self.provenance.of(value, layout, readers[layout][::-1]))
        return boxed[layout]


def _box(nodes: list[Node], value: Value, layout: Layout, cause: Cause) -> Value:
    if value.layout == layout:
        return value
    nodes.append(Node(Boxing(cause), (value,), (value.at(layout),), cause.sources[0]))
    return nodes[-1].results[0]
