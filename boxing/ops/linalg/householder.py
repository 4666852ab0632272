"""The QR factorisation of one rank's rows, in blocks that stay in cache."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from boxing.ir import Array
from boxing.ops.linalg.matrices import adjoint, double_dtype

_BLOCK_ELEMENTS = 2**15
_LEAST_ASPECT = 8
"""Blocks are at least this many times as tall as wide, so that factorising their triangles adds little work."""


def block_rows(columns: int) -> int:
    return max(_BLOCK_ELEMENTS // max(columns, 1), _LEAST_ASPECT * columns)


def factorise(a: Array, q: Array | None, r: Array) -> None:
    """Fill `r`, and `q` if there is one, with the reduced factors of a stack of matrices."""
    rows, columns = a.shape[-2:]
    blocks = rows // block_rows(columns)
    if blocks < 2 or not columns:
        wide = a.astype(double_dtype(a.dtype), copy=False)
        if q is None:
            r[...] = np.linalg.qr(wide, "r")
        else:
            q[...], r[...] = np.linalg.qr(wide)
        return
    parts = [slice(*ends) for ends in pairwise(rows * block // blocks for block in range(blocks + 1))]
    for index in np.ndindex(a.shape[:-2]):
        _factorise_blocks(a[index], None if q is None else q[index], r[index], parts)


def _factorise_blocks(a: Array, q: Array | None, r: Array, parts: list[slice]) -> None:
    """A block's Q is I - V T V^H. Its reflectors V wait in `q` until the factors of the triangles are known."""
    width, dtype = a.shape[1], double_dtype(a.dtype)
    triangles = np.empty((len(parts), width, width), dtype)
    stacked = triangles.reshape(-1, width)
    if q is None:
        for part, triangle in zip(parts, triangles):
            triangle[...] = np.linalg.qr(a[part].astype(dtype, copy=False), "r")
        factorise(stacked, None, r)
        return
    upper, identity = np.triu(np.ones((width, width), bool)), np.eye(width)
    weights = np.empty_like(triangles)
    for part, triangle, weight in zip(parts, triangles, weights):
        packed, scales = np.linalg.qr(a[part].astype(dtype, copy=False), "raw")
        reflectors, head = packed.T, packed.T[:width]
        triangle[...] = np.where(upper, head, 0)
        np.copyto(head, identity, where=upper)
        # With the scales on the diagonal of D, T is the inverse of 1/D plus the strict upper triangle of V^H V.
        overlaps = np.where(upper.T, identity, scales[:, None] * (adjoint(reflectors) @ reflectors))
        weight[...] = np.linalg.solve(overlaps, -scales[:, None] * adjoint(head))
        q[part] = reflectors
    mixes = np.empty_like(triangles)
    factorise(stacked, mixes.reshape(-1, width), r)
    for part, mix, weight in zip(parts, mixes, weights):
        block = q[part] @ (weight @ mix).astype(q.dtype, copy=False)
        block[:width] += mix
        q[part] = block
