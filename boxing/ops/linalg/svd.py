"""The singular value decomposition, and what is made of it. A tall or wide matrix that is split goes through TSQR."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, user_line
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ops.composite import Composite
from boxing.ops.creation import eye
from boxing.ops.linalg.householder import block_rows
from boxing.ops.linalg.lapack import lapack
from boxing.ops.linalg.matrices import (
    MatrixShapeError,
    SVDResult,
    adjoint,
    as_matrices,
    double_dtype,
    in_lapack_dtype,
    real_dtype,
    refuse_complex_gradient,
    reporting_failure,
    well_conditioned,
)
from boxing.ops.linalg.qr import Qr, is_tall
from boxing.recording import Tensor, apply, apply_all, implements

_UNSET: Any = object()
_FEW_COLUMNS = 32


@dataclass(frozen=True)
class Svd(Composite):
    """The reduced U, S and Vh, or just S."""

    with_vectors: bool
    source: str = field(default_factory=user_line, compare=False, repr=False)

    def infer(self, a: Spec) -> Sequence[Spec]:
        least = min(a.shape[-2:])
        s = Spec((*a.shape[:-2], least), real_dtype(a.dtype))
        return [a.with_length(a.ndim - 1, least), s, a.with_length(a.ndim - 2, least)] if self.with_vectors else [s]

    def rule(self, a: Spec) -> Rule:
        stack = range(a.ndim - 2)
        oblong = is_tall((*a.shape[:-2], max(a.shape[-2:]), min(a.shape[-2:])))
        results = [[*stack, *[None] * (result.ndim - len(stack))] for result in self.infer(a)]
        return Rule([[*stack, "row", "column"]], results, across=["row", "column"] if oblong else [])

    def kernel(self, shard: Shard, a: Array, out: Any) -> None:
        with reporting_failure("svd", self.source):
            if self.with_vectors:
                out[0][...], out[1][...], out[2][...] = np.linalg.svd(a, full_matrices=False)
            else:
                out[...] = np.linalg.svd(a, compute_uv=False)

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        """Also where the matrix is whole but long, as QR in blocks is then the faster."""
        short, long = sorted(args[0].shape[-2:])
        return super().decomposes(layouts, *args) or (short > 0 and long >= 2 * block_rows(short))

    def decompose(self, layouts: Strategy, a: Tensor) -> Any:
        is_wide = a.shape[-2] < a.shape[-1]
        tall = a.mT if is_wide else a
        if not self.with_vectors:
            return apply(self, apply(Qr(False), tall)).astype(real_dtype(a.dtype))
        q, r = apply_all(Qr(True), tall)
        u, s, vh = apply_all(self, r)
        u, s, vh = u.astype(a.dtype), s.astype(real_dtype(a.dtype)), vh.astype(a.dtype)
        return (vh.mT, s, u.mT @ q.mT) if is_wide else (q @ u, s, vh)

    def gradient(self, grad: Any, result: Any, a: Any) -> Sequence[Any]:
        refuse_complex_gradient("svd", a)
        if not self.with_vectors:
            grad, result = (None, grad, None), apply_all(Svd(True, self.source), a)
        (by_u, by_s, by_vh), (u, s, vh) = grad, result
        terms = [] if by_s is None else [u * by_s[..., None, :] @ vh]
        if by_u is not None:
            terms.append(_through_left_vectors(by_u, u, s, vh))
        if by_vh is not None:
            terms.append(_through_left_vectors(by_vh.mT, vh.mT, s, u.mT).mT)
        return [sum(terms[1:], terms[0])]

    def flops(self, a: Spec) -> float:
        return (14.0 if self.with_vectors else 4.0) * a.size * min(a.shape[-2:])

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def factors(a: Any) -> Any:
            u, s, vh = np.linalg.svd(well_conditioned(a), full_matrices=False)
            return u**2, s, vh**2, u @ vh, np.linalg.svdvals(well_conditioned(a))

        def least_squares(a: Any, b: Any) -> Any:
            a = well_conditioned(a)
            return *np.linalg.lstsq(a, np.tanh(np.nan_to_num(b / 4) + 0.1)), np.linalg.pinv(a), np.linalg.cond(a)

        for shape in (7, 3), (2, 5), (2, 2, 2):
            yield Example(factors, [shape], ["float64"])
        yield Example(least_squares, [(7, 2), (7,)], ["float64"])


def _through_left_vectors(by_u: Any, u: Any, s: Any, vh: Any) -> Any:
    across, down, overlaps = s[..., None, :], s[..., None], u.mT @ by_u
    gaps = np.where(eye(u.tape, s.shape[-1], dtype=bool), np.inf, across**2 - down**2)
    within = u @ ((overlaps - overlaps.mT) / gaps * across)
    return (within if u.shape[-2] == u.shape[-1] else within + (by_u - u @ overlaps) / across) @ vh


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = as_matrices("svd", a, square=hermitian)
    rows, columns = a.shape[-2:]
    values = Spec((min(rows, columns),), real_dtype(a.dtype))
    if not compute_uv:
        return lapack(np.linalg.svd, a, [values], False, False, True) if hermitian else apply(Svd(False), a)
    if hermitian or (full_matrices and rows != columns):
        cores = [Spec((rows, rows), a.dtype), values, Spec((columns, columns), a.dtype)]
        return SVDResult(*lapack(np.linalg.svd, a, cores, True, True, bool(hermitian)))
    return SVDResult(*apply_all(Svd(True), a))


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


def _for_each_matrix(tolerance: Any) -> Any:
    return (tolerance if isinstance(tolerance, Tensor) else np.asarray(tolerance))[..., None]


def _largest(s: Any) -> Any:
    return s.max(-1, keepdims=True, initial=0)


def _reciprocals(s: Any, kept: Any) -> Any:
    return np.where(kept, 1 / np.where(kept, s, 1), 0)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    a = as_matrices("pinv", a)
    if rcond is not None and rtol is not _UNSET:
        raise ArgumentError("pinv got both rcond and rtol, which mean the same. Give one.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    return adjoint(vh) * _reciprocals(s, s > _for_each_matrix(rcond) * _largest(s))[..., None, :] @ adjoint(u)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """A recorded shape can't depend on the data, so a tall matrix gives its residuals whatever its rank."""
    a, b = in_lapack_dtype(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise MatrixShapeError(f"lstsq got {a.shape} and {b.shape}. Give a matrix, and as many rows of targets.")
    (rows, columns), dtype, is_vector = a.shape, a.dtype, b.ndim == 1
    b = b[:, None] if is_vector else b
    if rows > columns and b.shape[1] <= max(columns, _FEW_COLUMNS):
        # The triangle of [a, b] has the same solution and residuals, and needs no Q.
        triangle = apply(Qr(False), np.concatenate([a, b], 1))
        a, b = triangle[:, :columns], triangle[:, columns:]
    a, b = a.astype(double_dtype(dtype)), b.astype(double_dtype(dtype))
    epsilon = np.finfo(float).eps
    # LAPACK takes its own rounding unit in place of a cut-off that is not between 0 and 1.
    cutoff = epsilon * max(rows, columns) if rcond is None else np.where((rcond > 0) & (rcond < 1), rcond, epsilon / 2)
    u, s, vh = svd(a, full_matrices=False)
    kept, along = s > cutoff * _largest(s), adjoint(u) @ b
    x = adjoint(vh) @ (_reciprocals(s, kept)[:, None] * along)
    misses = b - u @ (kept[:, None] * along) if rows > columns else b[:0, :0]
    residuals = (misses.conj() * misses).real.sum(0).astype(real_dtype(dtype))
    return (x[:, 0] if is_vector else x).astype(dtype), residuals, kept.sum(dtype=np.int32), s.astype(real_dtype(dtype))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank got both tol and rtol. Give one.")
    if A.ndim < 2:
        return (A != 0).any().astype(int)
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return np.count_nonzero(s > _for_each_matrix(tol), axis=-1)
    share = max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else _for_each_matrix(rtol)
    return np.count_nonzero(s > _largest(s) * share, axis=-1)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 1, -1, 2, -2, np.inf, -np.inf, "fro", "nuc"):
        raise ArgumentError(f'p={p!r} is not an order of matrix norm. Use 1, 2, inf, their negatives, "fro" or "nuc".')
    x = as_matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise MatrixShapeError(f"a matrix of shape {x.shape} has no condition number. Give one with elements.")
    if p not in (None, 2, -2):
        return lapack(np.linalg.cond, x, [Spec((), real_dtype(x.dtype))], p)
    s = svdvals(x)
    above, below = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
    return np.where(below == 0, np.inf, above / np.where(below == 0, 1, below))
