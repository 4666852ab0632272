"""NumPy's arithmetic as LLVM vector instructions. Only what gives NumPy's own bits is here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from boxing.ir import Array, DType
from boxing.ir.spec import BFLOAT16, FLOAT32, is_half

LANES = 16
"""The same on every processor, so that the order of a sum is too."""
BOOL: DType = np.dtype(bool)
FLOAT64: DType = np.dtype(np.float64)
_UINT32: DType = np.dtype(np.uint32)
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
    "b": {np.add: "or", np.multiply: "and", np.maximum: "or", np.minimum: "and", **_BITWISE, **_LOGICAL},  # type: ignore[dict-item]
}
_EXTREMES = {np.maximum: np.greater, np.minimum: np.less}
_OTHERS: dict[str, set[np.ufunc]] = {
    "f": {np.square, np.sqrt, np.negative, np.absolute, np.reciprocal, np.isnan, *_EXTREMES},
    "i": {np.square, np.negative, np.invert, *_EXTREMES},
    "b": {np.invert, np.logical_not},
}


class Vector(NamedTuple):
    name: str
    dtype: DType

    def __str__(self) -> str:
        return f"{vector_type(self.dtype)} {self.name}"


def element_type(dtype: DType) -> str:
    """A bfloat16 is held as its bits."""
    return "i1" if dtype == BOOL else _FLOATS[dtype.char] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def vector_type(dtype: DType) -> str:
    return f"<{LANES} x {element_type(dtype)}>"


def fits_a_lane(dtype: DType) -> bool:
    return bool(dtype.kind in "biu" or dtype.char in _FLOATS or dtype == BFLOAT16)


def _family(dtype: DType) -> str:
    return "f" if is_half(dtype) else dtype.kind.replace("u", "i")


def converts(source: DType, target: DType) -> bool:
    """A float out of an integer's range has no defined value, and halves would be rounded twice."""
    if source == target or not (fits_a_lane(source) and fits_a_lane(target)):
        return source == target and fits_a_lane(source)
    if is_half(target):
        return source in (FLOAT32, BOOL)
    return _family(source) != "f" or _family(target) != "i"


def has_instructions(ufunc: np.ufunc, dtype: DType) -> bool:
    if not fits_a_lane(dtype) or (is_half(dtype) and ufunc in _EXTREMES):
        return False
    return ufunc in _COMPARISONS or ufunc in _BINARY[_family(dtype)] or ufunc in _OTHERS[_family(dtype)]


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
        bits = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
        pattern = int(scalar.view(f"i{dtype.itemsize}"))
        return self.vector(f"bitcast <{LANES} x {bits}> splat ({bits} {pattern}) to {vector_type(dtype)}", dtype)

    def number(self, value: float, dtype: DType) -> Vector:
        return self.constant(np.array(value).astype(dtype))

    def select(self, condition: Vector, yes: Vector, no: Vector) -> Vector:
        return self.vector(f"select {condition}, {yes}, {no}", yes.dtype)

    def cast(self, how: str, x: Vector, target: DType) -> Vector:
        return self.vector(f"{how} {x} to {vector_type(target)}", target)

    def convert(self, x: Vector, target: DType) -> Vector:
        source = x.dtype
        if source == target:
            return x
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
        if source.kind == "f":
            return self.cast("fpext" if widens else "fptrunc", x, target)
        if target.kind == "f":
            return self.cast("sitofp" if source.kind == "i" else "uitofp", x, target)
        if widens:
            return self.cast("sext" if source.kind == "i" else "zext", x, target)
        return self.cast("bitcast" if target.itemsize == source.itemsize else "trunc", x, target)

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
                self.vector(f"fneg {x}", dtype) if family == "f" else self.apply(np.subtract, self.number(0, dtype), x)
            )
        if ufunc in (np.invert, np.logical_not):
            return self.apply(np.bitwise_xor, x, self.number(-1, dtype))
        name = f"{'sqrt' if ufunc is np.sqrt else 'fabs'}.v{LANES}f{8 * dtype.itemsize}"
        return Vector(self.intrinsic(vector_type(dtype), name, str(x)), dtype)

    def across_lanes(self, ufunc: np.ufunc, x: Vector) -> Vector:
        """The reduction of the lanes, in the first."""
        distance = LANES
        while distance := distance // 2:
            order = ", ".join(f"i32 {lane ^ distance}" for lane in range(LANES))
            x = self.apply(ufunc, x, self.vector(f"shufflevector {x}, {x}, <{LANES} x i32> <{order}>", x.dtype))
        return x
