"""A program as a choice: a variable for each class of tied nodes, and a link for each value between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.program import link
from boxing.ir.structure import Assign, Input, Output, Sink, To, Variable
from boxing.layouts import Layout, Mesh
from boxing.passes.sharding.search import candidates
from boxing.passes.sharding.search.prices import Holding, runs_in_kernel
from boxing.passes.sharding.search.ties import tie

MAX_DERIVED = 48
"""Strategies that a variable takes on for its neighbours' sake."""


class Reader(NamedTuple):
    variable: int
    position: int
    may_pend: bool
    """Whether it may ask for addends of a value that has none. Elsewhere that could change how sums round."""


class Link(NamedTuple):
    producer: int
    result: int
    readers: tuple[Reader, ...]
    value: Holding


class Space:
    """Strategy 0 of each variable is its nodes' in `start`. `allowed` may rule others out."""

    def __init__(
        self, program: Program, start: Mapping[Node, Strategy], allowed: Callable[[Node, Strategy], bool]
    ) -> None:
        self.program, self._allowed = program, allowed
        self.start = {node: start[node] for node in program if node in start}
        self.graph = link(program)
        self.variable = tie(self.start, self.graph)
        self.counts = list(Counter(self.variable.values()).values())
        first: dict[int, Node] = {}
        for node, variable in self.variable.items():
            first.setdefault(variable, node)
        self.nodes = list(first.values())
        """The first of each variable's."""
        self.fused = {value for node in self.start for value in node.results if self._stays_in_kernel(node, value)}
        self.links = self._links()
        self.links_at: list[dict[Link, int]] = [{} for _ in self.nodes]
        for each, count in self.links.items():
            for variable in (each.producer, *(reader.variable for reader in each.readers)):
                self.links_at[variable][each] = count
        opened = [(node.op, variable) for node, variable in self.variable.items() if candidates.is_open(node)]
        stored = {op.key: variable for op, variable in opened if isinstance(op, Variable)}
        self.same = list(dict.fromkeys((stored[op.key], variable) for op, variable in opened if isinstance(op, Assign)))
        """A variable of the graph and its assignment, which must take one layout."""
        self.strategies = self._strategies()

    def mesh(self, variable: int) -> Mesh:
        strategy = self.start[self.nodes[variable]]
        return (strategy.results + strategy.args)[0].mesh

    def _stays_in_kernel(self, node: Node, value: Value) -> bool:
        return node.op.elementwise and all(map(runs_in_kernel, self.graph.consumers[value]))

    def _leaves(self, value: Value) -> bool:
        readers = self.graph.consumers[value]
        return any(isinstance(r.op, Sink) or (isinstance(r.op, To) and self._leaves(r.results[0])) for r in readers)

    def _links(self) -> Counter[Link]:
        place = {node: index for index, node in enumerate(self.program)}
        lives: dict[Link, list[float]] = {}
        for node, strategy in self.start.items():
            for index, (value, made) in enumerate(zip(node.results, strategy.results)):
                consumers = self.graph.consumers[value]
                readers = {
                    Reader(self.variable[reader], at, _pends(reader, made, self.start[reader].args[at]))
                    for reader in consumers
                    for at, arg in enumerate(reader.args)
                    if arg is value
                }
                end = max([len(place) if isinstance(r.op, Output) else place[r] for r in (node, *consumers)])
                holding = Holding(value.spec, 0.0, isinstance(node.op, Input), value in self.fused, self._leaves(value))
                key = Link(self.variable[node], index, tuple(sorted(readers)), holding)
                lives.setdefault(key, []).append((end - place[node]) / len(place))
        # Rounding lets like values share their tables.
        mean = {key: round(4 * sum(each) / len(each)) / 4 for key, each in lives.items()}
        return Counter({key._replace(value=key.value._replace(life=mean[key])): len(lives[key]) for key in lives})

    def _strategies(self) -> list[list[Strategy]]:
        found = [{self.start[node]: None} for node in self.nodes]
        room = [MAX_DERIVED] * len(found)

        def add(variable: int, strategies: Iterable[Strategy], derived: bool = True) -> None:
            for strategy in strategies:
                if room[variable] and strategy not in found[variable] and self._suits(variable, strategy):
                    found[variable][strategy] = None
                    room[variable] -= derived

        def forwards() -> None:
            for variable, node in enumerate(self.nodes):
                made = [self._layouts_of(arg, found) for arg in node.args]
                for at, layouts in enumerate(made):
                    taken = {strategy.args[at] for strategy in found[variable]}
                    for layout in (layout for layout in layouts if layout not in taken):
                        alone = tuple(layout if i == at else None for i in range(len(made)))
                        alike = tuple(
                            layout if layout in each and arg.shape == node.args[at].shape else None
                            for arg, each in zip(node.args, made)
                        )
                        for given in dict.fromkeys([alike, alone]):
                            add(variable, candidates.reading(node, given))

        for variable, node in enumerate(self.nodes):
            add(variable, candidates.by_rule(node, self.mesh(variable)), derived=False)
        forwards()
        for producer, result, readers, _ in reversed(self.links):
            made = {strategy.results[0] for strategy in found[producer]}
            for wish in dict.fromkeys(s.args[at] for reader, at, _ in readers for s in found[reader]):
                if result == 0 and wish not in made and not wish.partial:
                    add(producer, candidates.making(self.nodes[producer], wish))
        forwards()
        for stored, assigned in self.same:
            found[assigned] |= dict.fromkeys(Strategy(strategy.results, ()) for strategy in found[stored])
        return list(map(list, found))

    def _suits(self, variable: int, strategy: Strategy) -> bool:
        on_mesh = (strategy.results + strategy.args)[0].mesh == self.mesh(variable)
        return on_mesh and self._allowed(self.nodes[variable], strategy)

    def _layouts_of(self, value: Value, found: list[dict[Strategy, None]]) -> dict[Layout, None]:
        producer = self.graph.producer[value]
        if producer not in self.variable:
            return {}
        index = producer.results.index(value)
        return dict.fromkeys(strategy.results[index] for strategy in found[self.variable[producer]])


def _pends(reader: Node, made: Layout, wanted: Layout) -> bool:
    if not wanted.partial:
        return False
    is_declared = isinstance(reader.op, candidates.Edge) and reader.op.layout and reader.op.layout.partial
    return bool(is_declared) or not set(wanted.partial) <= set(made.partial)
