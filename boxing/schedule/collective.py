"""Communication in a routed program, described by layouts and not rank by rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from boxing.ir import Node, Op, Spec, Value
from boxing.ir.exchange import Exchange
from boxing.ir.structure import Cause
from boxing.layouts import DimSplit, Layout, Mesh


class Hop(NamedTuple):
    """One tensor's part in a collective: from `source` to `target`, doing the reductions that `target` lacks."""

    spec: Spec
    source: Layout
    target: Layout

    @property
    def reduced(self) -> tuple[tuple[int, str], ...]:
        """The (axis, reduction) pairs of the source's mesh that are done on the way."""
        return tuple(pending for pending in self.source.partial if pending not in self.target.partial)


class Pattern(NamedTuple):
    """What hops must have in common to travel in one collective."""

    kind: str
    mesh: Mesh
    axes: tuple[int, ...]
    """Each group is the ranks of `mesh` that differ only along these axes."""
    other_mesh: Mesh | None
    """The target's mesh, if it is another. There is then one group, of the ranks of both meshes."""
    reduction: str | None
    """sum, avg, max, min, prod or pick. With sums and averages mixed it is avg."""
    divisor: int
    """The number of ranks that are averaged over, or 1."""
    dtype: Any
    """The members' dtype if they are reduced, else None."""

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        if self.other_mesh is None:
            return self.mesh.groups(self.axes)
        return (tuple(sorted({*self.mesh.ranks, *self.other_mesh.ranks})),)


@dataclass(frozen=True)
class Collective(Op):
    """Takes each argument to its result's layout: member i is `Hop(args[i].spec, args[i].layout, results[i].layout)`.

    The node starts the transfer. Until its `Wait`, the arguments must stay unchanged and the results are unfinished.
    """

    pattern: Pattern
    causes: tuple[Cause, ...] = field(repr=False)
    """One for each member."""
    unfused: str = field(default="", compare=False, repr=False)
    """Why it did not join the collective before it."""
    round: int = field(default=0, repr=False)
    """Only collectives of one round may fuse. A pipeline's tasks have positive ones, and repeats negative ones."""

    @property
    def name(self) -> str:
        return self.pattern.kind

    def describe(self) -> str:
        over = ",".join(self.pattern.mesh.names[axis] for axis in self.pattern.axes)
        return f"{self.name}[{' '.join(filter(None, [over, self.pattern.reduction]))}]"


@dataclass(frozen=True)
class Wait(Op):
    """Finishes the collective whose results are this node's arguments. It precedes every other use of them."""

    def infer(self, *args: Spec) -> Sequence[Spec]:
        return ()


def communicates(node: Node) -> bool:
    return isinstance(node.op, (Collective, Exchange))


def as_collective(node: Node) -> Node:
    """A collective as it is. For an `Exchange`, the even all-to-all that stands for it in costs and reports."""
    if not isinstance(op := node.op, Exchange):
        return node
    (mesh, axes), size = op.group, op.group.size
    specs = [Spec((size, size, -(-each.elements // size**2)), each.dtype) for each in op.cargo]
    sent, received = (
        tuple(Value(spec, each.label, Layout(mesh, [DimSplit(dim, axes)])) for spec, each in zip(specs, op.cargo))
        for dim in (0, 1)
    )
    cause = Cause((node.source,), f"{op.name} works across a split dim", asked=False)
    pattern = Pattern("all_to_all", mesh, tuple(sorted(axes)), None, None, 1, None)
    return Node(Collective(pattern, (cause,) * len(specs)), sent, received, node.source)
