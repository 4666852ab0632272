"""top_k, which needs only each shard's candidates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ir.rule import whole_along
from boxing.ir.spec import accumulator
from boxing.ops.arguments import as_integer, normalize_axis
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.reductions.extremes import INDEX
from boxing.ops.sorting.sort import put_back
from boxing.recording import Tensor, apply_all, tape_of
from boxing.recording.overloading import overloaded


def _ranking(rows: Array, largest: bool) -> Array:
    """A stable argsort along the last dim, in either direction."""
    if not largest:
        return rows.argsort(kind="stable")
    backwards: Array = rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")
    return backwards[..., ::-1]


def _best_in_rows(rows: Array, k: int, largest: bool) -> Array:
    length = rows.shape[1]
    if 4 * k > length:
        return _ranking(rows, largest)[:, :k]
    edge = length - k if largest else k - 1
    parted = rows.argpartition(edge)
    threshold = np.take_along_axis(rows, parted[:, edge, None], 1)
    chosen = np.sort(parted[:, edge:] if largest else parted[:, :k])
    values = np.take_along_axis(rows, chosen, 1)
    best: Array = np.take_along_axis(chosen, _ranking(values, largest), 1)
    # Where the k-th value has equals that were left out, the partition may have taken later ones.
    unsure = ((rows == threshold).sum(1) != (values == threshold).sum(1)) | (threshold != threshold)[:, 0]
    best[unsure] = _ranking(rows[unsure], largest)[:, :k]
    return best


@dataclass(frozen=True)
class TopK(Composite):
    k: int
    axis: int
    largest: bool

    def infer(self, x: Spec) -> Sequence[Spec]:
        values = x.with_length(self.axis, self.k)
        return values, Spec(values.shape, INDEX)

    def rule(self, x: Spec) -> Rule:
        return Rule([range(x.ndim)], [whole_along(x.ndim, self.axis)] * 2, across=[self.axis])

    def kernel(self, shard: Shard, x: Array, out: tuple[Array, Array]) -> None:
        values, indices = (np.moveaxis(each, self.axis, -1) for each in out)
        rows = np.moveaxis(x, self.axis, -1)
        flat = rows.reshape(-1, rows.shape[-1]).astype(accumulator(x.dtype), copy=False)
        indices[...] = _best_in_rows(flat, indices.shape[-1], self.largest).reshape(indices.shape)
        values[...] = np.take_along_axis(rows, indices, -1)

    def decompose(self, layouts: Strategy, x: Tensor) -> Any:
        (layout,), specs = layouts.args, self.infer(x.value.spec)
        pieces = layout.pieces_along(self.axis, x.shape[self.axis])
        # Candidates stand in the order of their shards, so that ties still go to the lowest index.
        ends, count = {0: 0}, 0
        for start, stop in sorted(pieces):
            count += min(self.k, stop - start)
            ends[stop] = count
        own = layout.recut(self.axis, tuple((ends[start], ends[stop]) for start, stop in pieces))
        candidates = per_shard(_candidates, [x], [spec.with_length(self.axis, count) for spec in specs], own, op=self)
        gathered = [each.to(layouts.results[0]) for each in candidates]
        return per_shard(_best_candidates, gathered, specs, layouts.results, op=self)

    def gradient(self, grad: tuple[Tensor, None], result: tuple[Tensor, Tensor], x: Tensor) -> Sequence[Any]:
        return [put_back(grad[0], result[1], self.axis, x)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def by_sorting(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
            ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
            indices = (-ranks if largest else ranks).argsort(axis, kind="stable").take(range(k), axis)
            return np.take_along_axis(x, indices, axis), indices

        for shape, k, axis, largest in [((5, 3), 2, 0, True), ((2, 25), 2, 1, True), ((25,), 2, 0, False)]:
            options: dict[str, Any] = {"k": k, "axis": axis, "largest": largest}
            dtypes = ("float64", "int8", "uint8", "bool", "float16")
            yield Example(partial(top_k, **options), [shape], dtypes, partial(by_sorting, **options))
        yield Example(lambda x: top_k(x[::-1], 7), [(7,)], reference=lambda x: by_sorting(x[::-1], 7, 0, True))
        yield Example(lambda x: top_k(x, 0), [(2, 3)], reference=lambda x: by_sorting(x, 0, 1, True))


def _candidates(shard: Shard, x: Array, out: tuple[Array, Array], op: TopK) -> None:
    """Each shard's own best, with their indices in the whole row."""
    op.kernel(shard, x, out)
    np.add(out[1], shard.args[0][op.axis][0], out[1])


def _best_candidates(shard: Shard, values: Array, indices: Array, out: tuple[Array, Array], op: TopK) -> None:
    op.kernel(shard, values, out)
    out[1][...] = np.take_along_axis(indices, out[1], op.axis)


@overloaded
def top_k(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest values along `axis`, best first, and their indices.

    Ties go to the lowest index, and NaN counts as the largest value, as in `np.sort`.
    """
    tape_of([x])
    k, axis = as_integer(k, "k"), normalize_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ArgumentError(
            f"k is {k}, but axis {axis} of {x.shape} has {x.shape[axis]} elements. Give 0 to that many."
        )
    if x.dtype.kind == "c":
        raise DTypeError("top_k needs real values. Rank by abs(x) or x.real.")
    values, indices = apply_all(TopK(k, axis, bool(largest)), x)
    return values, indices
