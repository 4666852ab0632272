"""NumPy's float remainder and quotient, bit for bit, without the C library's slow `fmod` for ordinary values."""

from __future__ import annotations

import numpy as np

from boxing.backends.llvm.vector_ops import LANES, Code, Vector, vector_type

# The rounded quotient is right or one too large, and the fused product rounds nothing while the quotient is a whole
# number that the dtype tells from its neighbours. Other lanes, infinities and NaN send the vector to `frem`.
_FMOD = """define internal {v} @fmod.{suffix}({v} %x, {v} %y) nounwind noinline {{
%ratio = fdiv {v} %x, %y
%quotient = call {v} @llvm.trunc.{suffix}({v} %ratio)
%minus = fneg {v} %quotient
%rest = call {v} @llvm.fma.{suffix}({v} %minus, {v} %y, {v} %x)
%small = fcmp olt {v} %quotient, splat ({element} {limit})
%finite = fcmp olt {v} %rest, %y
%fine = and <{lanes} x i1> %small, %finite
%mask = bitcast <{lanes} x i1> %fine to i{lanes}
%all = icmp eq i{lanes} %mask, -1
br i1 %all, label %quick, label %slow
quick:
%over = fcmp olt {v} %rest, zeroinitializer
%step = select <{lanes} x i1> %over, {v} %y, {v} zeroinitializer
%mended = fadd {v} %rest, %step
ret {v} %mended
slow:
%exact = frem {v} %x, %y
ret {v} %exact
}}"""


def copysign(code: Code, size: Vector, sign: Vector) -> Vector:
    name = f"copysign.v{LANES}f{8 * size.dtype.itemsize}"
    return Vector(code.intrinsic(vector_type(size.dtype), name, str(size), str(sign)), size.dtype)


def _fmod(code: Code, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The remainder with the sign of `x`, and where it is not zero and `y` has the other sign."""
    dtype = x.dtype
    v, suffix, zero = vector_type(dtype), f"v{LANES}f{8 * dtype.itemsize}", code.number(0, dtype)
    element, limit = "float" if dtype.itemsize == 4 else "double", f"{2 ** np.finfo(dtype).nmant}.0"
    for text in (
        f"declare {v} @llvm.trunc.{suffix}({v})",
        f"declare {v} @llvm.fma.{suffix}({v}, {v}, {v})",
        _FMOD.format(v=v, suffix=suffix, element=element, limit=limit, lanes=LANES),
    ):
        code.declarations[text] = None
    sizes = code.apply(np.absolute, x), code.apply(np.absolute, y)
    rest = copysign(code, code.vector(f"call {v} @fmod.{suffix}({sizes[0]}, {sizes[1]})", dtype), x)
    opposed = code.apply(np.bitwise_xor, code.apply(np.less, rest, zero), code.apply(np.less, y, zero))
    return rest, code.apply(np.bitwise_and, opposed, code.apply(np.not_equal, rest, zero))


def remainder(code: Code, x: Vector, y: Vector) -> Vector:
    """Of float32 or float64. It has the sign of `y`."""
    (rest, opposed), zero = _fmod(code, x, y), code.number(0, x.dtype)
    moved = code.apply(np.add, rest, code.select(opposed, y, zero))
    return code.select(code.apply(np.equal, rest, zero), copysign(code, zero, y), moved)


def floor_divide(code: Code, x: Vector, y: Vector) -> Vector:
    """The quotient that goes with that remainder, as Python defines it."""
    (rest, opposed), dtype, apply = _fmod(code, x, y), x.dtype, code.apply
    zero, ratio = code.number(0, dtype), apply(np.divide, x, y)
    near = apply(np.subtract, apply(np.divide, apply(np.subtract, x, rest), y), code.convert(opposed, dtype))
    below = apply(np.floor, near)
    is_short = apply(np.greater, apply(np.subtract, near, below), code.number(0.5, dtype))
    whole = apply(np.add, below, code.convert(is_short, dtype))
    whole = code.select(apply(np.equal, near, zero), copysign(code, zero, ratio), whole)
    return code.select(apply(np.equal, y, zero), ratio, whole)
