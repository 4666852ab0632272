"""The op behind `bx.stop_gradient`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from boxing.ir import Aliasing, Array, Example, Op, Rule, Shard, Spec
from boxing.layouts.strided import Strided
from boxing.recording import apply


@dataclass(frozen=True)
class StopGradient(Op):
    def infer(self, x: Spec) -> Spec:
        return x

    def rule(self, x: Spec) -> Rule:
        return Rule.rearranging([range(x.ndim)], range(x.ndim))

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        out[...] = x

    def aliasing(self, arg: Spec) -> Aliasing:
        return Aliasing(keeps_contiguous=True)

    def view(self, shard: Shard, arg: Strided) -> Strided:
        return arg

    def gradient(self, grad: Any, result: Any, x: Any) -> Sequence[Any]:
        return [None]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: apply(cls(), x), [(5, 3)], ["int8", "complex64"], reference=lambda x: x)
