"""Reading a split table by indices that are known when compiling, so that only rows that change owner move."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.ir import Array, Example, Literal, Shard, Spec, Strategy
from boxing.ir.moves import Move
from boxing.layouts import Layout, Pieces
from boxing.layouts.layout import canonical
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.kernels import read_rows
from boxing.ops.indexing.parcels import count_distances, parcels_for, picking
from boxing.ops.local import Local
from boxing.recording import Tensor

MAX_PARCELS = 64
"""One for each distance between an owner and a reader. Where more are needed, the picks are routed or left pending."""


@dataclass(frozen=True)
class Pick(Take):
    """A `Take` along one dim, whose index argument is the constant `index`."""

    index: Literal = field(repr=False)

    @property
    def name(self) -> str:
        return "take"

    @property
    def dim(self) -> int:
        return self.at.dims[0]

    def moves(self, table: Spec, *indices: Spec) -> Sequence[Move] | None:
        return picking(table, self.dim, self.index.array)

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Also those in which the mesh axes that split the table's rows split the picks."""
        pending, direct = super().strategies(args, given, wish), []
        for (table, index), (result,) in pending:
            split = table.split_of(self.dim)
            if not split or index.splits:
                continue
            wished = wish.split_of(self.dim) if wish and wish.mesh == table.mesh else None
            cuts = [wished.pieces] if wished and wished.axes == split.axes else []
            owned = table.pieces(split, args[0].shape[self.dim])
            for pieces in *cuts, *self._cuts_in_place(owned), None:
                splits = [*result.splits, split._replace(pieces=pieces)]
                layout = canonical(Layout(table.mesh, splits, table.partial), self.infer(*args).shape)
                readers = layout.pieces_along(self.dim, len(self.index.array))
                if 2 * len(owned) <= MAX_PARCELS or count_distances(self.index.array, owned, readers) <= MAX_PARCELS:
                    direct.append(Strategy((table, index), (layout,)))
        return tuple(dict.fromkeys([*pending, *direct]))

    def _cuts_in_place(self, owned: Pieces) -> list[Pieces]:
        """Ascending indices, such as a mask's, can all stay where their rows are."""
        index = self.index.array
        if index.ndim > 1 or (index[1:] < index[:-1]).any():
            return []
        return [tuple((int(start), int(stop)) for start, stop in index.searchsorted(owned))]

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        split = layouts.args[0].split_of(self.dim)
        return split is not None and split.axes[0] not in layouts.results[0].partial_axes

    def decompose(self, layouts: Strategy, table: Tensor, *indices: Tensor) -> Any:
        """Shards trade one parcel for each distance between them, as that gives every shard a box of it."""
        if layouts.args[1].splits:
            return super().decompose(layouts, table, *indices)
        (stored, _), (layout,) = layouts.args, layouts.results
        readers = layout.pieces_along(self.dim, len(self.index.array))
        needs = [np.unique(self.index.array[start:stop]) for start, stop in readers]
        parcels = list(parcels_for(needs, stored, self.dim, table.shape[self.dim]))
        operands = [table, *(parcel.delivered(table, self.dim) for parcel in parcels)]
        contents = tuple(parcel.rows for parcel in parcels)
        return PickFromParcels.record(operands, self.infer(table.value.spec), layout, self, contents)

    def gradient(self, grad: Tensor, result: Tensor, table: Tensor, *indices: Tensor) -> Sequence[Tensor | None]:
        index = self.index.array
        if index.shape == self.at.lengths == np.unique(index).shape:
            return [grad.take(index.argsort(), self.dim), None]
        return super().gradient(grad, result, table, *indices)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (x[[5, 0, 6, 2, -1, 2]], x[np.arange(7) % 3 > 0], x[:, [[2, 0], [1, 1]]]), [(7, 3)])
        yield Example(lambda x: (x[[3, 0, 4, 1, 2]], x[::-1][[4, 4, 0, 1]], x[[]]), [(5,)])


@dataclass(frozen=True)
class PickFromParcels(Local):
    pick: Pick
    contents: tuple[Literal, ...] = field(repr=False)

    def moves(self, table: Spec, *parcels: Spec) -> Sequence[Move] | None:
        return self.pick.moves(table)

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        dim, (table, *parcels), (out,) = self.pick.dim, args, outs
        index, (start, stop) = self.pick.index.array[slice(*shard.results[0][dim])], shard.args[0][dim]
        deliveries = []
        for parcel, box, contents in zip(parcels, shard.args[1:], self.contents):
            if len(rows := contents.array[slice(*box[dim])]):
                places = (index >= rows[0]) & (index <= rows[-1])
                deliveries.append((parcel, rows.searchsorted(index[places]), places.nonzero()))
        # Rows that parcels will overwrite read any own row first, which is faster than skipping them.
        own, before = (index - start).clip(0, stop - start - 1), (slice(None),) * dim

        def run() -> None:
            if table.size:
                read_rows(table, own, dim, out)
            for parcel, rows, places in deliveries:
                out[*before, *places] = parcel[*before, rows]

        return run

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        self.bind(shard, arrays, [out])()
