"""The native calls that do a step, where their rows can be done apart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

from boxing.backends.backend import Kernel
from boxing.backends.calls import KernelCall, NativeCall, PythonCall
from boxing.backends.llvm.kernels import copy_call, loop_call
from boxing.backends.regions import FusedKernels, around
from boxing.backends.views import ABSOLUTE, Part, View
from boxing.ir import Op, Spec
from boxing.layouts import Box, box_shape, intersect
from boxing.layouts.strided import Strided
from boxing.ops.elementwise.pointwise import Cast
from boxing.ops.indexing.scatter import Update
from boxing.ops.shape.joining import Concatenate, replaced
from boxing.ops.shape.slicing import Pad, Runs
from boxing.runtime.tiling import limits
from boxing.schedule.fused import Fused, FusedUpdate, Stitch
from boxing.schedule.recipe import ELEMENT, LONG_ROW, Instruction, Recipe
from boxing.schedule.steps import Compute, Copy, Ref, Space, Step

SCRATCH, BANDS = Space("scratch", 0), Space("bands", 0)
"""In the arena these would lie on top of other values, and so hold back the sweeps that use those."""
COLUMN = Space("column", 0)
"""Stands for a small buffer that is yet to be given a place."""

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


def translated(step: Step, reads: Sequence[Ref], writes: Sequence[Ref]) -> Translation:
    whole = _viewed(reads, writes)
    if (copies := _copies(step, whole.reads, whole.writes)) is not None:
        return _as_copies(
            whole, [(target, source) for target, source in copies if target.where.size and target != source]
        )
    if isinstance(step, Compute) and isinstance(step.op, Fused | FusedUpdate) and (apart := _with_own_scratch(step)):
        found = _viewed(apart.args, apart.outs)
        kernels = FusedKernels(loop_call, _copy_or_fill)
        kernel: Kernel = kernels.fused if isinstance(step.op, Fused) else kernels.update
        calls = _by_rows(kernel(apart.op, apart.shard, found.reads, found.writes))
        return whole if calls is None else found._replace(calls=calls)
    if isinstance(step, Compute) and step.op.elementwise and reads and len(writes) == 1 and _runs_down_rows(whole):
        return whole._replace(calls=_by_rows([_as_loop(step.op, whole.reads, whole.writes[0])]))
    return whole


def _as_copies(whole: Translation, copies: Sequence[tuple[View, View]]) -> Translation:
    moved = [(target, source) for target, source in copies if source.slot != ABSOLUTE]
    found = whole._replace(reads=[source for _, source in moved], writes=[target for target, _ in copies])
    if any(overlap(found.span(target), found.span(source)) for target, source in moved):
        return found
    copy = _copy_or_fill if copies and _runs_down_rows(found) else copy_call
    return found._replace(calls=_by_rows([copy(*pair) for pair in copies]))


def _copy_or_fill(target: View, source: View) -> KernelCall:
    call = copy_call(target, source)
    is_fill = isinstance(call, PythonCall) and source.where.strides[-1:] == (0,)
    return _as_loop(Cast(target.dtype), [source], target) if is_fill else call


def _runs_down_rows(found: Translation) -> bool:
    """Whether it would otherwise need all the rows of a sweep. If not, a kernel isn't worth compiling."""
    shape, spans = found.writes[0].where.shape, map(found.span, (*found.reads, *found.writes))
    is_tall = len(shape) > 1 and shape[0] >= LONG_ROW
    return 0 not in shape and (is_tall or any(high - low >= limits.SWEEP_BYTES for _, low, high in spans))


def _as_loop(op: Op, args: Sequence[View], out: View) -> KernelCall:
    """An elementwise op that had nothing to fuse with."""
    *specs, result = [Spec(view.where.shape, view.dtype) for view in (*args, out)]
    *parts, filled = [Part(view, _box_of(view)) for view in (*args, out)]
    steps = (Instruction(op, tuple(range(len(args))), result, ELEMENT),)
    recipe = Recipe(result.shape, 0, tuple(specs), steps, (len(args),), result.size)
    return loop_call(recipe, 0, filled.box, parts, [filled], out)


def _box_of(view: View) -> Box:
    return tuple([(0, length) for length in view.where.shape])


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


def _copies(step: Step, args: Sequence[View], outs: Sequence[View]) -> Iterable[tuple[View, View]] | None:
    """Each target and source, if the step only moves elements."""
    if isinstance(step, Copy) and not step.varlen:
        return zip(outs, args)
    if not isinstance(step, Compute) or any(view.dtype != outs[0].dtype for view in args):
        return None
    op, boxes, out = step.op, step.shard.args, Part(outs[0], step.shard.results[0])

    def window(index: Iterable[slice]) -> View:
        return out.view._replace(where=out.view.where.slice(list(index)))

    def index_of(runs: Runs, part: Box) -> list[slice]:
        return [run.local(span, start) for run, span, (start, _) in zip(runs, part, out.box)]

    if isinstance(op, Stitch):
        shares = [(Part(view, held), intersect(held, out.box)) for view, held in zip(args, boxes)]
        return [(out.cut(box), part.cut(box)) for part, box in shares if box]
    if isinstance(op, Update) and (runs := op.slice_written()) is not None:
        return [(out.view, args[0]), (window(index_of(runs, boxes[1])), args[1])]
    if not out.box or out.view.where.shape[-1] < LONG_ROW:
        return None
    if isinstance(op, Concatenate):
        ends = pairwise(accumulate([view.where.shape[op.dim] for view in args], initial=0))
        return zip([window(replaced([slice(None)] * len(out.box), op.dim, slice(*each))) for each in ends], args)
    if isinstance(op, Pad) and all(run.step == 1 for run in op.runs):
        inside, fill = index_of(op.runs, boxes[0]), View.of(op.fill.array)
        hole = tuple([(each.start, each.stop) for each in inside])
        borders = [window(starmap(slice, box)) for box in around(_box_of(out.view), hole)]
        fills = [(each, fill._replace(where=fill.where.broadcast_to(each.where.shape))) for each in borders]
        return [*fills, (window(inside), args[0])] if fill.dtype == out.view.dtype else None
    return None


def _with_own_scratch(step: Compute) -> Compute | None:
    """A stencil in place, or a write to a column, becomes two sweeps: one into a whole buffer, and one from it."""
    op, (*outs, scratch) = step.op, step.outs
    if isinstance(op, Fused) and len(step.outs) == len(op.recipe.results):
        return step
    if isinstance(op, FusedUpdate):
        shape, dtype = box_shape(op.fused.box(step.shard.rank)), outs[0].dtype
        is_banded = op.band and (op.keeps or outs[0] == step.args[0] or any(run.step != 1 for run in op.runs))
        if is_banded or op.runs[-1].length == 1:
            if (size := math.prod(shape) * dtype.itemsize) > limits.BAND_BYTES and not op.keeps:
                return None
            if not op.keeps:
                space = COLUMN if size <= limits.OPERAND_BYTES and shape[-1] == 1 else BANDS
                outs.insert(1 + op.written, Ref(space, 0, dtype, Strided.dense(shape)))
            op = replace(op, keeps=True, band=max(shape[0], 1), band_bytes=0)
    return step._replace(op=op, outs=(*outs, scratch._replace(space=SCRATCH, base=0)))
