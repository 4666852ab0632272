"""Make one boxing of several in a row."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Program, Value
from boxing.ir.structure import Sink, To
from boxing.ops.shape.views import Transpose
from boxing.passes.simplify.cse import serving_also


def collapse_chains(program: Program) -> Program:
    """x.to(a).to(b) -> x.to(b), so that a round trip is nothing and a scatter then a gather is an all_reduce.

    An output's layout counts as a last boxing, and transposes may stand in between, as they are free in any layout.
    The first boxing stays for any other readers that it has.
    """
    boxings: dict[Value, Node] = {}
    turned: dict[Value, Node] = {}
    """Transposes of a boxing's result, or of one another."""
    nodes: list[Node] = []
    for node in program:
        op = node.op
        follows_boxing = len(node.args) == 1 and (node.args[0] in boxings or node.args[0] in turned)
        if follows_boxing and isinstance(op, Transpose):
            turned[node.results[0]] = node
        elif follows_boxing and isinstance(op, To | Sink) and op.layout:
            transposes, value = [], node.args[0]
            while value in turned:
                transposes.append(turned[value])
                (value,) = turned[value].args
            inner = boxings[value]
            assert isinstance(inner.op, To)
            args = inner.args
            for transpose in reversed(transposes):
                nodes.append(repeated(transpose, args))
                args = nodes[-1].results
            if isinstance(op, To):
                node = replace(serving_also(node, inner), args=args)
            else:
                value = Value(args[0].spec, inner.results[0].label)
                nodes.append(Node(replace(inner.op, layout=op.layout), args, (value,), inner.source))
                node = replace(node, args=(value,))
        if isinstance(node.op, To) and not node.op.pinned:
            boxings[node.results[0]] = node
        nodes.append(node)
    return tuple(nodes)


def repeated(node: Node, args: tuple[Value, ...]) -> Node:
    """The same op on other arguments of the same shapes, with results of its own."""
    return Node(node.op, args, tuple(Value(result.spec, result.label) for result in node.results), node.source)
