"""np.isin. The elements stay where they are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.recording import Tensor, apply, implements, tape_of


@dataclass(frozen=True)
class IsIn(Op):
    def infer(self, x: Spec, members: Spec) -> Spec:
        return Spec(x.shape, np.dtype(bool))

    def rule(self, x: Spec, members: Spec) -> Rule:
        """An element is in the set if it is in any rank's part of it."""
        parts = range(x.ndim, x.ndim + members.ndim)
        return Rule([range(x.ndim), parts], [range(x.ndim)], dict.fromkeys(parts, "max"))

    def kernel(self, shard: Shard, x: Array, members: Array, out: Array) -> None:
        out[...] = np.isin(x, members)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(np.isin, [(5, 3), (2, 2)], ["float32", "int8", "bool", ("uint8", "float32")])
        yield Example(lambda x: (np.isin(x, [1, 2], invert=True), np.isin(3, x), np.isin(x, [])), [(5,)], ["int8"])


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Tensor:
    found = apply(IsIn(), *map(tape_of([element, test_elements]).tensor, (element, test_elements)))
    return ~found if invert else found
