"""Sorting, which needs whole rows, and top_k, which needs only each shard's candidates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError
from boxing.ir import Array, Example, Op, Rule, Shard, Spec, Strategy
from boxing.ir.rule import whole_along
from boxing.ir.spec import BFLOAT16, accumulator, is_inexact
from boxing.ops.arguments import as_integer, as_integers, normalize_axis
from boxing.ops.composite import Composite
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.gather import scatter_sum
from boxing.ops.indexing.subscripts import in_bounds
from boxing.ops.local import per_shard
from boxing.ops.reductions.extremes import INDEX
from boxing.ops.reductions.reduce import Axes, axes_of, reduced_shape
from boxing.recording import Tensor, apply, apply_all, implements, tape_of
from boxing.recording.overloading import overloaded


def _sortable(x: Array) -> Array:
    """bfloat16's own comparison doesn't put NaN last."""
    return x.astype(np.float32) if x.dtype == BFLOAT16 else x


def _put_back(values: Tensor, indices: Tensor, axis: int, x: Tensor) -> Tensor:
    """Zeros in the shape of `x`, with each value where its index along `axis` says that it came from."""
    follows = tuple(whole_along(x.ndim, axis))
    return scatter_sum(Addressing(tuple(range(x.ndim)), x.shape, follows, values.shape), values, [indices])


@dataclass(frozen=True)
class Sort(Op):
    axis: int

    def infer(self, x: Spec) -> Spec:
        return x

    def rule(self, x: Spec) -> Rule:
        return Rule([whole_along(x.ndim, self.axis)], [whole_along(x.ndim, self.axis)])

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        if x.dtype == BFLOAT16:
            out[...] = np.sort(_sortable(x), self.axis)
        else:
            out[...] = x
            out.sort(self.axis)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> Sequence[Any]:
        return [_put_back(grad, x.argsort(self.axis), self.axis, x)]

    def flops(self, x: Spec) -> float:
        return x.size * x.shape[self.axis].bit_length()

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (np.sort(x, 0), np.sort(x), np.sort(x, None)), [(5, 3)], ["float64", "int8", "bool"])
        yield Example(lambda x: (np.median(x), np.median(x, 0), np.median(x, 1, keepdims=True)), [(4, 3)])


@dataclass(frozen=True)
class Argsort(Sort):
    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, INDEX)

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        out[...] = _sortable(x).argsort(self.axis, kind="stable")

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (x.argsort(0, kind="stable"), np.argsort(x, stable=True)), [(5, 3)])


def _along(a: Tensor, axis: Any) -> tuple[int, Tensor]:
    return (0, a.ravel()) if axis is None else (normalize_axis(axis, a.ndim), a)


@implements(np.sort)
def sort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    axis, a = _along(a, axis)
    return apply(Sort(axis), a)


@implements(np.argsort)
def argsort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    """Always stable, so that the order of ties doesn't depend on the machine."""
    axis, a = _along(a, axis)
    return apply(Argsort(axis), a)


@implements(np.partition)
def partition(a: Tensor, kth: Any, axis: Any = -1) -> Tensor:
    """Sorted, which is a partition about every place."""
    return sort(*_partitioned(a, kth, axis))


@implements(np.argpartition)
def argpartition(a: Tensor, kth: Any, axis: Any = -1) -> Tensor:
    return argsort(*_partitioned(a, kth, axis))


def _partitioned(a: Tensor, kth: Any, axis: Any) -> tuple[Tensor, int]:
    axis, a = _along(a, axis)
    in_bounds(np.array(as_integers(kth, "kth")), a.shape[axis], axis)
    return a, axis


def _sorted_rows(a: Tensor, axes: Axes) -> Any:
    """With these axes merged into a last one, and sorted along it."""
    kept = [dim for dim in range(a.ndim) if dim not in axes]
    count = math.prod(a.shape[dim] for dim in axes)
    return sort(a.transpose([*kept, *axes]).reshape([*(a.shape[dim] for dim in kept), count]))


def _unless_nan(statistic: Any, rows: Any) -> Any:
    if not rows.shape[-1] or not is_inexact(rows.dtype):
        return statistic
    return np.where(np.isnan(rows[..., -1]), rows[..., -1], statistic)


@implements(np.median)
def median(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = axes_of(a, axis)
    rows = _sorted_rows(a, axes)
    count = rows.shape[-1]
    middle = _unless_nan(rows[..., (count - 1) // 2 : count // 2 + 1].mean(-1), rows)
    return middle.reshape(reduced_shape(a.shape, axes, keepdims))


def _register_quantile(function: Callable[..., Any], whole: int) -> None:
    @implements(function)
    def lazy(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        """By NumPy's default method, which interpolates linearly."""
        if isinstance(q, Tensor) or not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= whole)):
            raise ArgumentError(f"q is {q!r}. Give Python or NumPy numbers from 0 to {whole}.")
        axes = axes_of(a, axis)
        rows = _sorted_rows(a, axes)
        if not rows.shape[-1] or a.dtype.kind in "bc":
            raise ArgumentError(f"{a!r} has no quantiles along axis {axis}. Give one or more real numbers.")
        dtype = function(np.ones(1, a.dtype), q).dtype
        places = np.ravel(q) / whole * (rows.shape[-1] - 1)
        below, above = (rows[..., near(places).astype(np.intp)].astype(dtype) for near in (np.floor, np.ceil))
        share = (places % 1).astype(accumulator(dtype))
        between = np.where(share == 0, below, below + (above - below) * share)
        found = _unless_nan(np.moveaxis(between, -1, 0), rows).astype(dtype)
        return found.reshape(np.shape(q) + reduced_shape(a.shape, axes, keepdims))


_register_quantile(np.quantile, 1)
_register_quantile(np.percentile, 100)


@dataclass(frozen=True)
class Searchsorted(Op):
    side: Any

    def infer(self, edges: Spec, values: Spec) -> Spec:
        return Spec(values.shape, INDEX)

    def rule(self, edges: Spec, values: Spec) -> Rule:
        """The position is a count of the edges below, so each rank counts its own."""
        return Rule([["edge"], range(values.ndim)], [range(values.ndim)], {"edge": "sum"})

    def kernel(self, shard: Shard, edges: Array, values: Array, out: Array) -> None:
        out[...] = np.searchsorted(_sortable(edges), _sortable(values), self.side)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda a, v: np.searchsorted(np.sort(a), v, "right"), [(5,), (2, 3)])
        yield Example(lambda a: np.searchsorted(np.cumsum(a != 0), [0, 2, 9]), [(5,)], ["int8"])


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    if np.ndim(a) != 1 or side not in ("left", "right"):
        raise ArgumentError(f'searchsorted got {np.shape(a)} and side={side!r}. Give a vector, and "left" or "right".')
    return apply(Searchsorted(side), a if sorter is None else np.take(a, sorter), v)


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
        return [_put_back(grad[0], result[1], self.axis, x)]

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
