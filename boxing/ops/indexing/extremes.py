"""`np.maximum.at` and `np.minimum.at`, as in the greatest value of each group."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxing.ir import Array, Example, Shard, Strategy
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.kernels import merge_at, picks_first, window
from boxing.ops.indexing.routing import routed_update
from boxing.ops.indexing.scatter import IndexedWrite, Update
from boxing.ops.shape.slicing import sliced
from boxing.recording import Tensor, apply


@dataclass(frozen=True)
class ExtremeAt(IndexedWrite):
    """Each element keeps the best of itself and its updates."""

    better: np.ufunc

    def kernel(self, shard: Shard, target: Array, updates: Array, *indices: Array, out: Array) -> None:
        out[...] = target
        view = window(out, self.runs, self.at, shard)
        merge_at(self.better, out, *picks_first(self.at, shard.results[0], view, updates, indices))

    def decompose(self, layouts: Strategy, *operands: Tensor) -> Tensor:
        return routed_update(self.at, self.runs, self.better, layouts.results[0], list(zip(operands, layouts.args)))

    def gradient(
        self, grad: Tensor, result: Tensor, target: Tensor, updates: Tensor, *indices: Tensor
    ) -> Sequence[Tensor | None]:
        def picked(table: Tensor) -> Any:
            return apply(Take(self.at), sliced(table, self.runs), *indices)

        # Tied elements share the gradient, as in `max`.
        stays, wins = (target == result).astype(grad.dtype), (updates == picked(result)).astype(grad.dtype)
        ties: Any = apply(Update(self.runs, self.at, True), stays, wins, *indices)
        share = grad / np.maximum(ties, 1)
        return [share * stays, picked(share) * wins, *[None] * len(indices)]

    @property
    def name(self) -> str:
        return f"at.{self.better.__name__}"

    @classmethod
    def examples(cls) -> Iterable[Example]:
        for better in np.maximum, np.minimum:
            yield Example(partial(_example, better), [(3, 4), (5, 3), (5,)], [("float64", "float64", "int64"), "int8"])


def _example(better: Any, target: Any, updates: Any, index: Any) -> Any:
    changed = target.copy()
    better.at(changed, np.s_[index % 6 - 3, 1:], updates)
    return changed
