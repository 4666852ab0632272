"""Keep the work of a pipeline on the stages where it was written."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Program, Value
from boxing.ir.structure import Input, To
from boxing.ir.written import extend_written
from boxing.layouts import Layout, Mesh
from boxing.layouts.volumes import are_disjoint
from boxing.passes.scheduling.topological import is_heavy


def keep_stages(program: Program) -> Program:
    """Pin the hand-overs that feed products or the user's code, where several go between the same two meshes.

    The least traffic is to run everything on one mesh, but then the stages would not work side by side.
    """
    if len({node.op.layout.mesh for node in program if isinstance(node.op, (Input, To))}) < 2:
        return program
    written: dict[Value, Layout | None] = {}
    for node in program:
        extend_written(written, node)
    feeding: set[Value] = set()
    hand_overs: dict[tuple[Mesh, Mesh], list[Node]] = {}
    for node in reversed(program):
        feeds = not feeding.isdisjoint(node.results)
        source = written[node.args[0]] if isinstance(node.op, To) else None
        if isinstance(node.op, To) and source and are_disjoint(source.mesh, node.op.layout.mesh):
            if feeds:
                hand_overs.setdefault((source.mesh, node.op.layout.mesh), []).append(node)
        elif feeds or is_heavy(node):
            feeding.update(node.args)
    kept = {node for row in hand_overs.values() if len({node.args for node in row}) > 1 for node in row}
    return tuple(
        replace(n, op=replace(n.op, pinned=True)) if n in kept and isinstance(n.op, To) else n for n in program
    )
