"""A sparse matrix that is split by rows, and its products with dense tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from boxing.errors import DTypeError, ShapeError
from boxing.ir import Array, Shape, Shard, Spec
from boxing.ir.spec import FLOAT32
from boxing.layouts import Layout
from boxing.ops.local import Operand
from boxing.recording import Tape, Tensor
from boxing.sparse.faults import DIGIT, Overflow
from boxing.sparse.formats import DTYPES, Rows
from boxing.sparse.inputs import NotDense, OnRows, RaggedInput, loops


def _matrix(array: Array) -> Array:
    return np.ascontiguousarray(array if array.ndim == 2 else array[:, None])


class SparseMatmul(OnRows):
    def kernel(self, shard: Shard, packets: Array, dense: Array, out: Array) -> None:
        offsets, values, columns = self.block(shard, packets)
        loops().gather_sums(offsets, columns, values, _matrix(dense), _matrix(out))

    def gradient(self, grad: Tensor, result: Tensor, packets: Tensor, dense: Tensor) -> Sequence[Tensor | None]:
        return [None, _transposed_product((packets, self.rows.by_shard), self.rows, grad)]


class SparseTransposedMatmul(OnRows):
    def kernel(self, shard: Shard, packets: Array, dense: Array, out: Array) -> None:
        offsets, values, columns = self.block(shard, packets)
        # A column's sum runs over all the rank's rows, which is too long for float32.
        sums = np.empty(out.shape) if out.dtype == FLOAT32 else out
        sums.fill(0)
        loops().scatter_sums(offsets, columns, values, _matrix(dense), np.ones(1, sums.dtype), _matrix(sums))
        out[...] = sums

    def gradient(self, grad: Tensor, result: Tensor, packets: Tensor, dense: Tensor) -> Sequence[Tensor | None]:
        return [None, _product((packets, self.rows.by_shard), self.rows, grad)]


class CapacityNeeded(OnRows):
    """Reports overflows as a pending sum: each shard writes its own row, as two digits that float32 holds exactly."""

    def kernel(self, shard: Shard, packets: Array, out: Array) -> None:
        out.fill(0)
        out[shard.args[0][0][0]] = divmod(self.rows.excess(packets[0]), DIGIT)


def _pending(rows: Rows) -> Layout:
    return Layout(rows.layout.mesh, (), [(axis, "sum") for axis in rows.axes])


def _product(packets: Operand, rows: Rows, dense: Tensor) -> Tensor:
    operands = [packets, (dense, Layout(rows.layout.mesh))]
    return SparseMatmul.record(operands, Spec((rows.shape[0], *dense.shape[1:]), dense.dtype), rows.layout, rows)


def _transposed_product(packets: Operand, rows: Rows, dense: Tensor) -> Tensor:
    operands, shape = [packets, (dense, rows.layout)], (rows.shape[1], *dense.shape[1:])
    return SparseTransposedMatmul.record(operands, Spec(shape, dense.dtype), _pending(rows), rows)


class CSR(RaggedInput):
    """A sparse matrix. `g.csr_input` makes one."""

    _USES = "x @ w, x.T @ r or bx.mean_stddev(x)"
    ndim = 2

    def __init__(self, tape: Tape, rows: Rows) -> None:
        super().__init__(tape, rows)
        self._is_checked = False

    @property
    def T(self) -> Transposed:
        return Transposed(self)

    def __matmul__(self, dense: Any) -> Tensor:
        return _product(self.operand, self.rows, self.factor(dense, self.shape))

    def factor(self, dense: Any, shape: Shape) -> Tensor:
        """The other operand of a product, in the product's dtype."""
        tape, rows = self.operand[0].tape, self.rows
        tensor = tape.tensor(dense)
        if tensor.ndim not in (1, 2) or tensor.shape[0] != shape[1]:
            raise ShapeError(
                f"a sparse {shape} matrix can't multiply a tensor that is {tensor.shape}. "
                f"Give a vector or a matrix with {shape[1]} rows."
            )
        dtype = np.result_type(self.dtype, tensor.dtype) if tensor.dtype.kind in "biuf" else tensor.dtype
        if dtype.name not in DTYPES:
            raise DTypeError(f"a sparse product can't be {dtype}. Convert the dense operand to float32 or float64.")
        if not self._is_checked:
            # As a sum in the product's dtype, the check joins the all-reduce that a product usually leads to.
            carrier = dtype if dtype.kind == "f" else np.dtype(np.int64)
            needed = CapacityNeeded.record([self.operand], Spec((rows.shards, 2), carrier), _pending(rows), rows)
            tape.check(needed, Overflow(rows), Layout(rows.layout.mesh))
            self._is_checked = True
        return tensor.astype(dtype)


class Transposed(NotDense):
    """`x.T` of a sparse matrix, which can only be multiplied."""

    def __init__(self, matrix: CSR) -> None:
        self.T, self.shape, self.dtype = matrix, matrix.shape[::-1], matrix.dtype

    def __matmul__(self, dense: Any) -> Tensor:
        return _transposed_product(self.T.operand, self.T.rows, self.T.factor(dense, self.shape))

    def refuse(self) -> NoReturn:
        self.T.refuse()
