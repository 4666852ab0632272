"""argmax and argmin of many rows at once. NumPy makes a call for each row, and first copies rows that are strided."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from boxing.backends.calls import KernelCall, NativeCall
from boxing.backends.llvm import indexing, jit
from boxing.backends.llvm.builder import Run
from boxing.backends.llvm.kernels import dims_of, merged_dims
from boxing.backends.llvm.scalar import Routine
from boxing.backends.llvm.vector_ops import LANES, Vector, has_instructions, vector_type
from boxing.backends.views import View
from boxing.ir import DType, Shard
from boxing.layouts.strided import Strided
from boxing.ops.reductions.extremes import INDEX, ArgExtreme

LONGEST_ROW = 24
"""NumPy is as fast on contiguous rows that are longer."""


def arg_extreme(op: ArgExtreme, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    (x,), (out,), axis = args, outs, op.axis
    if axis is None or x.where.size < indexing.FEWEST_ELEMENTS or not has_instructions(np.maximum, x.dtype):
        return None
    length, step = x.where.shape[axis], x.where.strides[axis]
    firsts, out = _without(x, axis), _without(out, axis) if op.keepdims else out
    dims = merged_dims(dims_of(out.where.shape, [firsts, out]))
    if not 1 <= len(dims) <= 2:
        return None
    (planes, between), (rows, (stride, out_stride)) = [(1, [0, 0]), *dims][-2:]
    if rows < LANES or out_stride != INDEX.itemsize or (length > LONGEST_ROW and stride != x.dtype.itemsize):
        return None
    return [NativeCall(_routine(op.kind, x.dtype, stride), [x, out, planes, *between, rows, length, step])]


def _without(view: View, axis: int) -> View:
    shape, strides = (each[:axis] + each[axis + 1 :] for each in view.where[:2])
    return view._replace(where=Strided(shape, strides, view.where.offset))


@cache
def _routine(kind: str, dtype: DType, stride: int) -> int:
    """Each lane has a row, and they are `stride` apart."""
    code = Routine(1, INDEX)
    x, out, planes, x_plane, out_plane, rows, length, step = code.table(8)
    best, place = code.variable(vector_type(dtype)), code.variable(vector_type(INDEX))
    with code.pieces(planes) as (plane, _), code.pieces(rows, LANES) as (row, _):
        # The last vector overlaps the one before it.
        row = row.at_most(rows - LANES)
        first = x + plane * x_plane + row * stride
        code.set(best, code.load(Run(first.pointer(), stride, dtype), LANES))
        code.set(place, code.number(0, INDEX))
        with code.pieces(length) as (at, _):
            new, old = code.load(Run((first + at * step).pointer(), stride, dtype), LANES), code.get(best, dtype)
            # The first NaN beats everything.
            loses = code.apply(np.less_equal if kind == "max" else np.greater_equal, new, old)
            stays = code.apply(np.bitwise_or, loses, code.apply(np.not_equal, old, old))
            code.set(best, code.select(stays, old, new))
            code.set(place, code.select(stays, code.get(place, INDEX), Vector(code.splat("i64", str(at)), INDEX)))
        code.write(out + plane * out_plane + row * INDEX.itemsize, code.get(place, INDEX))
    return jit.address_of(code.text())
