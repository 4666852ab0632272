"""A constant sparse matrix. Its pattern is known when compiling, so its products move only the entries they need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from boxing.errors import ShapeError, UnsupportedError
from boxing.ir import Array, DType, Literal, Rule, Shape, Shard, Spec, Strategy
from boxing.ir.spec import accumulator
from boxing.layouts import Layout
from boxing.ops.composite import Composite
from boxing.ops.local import in_place, per_shard
from boxing.recording import Tensor, apply
from boxing.recording.operand import Operand
from boxing.recording.overloading import overloaded
from boxing.sparse.blocks import RowBlocks
from boxing.sparse.inputs import NotDense


@dataclass(frozen=True)
class SparseProduct(Composite):
    """The matrix, or its transpose, times a dense vector or matrix.

    The dense side that has an entry for each column is either whole, or split with halos. The kernel is for the first.
    """

    matrix: RowBlocks
    transposed: bool

    def infer(self, x: Spec) -> Spec:
        return x.with_length(0, self.matrix.shape[self.transposed])

    def rule(self, x: Spec) -> Rule:
        return Rule([[None] * x.ndim], [[None] * x.ndim])

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        rows = self.matrix.layout
        pending = [(axis, "max" if args[0].dtype.kind == "b" else "sum") for axis in rows.split_axes if self.transposed]
        sides = [Layout(rows.mesh, (), pending)]
        if self.matrix.has_small_halos:
            # Where the operand is whole already, halos would be sent for nothing.
            is_whole = not self.transposed and given[0] == sides[0]
            sides.insert(len(sides) if is_whole else 0, self.matrix.columns)
        pairs = [(rows, side) if self.transposed else (side, rows) for side in sides]
        shape = self.infer(*args).shape
        return tuple(Strategy((arg.fit(args[0].shape),), (result.fit(shape),)) for arg, result in pairs)

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return bool((layouts.results if self.transposed else layouts.args)[0].splits)

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        number = self.matrix.shard_of(shard.rank)
        block, own, halo = self.matrix.blocks[number], slice(*self.matrix.owned[number]), self.matrix.halos[number]
        if self.transposed:
            out.fill(0)
            out[own], out[halo] = block.inner.T @ x, block.edge.T @ x[block.edge_rows]
        else:
            block.multiply(x[own], out)
            out[block.edge_rows] += block.edge @ x[halo]

    def decompose(self, layouts: Strategy, x: Tensor) -> Any:
        matrix, spec, (layout,) = self.matrix, self.infer(x.value.spec), layouts.results
        if not self.transposed:
            delivered = [parcel.delivered(x, 0) for parcel in matrix.parcels]
            product = per_shard(_inner_product, [x], spec, layout, matrix=matrix, transposed=False)
            return in_place(_add_edge_product, [product, *delivered], layout, matrix=matrix)
        product = per_shard(_inner_product, [x], spec, layout, matrix=matrix, transposed=True)
        if not matrix.parcels:
            return product
        specs = [spec.with_length(0, len(parcel.rows.array)) for parcel in matrix.parcels]
        sums = per_shard(_halo_sums, [x], specs, [parcel.at_readers for parcel in matrix.parcels], matrix=matrix)
        returned = [each.to(parcel.at_owners) for each, parcel in zip(sums, matrix.parcels)]
        return in_place(_add_halo_sums, [product, *returned], layout, matrix=matrix)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> Sequence[Tensor]:
        return [sparse_product(grad, self.matrix, not self.transposed)]

    def flops(self, x: Spec) -> float:
        return 2.0 * self.matrix.nnz * (x.shape[1] if x.ndim > 1 else 1)


def _columns_in(rows: Literal, box: Any) -> Array:
    """Those that one shard has of a parcel."""
    return rows.array[slice(*box[0])]


def _inner_product(shard: Shard, x: Array, out: Array, matrix: RowBlocks, transposed: bool) -> None:
    block = matrix.blocks[matrix.shard_of(shard.rank)]
    if transposed:
        out[...] = block.inner.T @ x
    else:
        block.multiply(x, out)


def _add_edge_product(shard: Shard, product: Array, *delivered: Array, out: Array, matrix: RowBlocks) -> None:
    number = matrix.shard_of(shard.rank)
    block, halo = matrix.blocks[number], matrix.halos[number]
    out[...], values = product, np.empty((len(halo), *out.shape[1:]), out.dtype)
    for parcel, part, box in zip(matrix.parcels, delivered, shard.args[1:]):
        values[_span_in(halo, _columns_in(parcel.rows, box))] = part
    out[block.edge_rows] += block.edge @ values


def _span_in(halo: Array, columns: Array) -> slice:
    """One owner's columns are next to each other in a halo."""
    start = int(halo.searchsorted(columns[0])) if len(columns) else 0
    return slice(start, start + len(columns))


