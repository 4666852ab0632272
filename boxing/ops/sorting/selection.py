"""Order statistics: the values that a sort would leave at some places, found without moving any."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ir.strategies import strategies_from_rule
from boxing.layouts import DimSplit, Layout, box_shape
from boxing.layouts.boxes import pieces_of_sizes
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.sorting.bisection import INT64, Bisection
from boxing.ops.sorting.keys import code_dtype, decode, encode, has_codes
from boxing.ops.sorting.sort import argsort, put_back, sort
from boxing.recording import Tensor, apply

SEARCH = Bisection(4, INT64)


@dataclass(frozen=True)
class Select(Composite):
    """The first `kept` dims index the rows, and the others are pooled. The second argument has each row's places."""

    kept: int
    always_across: bool = field(default=False, repr=False)
    """Leave split dims split, even where the tensor is so small that gathering it costs less."""

    def infer(self, x: Spec, places: Spec) -> Spec:
        return Spec(places.shape, x.dtype)

    def rule(self, x: Spec, places: Spec) -> Rule:
        rows = [*range(self.kept), None]
        return Rule([range(x.ndim), rows], [rows], across=range(self.kept, x.ndim))

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        (x, places), rule = args, self.rule(*args)
        results = [self.infer(*args)]
        local = strategies_from_rule(Rule(rule.args, rule.results), args, results, given, wish)
        across = []
        for each in strategies_from_rule(rule, args, results, given, wish):
            shards = each.args[0].mesh.count(self._axes(each.args[0]))
            gathering = x.size * x.dtype.itemsize * (shards - 1)
            if shards > 1 and (self.always_across or SEARCH.bytes_received([x.dtype], places.size, shards) < gathering):
                across.append(each)
        if across:
            local = tuple(each for each in local if each.args[0].split_axes == across[0].args[0].split_axes)
        return (*across, *local)

    def _axes(self, layout: Layout) -> tuple[int, ...]:
        return tuple(axis for split in layout.splits if split.dim >= self.kept for axis in split.axes)

    def kernel(self, shard: Shard, x: Array, places: Array, out: Array) -> None:
        codes = np.empty((*x.shape[: self.kept], math.prod(x.shape[self.kept :])), code_dtype(x.dtype))
        _sorted_codes(shard, x, codes)
        out[...] = decode(np.take_along_axis(codes, places, -1), x.dtype)

    def decompose(self, layouts: Strategy, x: Tensor, places: Tensor) -> Any:
        (lies, rows), pooled = layouts.args, range(self.kept, x.ndim)
        sizes = map(math.prod, product(*(box_shape(lies.pieces_along(dim, x.shape[dim])) for dim in pooled)))
        spec = Spec((*x.shape[: self.kept], math.prod(x.shape[self.kept :])), code_dtype(x.dtype))
        flat = Layout(lies.mesh, [*rows.splits, DimSplit(self.kept, self._axes(lies), pieces_of_sizes(sizes))])
        found = SEARCH.record([per_shard(_sorted_codes, [x], spec, flat)], places, flat)
        return per_shard(_selected, [found], Spec(places.shape, x.dtype), rows)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, places: Tensor) -> Sequence[Any]:
        rows = pooled_rows(x, self.kept)
        origins: Any = np.take_along_axis(argsort(rows), places, -1)  # type: ignore[arg-type]
        return [put_back(grad, origins, self.kept, rows).reshape(x.shape), None]

    def flops(self, x: Spec, places: Spec) -> float:
        return x.size * math.prod(x.shape[self.kept :]).bit_length()

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (np.median(x), np.median(x, 0), np.median(x, 1, keepdims=True)), [(4, 3)])
        yield Example(lambda x: (np.nanmedian(x, 0), np.quantile(x, [0.3, 1], 1, method="nearest")), [(4, 3)])
        yield Example(
            lambda x: apply(Select(1, True), x, np.array([[0, 11], [5, 5]])),
            [(2, 4, 3)],
            ["float64", "int8", "bool"],
            lambda x: np.take_along_axis(np.sort(x.reshape(2, 12)), np.array([[0, 11], [5, 5]]), -1),
        )


def _sorted_codes(shard: Shard, x: Array, out: Array) -> None:
    encode(x, out.reshape(x.shape))
    out.sort(kind="stable" if out.itemsize == 1 else None)


def _selected(shard: Shard, found: Array, out: Array) -> None:
    out[...] = decode(found[..., 0, :, 2], out.dtype)


def pooled_rows(x: Any, kept: int) -> Any:
    return x.reshape((*x.shape[:kept], math.prod(x.shape[kept:])))


def order_statistics(x: Any, kept: int, places: Any) -> Any:
    """What would stand at `places` of each row, if all but the first `kept` dims were pooled and sorted."""
    places = np.broadcast_to(x.tape.tensor(places), (*x.shape[:kept], places.shape[-1]))
    if x.dtype.kind == "c" or not has_codes(x.dtype):
        rows: Any = sort(pooled_rows(x, kept))
        return np.take_along_axis(rows, places, -1)
    return apply(Select(kept), x.reshape(*x.shape, 1) if x.ndim == kept else x, places)
