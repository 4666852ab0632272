"""Send less between meshes, by shrinking tensors before they leave."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from boxing.ir import Node, Program, Value
from boxing.ir.program import link
from boxing.ir.rewriting import Producers, Replacement, new_node, rewrite
from boxing.ir.structure import To
from boxing.ir.written import extend_written, nearest_strategy
from boxing.layouts import Layout
from boxing.passes.simplify.cse import serving_also


def shrink_first(program: Program) -> Program:
    """f(x.to(other mesh), ...) -> f(x, ...).to(other mesh), when f is the only reader and makes fewer bytes.

    Within one mesh, layout inference finds this by itself.
    """
    if not any(isinstance(node.op, To) for node in program):
        return program
    consumers = link(program).consumers
    layouts: dict[Value, Layout | None] = {}
    crossing: dict[Value, Node] = {}
    """For a value that has come from another mesh, a move that makes it, which the program may not hold yet."""

    def swap(node: Node, producers: Producers) -> Replacement | None:
        extend_written(layouts, node)
        moves = [crossing[arg] for arg in node.args if arg in crossing]
        early = _before_moving(node, moves, layouts) if moves and len(moves) == len(node.args) else None
        move = node
        if early:
            extend_written(layouts, early)
            target, merged = layouts[node.results[0]], reduce(serving_also, moves)
            assert isinstance(merged.op, To) and target is not None
            move = Node(replace(merged.op, layout=target.without_partial()), early.results, node.results, merged.source)
        if isinstance(move.op, To) and not move.op.pinned and len(consumers[move.results[0]]) == 1:
            source = layouts[move.args[0]]
            if source and source.mesh != move.op.layout.mesh:
                crossing[move.results[0]] = move
        # A transpose saves nothing itself, so it goes first only for the sake of a reader that does.
        return Replacement([early, node if node.op.only_permutes else move]) if early else None

    return rewrite(program, swap)


def _before_moving(node: Node, moves: list[Node], layouts: dict[Value, Layout | None]) -> Node | None:
    """`node` on the mesh that its arguments come from, if that is worth it."""
    if len(node.results) != 1 or isinstance(node.op, To):
        return None
    shrinks = _bytes(node.results[0]) < sum(map(_bytes, dict.fromkeys(node.args)))
    if not (shrinks or node.op.only_permutes):
        return None
    args = tuple(move.args[0] for move in moves)
    given = tuple(layouts[arg] for arg in args)
    if len(args) > 1:
        strategy = nearest_strategy(node.op, node.specs, given) if node.op.elementwise else None
        if strategy is None or strategy.args != given:
            return None
    return new_node(node.op, args, node)


def _bytes(value: Value) -> int:
    return value.spec.size * value.dtype.itemsize
