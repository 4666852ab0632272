"""Let the owner of a run-time block change it where it lies, so that `a[k, j] += x` sends nothing of `a`."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Literal, Node, Program, Value
from boxing.ir.program import link
from boxing.ir.rewriting import Producers, Replacement, new_node, rewrite
from boxing.ir.structure import Constant
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.ops.indexing.dynamic import DynamicSlice, DynamicUpdate
from boxing.ops.shape.slicing import whole_runs
from boxing.ops.shape.views import BroadcastTo


def update_at_owner(program: Program) -> Program:
    """update(t, k, f(t[k], x)) -> update(t, k, x) that combines by the ufunc f, if nothing else reads f's result."""
    if not any(isinstance(node.op, DynamicUpdate) for node in program):
        return program
    shared = {value for value, readers in link(program).consumers.items() if len(readers) > 1}

    def combine(node: Node, producers: Producers) -> Replacement | None:
        op = node.op
        if not isinstance(op, DynamicUpdate) or op.adds or op.combiner or node.args[1] in shared:
            return None
        (target, new, *starts), maker = node.args, producers[node.args[1]]
        if not isinstance(maker.op, Ufunc) or len(maker.results) > 1 or not _is_block(maker.args[0], node, producers):
            return None
        # A ufunc of the block alone ignores the updates.
        steps = [] if maker.args[1:] else [new_node(Constant(Literal(0, new.dtype)), [], maker)]
        other = steps[0].results[0] if steps else maker.args[1]
        if other.shape != new.shape:
            steps.append(new_node(BroadcastTo(new.shape), [other], maker))
            other = steps[-1].results[0]
        return Replacement([*steps, replace(node, op=replace(op, combiner=maker.op), args=(target, other, *starts))])

    return rewrite(program, combine)


def _is_block(value: Value, update: Node, producers: Producers) -> bool:
    """Whether `value` is what the update overwrites."""
    read, op, target = producers[value], update.op, update.args[0]
    if not (isinstance(read.op, DynamicSlice) and isinstance(op, DynamicUpdate)):
        return False
    if (read.op.at, read.op.extents, read.args[1:]) != (op.at, op.extents, update.args[2:]):
        return False
    if read.args[0] is target:
        return op.runs == whole_runs(target.shape)
    part = producers[read.args[0]]
    return part.op.slice_read() == op.runs and part.args[0] is target
