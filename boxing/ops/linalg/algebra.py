"""Cross and Kronecker products, products of stacked matrices and vectors, and matrix powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ShapeError
from boxing.ops.arguments import as_integer
from boxing.ops.creation import eye
from boxing.ops.linalg.products import matmul
from boxing.ops.shape.joining import stack
from boxing.ops.shape.reshaping import with_ndim
from boxing.ops.shape.views import broadcast_to, moveaxis
from boxing.recording import Tensor, implements, tape_of


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    """Vectors of two components lie in the plane z = 0."""
    if axis is not None:
        axisa = axisb = axisc = axis
    tape = tape_of([a, b])
    a, b = moveaxis(tape.tensor(a), axisa, 0), moveaxis(tape.tensor(b), axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise ShapeError(f"cross got vectors of {len(a)} and {len(b)} components. Give 3, or name their axis.")
    dtype = np.promote_types(a.dtype, b.dtype)
    u, v = list(a.astype(dtype)), list(b.astype(dtype))

    def component(i: int, j: int) -> Any:
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return component(0, 1)
    return stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@implements(np.linalg.cross)
def _cross_in_space(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    shapes = np.shape(x1), np.shape(x2)
    if any(-len(shape) <= axis < len(shape) and shape[axis] != 3 for shape in shapes):
        raise ShapeError(f"linalg.cross got {shapes[0]} and {shapes[1]}. Give 3 components along axis {axis}.")
    return cross(x1, x2, axis=axis)


@implements(np.kron)
def kron(a: Any, b: Any) -> Tensor:
    tape, ndim = tape_of([a, b]), max(np.ndim(a), np.ndim(b))
    outer, inner = with_ndim(tape.tensor(a), ndim), with_ndim(tape.tensor(b), ndim)
    blocks = outer.reshape([n for length in outer.shape for n in (length, 1)])
    within = inner.reshape([n for length in inner.shape for n in (1, length)])
    result: Tensor = (blocks * within).reshape([m * n for m, n in zip(outer.shape, inner.shape)])
    return result


def _matrix_and_vector(name: str, matrix: Any, vector: Any) -> tuple[Tensor, Tensor]:
    tape = tape_of([matrix, vector])
    matrix, vector = tape.tensor(matrix), tape.tensor(vector)
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ShapeError(f"{name} got a matrix {matrix.shape} and a vector {vector.shape}. Give them more dims.")
    return matrix, vector


def matvec(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
    matrix, vector = _matrix_and_vector("matvec", x1, x2)
    return matmul(matrix, vector[..., None], dtype).squeeze(-1)


def vecmat(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
    matrix, vector = _matrix_and_vector("vecmat", x2, x1)
    vector = vector.conj() if vector.dtype.kind == "c" else vector
    return matmul(vector[..., None, :], matrix, dtype).squeeze(-2)


# NumPy has these from version 2.2.
if hasattr(np, "matvec"):
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    exponent = as_integer(n, "the exponent")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"a tensor of shape {a.shape} has no matrix power. Give square matrices.")
    if exponent == 0:
        return broadcast_to(eye(a.tape, a.shape[-1], dtype=a.dtype), a.shape).copy()
    base = power = a if exponent > 0 else np.linalg.inv(a)
    for bit in f"{abs(exponent):b}"[1:]:
        power = power @ power
        if bit == "1":
            power = power @ base
    return power
