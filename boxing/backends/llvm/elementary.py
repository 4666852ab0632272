"""exp, log and power in float64, each as two results that enclose whatever the C library may give.

Since release 2.28, glibc's sources bound each function's error by little more than the half unit in the last place
(ulp) of its final rounding. Here the value is worked out as a sum of two floats, and rounded twice: with the rest of
that bound and our own error added, and with both taken away. Where the two agree, the library must give that float too.
Arguments that are out of the ordinary make one of them NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np

from boxing.backends.llvm.stages import Doubles, Kept, Stages
from boxing.ir import Array

Bounds = tuple[Doubles, Doubles]

_ULP = 2.0**-52
"""Of a float from 1 to 2."""
# What glibc's sources allow before the last rounding: in ulp, and for the logarithm inside `pow` as a share of it.
_THEIR_EXP, _THEIR_LOG, _THEIR_LOG_IN_POWER = 0.011, 0.020, 1.5 * 2.0**-68
_OUR_EXP = 0.005
"""In ulp. The reduced argument and its series are each rounded by 2^-63 and then at most doubled, and two sums are
rounded by 2^-62. With 2^-65 for the terms left out, that is 0.0041."""
_OUR_LOG = 2.0**-68
"""Absolute. The terms left out are under 2^-70, and four roundings are each under 2^-70.7."""

_PRECISE = Context(prec=34)
_LN2 = _PRECISE.ln(2)
_ROWS = 256
_ROUNDER = 1.5 * 2.0**52
"""Adding it leaves the nearest integer in the lowest bits."""
_EXPONENT, _SIGN = 0x7FF << 52, 1 << 63
_INVERSE_BITS = 21


def _split(value: Decimal, unit: float | None = None) -> tuple[float, float]:
    """As a sum of two floats, of which the first is a multiple of `unit`."""
    high = float(value) if unit is None else round(float(value) / unit) * unit
    return high, float(_PRECISE.subtract(value, Decimal(high)))


@cache
def _powers_of_two() -> Array:
    with localcontext(_PRECISE):
        root = (_LN2 / _ROWS).exp()
        return np.array([_split(root**row) for row in range(_ROWS)])


@cache
def _logarithms() -> Array:
    """For each of the numbers `1 + row / 256`, a short float near its inverse, and minus the logarithm of that.

    The short float takes the top bits of the second column, and the logarithm's small part the others.
    """
    inverses = np.rint(512 / (1 + np.arange(_ROWS) / _ROWS)) / 512
    table = np.array([_split(_PRECISE.ln(Decimal(each)).copy_negate(), 2.0**-42) for each in inverses.tolist()])
    bits = table.view(np.uint64)
    bits[:, 1] = inverses.view(np.uint64) | bits[:, 1] >> np.uint64(_INVERSE_BITS)
    return table


def _exponential(stages: Stages, x: Doubles, small: Doubles | None, margin: Kept | None = None) -> Bounds:
    """Of `x + small`, as `2^(n / 256) * exp(r)`. `margin` widens the bounds before they are scaled."""
    step, step_rest = _split(_PRECISE.divide(_LN2, _ROWS))
    rounded = x.fma(1 / step, _ROUNDER)
    n = rounded - _ROUNDER
    r = n.fma(-step, x)
    r = n.fma(-step_rest, r) if small is None else r + n.fma(-step_rest, small)
    rows, reduced = stages.keep(rounded), stages.keep(r.nan_unless(np.less, abs(x), 700.0))
    stages.next()
    r = stages[reduced]
    series = stages.keep((r * r).fma(r.polynomial(1 / 2, 1 / 6, 1 / 24, 1 / 120), r))
    stages.next()
    high, low = stages.look_up("powers", _powers_of_two(), rows)
    rest = high.fma(stages[series], low)
    slack = (_THEIR_EXP + _OUR_EXP) * _ULP if margin is None else stages[margin] + (_THEIR_EXP + _OUR_EXP) * _ULP
    # A product keeps a NaN, which adding to the exponent's bits would not.
    scale = (stages[rows] >> 8 << 52).on_bits("add", 1023 << 52)
    return (high + (rest - slack)) * scale, (high + (rest + slack)) * scale


def _logarithm(stages: Stages, x: Doubles) -> tuple[Doubles, Doubles]:
    """As a sum of two floats. With `x = 2^n * z`, it is `n * log(2) - log(inverse) + log(z * inverse)`."""
    centred = x.on_bits("add", 1 << 43)
    z = x.on_bits("sub", centred & _EXPONENT).on_bits("add", 1023 << 52)
    n = (centred >> 52 | 1075 << 52) - (2.0**52 + 1023)
    n = n.nan_unless(np.greater, x, 1e-300).nan_unless(np.less, x, 1e300)
    rows, mantissas, exponents = stages.keep(centred >> 44), stages.keep(z), stages.keep(n)
    stages.next()
    high, packed = stages.look_up("logarithms", _logarithms(), rows)
    ln2, ln2_rest = _split(_LN2, 2.0**-42)
    # Neither of these is rounded: r is under 2^-8 and a multiple of 2^-61, and the other a multiple of 2^-42.
    r = stages[mantissas].fma(packed & 2**64 - 2 ** (64 - _INVERSE_BITS), -1.0)
    whole = stages[exponents].fma(ln2, high)
    total = whole + r
    small = (whole - total + r) + stages[exponents].fma(ln2_rest, packed << _INVERSE_BITS)
    totals, smalls, reduced = map(stages.keep, (total, small, r))
    stages.next()
    r = stages[reduced]
    return stages[totals], (r * r).fma(r.polynomial(-1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6, 1 / 7), stages[smalls])


def exp(stages: Stages, x: Kept) -> Bounds:
    return _exponential(stages, stages[x], None)


def log(stages: Stages, x: Kept) -> Bounds:
    high, low = _logarithm(stages, stages[x])
    slack = ((high + low) & _EXPONENT).fma(_THEIR_LOG * _ULP, _OUR_LOG)
    return high + (low - slack), high + (low + slack)


def power(stages: Stages, x: Kept, y: Kept) -> Bounds:
    high, low = _logarithm(stages, abs(stages[x]))
    total = high + low
    totals, smalls = stages.keep(total), stages.keep(high - total + low)
    stages.next()
    total, exponent = stages[totals], stages[y]
    product = total * exponent
    small = stages[smalls].fma(exponent, total.fma(exponent, -product))
    # An error in the product is a share of the result, which is under 2 before it is scaled.
    margin = abs(product).fma(2 * _THEIR_LOG_IN_POWER, abs(exponent) * (2 * _OUR_LOG))
    products, smalls, margins = map(stages.keep, (product, small, margin.nan_unless(np.less, abs(exponent), 2.0**20)))
    stages.next()
    bounds = [stages.keep(each) for each in _exponential(stages, stages[products], stages[smalls], margins)]
    stages.next()
    # A negative base needs a whole exponent, and an odd one passes its sign on.
    base, exponent = stages[x], stages[y]
    rounded = exponent + _ROUNDER
    fraction = abs(rounded - _ROUNDER - exponent) | base & _SIGN
    least = stages[bounds[0]].nan_unless(np.greater_equal, fraction, 0.0)
    sign = base & rounded << 63
    return least | sign, stages[bounds[1]] | sign


FORMULAS: dict[np.ufunc, Callable[..., Bounds]] = {np.exp: exp, np.log: log, np.power: power}
