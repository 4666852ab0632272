"""The contraction of two tensors, which every kind of product is recorded as."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from opt_einsum import get_symbol

from boxing.ir import Array, Example, Linear, Op, Rule, Shard, Spec
from boxing.ops.linalg.gemm import bind_contraction
from boxing.recording import Tensor, apply


@dataclass(frozen=True)
class Contract(Op):
    """`einsum("left,right->result")` of one dtype. Each label is in two or three of these, once in each."""

    left: str
    right: str
    result: str

    @property
    def name(self) -> str:
        return "matmul"

    def describe(self) -> str:
        return f"matmul[{self.left},{self.right}->{self.result}]"

    def _lengths(self, a: Spec, b: Spec) -> dict[str, int]:
        return dict(zip(self.left + self.right, a.shape + b.shape))

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(tuple(map(self._lengths(a, b).__getitem__, self.result)), a.dtype)

    def rule(self, a: Spec, b: Spec) -> Rule:
        pending = "max" if a.dtype.kind == "b" else "sum"
        reduced: dict[Any, str] = {label: pending for label in self.left if label not in self.result}
        return Rule([self.left, self.right], [self.result], reduced, [Linear((0,)), Linear((1,))])

    def kernel(self, shard: Shard, a: Array, b: Array, out: Array) -> None:
        self.bind(shard, [a, b], [out])()

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        return bind_contraction((self.left, self.right, self.result), args[0], args[1], outs[0])

    def gradient(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Sequence[Any]:
        seed = Term(grad, self.result)
        return [
            partial(contract, seed, Term(b, self.right), self.left),
            partial(contract, Term(a, self.left), seed, self.right),
        ]

    def flops(self, a: Spec, b: Spec) -> float:
        return 2.0 * math.prod(self._lengths(a, b).values())

    @classmethod
    def examples(cls) -> Iterable[Example]:
        every = ("float64", "int8", "bool", "float16", "complex64", ("float32", "int16"))
        yield Example(np.matmul, [(5, 3), (3, 4)], every)
        for shapes in ([(3,), (3,)], [(3,), (2, 3, 4)], [(5, 3), (3,)], [(2, 5, 3), (3, 4)], [(2, 0), (0, 3)]):
            yield Example(np.matmul, shapes)
        yield Example(np.matmul, [(2, 1, 2, 3), (3, 3, 2)])
        yield Example(lambda a, b: a.T @ b.T, [(3, 5), (4, 3)])
        yield Example(np.dot, [(2, 2, 3), (2, 3, 4)])
        yield Example(np.dot, [(5, 3), ()])
        yield Example(np.inner, [(5, 3), (2, 3)])
        yield Example(np.outer, [(5,), (2, 2)])
        yield Example(lambda a, b: (np.vdot(a, b), np.vecdot(a, b)), [(5, 3), (5, 3)], ["float64", "complex64"])
        yield Example(partial(np.tensordot, axes=([2, 0], [0, 1])), [(2, 5, 3), (3, 2, 4)])
        einsums: dict[str, list[tuple[int, ...]]] = {
            "bqhd,bkhd->bhqk": [(2, 3, 2, 3), (2, 4, 2, 3)],
            "ij,jk,kl": [(5, 3), (3, 4), (4, 2)],
            "...i,...i->...": [(5, 1, 3), (2, 3)],
            "ij,k->kj": [(5, 3), (2,)],
            "iij,jk->ki": [(3, 3, 2), (2, 5)],
            "ijk->kj": [(2, 5, 3)],
        }
        for subscripts, operands in einsums.items():
            yield Example(partial(np.einsum, subscripts), operands)


class Term(NamedTuple):
    """A tensor with a label for each dim."""

    tensor: Tensor
    labels: Sequence[Hashable]


def contract(a: Term, b: Term, result: Sequence[Hashable]) -> Tensor:
    """Record a `Contract`, with labels spelt in one way so that equal products are equal ops."""
    symbols = {label: get_symbol(index) for index, label in enumerate(dict.fromkeys([*a.labels, *b.labels]))}
    spelt = ("".join(map(symbols.__getitem__, labels)) for labels in (a.labels, b.labels, result))
    return apply(Contract(*spelt), a.tensor, b.tensor)
