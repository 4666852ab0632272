"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ops.arguments import as_integer
from boxing.ops.creation import arange, ones
from boxing.ops.shape.joining import concatenate
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, implements, tape_of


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
