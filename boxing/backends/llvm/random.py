"""Uniform, normal and integer draws as vector code, with the bits of `boxing.ops.random.counters`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.calls import KernelCall, NativeCall, PythonCall, Thunk
from boxing.backends.errstate import failure_flag
from boxing.backends.llvm import indexing, jit
from boxing.backends.llvm.formulas import remainder_by
from boxing.backends.llvm.kernels import merged_dims
from boxing.backends.llvm.remainders import copysign
from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.vector_ops import FLOAT64, LANES, Vector, vector_type
from boxing.backends.views import View
from boxing.ir import Array, DType, Shard
from boxing.ir.spec import FLOAT32
from boxing.layouts.strided import Strided
from boxing.ops.random import samplers
from boxing.ops.random.counters import SEGMENT_SHIFT, SEGMENTS, SIGNIFICANT_BITS, Stream, hashed, quantile_table
from boxing.ops.random.draws import Draw, Sample

WIDEST_SPAN = 1 << 32
_WORD: DType = np.dtype(np.uint64)
_OUTER_DIMS = 3


def draw(op: Draw, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    if op.distribution not in ("uniform", "standard_normal") or op.dtype not in (FLOAT32, FLOAT64):
        return None
    keys, is_normal = View.of(np.empty(4, _WORD)), op.distribution != "uniform"
    if (loops := _loops(op, shard, outs[0])) is None:
        return None
    table = [outs[0], keys, View.of(quantile_table()) if is_normal else 0, *loops]
    routine = _routine(_normal if is_normal else _uniform, op.dtype)
    return [PythonCall(partial(_bind_keys, op.keys), [keys, *args]), NativeCall(routine, table)]


def sample(op: Sample, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall] | None:
    """Integers from a range so short that the first attempt almost never fails. If it does, NumPy draws them all."""
    if op.sampler is not samplers.integers or len(args) > 1 or outs[0].where.size < indexing.FEWEST_ELEMENTS:
        return None
    low, top = (int(each.array) for each in op.scalars if each)
    span, keys = (top - low) % 2**64 + 1, View.of(np.empty(4, _WORD))
    if span > WIDEST_SPAN or (loops := _loops(op, shard, outs[0])) is None:
        return None

    def first_keys(key: Sequence[Array]) -> Array:
        return Stream(op.seed(key[0]), np.empty(0)).child(0).keys()

    flag, check = failure_flag()
    call = NativeCall(_routine(_Integers(low, span), op.dtype), [outs[0], keys, flag, *loops])
    return [PythonCall(partial(_bind_keys, first_keys), [keys, *args]), call, check]


def _loops(op: Draw | Sample, shard: Shard, out: View) -> list[int] | None:
    """The first element's index, the length of a row, and each outer loop's length and steps."""
    steps = Strided.dense(op.shape).strides
    dims = merged_dims([(length, [*pair]) for length, *pair in zip(shard.shape, steps, out.where.strides)])
    width = dims.pop()[0] if dims and dims[-1][1] == [1, op.dtype.itemsize] else 1
    if len(dims) > _OUTER_DIMS:
        return None
    loops = [
        word for length, strides in [(1, [0, 0])] * (_OUTER_DIMS - len(dims)) + dims for word in (length, *strides)
    ]
    first = sum(start * step for (start, _), step in zip(shard.results[0], steps))
    return [first, width, *loops]


def _bind_keys(keys_of: Callable[[Sequence[Array]], Array], keys: Array, *args: Array) -> Thunk:
    return lambda: np.copyto(keys, keys_of(args))


class _Words:
    """A vector of unsigned words. Arithmetic on it writes the instruction."""

    def __init__(self, code: Routine, name: str) -> None:
        self._code, self.vector = code, Vector(name, _WORD)

    @property
    def signed(self) -> Vector:
        return self.vector._replace(dtype=np.dtype(np.int64))

    def _apply(self, instruction: str, other: Any) -> _Words:
        operand = other.vector if isinstance(other, _Words) else self._code.number(other, _WORD)
        return _Words(self._code, self._code.value(f"{instruction} {self.vector}, {operand.name}"))

    def __add__(self, other: Any) -> _Words:
        return self._apply("add", other)

    def __mul__(self, other: Any) -> _Words:
        return self._apply("mul", other)

    def __and__(self, other: Any) -> _Words:
        return self._apply("and", other)

    def __or__(self, other: Any) -> _Words:
        return self._apply("or", other)

    def __xor__(self, other: Any) -> _Words:
        return self._apply("xor", other)

    def __rshift__(self, other: Any) -> _Words:
        return self._apply("lshr", other)


class _Consecutive(NamedTuple):
    """The words from `first` up. Their products with a number take one multiplication in all, of single words."""

    code: Routine
    first: Word

    def __mul__(self, factor: Any) -> _Words:  # type: ignore[override]
        code, kind = self.code, vector_type(_WORD)
        steps = ", ".join(f"i64 {lane * int(factor) % 2**64}" for lane in range(LANES))
        return _Words(code, code.value(f"add {kind} {code.splat('i64', str(self.first * int(factor)))}, <{steps}>"))


@cache
def _routine(make: Callable[[Routine, _Words, Word], Vector], dtype: DType) -> int:
    """`make` gets the random bits, and the address of memory that it may use."""
    code = Routine(1, dtype)

    def splat(word: Word) -> _Words:
        return _Words(code, code.splat("i64", str(word)))

    out, keys, table, index, width, *loops = code.table(5 + 3 * _OUTER_DIMS)
    key_words = [splat(keys.read()), splat((keys + 8).read())]
    with ExitStack() as nest:
        for length, step, stride in zip(loops[::3], loops[1::3], loops[2::3]):
            turn = nest.enter_context(code.pieces(length)).start
            index, out = index + turn * step, out + turn * stride
        with code.pieces(width, LANES) as (start, count):
            bits = hashed(_Consecutive(code, index + start), key_words)
            value = make(code, bits, table)
            value, address, is_last = code.convert(value, dtype), out + start * dtype.itemsize, count < LANES
            # Masked stores are slow on some processors.
            with code.when(is_last):
                code.write(address, value, code.below(count))
            with code.when(code.value(f"xor i1 {is_last}, true")):
                code.write(address, value)
    return jit.address_of(code.text())


class _Integers(NamedTuple):
    low: int
    span: int

    def __call__(self, code: Routine, bits: _Words, flag: Word) -> Vector:
        offset = remainder_by(code, bits.vector, code.number(self.span, _WORD))
        start = code.apply(np.subtract, bits.vector, offset)
        refused = code.apply(np.greater, start, code.number(2**64 - self.span, _WORD))
        with code.unless_zero(code.value(f"zext i{LANES} {code.value(f'bitcast {refused} to i{LANES}')} to i64")):
            flag.write(1)
        return code.apply(np.add, offset, code.number(self.low, _WORD))


def _uniform(code: Routine, bits: _Words, _: Word) -> Vector:
    count = SIGNIFICANT_BITS[code.dtype.name]
    whole = code.convert((bits >> (64 - count)).signed, FLOAT64)
    return code.apply(np.multiply, whole, code.number(2.0**-count, FLOAT64))


def _normal(code: Routine, bits: _Words, table: Word) -> Vector:
    signed = code.convert((bits | 1).signed, FLOAT64)
    pattern = _Words(code, code.cast("bitcast", signed, _WORD).name)
    rows = ((pattern >> SEGMENT_SHIFT) & (SEGMENTS - 1)) * 32
    # With the exponent of 2^52, a float's fraction counts in ones.
    above = code.cast("bitcast", (pattern & ((1 << SEGMENT_SHIFT) - 1) | 1075 << 52).vector, FLOAT64)
    offset = code.apply(np.subtract, above, code.number(2.0**52, FLOAT64))
    value, *rest = _columns(code, table, rows.vector)
    for coefficient in rest:
        value = code.apply(np.add, code.apply(np.multiply, value, offset), coefficient)
    return copysign(code, value, signed)


def _columns(code: Routine, table: Word, offsets: Vector) -> list[Vector]:
    """The four numbers at each offset. Loading rows and transposing them is faster than four gathers."""

    def shuffled(first: str, second: str, length: int, order: Sequence[int]) -> str:
        kind, lanes = f"<{length} x double>", ", ".join(f"i32 {lane}" for lane in order)
        return code.value(f"shufflevector {kind} {first}, {kind} {second}, <{len(order)} x i32> <{lanes}>")

    addresses = [table + Word(code, f"extractelement {offsets}, i32 {lane}") for lane in range(LANES)]
    parts, length = [code.value(f"load <4 x double>, ptr {each.pointer()}, align 8") for each in addresses], 4
    while len(parts) > 2:
        parts = [shuffled(a, b, length, range(2 * length)) for a, b in zip(parts[::2], parts[1::2])]
        length *= 2
    return [Vector(shuffled(parts[0], parts[1], length, range(column, 2 * length, 4)), FLOAT64) for column in range(4)]
