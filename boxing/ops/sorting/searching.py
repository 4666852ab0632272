"""searchsorted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.ops.reductions.extremes import INDEX
from boxing.ops.sorting.keys import BLOCK, sortable
from boxing.recording import Tensor, apply, implements

_GUESSES = 1 << 14
_FEWEST_EDGES = 8


def _are_even(edges: Array, values: Array) -> bool:
    """Whether they are floats that rise in about equal steps, as a histogram's do."""
    if edges.dtype.char not in "fd" or values.dtype.char not in "fd" or not _FEWEST_EDGES <= len(edges) <= _GUESSES:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(edges)
        return bool(steps.min() > 0 and steps.max() < 1.001 * steps.min())


def _guess(edges: Array, values: Array, side: Any, out: Array) -> None:
    """A search mispredicts a branch at each step. This divides, and searches only where that proves wrong."""
    last, follows = len(edges) - 1, np.less if side == "left" else np.less_equal
    with np.errstate(all="ignore"):
        np.copyto(out, (values - edges[0]) * (last / (edges[-1] - edges[0])) + 1, "unsafe")
    np.clip(out, 1, last, out)
    (wrong,) = np.nonzero(follows(edges.take(out - 1), values) <= follows(edges.take(out), values))
    out[wrong] = np.searchsorted(edges, values[wrong], side)


@dataclass(frozen=True)
class Searchsorted(Op):
    side: Any

    def infer(self, edges: Spec, values: Spec) -> Spec:
        return Spec(values.shape, INDEX)

    def rule(self, edges: Spec, values: Spec) -> Rule:
        """The position is a count of the edges below, so each rank counts its own."""
        return Rule([["edge"], range(values.ndim)], [range(values.ndim)], {"edge": "sum"})

    def kernel(self, shard: Shard, edges: Array, values: Array, out: Array) -> None:
        if values.size < BLOCK or not out.flags.c_contiguous or not _are_even(edges, values):
            out[...] = np.searchsorted(sortable(edges), sortable(values), self.side)
            return
        values, out = values.reshape(-1), out.reshape(-1)
        for start in range(0, values.size, _GUESSES):
            _guess(edges, values[start : start + _GUESSES], self.side, out[start : start + _GUESSES])

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda a, v: np.searchsorted(np.sort(a), v, "right"), [(5,), (2, 3)])
        yield Example(lambda a: np.searchsorted(np.cumsum(a != 0), [0, 2, 9]), [(5,)], ["int8"])


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    if np.ndim(a) != 1 or side not in ("left", "right"):
        raise ArgumentError(f'searchsorted got {np.shape(a)} and side={side!r}. Give a vector, and "left" or "right".')
    return apply(Searchsorted(side), a if sorter is None else np.take(a, sorter), v)
