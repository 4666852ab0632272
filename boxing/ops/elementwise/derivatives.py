"""The derivatives of NumPy's ufuncs.

Each entry has one function for each operand. It takes the result's gradient, the result and the
operands, and gives that operand's gradient, before broadcasting is undone. None stands for zero.

The gradient g of a complex z stands for the change Re(g * dz) in the loss. Nothing is conjugated,
so a holomorphic function has the same entry as a real one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Derivative = Callable[..., Any] | None

_LN2, _LN10, _DEGREE = math.log(2), math.log(10), math.pi / 180


def _share(g: Any, own: Any, other: Any, wins: np.ufunc) -> Any:
    """A tie between two tensors shares the gradient; a tie with a scalar gives none, as for relu."""
    if isinstance(other, np.ndarray):
        return g * wins(own, other)
    return np.where(own == other, g * 0.5, g * wins(own, other))


def _extremum(wins: np.ufunc) -> tuple[Derivative, Derivative]:
    return lambda g, y, a, b: _share(g, a, b, wins), lambda g, y, a, b: _share(g, b, a, wins)


def _extremum_past_nans(wins: np.ufunc) -> tuple[Derivative, Derivative]:
    return (
        lambda g, y, a, b: np.where(np.isnan(b), g, _share(g, a, b, wins)),
        lambda g, y, a, b: np.where(np.isnan(a), g, _share(g, b, a, wins)),
    )


def _by_base(g: Any, y: Any, base: Any, exponent: Any) -> Any:
    # An exponent of 0 stays 0, or a base of 0 would give 0 * inf.
    exponent = exponent.astype(y.dtype)
    return g * exponent * base ** (exponent - (exponent != 0))


def _by_exponent(g: Any, y: Any, base: Any, exponent: Any) -> Any:
    return g * y * np.log(base.astype(y.dtype) + (base == 0))


def _is_complex(x: Any) -> bool:
    return bool(x.dtype.kind == "c")


_FLAT = (np.floor, np.ceil, np.trunc, np.rint, np.spacing)

DERIVATIVES: dict[np.ufunc, tuple[Derivative, ...]] = {
    **dict.fromkeys(_FLAT, (None,)),
    np.sign: (lambda g, y, x: (g * y).imag * 1j / x if _is_complex(x) else None,),
    np.floor_divide: (None, None),
    np.add: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    np.subtract: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    np.multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    np.divide: (lambda g, y, a, b: g / b, lambda g, y, a, b: g * y / -b.astype(y.dtype)),
    np.power: (_by_base, _by_exponent),
    np.float_power: (_by_base, _by_exponent),
    np.remainder: (lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b)),
    np.fmod: (lambda g, y, a, b: g, lambda g, y, a, b: -g * np.trunc(a / b)),
    np.maximum: _extremum(np.greater),
    np.minimum: _extremum(np.less),
    np.fmax: _extremum_past_nans(np.greater),
    np.fmin: _extremum_past_nans(np.less),
    np.hypot: (lambda g, y, a, b: g * a / (y + (y == 0)), lambda g, y, a, b: g * b / (y + (y == 0))),
    np.arctan2: (lambda g, y, a, b: g * b / np.hypot(a, b) ** 2, lambda g, y, a, b: -g * a / np.hypot(a, b) ** 2),
    np.logaddexp: (lambda g, y, a, b: g * np.exp(a - y), lambda g, y, a, b: g * np.exp(b - y)),
    np.logaddexp2: (lambda g, y, a, b: g * np.exp2(a - y), lambda g, y, a, b: g * np.exp2(b - y)),
    np.copysign: (lambda g, y, a, b: g * np.sign(a) * np.sign(y), None),
    np.nextafter: (lambda g, y, a, b: g, None),
    np.heaviside: (None, lambda g, y, a, b: g * (a == 0)),
    np.ldexp: (lambda g, y, a, b: np.ldexp(g, b), None),
    np.negative: (lambda g, y, x: -g,),
    np.positive: (lambda g, y, x: g,),
    np.conjugate: (lambda g, y, x: g.conj() if _is_complex(x) else g,),
    np.absolute: (lambda g, y, x: g * np.sign(x.conj() if _is_complex(x) else x),),
    np.fabs: (lambda g, y, x: g * np.sign(x),),
    np.square: (lambda g, y, x: g * 2 * x,),
    np.sqrt: (lambda g, y, x: g * 0.5 / y,),
    np.cbrt: (lambda g, y, x: g / (3 * y**2),),
    np.reciprocal: (lambda g, y, x: -g * y**2,),
    np.exp: (lambda g, y, x: g * y,),
    np.exp2: (lambda g, y, x: g * y * _LN2,),
    np.expm1: (lambda g, y, x: g * (y + 1),),
    np.log: (lambda g, y, x: g / x,),
    np.log2: (lambda g, y, x: g / (x * _LN2),),
    np.log10: (lambda g, y, x: g / (x * _LN10),),
    np.log1p: (lambda g, y, x: g / (x + 1),),
    np.sin: (lambda g, y, x: g * np.cos(x),),
    np.cos: (lambda g, y, x: -g * np.sin(x),),
    np.tan: (lambda g, y, x: g * (1 + y**2),),
    np.arcsin: (lambda g, y, x: g / np.sqrt(1 - x**2),),
    np.arccos: (lambda g, y, x: -g / np.sqrt(1 - x**2),),
    np.arctan: (lambda g, y, x: g / (1 + x**2),),
    np.sinh: (lambda g, y, x: g * np.cosh(x),),
    np.cosh: (lambda g, y, x: g * np.sinh(x),),
    np.tanh: (lambda g, y, x: g * (1 - y**2),),
    np.arcsinh: (lambda g, y, x: g / (np.cosh(y) if _is_complex(x) else np.hypot(x, 1)),),
    np.arccosh: (lambda g, y, x: g / (np.sinh(y) if _is_complex(x) else np.sqrt(x**2 - 1)),),
    np.arctanh: (lambda g, y, x: g / (1 - x**2),),
    **dict.fromkeys((np.deg2rad, np.radians), (lambda g, y, x: g * _DEGREE,)),
    **dict.fromkeys((np.rad2deg, np.degrees), (lambda g, y, x: g / _DEGREE,)),
    np.modf: (lambda g, y, x: g[0],),
    np.frexp: (lambda g, y, x: np.ldexp(g[0], -y[1]),),
}
