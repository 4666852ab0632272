"""Send less between meshes, by shrinking a tensor before it leaves."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Program, Value
from boxing.ir.program import link
from boxing.ir.structure import To
from boxing.ir.written import extend_written
from boxing.layouts import Layout


def shrink_first(program: Program) -> Program:
    """f(x.to(other mesh)) -> f(x).to(other mesh), when f is the only reader and makes fewer bytes.

    Within one mesh, layout inference finds this by itself.
    """
    if len({node.op.layout.mesh for node in program if isinstance(node.op, To)}) == 0:
        return program
    consumers = link(program).consumers
    layouts: dict[Value, Layout | None] = {}
    crossing: dict[Value, Node] = {}
    nodes = []
    for node in program:
        extend_written(layouts, node)
        result = node.results[0] if len(node.results) == 1 else None
        move = crossing.get(node.args[0]) if len(node.args) == 1 else None
        if move and result and _bytes(result) < _bytes(node.args[0]) and (target := layouts[result]):
            assert isinstance(move.op, To)
            early = Node(node.op, move.args, (Value(result.spec, result.label),), node.source)
            extend_written(layouts, early)
            nodes.append(early)
            node = Node(replace(move.op, layout=target.without_partial()), early.results, (result,), move.source)
        if isinstance(node.op, To) and not node.op.pinned and len(consumers[node.results[0]]) == 1:
            source = layouts[node.args[0]]
            if source and source.mesh != node.op.layout.mesh:
                crossing[node.results[0]] = node
        nodes.append(node)
    return tuple(nodes)


def _bytes(value: Value) -> int:
    return value.spec.size * value.dtype.itemsize
