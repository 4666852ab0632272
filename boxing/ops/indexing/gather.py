"""Reading by index, and its opposite, adding up by index. A split table stays where it is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from boxing.ir import Array, Example, Linear, Op, Rule, Shard, Spec, Strategy
from boxing.ir.rule import ANY_PENDING
from boxing.ir.spec import accumulator, is_inexact, neutral_zero
from boxing.layouts import PICK, Box, Layout
from boxing.ops.indexing.addressing import Addressing
from boxing.recording import Tensor, apply

_BLOCK = 1 << 15
"""Elements scattered at a time, so that their flat indices stay in cache."""


@dataclass(frozen=True)
class Take(Op):
    """Each rank reads the picks that its shard of the table has, and leaves the others pending."""

    at: Addressing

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


def read_rows(table: Array, rows: Array, dim: int, out: Array) -> None:
    """As `take`, for indices that are in range."""
    if table.flags.c_contiguous:
        # The default mode would buffer `out`.
        table.take(rows, dim, out, mode="clip")
    else:
        out[...] = table[(slice(None),) * dim + (rows,)]


@dataclass(frozen=True)
class ScatterSum(Op):
    """A table of zeros with the updates added where they point. Split indices leave a pending sum."""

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

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Also sends the updates to the table's wished layout, which beats reducing a table larger than they are."""
        found = super().strategies(args, given, wish)
        if found and wish is not None:
            found += super().strategies(args, (None,) * len(args), wish)
        return tuple(dict.fromkeys(found))

    def kernel(self, shard: Shard, updates: Array, *indices: Array, out: Array) -> None:
        out.fill(0)
        add_at(out, *picks_first(self.at, shard.results[0], out, updates, indices))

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


def picks_first(
    at: Addressing, box: Box, table: Array, updates: Array, indices: Sequence[Array]
) -> tuple[Array, tuple[Array, ...], Array]:
    """A view of the table with the indexed dims first, flat indices into it, and a row of updates for each."""
    local, missed = at.locate(box, indices)
    count = len(at.index_shape)
    table = np.moveaxis(table, at.dims, range(len(at.dims)))
    updates = np.moveaxis(updates, range(at.position, at.position + count), range(count))
    shape = updates.shape[:count]
    local = [np.broadcast_to(index, shape) for index in local]
    if missed is None:
        rows = updates.reshape(math.prod(shape), *updates.shape[count:])
        return table, tuple(index.reshape(-1) for index in local), rows
    hit = ~np.broadcast_to(missed, shape)
    return table, tuple(index[hit] for index in local), updates[hit]


def add_at(memory: Array, table: Array, picks: tuple[Array, ...], rows: Array) -> None:
    """As `np.add.at` on `table`, a view of the contiguous `memory`. NumPy's is fast only on flat indices."""
    if not rows.size:
        return
    strides = [stride // table.itemsize for stride in table.strides]
    starts = sum((index * stride for index, stride in zip(picks[1:], strides[1:])), picks[0] * strides[0])
    within = np.array([(table.ctypes.data - memory.ctypes.data) // table.itemsize])
    for length, stride in zip(rows.shape[1:], strides[len(picks) :]):
        within = np.add.outer(within, np.arange(length) * stride).reshape(-1)
    height = max(_BLOCK // len(within), 1)
    for top in range(0, len(rows), height):
        places = np.add.outer(starts[top : top + height], within)
        np.add.at(memory.reshape(-1), places.reshape(-1), rows[top : top + height].reshape(-1))
