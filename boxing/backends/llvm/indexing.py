"""Look-ups, counts and sums by index, as loops that check the indices themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from boxing.backends.calls import KernelCall, NativeCall
from boxing.backends.errstate import failure_flag
from boxing.backends.llvm import jit
from boxing.backends.llvm.kernels import copy_call, dims_of, merged_dims
from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.vector_ops import FLOAT64, element_type
from boxing.backends.views import View
from boxing.ir import DType, Shard
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.scatter import Update
from boxing.ops.reductions.counting import Bincount
from boxing.ops.shape.slicing import whole_runs

FEWEST_ELEMENTS = 1 << 15
"""With fewer, compiling does not pay."""
WIDEST_PICK = 64
"""In bytes. NumPy copies wider ones as fast."""


def take(op: Take, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    """By one array of indices, along a dim that this rank has whole."""
    if op.at.follows != (None,) or outs[0].where.size < FEWEST_ELEMENTS:
        return None
    (table, index), (out,), (dim,), (length,) = args, outs, op.at.dims, op.at.lengths
    shape = table.where.shape
    width = math.prod(shape[dim + 1 :]) * table.dtype.itemsize
    if shape[dim] != length or width > WIDEST_PICK or index.dtype.kind not in "iu":
        return None
    if not all(map(_is_contiguous, (table, index, out))):
        return None
    words: list[View | int] = [table, index, out, math.prod(shape[:dim]), length, index.where.size]
    return _checked(_take(index.dtype, width), words)


def bincount(op: Bincount, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    (x, *weights), (out,) = args, outs
    if x.where.size < FEWEST_ELEMENTS or x.dtype.kind not in "iu" or any(each.dtype != FLOAT64 for each in weights):
        return None
    if not all(map(_is_contiguous, (*args, out))):
        return None
    return _checked(_bincount(x.dtype, bool(weights)), [x, args[-1], out, op.length, x.where.size])


def add_at(op: Update, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    """`np.add.at` on a vector that this rank has whole."""
    if not op.adds or op.at.follows != (None,) or args[1].where.size < FEWEST_ELEMENTS:
        return None
    (target, values, index), (out,), (length,) = args, outs, op.at.lengths
    dims = merged_dims(dims_of(values.where.shape, [values, index]))
    if out.where.shape != (length,) or op.runs != whole_runs((length,)) or len(dims) != 1:
        return None
    if out.dtype.char not in "fdil" or index.dtype.kind not in "iu" or not _is_contiguous(out):
        return None
    ((count, (step, index_step)),) = dims
    if index_step != index.dtype.itemsize or values.dtype != out.dtype:
        return None
    calls = _checked(_add_at(index.dtype, out.dtype), [index, values, step, out, length, count])
    return calls if out.slot == target.slot else [copy_call(out, target), *calls]


def _is_contiguous(view: View) -> bool:
    return all(strides == [view.dtype.itemsize] for _, strides in merged_dims(dims_of(view.where.shape, [view])))


def _checked(function: int, words: Sequence[View | int]) -> list[KernelCall]:
    """The function's first word is the address of a flag, which it sets at a bad index."""
    flag, check = failure_flag()
    return [NativeCall(function, [flag, *words]), check]


def _index(code: Routine, array: Word, at: Word, dtype: DType) -> Word:
    kind = f"i{8 * dtype.itemsize}"
    loaded = code.value(f"load {kind}, ptr {(array + at * dtype.itemsize).pointer()}, align 1")
    how = "bitcast" if dtype.itemsize == 8 else "sext" if dtype.kind == "i" else "zext"
    return Word(code, f"{how} {kind} {loaded} to i64")


def _wrapped(code: Routine, index: Word, length: Word, dtype: DType) -> Word:
    return index + (Word(code, f"ashr i64 {index}, 63") & length) if dtype.kind == "i" else index


def _add(code: Routine, total: Word, addend: Word) -> None:
    """Both are addresses."""
    kind, how = element_type(code.dtype), "fadd" if code.dtype.kind == "f" else "add"
    old, new = (code.value(f"load {kind}, ptr {each.pointer()}, align 1") for each in (total, addend))
    code.set(total.pointer(), f"{kind} {code.value(f'{how} {kind} {old}, {new}')}")


def _require_below(code: Routine, index: Word, length: Word, flag: Word) -> None:
    with code.when(code.value(f"icmp uge i64 {index}, {length}")):
        flag.write(1)
        code.lines += ["ret void", f"after{len(code.lines)}:"]


@cache
def _take(dtype: DType, width: int) -> int:
    code = Routine(1, dtype)
    flag, table, indices, out, tables, length, count = code.table(7)
    with code.pieces(tables) as (turn, _):
        source, target = table + turn * length * width, out + turn * count * width
        with code.pieces(count) as (at, _):
            index = _wrapped(code, _index(code, indices, at, dtype), length, dtype)
            _require_below(code, index, length, flag)
            ends = [f"ptr {end.pointer()}" for end in (target + at * width, source + index * width)]
            code.intrinsic("void", "memcpy.p0.p0.i64", *ends, f"i64 {width}", "i1 0")
    return jit.address_of(code.text())


@cache
def _bincount(dtype: DType, is_weighted: bool) -> int:
    code = Routine(1, FLOAT64)
    flag, indices, weights, out, length, count = code.table(6)
    code.intrinsic("void", "memset.p0.i64", f"ptr {out.pointer()}", "i8 0", f"i64 {length * 8}", "i1 0")
    with code.pieces(count) as (at, _):
        index = _index(code, indices, at, dtype)
        _require_below(code, index, length, flag)
        total = out + index * 8
        if is_weighted:
            _add(code, total, weights + at * 8)
        else:
            total.write(total.read() + 1)
    return jit.address_of(code.text())


@cache
def _add_at(index_dtype: DType, dtype: DType) -> int:
    code = Routine(1, dtype)
    flag, indices, values, step, out, length, count = code.table(7)
    # The target may be a variable, which a refused run must leave as it was.
    for adds in False, True:
        with code.pieces(count) as (at, _):
            index = _wrapped(code, _index(code, indices, at, index_dtype), length, index_dtype)
            if adds:
                _add(code, out + index * dtype.itemsize, values + at * step)
            else:
                _require_below(code, index, length, flag)
    return jit.address_of(code.text())
