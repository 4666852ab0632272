"""Fix the layouts of outputs that were given none, where the program as written decides them."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Program, Value
from boxing.ir.structure import Input, Sink, To
from boxing.layouts import Layout, Mesh
from boxing.passes.sharding.propagate import written_layouts


def settle_outputs(program: Program) -> Program:
    """Fix the layout of each open output that the user's boxings steered, so that no pass drops their effect.

    An output made of constants alone goes to every rank of the graph's first mesh.
    """
    if not any(isinstance(node.op, Sink) and node.op.layout is None for node in program):
        return program
    layouts = written_layouts(program)
    declared = (node.op.layout for node in program if isinstance(node.op, (Input, To, Sink)))
    everywhere = Layout(next((layout.mesh for layout in declared if layout), Mesh(rank=1)))
    steered: set[Value] = set()
    nodes = []
    for node in program:
        if isinstance(node.op, To) or not steered.isdisjoint(node.args):
            steered.update(node.results)
        if isinstance(node.op, Sink) and node.op.layout is None:
            written = layouts[node.args[0]]
            if written is None or node.args[0] in steered:
                node = replace(node, op=replace(node.op, layout=(written or everywhere).without_partial()))
        nodes.append(node)
    return tuple(nodes)
