"""A scipy sparse matrix cut into blocks of rows, with the entries of a vector that each block reads from others."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, LayoutError, ShapeError
from boxing.ir import Array, Shape, Spec
from boxing.ir.spec import as_dtype, fitted, position_dtype
from boxing.layouts import Layout
from boxing.ops.indexing.parcels import Delivery, parcels_for
from boxing.sparse.extra import import_extra
from boxing.sparse.inputs import loops

LEAST_STENCIL_ENTRIES = 1 << 18
"""A smaller block is not worth importing numba for."""
LONGEST_RUN, LEAST_MEAN_RUN = 512, 16


@dataclass
class Block:
    """One shard's rows. Its halo is the columns that it uses and other shards own."""

    inner: Any
    """A CSR array of the columns that it owns."""
    edge_rows: Array
    edge: Any
    """A CSR array of those rows that have entries in the halo, by the halo's columns."""

    @cached_property
    def _runs(self) -> tuple[Array, ...] | None:
        """The block as runs of rows that share a stencil, as on a regular grid. None unless they are long."""
        inner = self.inner
        if inner.nnz < LEAST_STENCIL_ENTRIES or inner.dtype.char not in "fdFD" or not find_spec("numba"):
            return None
        is_first = np.arange(inner.shape[0]) % LONGEST_RUN == 0
        loops().mark_stencils(inner.indptr, inner.indices, is_first)
        firsts = np.flatnonzero(np.append(is_first, True))
        if LEAST_MEAN_RUN * len(firsts) > len(is_first):
            return None
        loops().by_diagonals(firsts, inner.indptr, inner.data, diagonals := np.empty_like(inner.data))
        return firsts, inner.indptr, inner.indices, diagonals

    def multiply(self, x: Array, out: Array) -> None:
        """By the inner columns. Both ways add a row's terms in the same order."""
        if x.ndim == 1 and x.dtype.char in "fdFD" and self._runs is not None:
            loops().stencil_sums(*self._runs, np.ascontiguousarray(x), out)
        else:
            out[...] = self.inner @ x


class RowBlocks:
    """A frozen copy of a matrix. Given a `rank`, it keeps only the values of that rank's rows.

    It is compared by identity, so a plan that uses it never goes to disk, and no process is given another's rows.
    """

    def __init__(self, matrix: Any, layout: Layout, dtype: Any = None, rank: int | None = None) -> None:
        matrix = _as_csr(matrix, dtype)
        self.shape: Shape = tuple(map(int, matrix.shape))
        self.dtype, self.nnz = as_dtype(matrix.dtype), int(matrix.nnz)
        self.layout = fitted(layout, Spec(self.shape, self.dtype), "the sparse matrix")
        if self.layout.partial or self.layout.split_of(1):
            raise LayoutError(f"a sparse matrix can't lie as {layout}. Split it by rows, with S(0).")
        height, width = self.shape
        self.columns = self.layout if height == width else self.layout.recut(0).fit((width,))
        """How a vector with an entry for each column is split."""
        self.owned = self.columns.pieces_along(0, width)
        self.halos: list[Array] = []
        self.blocks: dict[int, Block] = {}
        kept = range(len(self.owned)) if rank is None else [self.shard_of(rank)] if rank in layout.mesh.ranks else []
        for shard, ((top, bottom), (left, right)) in enumerate(zip(self.layout.pieces_along(0, height), self.owned)):
            offsets = matrix.indptr[top : bottom + 1]
            used = matrix.indices[offsets[0] : offsets[-1]]
            outside = np.flatnonzero((used < left) | (used >= right))
            self.halos.append(np.unique(used[outside]).astype(np.intp))
            if shard in kept:
                edge_rows = np.unique(offsets.searchsorted(outside + offsets[0], "right") - 1)
                edge = matrix[edge_rows + top][:, self.halos[-1]]
                self.blocks[shard] = Block(_narrowed(matrix[top:bottom, left:right]), edge_rows, edge)
        checksum = hashlib.sha256()
        for part in matrix.indptr, matrix.indices, matrix.data:
            # The padding bytes of long doubles are arbitrary.
            checksum.update(np.ascontiguousarray(part, np.complex128 if part.dtype.char in "gG" else None).data)
        self._checksum = checksum.hexdigest()[:24]

    def shard_of(self, rank: int) -> int:
        mesh, split = self.layout.mesh, self.layout.split_of(0)
        return int(mesh.index_along(split.axes if split else (), mesh.positions[rank]))

    @cached_property
    def has_small_halos(self) -> bool:
        """Whether sending them beats a plain all-gather, which needs no packing."""
        return 2 * sum(map(len, self.halos)) < self.shape[1] * (len(self.owned) - 1)

    @cached_property
    def parcels(self) -> tuple[Delivery, ...]:
        return tuple(parcels_for(self.halos, self.columns, 0, self.shape[1]))

    def __repr__(self) -> str:
        return f"sparse {self.dtype}{list(self.shape)}#{self._checksum}"


def _as_csr(matrix: Any, dtype: Any) -> Any:
    if matrix.ndim != 2:
        raise ShapeError(f"the sparse array is {matrix.shape}. Give a matrix, or pass its .toarray().")
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            # scipy's own loops trust these indices. Its check may trim or convert the arrays, so it gets a new object.
            type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape).check_format()
        converted = import_extra("scipy.sparse", "a sparse matrix").csr_array(matrix)
        return converted if dtype is None else converted.astype(as_dtype(dtype))
    except ValueError as error:
        raise ArgumentError(f"scipy can't use this sparse matrix: {error}. Check its indices and dtype.") from None


def _narrowed(block: Any) -> Any:
    """With 32-bit indices where they do, as a product spends its time reading them."""
    dtype = position_dtype(max(*block.shape, block.nnz))
    return type(block)((block.data, block.indices.astype(dtype), block.indptr.astype(dtype)), block.shape)
