"""searchsorted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.ops.reductions.extremes import INDEX
from boxing.ops.sorting.keys import sortable
from boxing.recording import Tensor, apply, implements


@dataclass(frozen=True)
class Searchsorted(Op):
    side: Any

    def infer(self, edges: Spec, values: Spec) -> Spec:
        return Spec(values.shape, INDEX)

    def rule(self, edges: Spec, values: Spec) -> Rule:
        """The position is a count of the edges below, so each rank counts its own."""
        return Rule([["edge"], range(values.ndim)], [range(values.ndim)], {"edge": "sum"})

    def kernel(self, shard: Shard, edges: Array, values: Array, out: Array) -> None:
        out[...] = np.searchsorted(sortable(edges), sortable(values), self.side)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda a, v: np.searchsorted(np.sort(a), v, "right"), [(5,), (2, 3)])
        yield Example(lambda a: np.searchsorted(np.cumsum(a != 0), [0, 2, 9]), [(5,)], ["int8"])


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    if np.ndim(a) != 1 or side not in ("left", "right"):
        raise ArgumentError(f'searchsorted got {np.shape(a)} and side={side!r}. Give a vector, and "left" or "right".')
    return apply(Searchsorted(side), a if sorter is None else np.take(a, sorter), v)
