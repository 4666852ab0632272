"""Let a plan with enough matrix products to repay their compiling run them as tiles."""

from __future__ import annotations

from boxing.backends.llvm.products import TILED_DTYPES, TiledContract
from boxing.ir import Node, Program
from boxing.ops.linalg.contraction import Contract

WORTH_FLOPS = 1 << 24
"""For each rank, in one run."""


def tile_products(program: Program) -> Program:
    products = {node: node.op for node in program if type(node.op) is Contract and node.args[0].dtype in TILED_DTYPES}
    if sum(op.flops(*node.specs) / node.results[0].layout.mesh.size for node, op in products.items()) < WORTH_FLOPS:
        return program
    return tuple(
        [
            Node(TiledContract(op.left, op.right, op.result), node.args, node.results, node.source)
            if (op := products.get(node))
            else node
            for node in program
        ]
    )
