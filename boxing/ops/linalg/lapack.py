"""The functions of np.linalg that need each matrix whole. A stack of matrices stays split."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, user_line
from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.ops.creation import eye
from boxing.ops.linalg.matrices import (
    EighResult,
    EigResult,
    SlogdetResult,
    as_matrices,
    halved_triangle,
    real_dtype,
    refuse_complex_gradient,
    reporting_failure,
    well_conditioned,
)
from boxing.recording import Tensor, apply_all, implements

_FLOPS = {"det": 2 / 3, "slogdet": 2 / 3, "inv": 2, "eigvalsh": 4 / 3, "eigh": 9, "eigvals": 10, "eig": 25}
"""Of a square matrix, over the cube of its width."""


@dataclass(frozen=True)
class Lapack(Op):
    """`function(matrices, *options)`."""

    function: Callable[..., Any] = field(repr=False)
    options: tuple[Any, ...]
    cores: tuple[Spec, ...] = field(repr=False)
    """The results for one matrix."""
    source: str = field(default_factory=user_line, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.function.__name__

    def infer(self, a: Spec) -> Sequence[Spec]:
        return [Spec(a.shape[:-2] + core.shape, core.dtype) for core in self.cores]

    def rule(self, a: Spec) -> Rule:
        stack = range(a.ndim - 2)
        return Rule([[*stack, None, None]], [[*stack, *[None] * core.ndim] for core in self.cores])

    def kernel(self, shard: Shard, a: Array, out: Array | tuple[Array, ...]) -> None:
        with reporting_failure(self.name, self.source):
            results = self.function(a, *self.options)
        for target, result in zip(out, results) if isinstance(out, tuple) else [(out, results)]:
            target[...] = result

    def gradient(self, grad: Any, result: Any, a: Tensor) -> Sequence[Any]:
        if self.function not in _GRADIENTS:
            return super().gradient()
        refuse_complex_gradient(self.name, a)
        return [_GRADIENTS[self.function](grad, result, a, *self.options)]

    def flops(self, a: Spec) -> float:
        return _FLOPS.get(self.name, 4) * a.size * max(a.shape[-2:])

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def spectra(a: Any) -> Any:
            values, vectors = np.linalg.eigh(well_conditioned(a))
            return values, vectors**2, np.linalg.eigvalsh(well_conditioned(a), "U")

        def determinants(a: Any) -> Any:
            return np.linalg.det(well_conditioned(a)), *np.linalg.slogdet(-well_conditioned(a))

        def rotating(a: Any) -> Any:
            turned = well_conditioned(a) * 1j
            return np.linalg.eigvals(turned), *np.linalg.eig(turned)

        for function in spectra, determinants, lambda a: np.linalg.inv(well_conditioned(a)):
            yield Example(function, [(2, 3, 3)], ["float64"])
        yield Example(rotating, [(3, 3)], ["complex128"])


def lapack(function: Callable[..., Any], a: Tensor, cores: Sequence[Spec], *options: Any) -> Any:
    results = apply_all(Lapack(function, options, tuple(cores)), a)
    return results if len(results) > 1 else results[0]


def _eigh_gradient(grads: Any, results: Any, a: Any, triangle: str) -> Any:
    (by_values, by_vectors), (values, vectors) = grads, results
    diagonal = eye(a.tape, a.shape[-1], dtype=bool)
    inner: Any = 0 if by_values is None else np.where(diagonal, by_values[..., None], 0)
    if by_vectors is not None:
        gaps = np.where(diagonal, np.inf, values[..., None, :] - values[..., None])
        inner = inner + vectors.mT @ by_vectors / gaps
    whole = vectors @ inner @ vectors.mT
    # Only one triangle is read.
    lower = halved_triangle(whole + whole.mT)
    return lower if triangle == "L" else lower.mT


def _slogdet_gradient(grads: Any, results: Any, a: Any) -> Any:
    return None if grads[1] is None else grads[1][..., None, None] * inv(a).mT


_GRADIENTS: dict[object, Callable[..., Any]] = {
    np.linalg.inv: lambda grad, result, a: -result.mT @ grad @ result.mT,
    np.linalg.det: lambda grad, result, a: (grad * result)[..., None, None] * np.linalg.inv(a).mT,
    np.linalg.slogdet: _slogdet_gradient,
    np.linalg.eigh: _eigh_gradient,
    np.linalg.eigvalsh: lambda grad, result, a, half: _eigh_gradient((grad, None), np.linalg.eigh(a, half), a, half),
}


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = as_matrices("inv", a, square=True)
    return lapack(np.linalg.inv, a, [Spec(a.shape[-2:], a.dtype)])


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = as_matrices("det", a, square=True)
    return lapack(np.linalg.det, a, [Spec((), a.dtype)])


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = as_matrices("slogdet", a, square=True)
    return SlogdetResult(*lapack(np.linalg.slogdet, a, [Spec((), a.dtype), Spec((), real_dtype(a.dtype))]))


def _triangle(name: Any) -> str:
    if name not in ("L", "U", "l", "u"):
        raise ArgumentError(f'UPLO={name!r} names no triangle. Use "L" or "U".')
    return str(name).upper()


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    a = as_matrices("eigh", a, square=True)
    cores = [Spec(a.shape[-1:], real_dtype(a.dtype)), Spec(a.shape[-2:], a.dtype)]
    return EighResult(*lapack(np.linalg.eigh, a, cores, _triangle(UPLO)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    a = as_matrices("eigvalsh", a, square=True)
    return lapack(np.linalg.eigvalsh, a, [Spec(a.shape[-1:], real_dtype(a.dtype))], _triangle(UPLO))


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    """The results are always complex, as a recorded dtype can't depend on the data."""
    a = as_matrices("eig", a, square=True)
    dtype = np.promote_types(a.dtype, np.complex64)
    return EigResult(*lapack(np.linalg.eig, a, [Spec(a.shape[-1:], dtype), Spec(a.shape[-2:], dtype)]))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    a = as_matrices("eigvals", a, square=True)
    return lapack(np.linalg.eigvals, a, [Spec(a.shape[-1:], np.promote_types(a.dtype, np.complex64))])
