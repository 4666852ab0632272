"""Coordinates of a regular grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ops.shape.views import broadcast_arrays
from boxing.recording import Tensor, implements, tape_of


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing={indexing!r} is unknown. Use "xy" or "ij".')
    dims = list(range(len(xi)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    vectors = map(tape_of(xi).tensor, xi)
    axes = [x.reshape([x.size if dim == own else 1 for dim in range(len(xi))]) for x, own in zip(vectors, dims)]
    return tuple(axes) if sparse else broadcast_arrays(*axes)
