"""What the factorisations share: their checks, errors and dtypes, and the layouts in which they work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from boxing.ir import DType
from boxing.ir.spec import is_half
from boxing.layouts import DimSplit, Layout
from boxing.ops.reductions.reduce import mean_dtype
from boxing.recording import Tensor, tape_of

_EMPTY = np.zeros((0, 0))
# NumPy keeps the classes of its named results private.
EigResult: Any = type(np.linalg.eig(_EMPTY))
EighResult: Any = type(np.linalg.eigh(_EMPTY))
QRResult: Any = type(np.linalg.qr(_EMPTY))
SlogdetResult: Any = type(np.linalg.slogdet(_EMPTY))
SVDResult: Any = type(np.linalg.svd(np.zeros((0, 1, 1))))

_REMEDIES = {
    "Singular matrix": "the matrix is singular. Regularise it by adding to its diagonal, or use np.linalg.lstsq.",
    "Matrix is not positive definite": "the matrix is not positive definite. Add a little to its diagonal.",
}


class MatrixError(ArgumentError, np.linalg.LinAlgError):
    """LAPACK can't factorise a matrix."""


class MatrixShapeError(ShapeError, np.linalg.LinAlgError):
    """A tensor is not a matrix of the shape that a function needs."""


@contextmanager
def reporting_failure(name: str, source: str) -> Iterator[None]:
    """Give NumPy's `LinAlgError` the user's line and a remedy."""
    try:
        yield
    except np.linalg.LinAlgError as failure:
        reason = _REMEDIES.get(str(failure), f"{failure}. Check the matrix for NaN and infinities.")
        raise MatrixError(f"np.linalg.{name} failed: {reason}", source) from None


def in_lapack_dtype(*operands: Any) -> list[Tensor]:
    """As tensors of the dtype in which np.linalg gives their results."""
    tensors = list(map(tape_of(operands).tensor, operands))
    dtypes = [mean_dtype(each, None) for each in tensors]
    for dtype in dtypes:
        if is_half(dtype) or dtype.char in "gG":
            raise DTypeError(f"np.linalg can't take {dtype}. Convert it to float32 or float64.")
    return [each.astype(np.result_type(*dtypes)) for each in tensors]


def as_matrices(name: str, a: Any, square: bool = False) -> Tensor:
    (matrices,) = in_lapack_dtype(a)
    if matrices.ndim < 2 or (square and matrices.shape[-2] != matrices.shape[-1]):
        wanted = "a square matrix" if square else "a matrix"
        raise MatrixShapeError(f"np.linalg.{name} got the shape {matrices.shape}. Give {wanted}, or a stack of them.")
    return matrices


def real_dtype(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def double_dtype(dtype: DType) -> DType:
    """The dtype in which NumPy calls LAPACK."""
    return np.promote_types(dtype, np.float64)


def adjoint(a: Any) -> Any:
    return a.mT.conj() if a.dtype.kind == "c" else a.mT


def halved_triangle(a: Any) -> Any:
    """The lower triangle, with half of the diagonal."""
    return (np.tril(a) + np.tril(a, -1)) / 2


def refuse_complex_gradient(name: str, a: Tensor) -> None:
    if a.dtype.kind == "c":
        raise UnsupportedError(f"{name} has a gradient for real matrices only. Use bx.stop_gradient.")


def split_only_along(layout: Layout, dim: int, ndim: int) -> Layout:
    """With `dim`, one of a matrix's two, split by all the mesh axes that split either."""
    other = layout.split_of(2 * ndim - 3 - dim)
    if other is None:
        return layout
    own = layout.split_of(dim) or DimSplit(dim, ())
    return Layout(layout.mesh, [*layout.whole_along(dim, other.dim).splits, DimSplit(dim, own.axes + other.axes)])


def well_conditioned(a: Any) -> Any:
    """For examples: a matrix of full rank, with distinct singular values, made from any values."""
    rows, columns = a.shape[-2:]
    return np.tanh(np.nan_to_num(a.real / 4)) / 2 + np.eye(rows, columns) * (2 + 2 * np.arange(columns))
