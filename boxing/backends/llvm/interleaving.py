"""Copies the parts of a tensor with short rows band by band, so that each band stays in the cache until it is full."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from boxing.backends.calls import KernelCall, NativeCall
from boxing.backends.llvm import jit
from boxing.backends.llvm.kernels import dims_of, merged_dims
from boxing.backends.llvm.scalar import Routine
from boxing.backends.views import View
from boxing.ir import Array, Shard
from boxing.layouts import box_shape, box_slices
from boxing.schedule.fused import BYTE, Interleave

BAND_BYTES = 1 << 16
_DIMS = 3
_JOB = 3 + 3 * _DIMS
"""Words: a part's number, offsets in the result and in the part, and for each dim its length and the two strides."""


def interleave(op: Interleave, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    (out,), (whole,) = outs, shard.results
    band = max(BAND_BYTES // (math.prod(box_shape(whole)[1:]) * out.dtype.itemsize), 1)
    jobs, turns = [], []
    for number, held, box in op.parts(shard):
        target, source = (
            view._replace(where=view.where._replace(offset=0).slice(box_slices(box, own)))
            for view, own in ((out, whole), (args[number], held))
        )
        (_, down), *across = dims_of(box_shape(box), [target, source])
        across = merged_dims(across)
        if len(across) >= _DIMS:
            return None
        first, last = (at - whole[0][0] for at in box[0])
        turns.append(np.arange(first // band, -(-last // band)))
        tops, bottoms = (np.clip((turns[-1] + end) * band, first, last) for end in (0, 1))
        dims: list[Any] = [(1, [0, 0])] * (_DIMS - 1 - len(across)) + [(bottoms - tops, down), *across]
        # The longest loop goes inside.
        dims.sort(key=lambda dim: np.max(dim[0]))
        offsets = [view.where.offset + (tops - first) * stride for view, stride in zip((target, source), down)]
        words: list[Any] = [number, *offsets, *[word for length, strides in dims for word in (length, *strides)]]
        jobs.append(np.stack(np.broadcast_arrays(*words), 1))
    table: Array = np.concatenate(jobs)[np.concatenate(turns).argsort(kind="stable")].astype(np.int64)
    return [NativeCall(_routine(out.dtype.itemsize), [View.of(table), len(table), out, *args])]


@cache
def _routine(size: int) -> int:
    code = Routine(1, BYTE)
    jobs, count, out = code.table(3)
    with code.pieces(count) as (turn, _), ExitStack() as nest:
        number, target, source, *loops = ((jobs + (turn * _JOB + index) * 8).read() for index in range(_JOB))
        target, source = target + out, source + (code.parameters[0] + (number + 3) * 8).read()
        for length, target_stride, source_stride in zip(loops[::3], loops[1::3], loops[2::3]):
            at = nest.enter_context(code.pieces(length)).start
            target, source = target + at * target_stride, source + at * source_stride
        ends = [f"ptr {end.pointer()}" for end in (target, source)]
        code.intrinsic("void", "memcpy.p0.p0.i64", *ends, f"i64 {size}", "i1 0")
    return jit.address_of(code.text())
