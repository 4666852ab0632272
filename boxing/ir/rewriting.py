"""The loop that passes share: replace nodes one at a time, and point their readers at what replaced them."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from boxing.ir.op import Op, result_specs
from boxing.ir.program import Node, Program, Value

Producers = Mapping[Value, Node]


class Replacement(NamedTuple):
    nodes: Sequence[Node] = ()
    """They take the old node's place."""
    results: Sequence[Value] = ()
    """What its readers read instead. Leave it empty if `nodes` make the old node's own results."""


def rewrite(program: Program, rule: Callable[[Node, Producers], Replacement | None]) -> Program:
    """`rule` sees each node in order, and the producers of the new program so far. None keeps the node."""
    nodes: list[Node] = []
    producers: dict[Value, Node] = {}
    renamed: dict[Value, Value] = {}
    for written in program:
        node = written.reading(renamed) if renamed else written
        replacement = rule(node, producers)
        if replacement is not None:
            renamed.update(zip(node.results, replacement.results))
        for new in (node,) if replacement is None else replacement.nodes:
            nodes.append(new)
            for result in new.results:
                producers[result] = new
    return tuple(nodes)


def new_node(op: Op, args: Sequence[Value], origin: Node) -> Node:
    """`op` on values that have no layouts yet, with the line and the label of `origin`."""
    specs = result_specs(op, [arg.spec for arg in args])
    return Node(op, tuple(args), tuple([Value(spec, origin.results[0].label) for spec in specs]), origin.source)


def without_unread(nodes: Sequence[Node], optional: Container[Value]) -> Program:
    """Drop the producers of those `optional` values that nothing reads. Each has that one result."""
    read: set[Value] = set()
    kept = []
    for node in reversed(nodes):
        if not node.results or node.results[0] not in optional or node.results[0] in read:
            kept.append(node)
            read.update(node.args)
    return tuple(reversed(kept))
