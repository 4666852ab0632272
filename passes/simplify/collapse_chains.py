"""Make one boxing of several in a row."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Program
from boxing.ir.rewriting import Producers, Replacement, new_node, rewrite
from boxing.ir.structure import Sink, To
from boxing.passes.simplify.cse import serving_also


def collapse_chains(program: Program) -> Program:
    """x.to(a).to(b) -> x.to(b), so that a round trip is nothing and a scatter then a gather is an all_reduce.

    An output's layout counts as a last boxing, and transposes may stand in between, as they are free in any layout.
    The first boxing stays for any other readers that it has.
    """
    return rewrite(program, _skip_inner_boxing)


def _skip_inner_boxing(node: Node, producers: Producers) -> Replacement | None:
    if not isinstance(node.op, To | Sink) or node.op.layout is None:
        return None
    transposes, inner = [], producers[node.args[0]]
    while inner.op.only_permutes:
        transposes.append(inner)
        inner = producers[inner.args[0]]
    if not isinstance(inner.op, To) or inner.op.pinned:
        return None
    nodes, args = [], inner.args
    for transpose in reversed(transposes):
        nodes.append(new_node(transpose.op, args, transpose))
        args = nodes[-1].results
    if isinstance(node.op, To):
        return Replacement([*nodes, replace(serving_also(node, inner), args=args)])
    boxing = new_node(replace(inner.op, layout=node.op.layout), args, inner)
    return Replacement([*nodes, boxing, replace(node, args=boxing.results)])
