"""Reading by index, and its opposite, adding up by index. A split table stays where it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boxing.ir import Array, Example, Linear, Op, Rule, Shard, Spec, Strategy
from boxing.ir.rule import ANY_PENDING
from boxing.ir.spec import accumulator, is_inexact, neutral_zero
from boxing.layouts import PICK, Layout
from boxing.ops.composite import Composite
from boxing.ops.creation import full
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.kernels import merge_at, picks_first, read_rows
from boxing.ops.indexing.routing import Roles, is_routed, routed_take, routed_update, with_routed
from boxing.ops.shape.slicing import whole_runs
from boxing.recording import Tensor, apply


class Indexed(Composite):
    """An op between a table and a selection from it. It is routed where the same mesh axes split the two."""

    roles: ClassVar[Roles]
    at: Addressing

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return is_routed(self.at, self.roles, layouts)

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        return with_routed(self.local_strategies(args, given, wish), self, self.at, self.roles, args, given, wish)

    def local_strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        return Op.strategies(self, args, given, wish)


@dataclass(frozen=True)
class Take(Indexed):
    """Each rank reads the picks that its shard of the table has, and leaves the others pending."""

    roles = Roles(tables=(0,), selection=-1)
    at: Addressing

    indexes_first: ClassVar[bool] = True

    def infer(self, table: Spec, *indices: Spec) -> Spec:
        return Spec(self.at.selected(table.shape, self.at.index_shape), table.dtype)

    def rule(self, table: Spec, *indices: Spec) -> Rule:
        return Rule(
            [range(table.ndim), *self.at.index_labels(indices)],
            [self.at.selected(range(table.ndim), self.at.factors)],
            # Integer arithmetic is exact in any order, so it may go before the picks are combined.
            reduced=dict.fromkeys(self.at.looked_up, PICK if is_inexact(table.dtype) else "sum"),
            linear=[Linear((0,), ANY_PENDING)],
        )

    def kernel(self, shard: Shard, table: Array, *indices: Array, out: Array) -> None:
        at = self.at
        local, missed = at.locate(shard.args[0], indices)
        if table.size and len(local) == 1:
            read_rows(table, local[0], at.dims[0], out)
        elif table.size:
            picks = dict(zip(at.dims, local))
            out[...] = table[tuple(picks.get(dim, slice(None)) for dim in range(table.ndim))]
        if missed is not None:
            missed = np.broadcast_to(missed, out.shape[at.position : at.position + len(at.index_shape)])
            out[(slice(None),) * at.position + (missed,)] = neutral_zero(out.dtype)

    def decompose(self, layouts: Strategy, table: Tensor, *indices: Tensor) -> Tensor:
        return routed_take(self.at, layouts, table, indices)

    def gradient(self, grad: Tensor, result: Tensor, table: Tensor, *indices: Tensor) -> Sequence[Tensor | None]:
        return [scatter_sum(self.at, grad, indices), *[None] * len(indices)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        dtypes = [("float64", "int64"), ("int8", "int8"), ("bool", "int8")]
        yield Example(lambda x, i: x[i % 10 - 5], [(5, 3), (4,)], dtypes)
        yield Example(lambda x, i: np.take(x, i % 3, axis=1), [(2, 3), (3, 2)], dtypes[:1])
        yield Example(lambda x, i: x[np.arange(5), i % 3], [(5, 3), (5,)], dtypes[:1])
        yield Example(lambda x, i: x[i % 3, :, [[0], [1]]], [(3, 2, 2), (3,)], dtypes[:1])
        yield Example(lambda x, i: np.take_along_axis(x, i % 3, 0), [(3, 5), (2, 5)], dtypes[:1])
        yield Example(lambda x, i: x[i % 5], [(5,), ()], dtypes[:1])


@dataclass(frozen=True)
class ScatterSum(Indexed):
    """A table of zeros with the updates added where they point. Split indices leave a pending sum."""

    roles = Roles(tables=(-1,), selection=0)
    at: Addressing

    def infer(self, updates: Spec, *indices: Spec) -> Spec:
        return Spec(self.at.table_shape(updates.shape), updates.dtype)

    def rule(self, updates: Spec, *indices: Spec) -> Rule:
        table = range(self.infer(updates).ndim)
        return Rule(
            [self.at.selected(table, self.at.factors), *self.at.index_labels(indices)],
            [table],
            reduced={factor: "sum" for factor in self.at.factors if factor not in table},
            linear=[Linear((0,))],
        )

    def local_strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Also sends the updates to the table's wished layout, which beats reducing a table larger than they are."""
        found = super().local_strategies(args, given, wish)
        if found and wish is not None:
            found += super().local_strategies(args, (None,) * len(args), wish)
        return tuple(dict.fromkeys(found))

    def kernel(self, shard: Shard, updates: Array, *indices: Array, out: Array) -> None:
        out.fill(0)
        merge_at(np.add, out, *picks_first(self.at, shard.results[0], out, updates, indices))

    def decompose(self, layouts: Strategy, updates: Tensor, *indices: Tensor) -> Tensor:
        shape, (layout,) = self.at.table_shape(updates.shape), layouts.results
        operands = [(full(updates.tape, shape, 0, updates.dtype), layout), *zip([updates, *indices], layouts.args)]
        return routed_update(self.at, whole_runs(shape), np.add, layout, operands)

    def gradient(self, grad: Tensor, result: Tensor, updates: Tensor, *indices: Tensor) -> Sequence[Tensor | None]:
        return [apply(Take(self.at), grad, *indices), *[None] * len(indices)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def whole(updates: Array, index: Array) -> Array:
            table = np.zeros((3, 2), updates.dtype)
            np.add.at(table, index % 3, updates)
            return table

        yield Example(
            lambda updates, index: scatter_sum(Addressing((0,), (3,), (None,), (5,)), updates, [index % 3]),
            [(5, 2), (5,)],
            [("float64", "int64"), "int8"],
            whole,
        )


def scatter_sum(at: Addressing, updates: Tensor, indices: Sequence[Tensor]) -> Tensor:
    wide = accumulator(updates.dtype)
    if wide == updates.dtype:
        return apply(ScatterSum(at), updates, *indices)
    return apply(ScatterSum(at), updates.astype(wide), *indices).astype(updates.dtype)
