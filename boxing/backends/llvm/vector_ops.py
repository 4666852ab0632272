"""NumPy's arithmetic as LLVM vector instructions. Only what gives NumPy's own bits is here."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from boxing.ir import Array, DType
from boxing.ir.spec import BFLOAT16, FLOAT32, is_half

LANES = 16
"""The same on every processor, so that the order of a sum is too."""
BOOL: DType = np.dtype(bool)
FLOAT64: DType = np.dtype(np.float64)
_UINT32: DType = np.dtype(np.uint32)
_INT64: DType = np.dtype(np.int64)
_FLOATS = {"e": "half", "f": "float", "d": "double"}

_COMPARISONS = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}
_BITWISE = {np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"}
_LOGICAL = {np.logical_and: "and", np.logical_or: "or", np.logical_xor: "xor"}
_BINARY: dict[str, dict[np.ufunc, str]] = {
    "f": {np.add: "fadd", np.subtract: "fsub", np.multiply: "fmul", np.divide: "fdiv"},
    "i": {np.add: "add", np.subtract: "sub", np.multiply: "mul", **_BITWISE},  # type: ignore[dict-item]
    "c": {np.add: "fadd", np.subtract: "fsub"},
    "b": {np.add: "or", np.multiply: "and", np.maximum: "or", np.minimum: "and", **_BITWISE, **_LOGICAL},  # type: ignore[dict-item]
}
_EXTREMES = {np.maximum: np.greater, np.minimum: np.less}
_INTRINSICS: dict[np.ufunc, str] = {
    np.sqrt: "sqrt",
    np.absolute: "fabs",
    np.floor: "floor",
    np.ceil: "ceil",
    np.trunc: "trunc",
    np.rint: "rint",
}
_OTHERS: dict[str, set[np.ufunc]] = {
    "f": {np.square, np.negative, np.reciprocal, np.isnan, *_INTRINSICS, *_EXTREMES},
    "c": {np.negative},
    "i": {np.square, np.negative, np.invert, *_EXTREMES},
    "b": {np.invert, np.logical_not},
}
_COMPLEX_PARTS: dict[str, DType] = {"F": FLOAT32, "D": FLOAT64}


class Vector(NamedTuple):
    name: str
    dtype: DType

    def __str__(self) -> str:
        return f"{vector_type(self.dtype)} {self.name}"


def part_dtype(dtype: DType) -> DType:
    """A complex lane is two floats side by side, as in memory."""
    return _COMPLEX_PARTS.get(dtype.char, dtype)


def width(dtype: DType) -> int:
    """How many of LLVM's elements a vector has."""
    return 2 * LANES if dtype.kind == "c" else LANES


def element_type(dtype: DType) -> str:
    """A bfloat16 is held as its bits."""
    dtype = part_dtype(dtype)
    return "i1" if dtype == BOOL else _FLOATS[dtype.char] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def vector_type(dtype: DType) -> str:
    return f"<{width(dtype)} x {element_type(dtype)}>"


def fits_a_lane(dtype: DType) -> bool:
    return bool(dtype.kind in "biu" or part_dtype(dtype).char in _FLOATS or dtype == BFLOAT16)


def _family(dtype: DType) -> str:
    return "f" if is_half(dtype) else dtype.kind.replace("u", "i")


def converts(source: DType, target: DType) -> bool:
    """Not where a half would be rounded twice, or where NumPy's result may depend on more than the value."""
    if source == target or not (fits_a_lane(source) and fits_a_lane(target)):
        return source == target and fits_a_lane(source)
    if is_half(target):
        return source in (FLOAT32, BOOL)
    if source.kind == "c":
        return target.kind == "c"
    if _family(source) == "f" and _family(target) == "i":
        return not is_half(source) and target.kind == "i" and target.itemsize >= 4
    return True


@cache
def _beyond_range(source: DType, target: DType) -> Array:
    """The integers that this processor makes of NaN, and of floats that are too low and too high."""
    with np.errstate(invalid="ignore"):
        return np.array([np.nan, -np.inf, np.inf], source).astype(target)


def has_instructions(ufunc: np.ufunc, dtype: DType) -> bool:
    if not fits_a_lane(dtype) or (is_half(dtype) and ufunc in _EXTREMES):
        return False
    compares = ufunc in _COMPARISONS and dtype.kind != "c"
    return compares or ufunc in _BINARY[_family(dtype)] or ufunc in _OTHERS[_family(dtype)]


