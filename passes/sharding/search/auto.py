"""Choose the layouts that were left as `mesh.auto()`, and every op's strategy with them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from boxing.cost.model import is_view
from boxing.cost.topology import Topology
from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.structure import Assign, Input, Output, To
from boxing.layouts import Layout
from boxing.passes.sharding.propagate import Choices, choose_as_written
from boxing.passes.sharding.search.candidates import Edge, is_open
from boxing.passes.sharding.search.prices import Usage, shard_bytes
from boxing.passes.sharding.search.solver import Chosen, Solver
from boxing.passes.sharding.search.space import Space

MEMORY_PRICES = (1e-4, 1 / 64, 1 / 8, 1 / 2, 2, 8, 64, 1024, 1e6)
"""For a byte held, in times of receiving a byte. The first only breaks ties."""
FUSED_LATENCY = 1 / 16
"""The share of its latency that a collective pays if it travels with others."""
HIDDEN_SHARES = (1 / 2, 7 / 8)
NEAR_TIE = 0.01
"""The cost model can't tell apart plans that are this close."""

Key = tuple[bool, str]
"""Whether it is an output, and its name. An output may have an input's name."""


class AutoChoice(NamedTuple):
    name: str
    layout: Layout
    next_best: Layout | None
    extra_seconds: float
    """How much longer a run would take if this tensor alone lay as `next_best`."""


class Proposal(NamedTuple):
    chosen: Chosen
    prices: Usage
    usage: Usage


class AutoSearch:
    """Proposes layouts at several prices. Which proposal is best shows only once each has been scheduled."""

    def __init__(self, program: Program, topology: Topology) -> None:
        start = choose_as_written(program, reduce_at_once=False).strategies
        self.program, self.topology = program, topology
        self.space = Space(program, start, lambda node, strategy: True)
        self.solver = Solver(self.space, topology)
        self._open = {_key(node): node for node in program if is_open(node) and isinstance(node.op, (Input, Output))}

    def by_memory_price(self) -> Iterator[Proposal]:
        """From the fastest to the smallest, with no repeats."""
        last = None
        for price in MEMORY_PRICES:
            found = self._solve(Usage(1.0, 1.0, 0.0, price / self.topology.bandwidth), last)
            if found.chosen != last:
                yield found
            last = found.chosen

    def with_fused_collectives(self, proposal: Proposal) -> Proposal:
        return self._solve(proposal.prices._replace(latency=FUSED_LATENCY), proposal.chosen)

    def with_overlap(self, proposal: Proposal) -> Iterator[Proposal]:
        """Transfers over the network may hide behind compute, where copies within a host can't."""
        for hidden in HIDDEN_SHARES:
            if proposal.usage.network:
                proposal = self._solve(proposal.prices._replace(network=-hidden), proposal.chosen)
                yield proposal

    def with_fewer_collectives(self, proposal: Proposal) -> Proposal:
        """Each collective must now gain its share of a near tie. Halving their number may cost all of it."""
        seconds, latency, calls, *_ = proposal.usage
        price = 2 * NEAR_TIE * (seconds + latency) / max(calls, 1)
        return self._solve(proposal.prices._replace(calls=price), proposal.chosen)

    def neighbours(self, proposal: Proposal) -> list[Proposal]:
        """Those in which one open tensor lies otherwise. Only their `layouts` are meant to be used."""
        found = []
        for variable in dict.fromkeys(self.space.variable[node] for node in self._open.values()):
            for index in range(len(self.space.strategies[variable])):
                chosen = [index if each == variable else own for each, own in enumerate(proposal.chosen)]
                if index != proposal.chosen[variable]:
                    found.append(proposal._replace(chosen=chosen))
        return found

    def _solve(self, prices: Usage, start: Chosen | None) -> Proposal:
        chosen = self.solver.solve(prices, start)
        return Proposal(chosen, prices, self.solver.usage(chosen))

    def layouts(self, proposal: Proposal) -> dict[Key, Layout]:
        return {key: self._layout(self.space.variable[node], proposal.chosen) for key, node in self._open.items()}

    def _layout(self, variable: int, chosen: Chosen) -> Layout:
        strategy = self.space.strategies[variable][chosen[variable]]
        return (strategy.args + strategy.results)[0]

    def settled(self, proposal: Proposal) -> tuple[Program, Choices]:
        """The program with nothing left open, and its nodes' strategies."""
        strategies = self.solver.strategies(proposal.chosen)
        renewed = {
            node: _named(node, (strategy.args + strategy.results)[0])
            for node, strategy in strategies.items()
            if is_open(node)
        }
        program = tuple(renewed.get(node, node) for node in self.program)
        return program, Choices({renewed.get(node, node): strategy for node, strategy in strategies.items()})

    def resident_bytes(self, proposal: Proposal) -> int:
        """Inputs and variables, which no schedule can save."""
        inputs = (node for node in self.program if isinstance(node.op, Input))
        return sum(
            shard_bytes(n.results[0].spec, self._layout(self.space.variable[n], proposal.chosen)) for n in inputs
        )

    def rough_peak(self, proposal: Proposal) -> int:
        """In the order written, without boxed copies or what stays inside a kernel."""
        strategies = self.solver.strategies(proposal.chosen)
        changes = [0] * (len(strategies) + 1)
        ends: dict[Value, int] = {}
        for index, (node, strategy) in reversed(list(enumerate(strategies.items()))):
            is_alias = isinstance(node.op, To) or is_view(node)
            end = len(strategies) if isinstance(node.op, Output) else index + 1
            for value, layout in zip(node.results, strategy.results):
                last = ends.get(value, end)
                if is_alias and _made_as(node.args[0], strategy, strategies, self.space):
                    end = last
                elif not isinstance(node.op, Input) and (value not in self.space.fused or last > index + 8):
                    changes[index] += shard_bytes(value.spec, layout)
                    changes[last] -= shard_bytes(value.spec, layout)
            for arg in node.args:
                ends[arg] = max(ends.get(arg, 0), end)
        return self.resident_bytes(proposal) + max(accumulate(changes))

    def report(self, proposal: Proposal) -> tuple[AutoChoice, ...]:
        variables = {key: self.space.variable[node] for key, node in self._open.items()}
        others = {v: self._next_best(v, proposal.chosen) for v in dict.fromkeys(variables.values())}
        return tuple(AutoChoice(key[1], self._layout(v, proposal.chosen), *others[v]) for key, v in variables.items())

    def _next_best(self, variable: int, chosen: Chosen) -> tuple[Layout | None, float]:
        space = self.space
        moving = [variable, *(assigned for stored, assigned in space.same if stored == variable)]
        links = [(link, count) for each in moving for link, count in space.links_at[each].items()]

        def seconds(layout: Layout) -> float:
            trial = list(chosen)
            for each in moving:
                layouts = [(strategy.args + strategy.results)[0] for strategy in space.strategies[each]]
                if layout not in layouts:
                    return math.inf
                trial[each] = layouts.index(layout)
            return sum(count * sum(self.solver.link_usage(link, trial)[:2]) for link, count in dict(links).items())

        own = self._layout(variable, chosen)
        layouts = ((strategy.args + strategy.results)[0] for strategy in space.strategies[variable])
        best = min((layout for layout in layouts if layout != own), key=seconds, default=None)
        extra = seconds(best) - seconds(own) if best else 0.0
        return best, extra / space.counts[variable] if 0 < extra < math.inf else 0.0


