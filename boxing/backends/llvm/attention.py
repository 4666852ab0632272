"""The softmax within a block of float32 attention as vector code: one sweep where NumPy makes three or four."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from boxing.backends.calls import PythonCall, Thunk
from boxing.backends.llvm import jit
from boxing.backends.llvm.products import WORTH_FLOPS, TiledMatmul
from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.vector_ops import LANES, Vector, vector_type
from boxing.backends.views import View
from boxing.ir import Array, DType, Shard
from boxing.ir.spec import FLOAT32, accumulator
from boxing.ops.attention.blocks import Arithmetic
from boxing.ops.attention.ops import AttentionPass

_INT32: DType = np.dtype(np.int32)
_ITEM = FLOAT32.itemsize
_NEGLIGIBLE = -80.0
"""Weights below the exponential of this become 0, since products with subnormal numbers are slow."""


class _Compiled(Arithmetic):
    def __init__(self, matmul: Callable[[Array, Array, Array], object]) -> None:
        self._matmul = matmul

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        self._matmul(left, right, out)

    def exponentiate(self, scores: Array, peaks: Array, sums: Array) -> None:
        _exponentiate()(sums.size, scores.shape[-1], *[each.ctypes.data for each in (scores, peaks, sums)])

    def differentiate(self, scores: Array, grads: Array, log_sums: Array, means: Array) -> None:
        arrays = scores, grads, log_sums, means
        _differentiate()(means.size, scores.shape[-1], *[each.ctypes.data for each in arrays])


def attention(
    op: AttentionPass, shard: Shard, args: Sequence[View], outs: Sequence[View], tiled: bool = False
) -> list[PythonCall] | None:
    q, k = args[:2]
    if accumulator(q.dtype) != FLOAT32 or 16 * q.where.size * k.where.shape[-2] < WORTH_FLOPS:
        return None
    steps = _Compiled(TiledMatmul() if tiled else np.matmul)

    def bind(*arrays: Array) -> Thunk:
        return partial(op.compute, steps, shard, arrays[: len(args)], arrays[len(args) :])

    return [PythonCall(bind, [*args, *outs])]


def _exp(code: Routine, x: Vector) -> Vector:
    """For x of at most about 0, to 2 units in the last place: a power of two times a Taylor series."""

    def number(value: float) -> Vector:
        return code.number(value, FLOAT32)

    def multiply_add(*operands: Vector) -> Vector:
        return Vector(code.intrinsic(vector_type(FLOAT32), f"fmuladd.v{LANES}f32", *map(str, operands)), FLOAT32)

    # Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
    rounder, high = number(1.5 * 2**23 + 127), 355 / 512
    rounded = multiply_add(x, number(1 / math.log(2)), rounder)
    whole = code.apply(np.subtract, rounded, rounder)
    rest = multiply_add(whole, number(high - math.log(2)), multiply_add(whole, number(-high), x))
    series = number(1 / math.factorial(6))
    for power in reversed(range(6)):
        series = multiply_add(series, rest, number(1 / math.factorial(power)))
    exponent = code.vector(f"shl {code.cast('bitcast', rounded, _INT32)}, splat (i32 23)", _INT32)
    value = code.apply(np.multiply, series, code.cast("bitcast", exponent, FLOAT32))
    return code.select(code.apply(np.less, x, number(_NEGLIGIBLE)), number(0), value)


def _sweep(code: Routine, columns: Word, body: Callable[[Word, Vector | None], None]) -> None:
    """Call `body` with each vector's offset in a row, and for a last, partial one its mask."""
    whole = columns // LANES * LANES
    with code.when(code.word(0) < whole), code.pieces(whole, LANES) as (start, _):
        body(start * _ITEM, None)
    with code.when(whole < columns):
        body(whole * _ITEM, code.below(columns - whole))


def _scores(code: Routine, address: Word, mask: Vector | None) -> Vector:
    scores = code.read(address, mask)
    return scores if mask is None else code.select(mask, scores, code.number(-np.inf, FLOAT32))


@cache
def _exponentiate() -> Callable[..., None]:
    code = Routine(5, FLOAT32)
    rows, columns, scores, peaks, sums = code.parameters
    running, first = code.variable(vector_type(FLOAT32)), code.below(code.word(1))

    def raise_peak(offset: Word, mask: Vector | None) -> None:
        # A NaN is passed over here, and reaches the sum through its own weight.
        old, new = code.get(running, FLOAT32), _scores(code, scores + row * columns * _ITEM + offset, mask)
        code.set(running, code.select(code.apply(np.greater, new, old), new, old))

    def weigh(offset: Word, mask: Vector | None) -> None:
        address = scores + row * columns * _ITEM + offset
        weights = _exp(code, code.apply(np.subtract, _scores(code, address, mask), peak))
        code.write(address, weights, mask)
        code.set(running, code.apply(np.add, code.get(running, FLOAT32), weights))

    with code.pieces(rows) as (row, _):
        code.set(running, code.read_one(peaks + row * _ITEM))
        _sweep(code, columns, raise_peak)
        code.write(peaks + row * _ITEM, peak := code.across_lanes(np.maximum, code.get(running, FLOAT32)), first)
        code.set(running, code.number(0, FLOAT32))
        _sweep(code, columns, weigh)
        code.write(sums + row * _ITEM, code.across_lanes(np.add, code.get(running, FLOAT32)), first)
    return jit.function_of(code.text(), 5)


@cache
def _differentiate() -> Callable[..., None]:
    code = Routine(6, FLOAT32)
    rows, columns, scores, grads, log_sums, means = code.parameters

    def pull(offset: Word, mask: Vector | None) -> None:
        at = row * columns * _ITEM + offset
        weights = _exp(code, code.apply(np.subtract, _scores(code, scores + at, mask), log_sum))
        code.write(scores + at, weights, mask)
        centred = code.apply(np.subtract, code.read(grads + at, mask), mean)
        code.write(grads + at, code.apply(np.multiply, weights, centred), mask)

    with code.pieces(rows) as (row, _):
        log_sum, mean = code.read_one(log_sums + row * _ITEM), code.read_one(means + row * _ITEM)
        _sweep(code, columns, pull)
    return jit.function_of(code.text(), 6)
