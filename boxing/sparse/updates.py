"""What ragged data asks of a graph's assignments: that a run with a fault makes none, and that none is dense."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxing.errors import GraphError
from boxing.ir import Array, Linear, Node, Op, Program, Rule, Shard, Spec, Value
from boxing.ir.program import ancestors, link
from boxing.ir.structure import Assign, Check, Input, Sink, To, Variable
from boxing.layouts import REDUCTIONS, Layout, Mesh
from boxing.sparse.faults import Verdict
from boxing.sparse.row_gradients import DenseGradient, RowUpdate


@dataclass(frozen=True)
class NoFault(Op):
    def infer(self, *statuses: Spec) -> Spec:
        return Spec((), np.dtype(bool))

    def rule(self, *statuses: Spec) -> Rule:
        return Rule([[None] * status.ndim for status in statuses], [[]])

    def kernel(self, shard: Shard, *statuses: Array, out: Array) -> None:
        out[...] = not any(map(np.count_nonzero, statuses))


@dataclass(frozen=True)
class IfNoFault(Op):
    """`new` in a good run. Otherwise `old`, or zeros if there is none."""

    def infer(self, good: Spec, new: Spec, *old: Spec) -> Spec:
        return new

    def rule(self, good: Spec, *choices: Spec) -> Rule:
        dims, both = range(choices[0].ndim), tuple(range(1, 1 + len(choices)))
        return Rule([[], *[dims] * len(choices)], [dims], linear=[Linear(both, REDUCTIONS)] * (len(both) - 1))

    def overwritable(self, count: int) -> Sequence[int]:
        return range(1, count)

    def kernel(self, shard: Shard, good: Array, new: Array, *old: Array, out: Array) -> None:
        out[...] = new if good else old[0] if old else 0


def guard_updates(program: Program) -> Program:
    """Run the checks of ragged inputs first, and make every assignment depend on their passing."""
    checks = [node for node in program if isinstance(node.op, Check) and isinstance(node.op.verdict, Verdict)]
    if not checks:
        return program
    assigns = [node for node in program if isinstance(node.op, Assign)]
    _refuse_dense(ancestors(program, assigns))
    # The checks need only the ragged inputs, so they can come before everything that waits for their outcome.
    early = dict.fromkeys(ancestors(program, checks))
    read = {arg for node in program for arg in node.args}
    late = [n for n in program if n not in early and (type(n.op) is not DenseGradient or n.results[0] in read)]
    everywhere, failing = Layout(_all_ranks(program)), set(checks)
    head = [_told_to(node, everywhere) if node in failing else node for node in early]
    return (*head, *(_guarded(program, late, checks) if assigns else late))


def _refuse_dense(needed: Program) -> None:
    dense = {node.results[0] for node in needed if type(node.op) is DenseGradient}
    for node in needed:
        if not dense.isdisjoint(node.args):
            raise GraphError(
                f"{node.op.name} would build a dense gradient of an embedding table, to update a variable. Update the "
                "table with table - lr * gradient or with bx.optim, which touch only the rows that were looked up, or "
                "pass gradient.to_dense() to pay for every row.",
                node.source,
            )


def _all_ranks(program: Program) -> Mesh:
    ops = (node.op for node in program)
    meshes = dict.fromkeys(op.layout.mesh for op in ops if isinstance(op, Input | To | Sink) and op.layout)
    ranks = sorted({rank for mesh in meshes for rank in mesh.ranks})
    return next((mesh for mesh in meshes if mesh.size == len(ranks)), None) or Mesh(rank=len(ranks), ranks=ranks)


def _told_to(check: Node, everywhere: Layout) -> Node:
    """The check, on the ranks of the graph's other meshes too."""
    assert isinstance(check.op, Check) and check.op.layout is not None
    if check.op.layout.mesh.size == everywhere.mesh.size:
        return check
    return replace(check, op=replace(check.op, layout=everywhere))


def _guarded(program: Program, nodes: list[Node], checks: list[Node]) -> list[Node]:
    """A row update is switched off by its scale. Any other new value is chosen against the old one."""
    good = Value(NoFault().infer(), "no_fault")
    guarded = [Node(NoFault(), tuple(check.args[0] for check in checks), (good,), checks[0].source)]
    producer = link(program).producer
    variables = {node.op.key: node.results[0] for node in program if isinstance(node.op, Variable)}

    def chosen(source: str, new: Value, *old: Value) -> Value:
        guarded.append(Node(IfNoFault(), (good, new, *old), (Value(new.spec, new.label),), source))
        return guarded[-1].results[0]

    for node in nodes:
        if isinstance(node.op, RowUpdate):
            scales = node.op.scales(len(node.args))
            args = tuple(chosen(node.source, arg) if at in scales else arg for at, arg in enumerate(node.args))
            node = replace(node, args=args)
        elif isinstance(node.op, Assign):
            start, old = node.args[0], variables[node.op.key]
            while isinstance((step := producer[start]).op, RowUpdate | To):
                start = step.args[step.results.index(start)]
            if start is not old:
                node = replace(node, args=(chosen(node.source, node.args[0], old),))
        guarded.append(node)
    return guarded
