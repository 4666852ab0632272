"""Make one boxing of several in a row."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Program, Value
from boxing.ir.structure import Sink, To
from boxing.passes.share import serving_also


def collapse_chains(program: Program) -> Program:
    """x.to(a).to(b) -> x.to(b), so that a round trip is nothing and a scatter then a gather is an all_reduce.

    An output's layout counts as a last boxing. The first boxing stays for any other readers that it has.
    """
    boxings: dict[Value, Node] = {}
    nodes: list[Node] = []
    for node in program:
        inner = boxings.get(node.args[0]) if isinstance(node.op, To | Sink) else None
        if inner and isinstance(node.op, To):
            node = replace(serving_also(node, inner), args=inner.args)
        elif inner and isinstance(node.op, Sink) and node.op.layout:
            assert isinstance(inner.op, To)
            direct = replace(inner.op, layout=node.op.layout)
            value = Value(inner.results[0].spec, inner.results[0].label)
            nodes.append(Node(direct, inner.args, (value,), inner.source))
            node = replace(node, args=(value,))
        if isinstance(node.op, To) and not node.op.pinned:
            boxings[node.results[0]] = node
        nodes.append(node)
    return tuple(nodes)
