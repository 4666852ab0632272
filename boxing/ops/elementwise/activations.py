"""The few ops of `bx.nn` that composing NumPy's would make slow or unstable."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.ops.elementwise.operands import blocks, broadcast_rule
from boxing.ops.elementwise.ufuncs import TRANSCENDENTAL_FLOPS
from boxing.ops.reductions.reduce import Reduce
from boxing.recording import apply


class _Squashing(Op):
    elementwise: ClassVar[bool] = True

    def infer(self, x: Spec) -> Spec:
        return x

    def rule(self, x: Spec) -> Rule:
        return broadcast_rule([x])

    def flops(self, x: Spec) -> float:
        return TRANSCENDENTAL_FLOPS * x.size


@dataclass(frozen=True)
class Sigmoid(_Squashing):
    """An op of its own, as the chain rule through an exp that overflowed would give NaN."""

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        with np.errstate(over="ignore"):
            for part, (given,) in blocks(out, [x]):
                np.exp(np.negative(given, part), part)
                np.divide(1, np.add(part, 1, part), part)

    def gradient(self, grad: Any, result: Any, x: Any) -> Sequence[Any]:
        return [grad * result * (1 - result)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: apply(cls(), x), [(5, 3)], ["float64", "float32"], lambda x: (np.tanh(x / 2) + 1) / 2)


@dataclass(frozen=True)
class NormalCdf(_Squashing):
    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        for part, (given,) in blocks(out, [x]):
            # NumPy has no error function.
            tails = np.fromiter(map(math.erfc, (given / -math.sqrt(2)).ravel().tolist()), float, part.size)
            np.multiply(tails.reshape(part.shape), 0.5, part)

    def gradient(self, grad: Any, result: Any, x: Any) -> Sequence[Any]:
        return [grad * np.exp(x**2 * -0.5) / math.sqrt(2 * math.pi)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        reference = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
        yield Example(lambda x: apply(cls(), x), [(5, 3)], ["float64"], reference)


@dataclass(frozen=True)
class Peak(Reduce):
    """The maximum that softmax subtracts. It cancels out, so it has no gradient, and needs no node to say so."""

    def gradient(self, grad: Any, result: Any, x: Any) -> Sequence[Any]:
        return [None]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(
            lambda x: apply(cls(np.maximum, (0,), True, x.dtype), x), [(5, 3)], ["int8"], lambda x: x.max(0)[None]
        )
