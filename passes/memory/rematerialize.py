"""Copy a program, making values again where they are read after they were dropped."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Program, Value
from boxing.ir.program import link
from boxing.ir.structure import Constant, Input
from boxing.passes.scheduling.micro_batches import is_hand_over
from boxing.schedule.collective import Collective


def is_repeatable(node: Node) -> bool:
    """Ops are pure, and a random draw is a function of its seed. Only another stage's work is out of reach."""
    return not isinstance(node.op, (Input, Constant)) and not is_hand_over(node)


class Rematerializer:
    """Its callers name nodes and values of the old program."""

    def __init__(self, program: Program) -> None:
        self.links = link(program)
        self.position = {node: index for index, node in enumerate(program)}
        self.nodes: list[Node] = []
        self.current: dict[Value, Value] = {}
        """For each value that is at hand, its latest copy."""
        self._times_made: dict[Node, int] = {}

    def times_made(self, node: Node) -> int:
        return self._times_made.get(node, 0)

    def drop(self, value: Value) -> None:
        self.current.pop(value, None)

    def missing_for(self, reader: Node) -> list[Node]:
        """The nodes to run again before it, in order."""
        found: set[Node] = set()
        unvisited = [reader]
        while unvisited:
            for arg in unvisited.pop().args:
                if arg not in self.current and (maker := self.links.producer[arg]) not in found:
                    found.add(maker)
                    unvisited.append(maker)
        return sorted(found, key=self.position.__getitem__)

    def emit(self, node: Node, round_: int = 0) -> None:
        """Run a node whose arguments are at hand. If it is a collective and a repeat, it goes in that round."""
        copy = node.reading(self.current)
        if self.times_made(node):
            op = replace(node.op, round=round_) if isinstance(node.op, Collective) else node.op
            copy = Node(op, copy.args, tuple([result.at(result.layout) for result in node.results]), node.source)
        self._times_made[node] = self.times_made(node) + 1
        for result, made in zip(node.results, copy.results):
            self.current.setdefault(result, made)
        self.nodes.append(copy)

    def next_round(self) -> int:
        """Repeats are ready long before they are wanted, so they must not fuse with collectives elsewhere."""
        return -len(self.nodes)

    def emit_with_missing(self, node: Node) -> list[Node]:
        """Gives the nodes that it ran."""
        nodes, round_ = [*self.missing_for(node), node], self.next_round()
        for each in nodes:
            self.emit(each, round_)
        return nodes
