"""Refusals that depend on data, and so are made during the run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from boxing.errors import ArgumentError, user_line
from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.ops.elementwise.operands import broadcast_rule
from boxing.recording import Tensor, apply


@dataclass(frozen=True)
class Require(Op):
    """The first argument. A run raises if the second, which broadcasts to it, is false anywhere."""

    message: str = field(repr=False)
    source: str = field(default_factory=user_line, compare=False, repr=False)

    elementwise: ClassVar[bool] = True

    def infer(self, x: Spec, holds: Spec) -> Spec:
        return x

    def rule(self, x: Spec, holds: Spec) -> Rule:
        return broadcast_rule([x, holds])

    def kernel(self, shard: Shard, x: Array, holds: Array, out: Array) -> None:
        if not holds.all():
            raise ArgumentError(self.message, self.source)
        out[...] = x

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, holds: Tensor) -> Sequence[Any]:
        return [grad, None]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x, y: required(x, (y > 0) | ~(y > 0), ""), [(5, 3), (3,)], reference=lambda x, y: x)


def required(x: Any, holds: Any, message: str) -> Any:
    """`x`, if `holds` is true throughout. A known condition is checked at once."""
    if isinstance(holds, Tensor):
        return apply(Require(message), x, holds)
    if not holds.all():
        raise ArgumentError(message)
    return x
