"""NumPy's functions that take a few vector instructions each, where its own loops branch or divide for each element."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from boxing.backends.llvm.remainders import copysign, floor_divide, remainder
from boxing.backends.llvm.vector_ops import Code, Vector


def _sign(code: Code, x: Vector) -> Vector:
    zero = code.number(0, x.dtype)
    above, below = (code.convert(code.apply(test, x, zero), x.dtype) for test in (np.greater, np.less))
    sign = code.apply(np.subtract, above, below)
    return code.select(code.apply(np.isnan, x), x, sign) if x.dtype.kind == "f" else sign


def _is_finite(code: Code, x: Vector) -> Vector:
    return code.apply(np.less, code.apply(np.absolute, x), code.number(np.inf, x.dtype))


def _absolute(code: Code, x: Vector) -> Vector:
    return code.apply(np.maximum, x, code.apply(np.negative, x))


OF_FLOATS: dict[np.ufunc, Callable[..., Vector]] = {
    np.sign: _sign,
    np.isfinite: _is_finite,
    np.copysign: copysign,
    np.remainder: remainder,
    np.floor_divide: floor_divide,
}
"""For float32 and float64."""
OF_SIGNED_INTEGERS: dict[np.ufunc, Callable[..., Vector]] = {np.sign: _sign, np.absolute: _absolute}


def remainder_by(code: Code, x: Vector, divisor: Vector) -> Vector:
    """Of integers, by a positive constant, for which LLVM multiplies and doesn't divide."""
    if x.dtype.kind == "u":
        return code.vector(f"urem {x}, {divisor.name}", x.dtype)
    rest, zero = code.vector(f"srem {x}, {divisor.name}", x.dtype), code.number(0, x.dtype)
    return code.apply(np.add, rest, code.select(code.apply(np.less, rest, zero), divisor, zero))


def rounded(code: Code, x: Vector, decimals: int) -> Vector:
    if not decimals:
        return code.apply(np.rint, x)
    scale = code.number(10.0 ** abs(decimals), x.dtype)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    return code.apply(back, code.apply(np.rint, code.apply(there, x, scale)), scale)


def without_nans(code: Code, x: Vector, replacements: np.ndarray[tuple[int], np.dtype[np.floating]]) -> Vector:
    """With these in place of NaN, infinity and minus infinity."""
    infinities = [code.apply(np.equal, x, code.number(value, x.dtype)) for value in (np.inf, -np.inf)]
    for found, value in zip([code.apply(np.isnan, x), *infinities], replacements):
        x = code.select(found, code.constant(np.array(value)), x)
    return x
