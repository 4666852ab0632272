"""Narrow a tensor before a pinned gather, as a mixed-precision model does with ZeRO-3's weights."""

from __future__ import annotations

from boxing.ir import Node, Program, Value
from boxing.ir.program import link
from boxing.ir.rewriting import Producers, Replacement, new_node, rewrite
from boxing.ir.structure import To
from boxing.layouts import Layout
from boxing.passes.sharding.propagate import written_layouts


def cast_first(program: Program) -> Program:
    """narrow(gather(x)) -> gather(narrow(x)), also across transposes, when nothing else reads the wide copy.

    Layout inference does this for the boxings that it may move.
    """
    casts = [node for node in program if _narrows(node)]
    if not casts or not any(isinstance(node.op, To) and node.op.pinned for node in program):
        return program
    links, layouts = link(program), written_layouts(program)
    gathers: dict[Value, Node] = {}
    """For each gather's result, the cast that goes ahead of it."""
    retyped: set[Value] = set()
    for cast in casts:
        chain = [links.producer[cast.args[0]]]
        while chain[-1].op.only_permutes and len(chain[-1].args) == 1:
            chain.append(links.producer[chain[-1].args[0]])
        if _is_pinned_gather(chain[-1], layouts) and all(len(links.consumers[n.results[0]]) == 1 for n in chain):
            gathers[chain[-1].results[0]] = cast
            retyped.update(node.results[0] for node in [cast, *chain])

    def swap(node: Node, producers: Producers) -> Replacement | None:
        if not node.results or node.results[0] not in retyped:
            return None
        if node.op.only_converts:
            return Replacement(results=node.args)
        early = [new_node(cast.op, node.args, cast)] if (cast := gathers.get(node.results[0])) else []
        narrow = new_node(node.op, early[0].results if early else node.args, node)
        return Replacement([*early, narrow], narrow.results)

    return rewrite(program, swap)


def _narrows(node: Node) -> bool:
    return node.op.only_converts and node.results[0].dtype.itemsize < node.args[0].dtype.itemsize


def _is_pinned_gather(node: Node, layouts: dict[Value, Layout | None]) -> bool:
    if not (isinstance(node.op, To) and node.op.pinned):
        return False
    source, target = layouts[node.args[0]], layouts[node.results[0]]
    if source is None or target is None or source.partial or target.partial:
        return False
    return target.mesh.count(target.split_axes) < source.mesh.count(source.split_axes)
