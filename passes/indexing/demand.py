"""Follow a rank's part of some results back through indexing and elementwise ops, to the elements that it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boxing.ir import Literal, Node, Shape, Spec, Value
from boxing.ir.moves import Block, Move
from boxing.ir.structure import Boxing, Constant
from boxing.layouts import Box, Layout, Mesh
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.passes.indexing.patches import Patch, disjoint

MAX_PATCHES = 2000
"""For one rank. This bounds both the time to compile and the copies in a run."""


class TooIntricateError(Exception):
    """There are more than `MAX_PATCHES`."""


class Filling(NamedTuple):
    """A block of a value that is wanted, and the parts of leaves and of elementwise results that make it up."""

    shape: Shape
    parts: list[tuple[Value, Patch]]


class Dataflow:
    """Nodes as moves and elementwise arithmetic. Any value that none of them makes is a leaf."""

    def __init__(self, nodes: Sequence[Node], mesh: Mesh) -> None:
        self.mesh = mesh
        self.moves: dict[Value, list[tuple[Value, Move]]] = {}
        self.arithmetic: list[Node] = []
        self.scalars: list[Node] = []
        """Constants that the moves need as values."""
        for node in nodes:
            (value,) = node.results
            if node.op.elementwise:
                self.arithmetic.append(node)
            elif isinstance(node.op, Boxing):
                self.moves[value] = [(node.args[0], Move.broadcasting(0, value.shape, value.shape))]
            else:
                self.moves[value] = []
                for move in node.op.moves(*node.specs) or ():
                    self.moves[value].append(self._plain(node, move))

    def _plain(self, node: Node, move: Move) -> tuple[Value, Move]:
        """A move that neither adds nor reads a scalar, with the value that it reads."""
        (value,) = node.results
        if isinstance(move.arg, Literal):
            scalar = Value(Spec((), value.dtype), "fill", Layout(self.mesh))
            self.scalars.append(Node(Constant(move.arg), (), (scalar,), node.source))
            return scalar, move
        if not move.adds:
            return node.args[move.arg], move
        old, new, total = (value.at(value.layout) for _ in range(3))
        self.moves |= {old: self.moves[value][:], new: [(node.args[move.arg], move)]}
        self.arithmetic.append(Node(Ufunc(np.add, (None, None)), (old, new), (total,), node.source))
        return total, Move(0, move.block, tuple(range(len(move.block))), move.block)


class Demand:
    """What one rank needs, to make its shards of `roots` by itself."""

    def __init__(self, flow: Dataflow, roots: Sequence[Value], rank: int) -> None:
        self._flow, self._patches = flow, 0
        self._wanted: dict[Value, list[Block]] = defaultdict(list)
        self.blocks: dict[Value, list[Block]] = {}
        """For each leaf and each elementwise result, disjoint ones."""
        self.operands: dict[tuple[Node, int], list[Filling]] = {}
        """For each argument of an elementwise node, a filling for each block of its result."""
        self.roots = {root: self._filling(root, Patch.of(block_of(root, rank))) for root in roots}
        for node in reversed(flow.arithmetic):
            (value,) = node.results
            blocks = self.blocks[value] = disjoint(self._wanted.pop(value, []))
            for at, arg in enumerate(node.args):
                move = Move.broadcasting(at, arg.shape, value.shape)
                self.operands[node, at] = [self._filling(arg, Patch.of(block).through(move)) for block in blocks]
        self.leaves = list(self._wanted)
        self.blocks |= {leaf: disjoint(blocks) for leaf, blocks in self._wanted.items()}

    def _filling(self, value: Value, patch: Patch) -> Filling:
        shape = tuple(map(len, patch.places))
        parts = list(self._followed(value, patch)) if all(shape) else []
        for base, part in parts:
            self._wanted[base].append(part.block)
        return Filling(shape, parts)

    def _followed(self, value: Value, patch: Patch) -> Iterator[tuple[Value, Patch]]:
        todo = [(value, patch)]
        while todo:
            value, patch = todo.pop()
            self._patches += 1
            if self._patches > MAX_PATCHES:
                raise TooIntricateError
            if value not in self._flow.moves:
                yield value, patch
            remaining = [patch]
            for arg, move in reversed(self._flow.moves.get(value, ())):
                pairs = [each.split(move.block) for each in remaining]
                todo += [(arg, inside.through(move)) for inside, _ in pairs if inside]
                remaining = [each for _, rest in pairs for each in rest]


def block_of(value: Value, rank: int) -> Block:
    box: Box = value.layout.box(value.shape, rank) or ()
    return tuple(np.arange(start, stop) for start, stop in box)
