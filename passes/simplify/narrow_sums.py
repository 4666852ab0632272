"""`reduce_dtype`: send the pending sums of half-precision products in their own type."""

from __future__ import annotations

from boxing.cost.model import is_view
from boxing.ir import DType, Node, Program, Value
from boxing.ir.spec import FLOAT32, Spec
from boxing.ir.structure import Boxing
from boxing.ops.elementwise.pointwise import Cast


def narrow_sums(program: Program, dtype: DType) -> Program:
    """reduce(p) -> widen(reduce(narrow(p))), where all of p's pending terms are products of `dtype` operands.

    Each addend is rounded once. The addends are still added in float32.
    """
    widened: set[Value] = set()
    products: set[Value] = set()
    nodes: list[Node] = []
    for node in program:
        pending = [arg for arg in node.args if arg.layout.partial]
        all_widened = bool(node.args) and widened.issuperset(node.args)
        if (node.op.only_converts and node.args[0].dtype == dtype) or (all_widened and _only_moves(node)):
            widened.update(node.results)
        elif (all_widened and node.op.flops(*node.specs)) or (pending and products.issuperset(pending)):
            products.update(node.results)
        nodes += _narrowed(node, dtype) if _adds_up(node) and node.args[0] in products else [node]
    return tuple(nodes)


def _only_moves(node: Node) -> bool:
    return isinstance(node.op, Boxing) or is_view(node)


def _adds_up(node: Node) -> bool:
    if not isinstance(node.op, Boxing) or node.args[0].dtype != FLOAT32:
        return False
    before, after = (set(value.layout.partial) for value in node.args + node.results)
    return after < before and all(kind in ("sum", "avg") for _, kind in before)


def _narrowed(node: Node, dtype: DType) -> list[Node]:
    (arg,), (result,) = node.args, node.results
    sent, received = (Value(Spec(arg.shape, dtype), arg.label).at(value.layout) for value in (arg, result))
    return [
        Node(Cast(dtype), (arg,), (sent,), node.source),
        Node(node.op, (sent,), (received,), node.source),
        Node(Cast(FLOAT32), (received,), (result,), node.source),
    ]
