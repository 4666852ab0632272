"""Products of a tall matrix that do little work on each of its elements, as one pass over it.

BLAS first copies its operands into panels, which takes longer than such a product itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from boxing.backends.calls import PythonCall, Thunk, call_each
from boxing.backends.llvm import jit
from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.vector_ops import FLOAT64, element_type
from boxing.backends.views import View
from boxing.ir import Array, DType, Shard
from boxing.ir.spec import FLOAT32
from boxing.ops.linalg.contraction import Contract
from boxing.ops.linalg.gemm import bind_contraction, bind_matmul

TALL = 4096
"""The fewest rows that repay compiling."""
THIN, WIDE = 32, 1024
"""The limits of the two other lengths."""
WIDEST_SUM = 256
"""Columns in a sum down the tall matrices. BLAS is faster with more."""
DEPTH_BYTES = 1 << 14
"""Of the rows that a sum down the tall matrices takes at a time, which must stay in the first-level cache."""
AHEAD = 1 << 12
"""How far ahead of their use rows are asked for, at the least."""
_REGISTER, _SUMS, _LINE = 32, 12, 64
"""Bytes in a register, registers that hold sums, and bytes in a cache line."""


def contraction(op: Contract, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[PythonCall] | None:
    lengths = dict(zip(op.left + op.right, args[0].where.shape + args[1].where.shape))
    rows, depth, columns = (
        math.prod(length for label, length in lengths.items() if label not in term)
        for term in (op.right, op.result, op.left)
    )
    if outs[0].dtype not in (FLOAT32, FLOAT64) or not _is_thin(rows, depth, columns):
        return None
    labels = op.left, op.right, op.result
    return [PythonCall(partial(bind_contraction, labels, bind_stacks=_bind), [*args, *outs])]


def _is_thin(*lengths: int) -> bool:
    least, middle, most = sorted(lengths)
    return 2 <= least <= THIN and middle <= WIDE and most >= TALL


class _Form(NamedTuple):
    """A product of `rows` x `depth` by `depth` x `columns`. Rows of the right matrix and the result are contiguous."""

    dtype: DType
    rows: int
    depth: int
    """One of these two is 0, for the long one, which is known only when the code runs."""
    columns: int
    left: tuple[int, ...]
    right: int
    out: int
    """Strides."""


def _bind(left: Array, right: Array, out: Array) -> Thunk:
    item = out.itemsize
    if out.ndim != 2 or out.strides[1] != item:
        return bind_matmul(left, right, out)
    (rows, depth), columns = left.shape, out.shape[1]
    most = max(rows, depth, columns)
    if not _is_thin(rows, depth, columns):
        return bind_matmul(left, right, out)
    calls: list[Thunk] = []
    if most == rows and left.strides[1] == item:
        if not right.flags.c_contiguous:
            given, right = right, np.empty(right.shape, right.dtype)
            calls.append(partial(np.copyto, right, given))
        rows = 0
    elif most == depth and left.strides[0] == right.strides[1] == item and columns <= WIDEST_SUM:
        calls.append(partial(out.fill, 0))
        depth = 0
    else:
        return bind_matmul(left, right, out)
    form = _Form(out.dtype, rows, depth, columns, left.strides, right.strides[0], out.strides[0])
    multiply = partial(jit.function_of(_text(form), 4), left.ctypes.data, right.ctypes.data, out.ctypes.data, most)
    vars(multiply)["arrays"] = left, right, out
    return partial(call_each, [*calls, multiply])


@cache
def _text(form: _Form) -> str:
    code = Routine(4, form.dtype)
    left, right, out, length = code.parameters
    item = form.dtype.itemsize
    width = min(form.columns, 2 * _REGISTER // item)
    height = _SUMS // 2 if width * item > _REGISTER else _SUMS * 2 // 3
    if form.depth:
        steps = form.depth * -(-form.columns // width)
        with code.pieces(length, height) as (top, _):
            # The last tile overlaps the one before it.
            top = top.at_most(length - height)
            left, out = left + top * form.left[0], out + top * form.out
            streams = [_Stream(code, left + max(AHEAD, height * form.left[0]), height * form.left[0], steps)]
            for first, columns in _cuts(code, form.columns, width):
                corners = left, right + first * item, out + first * item
                _tile(code, form, (height, columns), code.word(form.depth), corners, streams)
        return code.text()
    block = max(DEPTH_BYTES // ((form.rows + form.columns) * item), 16)
    height = -(-form.rows // -(-form.rows // height))
    tiles = -(-form.rows // height) * -(-form.columns // width)
    with code.pieces(length, block) as (start, depth):
        left, right = left + start * form.left[1], right + start * form.right
        streams = [
            _Stream(code, each + block * stride, stride, tiles)
            for each, stride in ((left, form.left[1]), (right, form.right))
        ]
        for first, columns in _cuts(code, form.columns, width):
            for top, rows in _cuts(code, form.rows, height):
                corners = left + top * item, right + first * item, out + top * form.out + first * item
                _tile(code, form, (rows, columns), depth, corners, streams)
    return code.text()


def _cuts(code: Routine, length: int, step: int) -> Iterator[tuple[Word, int]]:
    """A loop over the whole steps, and then the rest. It gives where each starts, and its length."""
    if whole := length - length % step:
        with code.pieces(code.word(whole), step) as (start, _):
            yield start, step
    if length % step:
        yield code.word(whole), length % step


class _Stream:
    """Asks for `size` bytes of memory in every so many steps, so that it is in the cache when its turn comes."""

    def __init__(self, code: Routine, start: Word, size: int, steps: int) -> None:
        self._code, self._at, self._pace = code, code.variable("i64"), min(-(-size // steps), 2 * _LINE)
        code.set(self._at, f"i64 {start}")

    def step(self) -> None:
        at = Word(self._code, f"load i64, ptr {self._at}")
        for offset in range(0, self._pace, _LINE):
            self._code.prefetch((at + offset).pointer())
        self._code.set(self._at, f"i64 {at + self._pace}")


def _tile(
    code: Routine, form: _Form, shape: tuple[int, int], depth: Word, corners: Sequence[Word], streams: list[_Stream]
) -> None:
    """Sums in registers. Where the depth is the long length, it adds them to the result."""
    (rows, columns), (left, right, out), element = shape, corners, element_type(form.dtype)
    # LLVM would take vectors of other lengths apart.
    lanes = 1 << (columns - 1).bit_length()
    kind, stored = f"<{lanes} x {element}>", f"<{columns} x {element}>"
    name = f"fma.v{lanes}f{8 * form.dtype.itemsize}"

    def load(what: str, pointer: str) -> str:
        return code.value(f"load {what}, ptr {pointer}, align 1")

    def load_row(pointer: str) -> str:
        order = [min(lane, columns) for lane in range(lanes)]
        return code.shuffle(f"{stored} {load(stored, pointer)}", f"{stored} zeroinitializer", order)

    sums = [code.variable(kind) for _ in range(rows)]
    for each in sums:
        code.set(each, f"{kind} zeroinitializer")
    with code.pieces(depth) as (at, _):
        for stream in streams:
            stream.step()
        factors, first = load_row((right + at * form.right).pointer()), (left + at * form.left[1]).pointer()
        for row, each in enumerate(sums):
            one = f"<1 x {element}> {load(f'<1 x {element}>', code.advanced(first, row, form.left[0]))}"
            args = code.shuffle(one, one, [0] * lanes), factors, load(kind, each)
            code.set(each, f"{kind} {code.intrinsic(kind, name, *[f'{kind} {arg}' for arg in args])}")
    for row, each in enumerate(sums):
        target, total = code.advanced(out.pointer(), row, form.out), load(kind, each)
        if not form.depth:
            total = code.value(f"fadd {kind} {total}, {load_row(target)}")
        total = code.shuffle(f"{kind} {total}", f"{kind} poison", range(columns))
        code.lines.append(f"store {stored} {total}, ptr {target}, align 1")
