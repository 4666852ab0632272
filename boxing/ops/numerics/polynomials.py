"""Polynomials, as vectors of coefficients with the highest power first, and the convolutions that multiply them."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError, UnsupportedError
from boxing.ir.spec import accumulator
from boxing.ops.arguments import as_integer
from boxing.ops.creation import arange, ones
from boxing.ops.shape.joining import concatenate
from boxing.ops.shape.padding import pad
from boxing.ops.shape.reshaping import with_ndim
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, implements, tape_of

_MAX_TAPS = 256
"""Each element of a convolution's shorter operand is a term of the plan."""


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = tape_of([p, x]).tensor(x)
    if not np.ndim(p):
        raise ShapeError("polyval's coefficients are 0-d. Give a vector, with the highest power first.")
    total = np.zeros_like(x)
    for coefficient in p if isinstance(p, Tensor) else np.asarray(p):
        total = total * x + coefficient
    return total


@implements(np.polyder)
def polyder(p: Tensor, m: int = 1) -> Tensor:
    if as_integer(m, "the order m") < 0:
        raise ArgumentError(f"there is no derivative of order {m}. Give 0 or more.")
    for _ in range(m):
        p = p[:-1] * arange(p.tape, len(p) - 1, 0, -1)
    return p


@implements(np.vander)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise ShapeError(f"vander takes a vector, not {x.shape}. Use .ravel().")
    count, dtype = len(x) if N is None else as_integer(N, "N"), np.promote_types(x.dtype, int)
    powers = ones(x.tape, (len(x), min(count, 1)), dtype)
    if count > 1:
        powers = concatenate([powers, broadcast_to(x[:, None], (len(x), count - 1)).cumprod(1, dtype)], 1)
    return powers if increasing else powers[:, ::-1]


def _signals(name: str, a: Any, v: Any, mode: Any) -> tuple[Tensor, Tensor]:
    tape = tape_of([a, v])
    a, v = (with_ndim(tape.tensor(each), 1) for each in (a, v))
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(f"{name} got {a.shape} and {v.shape}. Give two vectors, neither empty.")
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f'mode={mode!r} is unknown. Use "full", "same" or "valid".')
    if min(a.size, v.size) > _MAX_TAPS:
        raise UnsupportedError(
            f"the lazy {name} takes a shorter operand of at most {_MAX_TAPS} elements. Apply it to a result's .numpy()."
        )
    return a, v


def _sliding_dot(signal: Tensor, taps: Tensor, mode: str) -> Tensor:
    """The taps' products with each window of the signal, which is no shorter than they are."""
    final, width = np.result_type(signal.dtype, taps.dtype), len(taps)
    before, after = {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}[mode]
    padded = pad(signal.astype(accumulator(final)), (before, after))
    count = len(padded) - width + 1
    # Past the ends there is no term at all, where a zero times an infinite tap would be NaN.
    places: Any = arange(signal.tape, count)
    total: Any = None
    for shift in range(width):
        term: Any = padded[shift : shift + count] * taps[shift]
        if mode != "valid":
            inside = (places >= before - shift) & (places < before + len(signal) - shift)
            term = np.where(inside, term, np.zeros((), term.dtype))
        total = term if total is None else total + term
    result: Tensor = total.astype(final)
    return result


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    a, v = _signals("convolve", a, v, mode)
    return _sliding_dot(a, v[::-1], mode) if len(a) >= len(v) else _sliding_dot(v, a[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = _signals("correlate", a, v, mode)
    v = v.conj() if v.dtype.kind == "c" else v
    return _sliding_dot(a, v, mode) if len(a) >= len(v) else _sliding_dot(v, a, mode)[::-1]