class Code:
    """The body of one LLVM function, as text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}

    def value(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, returns: str, name: str, *args: str) -> str:
        """Each argument is a type and a value."""
        self.declarations[f"declare {returns} @llvm.{name}({', '.join(a.rsplit(' ', 1)[0] for a in args)})"] = None
        call = f"call {returns} @llvm.{name}({', '.join(args)})"
        if returns != "void":
            return self.value(call)
        self.lines.append(call)
        return ""

    def vector(self, instruction: str, dtype: DType) -> Vector:
        return Vector(self.value(instruction), dtype)

    def constant(self, scalar: Array) -> Vector:
        dtype = scalar.dtype
        if dtype.kind == "c":
            return self.complex(self.constant(scalar.real), self.constant(scalar.imag))
        bits = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
        pattern = int(scalar.view(f"i{dtype.itemsize}"))
        return self.vector(f"bitcast <{LANES} x {bits}> splat ({bits} {pattern}) to {vector_type(dtype)}", dtype)

    def number(self, value: float, dtype: DType) -> Vector:
        return self.constant(np.array(value).astype(dtype))

    def select(self, condition: Vector, yes: Vector, no: Vector) -> Vector:
        return self.vector(f"select {self.mask_for(condition, yes.dtype)}, {yes}, {no}", yes.dtype)

    def shuffle(self, x: object, y: object, order: Iterable[int]) -> str:
        picks = [f"i32 {each}" for each in order]
        return self.value(f"shufflevector {x}, {y}, <{len(picks)} x i32> <{', '.join(picks)}>")

    def mask_for(self, mask: Vector, dtype: DType) -> str:
        """With its type, and a bit for each element of a vector of `dtype`."""
        if dtype.kind != "c":
            return str(mask)
        return f"<{2 * LANES} x i1> {self.shuffle(mask, mask, (each // 2 for each in range(2 * LANES)))}"

    def complex(self, real: Vector, imaginary: Vector) -> Vector:
        order = (lane + offset for lane in range(LANES) for offset in (0, LANES))
        return Vector(self.shuffle(real, imaginary, order), np.result_type(real.dtype, np.complex64))

    def part(self, z: Vector, imaginary: bool) -> Vector:
        return Vector(self.shuffle(z, z, range(imaginary, 2 * LANES, 2)), part_dtype(z.dtype))

    def cast(self, how: str, x: Vector, target: DType) -> Vector:
        return self.vector(f"{how} {x} to {vector_type(target)}", target)

    def convert(self, x: Vector, target: DType) -> Vector:
        source = x.dtype
        if source == target:
            return x
        if target.kind == "c" and source.kind != "c":
            return self.complex(self.convert(x, part_dtype(target)), self.number(0, part_dtype(target)))
        if source == BFLOAT16:
            bits = self.vector(f"shl {self.cast('zext', x, _UINT32)}, splat (i32 16)", _UINT32)
            return self.convert(self.cast("bitcast", bits, FLOAT32), target)
        if (is_half(source) and target != FLOAT32) or (is_half(target) and source != FLOAT32):
            return self.convert(self.convert(x, FLOAT32), target)
        if target == BFLOAT16:
            return self._to_bfloat16(x)
        if target == BOOL:
            return self.apply(np.not_equal, x, self.number(0, source))
        widens = target.itemsize > source.itemsize or source == BOOL
        if source.kind == "f" and target.kind == "i":
            return self._to_integer(x, target)
        if source.kind in "fc":
            return self.cast("fpext" if widens else "fptrunc", x, target)
        if (source, target) == (_INT64, FLOAT64):
            return self._from_int64(x)
        if target.kind == "f":
            return self.cast("sitofp" if source.kind == "i" else "uitofp", x, target)
        if widens:
            return self.cast("sext" if source.kind == "i" else "zext", x, target)
        return self.cast("bitcast" if target.itemsize == source.itemsize else "trunc", x, target)

    def _from_int64(self, x: Vector) -> Vector:
        """Without AVX-512, `sitofp` goes lane by lane. Each half fits the fraction of a float with a fixed exponent."""
        low = self.apply(np.bitwise_and, x, self.number(2**32 - 1, _INT64))
        high = self.vector(f"lshr {x}, splat (i64 32)", _INT64)
        low, high = (
            self.cast("bitcast", self.apply(np.bitwise_xor, half, self.number(bits, _INT64)), FLOAT64)
            for half, bits in ((low, 1023 + 52 << 52), (high, 1023 + 84 << 52 | 1 << 31))
        )
        return self.apply(np.add, self.apply(np.subtract, high, self.number(2.0**84 + 2.0**63 + 2.0**52, FLOAT64)), low)

    def _to_integer(self, x: Vector, target: DType) -> Vector:
        """LLVM leaves a float out of range undefined, and NumPy leaves it to the processor."""
        limit = 2.0 ** (8 * target.itemsize - 1)
        made = self.cast("fptosi", x, target)
        beyond = (
            self.apply(np.isnan, x),
            self.apply(np.less, x, self.number(-limit, x.dtype)),
            self.apply(np.greater_equal, x, self.number(limit, x.dtype)),
        )
        for condition, integer in zip(beyond, _beyond_range(x.dtype, target)):
            made = self.select(condition, self.constant(np.array(integer)), made)
        return made

    def _to_bfloat16(self, x: Vector) -> Vector:
        """Round to the nearest, and on a tie to even."""

        def shifted(bits: Vector) -> Vector:
            return self.vector(f"lshr {bits}, splat (i32 16)", _UINT32)

        bits = self.cast("bitcast", x, _UINT32)
        odd = self.apply(np.bitwise_and, shifted(bits), self.number(1, _UINT32))
        rounded = shifted(self.apply(np.add, self.apply(np.add, bits, odd), self.number(0x7FFF, _UINT32)))
        return self.cast("trunc", self.select(self.apply(np.isnan, x), self.number(0x7FC0, _UINT32), rounded), BFLOAT16)

    def apply(self, ufunc: np.ufunc, x: Vector, *rest: Vector) -> Vector:
        """On operands of one dtype, for which `has_instructions` holds."""
        dtype, family = x.dtype, _family(x.dtype)
        if is_half(dtype):
            wide = self.apply(ufunc, *(self.convert(each, FLOAT32) for each in (x, *rest)))
            return wide if wide.dtype == BOOL else self.convert(wide, dtype)
        if ufunc in _BINARY[family]:
            return self.vector(f"{_BINARY[family][ufunc]} {x}, {rest[0].name}", dtype)
        if ufunc in _COMPARISONS:
            test = _COMPARISONS[ufunc]
            if family == "f":
                return self.vector(f"fcmp {'u' if test == 'ne' else 'o'}{test} {x}, {rest[0].name}", BOOL)
            sign = "" if test in ("eq", "ne") else "s" if dtype.kind == "i" else "u"
            return self.vector(f"icmp {sign}{test} {x}, {rest[0].name}", BOOL)
        if ufunc in _EXTREMES:
            winner = self.select(self.apply(_EXTREMES[ufunc], x, *rest), x, *rest)
            return self.select(self.apply(np.isnan, x), x, winner) if family == "f" else winner
        if ufunc is np.square:
            return self.apply(np.multiply, x, x)
        if ufunc is np.isnan:
            return self.apply(np.not_equal, x, x)
        if ufunc is np.reciprocal:
            return self.apply(np.divide, self.number(1, dtype), x)
        if ufunc is np.negative:
            return (
                self.vector(f"fneg {x}", dtype) if family in "fc" else self.apply(np.subtract, self.number(0, dtype), x)
            )
        if ufunc in (np.invert, np.logical_not):
            return self.apply(np.bitwise_xor, x, self.number(-1, dtype))
        name = f"{_INTRINSICS[ufunc]}.v{LANES}f{8 * dtype.itemsize}"
        return Vector(self.intrinsic(vector_type(dtype), name, str(x)), dtype)

    def across_lanes(self, ufunc: np.ufunc, x: Vector) -> Vector:
        """The reduction of the lanes, in the first."""
        distance = LANES
        while distance := distance // 2:
            x = self.apply(ufunc, x, Vector(self.shuffle(x, x, (lane ^ distance for lane in range(LANES))), x.dtype))
        return x
