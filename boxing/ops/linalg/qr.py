"""QR. A tall matrix that is split takes TSQR: each rank factorises its rows, and only the triangles travel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir import Array, Example, Rule, Shape, Shard, Spec, Strategy
from boxing.layouts.boxes import pieces_of_sizes
from boxing.ops.composite import Composite
from boxing.ops.linalg.householder import block_rows, factorise
from boxing.ops.linalg.lapack import lapack
from boxing.ops.linalg.matrices import (
    QRResult,
    as_matrices,
    double_dtype,
    refuse_complex_gradient,
    split_only_along,
    well_conditioned,
)
from boxing.ops.linalg.solving import solve_triangular
from boxing.ops.local import in_place, per_shard
from boxing.recording import Tensor, apply, apply_all, implements

_STACK_ASPECT = 16
"""Matrices of a stack that are less tall than this are better dealt out whole among the ranks."""


def is_tall(shape: Shape) -> bool:
    return shape[-2] > shape[-1] * (1 if len(shape) == 2 else _STACK_ASPECT) > 0


@dataclass(frozen=True)
class Qr(Composite):
    """The reduced factors, or just R. R is in double precision, in which NumPy judges a matrix's rank."""

    with_q: bool

    def infer(self, a: Spec) -> Sequence[Spec]:
        least = min(a.shape[-2:])
        r = Spec((*a.shape[:-2], least, a.shape[-1]), double_dtype(a.dtype))
        return [a.with_length(a.ndim - 1, least), r] if self.with_q else [r]

    def rule(self, a: Spec) -> Rule:
        stack, across = range(a.ndim - 2), ["row", "column"] if is_tall(a.shape) else []
        return Rule([[*stack, "row", "column"]], [[*stack, None, None]] * (1 + self.with_q), across=across)

    def kernel(self, shard: Shard, a: Array, out: Any) -> None:
        q, r = out if self.with_q else (None, out)
        factorise(a, q, r)

    def decompose(self, layouts: Strategy, a: Tensor) -> Any:
        dim, (rows, columns) = a.ndim - 2, a.shape[-2:]
        by_rows = split_only_along(layouts.args[0], dim, a.ndim).fit(a.shape)
        heights = [min(stop - start, columns) for start, stop in by_rows.pieces_along(dim, rows)]
        stacked = Spec((*a.shape[:-2], sum(heights), columns), double_dtype(a.dtype))
        by_owner, whole = by_rows.recut(dim, pieces_of_sizes(heights)), by_rows.whole_along(dim)
        if not self.with_q:
            return apply(self, per_shard(_local_r, [(a, by_rows)], stacked, by_owner).to(whole))
        q, triangles = per_shard(_local_qr, [(a, by_rows)], [a.value.spec, stacked], [by_rows, by_owner])
        mixes, r = apply_all(self, triangles.to(whole))
        return in_place(_mix_columns, [q, mixes.to(by_owner)], by_rows), r

    def gradient(self, grad: Any, result: Any, a: Any) -> Sequence[Any]:
        refuse_complex_gradient("qr", a)
        if self.with_q:
            (by_q, by_r), (q, r) = grad, result
        else:
            # Another factorisation may have other signs.
            q, r = apply_all(Qr(True), a)
            by_q, by_r = None, grad * np.sign(np.linalg.diagonal(r) * np.linalg.diagonal(result))[..., None]
        by_q = np.zeros_like(q) if by_q is None else by_q
        by_r = np.zeros_like(r) if by_r is None else by_r
        r, by_r, least = r.astype(a.dtype), by_r.astype(a.dtype), q.shape[-1]
        if least == a.shape[-1]:
            return [_square_gradient(q, r, by_q, by_r)]
        # The columns past the square are Q times those of R.
        by_rest = by_r[..., least:]
        by_square = _square_gradient(q, r[..., :least], by_q + a[..., least:] @ by_rest.mT, by_r[..., :least])
        return [np.concatenate([by_square, q @ by_rest], -1)]

    def flops(self, a: Spec) -> float:
        return 2.0 * (1 + self.with_q) * a.size * min(a.shape[-2:])

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def factors(a: Any) -> Any:
            q, r = np.linalg.qr(well_conditioned(a))
            alone: Any = np.linalg.qr(well_conditioned(a), "r")
            signs = np.sign(np.linalg.diagonal(r))
            return q * signs[..., None, :], r * signs[..., None], alone.mT @ alone

        for shape in (7, 3), (2, 4), (2, 3, 2):
            yield Example(factors, [shape], ["float64"])


def _local_r(shard: Shard, a: Array, out: Array) -> None:
    factorise(a, None, out)


def _local_qr(shard: Shard, a: Array, out: tuple[Array, Array]) -> None:
    """With fewer rows than columns, Q fills only its first columns."""
    q, r = out
    factorise(a, q[..., : r.shape[-2]], r)


def _mix_columns(shard: Shard, q: Array, mix: Array, out: Array) -> None:
    step, mix = block_rows(q.shape[-1]), mix.astype(q.dtype)
    for start in range(0, q.shape[-2], step):
        out[..., start : start + step, :] = q[..., start : start + step, : mix.shape[-2]] @ mix


def _square_gradient(q: Any, r: Any, by_q: Any, by_r: Any) -> Any:
    """For an R that is square."""
    inner = r @ by_r.mT - by_q.mT @ q
    return solve_triangular(r, (by_q + q @ (np.tril(inner) + np.tril(inner, -1).mT)).mT, "upper").mT


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    a = as_matrices("qr", a)
    rows, columns = a.shape[-2:]
    if mode == "r":
        return apply(Qr(False), a).astype(a.dtype)
    if mode == "raw":
        return lapack(np.linalg.qr, a, [Spec((columns, rows), a.dtype), Spec((min(rows, columns),), a.dtype)], mode)
    if mode == "complete" and rows > columns:
        return QRResult(*lapack(np.linalg.qr, a, [Spec((rows, rows), a.dtype), Spec((rows, columns), a.dtype)], mode))
    if mode not in ("reduced", "complete"):
        raise ArgumentError(f'mode={mode!r} is unknown. Use "reduced", "complete", "r" or "raw".')
    q, r = apply_all(Qr(True), a)
    return QRResult(q, r.astype(a.dtype))