def _halo_sums(shard: Shard, x: Array, out: Array | tuple[Array, ...], matrix: RowBlocks) -> None:
    number = matrix.shard_of(shard.rank)
    block = matrix.blocks[number]
    sums = block.edge.T @ x[block.edge_rows]
    for parcel, part, box in zip(matrix.parcels, out if isinstance(out, tuple) else [out], shard.results):
        part[...] = sums[_span_in(matrix.halos[number], _columns_in(parcel.rows, box))]


def _add_halo_sums(shard: Shard, product: Array, *returned: Array, out: Array, matrix: RowBlocks) -> None:
    out[...] = product
    for parcel, part, box in zip(matrix.parcels, returned, shard.args[1:]):
        out[_columns_in(parcel.rows, box) - shard.results[0][0][0]] += part


@overloaded
def sparse_product(x: Tensor, matrix: RowBlocks, transposed: bool) -> Tensor:
    shape = matrix.shape[::-1] if transposed else matrix.shape
    if x.ndim not in (1, 2) or len(x) != shape[1]:
        raise ShapeError(
            f"a sparse {shape} matrix can't multiply an array that is {x.shape}. "
            f"Give a vector or a matrix with {shape[1]} rows."
        )
    dtype = np.result_type(matrix.dtype, accumulator(x.dtype))
    op = SparseProduct(matrix, transposed)
    if x.layout is None:
        # An op on constants alone is made wherever it is needed, but this one can run only where the matrix is.
        x = x.to(matrix.layout if transposed else Layout(matrix.layout.mesh))
    return apply(op, x.astype(dtype))


class SparseMatrix(NotDense):
    """What `g.constant` and `bx.asarray` make of a scipy sparse matrix."""

    ndim = 2
    # So that NumPy's arrays, and ours, leave `x @ matrix` to the matrix.
    __array_ufunc__ = None  # type: ignore[assignment]

    def __init__(self, blocks: RowBlocks, adopt: Callable[[Any], Any], transposed: bool = False) -> None:
        """`adopt` makes a tensor or a lazy array of a NumPy operand."""
        self._blocks, self._adopt, self._transposed = blocks, adopt, transposed

    @property
    def shape(self) -> Shape:
        return self._blocks.shape[::-1] if self._transposed else self._blocks.shape

    @property
    def dtype(self) -> DType:
        return self._blocks.dtype

    @property
    def nnz(self) -> int:
        return self._blocks.nnz

    @property
    def layout(self) -> Layout:
        rows = self._blocks.layout
        return Layout(rows.mesh, [split._replace(dim=int(self._transposed)) for split in rows.splits])

    @property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self._blocks, self._adopt, not self._transposed)

    def __matmul__(self, dense: Any) -> Any:
        return sparse_product(self._operand(dense), self._blocks, self._transposed)

    def __rmatmul__(self, dense: Any) -> Any:
        return (self.T @ self._operand(dense).T).T

    dot = __matmul__

    def _operand(self, dense: Any) -> Any:
        return dense if isinstance(dense, Operand) else self._adopt(dense)

    def refuse(self) -> NoReturn:
        raise UnsupportedError(
            "a split sparse matrix only multiplies dense arrays, as in A @ x, A.T @ x or x @ A. Do the rest in scipy, "
            "before you split it."
        )

    def __repr__(self) -> str:
        return f"SparseMatrix({self.dtype}{list(self.shape)}, nnz={self.nnz}, {self.layout!r})"