def _made_as(value: Value, reader: Strategy, strategies: Mapping[Node, Strategy], space: Space) -> bool:
    """Whether a view reads the value where it was made, or else a boxed copy that is no smaller."""
    producer = space.graph.producer[value]
    if producer not in strategies:
        return True
    made = strategies[producer].results[producer.results.index(value)]
    return shard_bytes(value.spec, made) <= shard_bytes(value.spec, reader.args[0])


def _key(node: Node) -> Key:
    assert isinstance(node.op, (Input, Output, Assign))
    return isinstance(node.op, Output), node.op.key


def _named(node: Node, layout: Layout) -> Node:
    assert isinstance(node.op, Edge)
    return replace(node, op=replace(node.op, layout=layout))


def with_layouts(program: Program, layouts: Mapping[Key, Layout]) -> Program:
    """As if the user had named these layouts. An open boxing asks for nothing, so it goes."""
    nodes = []
    renamed: dict[Value, Value] = {}
    for written in program:
        node = written.reading(renamed)
        if is_open(node) and isinstance(node.op, To):
            renamed[node.results[0]] = node.args[0]
        else:
            nodes.append(_named(node, layouts[_key(node)]) if is_open(node) else node)
    return tuple(nodes)


def with_layouts_of(named: Program, program: Program) -> Program:
    """`with_layouts`, for those that it gave to the same program before."""
    edges = {_key(node): node.op.layout for node in named if isinstance(node.op, (Input, Output, Assign))}
    return with_layouts(program, {key: layout for key, layout in edges.items() if layout})
