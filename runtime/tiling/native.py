"""The native calls that do a step, where their rows can be done apart."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from boxing.backends import Backend
from boxing.backends.calls import KernelCall, NativeCall
from boxing.backends.llvm.kernels import copy_call
from boxing.backends.views import Part, View
from boxing.layouts import box_shape, intersect
from boxing.layouts.strided import Strided
from boxing.ops.indexing.scatter import Update
from boxing.runtime.tiling import limits
from boxing.schedule.fused import Fused, FusedUpdate, Stitch
from boxing.schedule.steps import Compute, Copy, Ref, Space, Step

SCRATCH, BANDS = Space("scratch", 0), Space("bands", 0)
"""In the arena these would lie on top of other values, and so hold back the sweeps that use those."""

Start = tuple[Space, int]


class Translation(NamedTuple):
    starts: list[Start]
    """Where each slot of the views is."""
    calls: list[NativeCall] | None
    """None if the step must run by its own call."""
    reads: Sequence[View]
    writes: Sequence[View]

    def span(self, view: View) -> tuple[Space, int, int]:
        """The first byte of a view that is not empty, and one past its last."""
        (space, start), (low, high) = self.starts[view.slot], view.where.extent
        return space, start + low, start + high - 1 + view.dtype.itemsize


def translated(step: Step, reads: Sequence[Ref], writes: Sequence[Ref], backend: Backend) -> Translation:
    whole = _viewed(reads, writes)
    if (pairs := _copies(step, whole.reads, whole.writes)) is not None:
        copies = [(target, source) for target, source in pairs if target.where.size and target != source]
        whole = whole._replace(reads=[source for _, source in copies], writes=[target for target, _ in copies])
        if any(overlap(whole.span(target), whole.span(source)) for target, source in copies):
            return whole
        return whole._replace(calls=_by_rows([copy_call(*pair) for pair in copies]))
    if isinstance(step, Compute) and isinstance(step.op, Fused | FusedUpdate) and (apart := _with_own_scratch(step)):
        found = _viewed(apart.args, apart.outs)
        calls = _by_rows(backend.kernels[type(apart.op)](apart.op, apart.shard, found.reads, found.writes))
        return whole if calls is None else found._replace(calls=calls)
    return whole


def overlap(one: tuple[Space, int, int], other: tuple[Space, int, int]) -> bool:
    return one[0] == other[0] and one[1] < other[2] and other[1] < one[2]


def _viewed(reads: Sequence[Ref], writes: Sequence[Ref]) -> Translation:
    starts, views = list[Start](), list[View]()
    for space, base, dtype, (shape, strides, offset) in (*reads, *writes):
        starts.append(start := (SCRATCH, -1) if 0 in shape else (space, base + offset * dtype.itemsize))
        views.append(View(starts.index(start), dtype, Strided(shape, tuple([n * dtype.itemsize for n in strides]))))
    return Translation(starts, None, views[: len(reads)], views[len(reads) :])


def _by_rows(calls: Sequence[KernelCall] | None) -> list[NativeCall] | None:
    native = [call for call in calls or () if isinstance(call, NativeCall) and call.rows and not call.may_raise]
    return native if calls is not None and len(native) == len(calls) else None


def _copies(step: Step, args: Sequence[View], outs: Sequence[View]) -> Iterator[tuple[View, View]] | None:
    """Each target and source, if the step only moves elements."""
    if isinstance(step, Copy) and not step.varlen:
        return zip(outs, args)
    if not isinstance(step, Compute) or any(view.dtype != outs[0].dtype for view in args):
        return None
    boxes, out = step.shard.args, Part(outs[0], step.shard.results[0])
    if isinstance(step.op, Stitch):
        parts = [(Part(view, held), intersect(held, out.box)) for view, held in zip(args, boxes)]
        return ((out.cut(box), part.cut(box)) for part, box in parts if box)
    if isinstance(step.op, Update) and (runs := step.op.slice_written()) is not None:
        window = out.view.where.slice([run.local(span, at) for run, span, (at, _) in zip(runs, boxes[1], out.box)])
        return iter([(out.view, args[0]), (out.view._replace(where=window), args[1])])
    return None


def _with_own_scratch(step: Compute) -> Compute | None:
    """A stencil that works in place becomes two sweeps: one into a whole buffer, and one back."""
    op, (*outs, scratch) = step.op, step.outs
    if isinstance(op, Fused) and len(step.outs) == len(op.recipe.results):
        return step
    if isinstance(op, FusedUpdate) and op.band:
        shape, dtype = box_shape(op.fused.box(step.shard.rank)), outs[0].dtype
        if op.keeps or outs[0] == step.args[0] or any(run.step != 1 for run in op.runs):
            if not op.keeps:
                if math.prod(shape) * dtype.itemsize > limits.BAND_BYTES:
                    return None
                outs.insert(1 + op.written, Ref(BANDS, 0, dtype, Strided.dense(shape)))
            op = replace(op, keeps=True, band=max(shape[0], 1), band_bytes=0)
    return step._replace(op=op, outs=(*outs, scratch._replace(space=SCRATCH, base=0)))
