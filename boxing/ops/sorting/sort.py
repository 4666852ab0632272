"""sort, argsort, lexsort and the partitions. All are stable, so no result depends on the layout or the machine."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ir.op import result_specs
from boxing.ir.rule import whole_along
from boxing.ir.strategies import strategies_from_rule
from boxing.layouts import Layout
from boxing.ops.arguments import as_integers, normalize_axis
from boxing.ops.composite import Composite
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.gather import scatter_sum
from boxing.ops.indexing.subscripts import in_bounds
from boxing.ops.local import exact_layout
from boxing.ops.reductions.extremes import INDEX
from boxing.ops.sorting.dealing import search_for, sorted_across
from boxing.ops.sorting.keys import has_codes, stable_order, stable_sort
from boxing.recording import Tensor, apply, implements, tape_of


def put_back(values: Tensor, indices: Tensor, axis: int, x: Tensor) -> Tensor:
    """Zeros in the shape of `x`, with each value where its index along `axis` says that it came from."""
    follows = tuple(whole_along(x.ndim, axis))
    return scatter_sum(Addressing(tuple(range(x.ndim)), x.shape, follows, values.shape), values, [indices])


@dataclass(frozen=True)
class Sort(Composite):
    axis: int
    always_across: bool = field(default=False, repr=False)
    """Leave a split axis split, even where the tensor is so small that gathering it costs less."""

    gives_indices: ClassVar[bool] = False

    def infer(self, *keys: Spec) -> Spec:
        return keys[0]

    def rule(self, *keys: Spec) -> Rule:
        dims = range(keys[0].ndim)
        return Rule([dims] * len(keys), [dims], across=[self.axis])

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """A large tensor is gathered only where the result is wanted whole."""
        labels = whole_along(args[0].ndim, self.axis)
        local = strategies_from_rule(Rule([labels] * len(args), [labels]), args, result_specs(self, args), given, wish)
        found = strategies_from_rule(self.rule(*args), args, result_specs(self, args), given, wish)
        across = [each for each in found if self._is_worthwhile(args, each.args[0])]
        if across and (wish is None or wish.split_of(self.axis)):
            local = tuple(each for each in local if each.args[0].split_axes == across[0].args[0].split_axes)
        return (*across, *local)

    def _is_worthwhile(self, keys: tuple[Spec, ...], layout: Layout) -> bool:
        pieces = layout.pieces_along(self.axis, keys[0].shape[self.axis])
        if len(pieces) == 1 or not keys[0].size or not all(has_codes(key.dtype) for key in keys):
            return False
        size = sum(key.size * key.dtype.itemsize for key in keys)
        # With enough rows the split can move to them, which sends the data once. Otherwise it is gathered.
        otherwise = size if keys[0].size >= len(pieces) * keys[0].shape[self.axis] else size * (len(pieces) - 1)
        return self.always_across or 2 * search_for(keys, self.axis, len(pieces))[1] < otherwise

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return (
            sum(start < stop for start, stop in layouts.args[0].pieces_along(self.axis, args[0].shape[self.axis])) > 1
        )

    def decompose(self, layouts: Strategy, *keys: Any) -> Any:
        rows: list[Any] = [np.moveaxis(key, self.axis, -1) for key in keys]
        layout = exact_layout(rows[0])
        assert layout is not None
        found: Any = sorted_across(rows, layout, self.name, self.gives_indices, self.always_across)
        return np.moveaxis(found, -1, self.axis)

    def kernel(self, shard: Shard, *keys: Array, out: Array) -> None:
        stable_sort(keys[0], out, self.axis)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> Sequence[Any]:
        return [put_back(grad, apply(Argsort(self.axis, self.always_across), x), self.axis, x)]

    def flops(self, *keys: Spec) -> float:
        return len(keys) * keys[0].size * keys[0].shape[self.axis].bit_length()

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (np.sort(x, 0), np.sort(x), np.sort(x, None)), [(5, 3)], ["float64", "int8", "bool"])
        dtypes = ["float64", "int8", "bool"]
        yield Example(lambda x: apply(Sort(0, True), x[::-1]), [(7, 2)], dtypes, lambda x: np.sort(x, 0))
        yield Example(lambda x: apply(Sort(0, True), x), [(11,)], ["float64", "int32"], np.sort)


@dataclass(frozen=True)
class Argsort(Sort):
    """By one key or several, of which the first counts most."""

    gives_indices: ClassVar[bool] = True

    def infer(self, *keys: Spec) -> Spec:
        return Spec(keys[0].shape, INDEX)

    def kernel(self, shard: Shard, *keys: Array, out: Array) -> None:
        out[...] = stable_order(keys, self.axis)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (x.argsort(0, kind="stable"), np.argsort(x, stable=True)), [(5, 3)])
        yield Example(lambda x, y: (np.lexsort((x, y), 0), np.lexsort(x)), [(5, 3)] * 2, ["int8"])
        yield Example(
            lambda x, y: apply(Argsort(1, True), x, y),
            [(2, 7)] * 2,
            [("bool", "float16")],
            lambda x, y: np.lexsort((y, x)),
        )


def _along(a: Tensor, axis: Any, kind: Any = None, stable: Any = None) -> tuple[int, Tensor]:
    try:
        np.sort(np.empty(0), kind=kind, stable=stable)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{error}. Leave both kind and stable out: every sort here is stable.") from None
    return (0, a.ravel()) if axis is None else (normalize_axis(axis, a.ndim), a)


@implements(np.sort)
def sort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    axis, a = _along(a, axis, kind, stable)
    return apply(Sort(axis), a)


@implements(np.argsort)
def argsort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    axis, a = _along(a, axis if a.ndim else None, kind, stable)
    return apply(Argsort(axis), a)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Tensor:
    listed = list(keys)
    if len(shapes := {np.shape(key) for key in listed}) != 1 or () in shapes:
        raise ShapeError(f"the keys of lexsort are {list(map(np.shape, listed))}. Give arrays that have one shape.")
    columns = list(map(tape_of(listed).tensor, listed[::-1]))
    return apply(Argsort(normalize_axis(axis, columns[0].ndim)), *columns)


@implements(np.partition)
def partition(a: Tensor, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Tensor:
    """Sorted, which is a partition about every place."""
    return sort(*_partitioned(a, kth, axis))


@implements(np.argpartition)
def argpartition(a: Tensor, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Tensor:
    return argsort(*_partitioned(a, kth, axis))


def _partitioned(a: Tensor, kth: Any, axis: Any) -> tuple[Tensor, int]:
    axis, a = _along(a, axis)
    in_bounds(np.array(as_integers(kth, "kth")), a.shape[axis], axis)
    return a, axis
