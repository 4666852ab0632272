"""Reading a split table by indices that are known when compiling, so that only rows that change owner move."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.ir import Array, Example, Literal, Shard, Spec, Strategy
from boxing.ir.moves import Move
from boxing.layouts import Layout, Pieces
from boxing.layouts.boxes import pieces_of_sizes
from boxing.layouts.layout import canonical
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.kernels import read_rows
from boxing.ops.local import Local
from boxing.recording import Tensor

MAX_SHARDS = 32
"""A plan grows with the square of the table's shards. With more of them, the picks are routed or left pending."""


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
        return _picking(table, self.dim, self.index.array)

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Also those in which the mesh axes that split the table's rows split the picks."""
        pending, direct = super().strategies(args, given, wish), []
        for (table, index), (result,) in pending:
            split = table.split_of(self.dim)
            if not split or index.splits or table.mesh.count(split.axes) > MAX_SHARDS:
                continue
            wished = wish.split_of(self.dim) if wish and wish.mesh == table.mesh else None
            cuts = [wished.pieces] if wished and wished.axes == split.axes else []
            for pieces in *cuts, *self._cuts_in_place(table.pieces(split, args[0].shape[self.dim])), None:
                splits = [*result.splits, split._replace(pieces=pieces)]
                layout = canonical(Layout(table.mesh, splits, table.partial), self.infer(*args).shape)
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
        (stored, _), (layout,), spec = layouts.args, layouts.results, table.value.spec
        owned = stored.pieces_along(self.dim, table.shape[self.dim])
        readers = layout.pieces_along(self.dim, len(self.index.array))
        needs = [np.unique(self.index.array[start:stop]) for start, stop in readers]
        shards, parcels, contents = range(len(owned)), [], []
        for distance in range(1 - len(owned), len(owned)):
            sent = {
                owner: needs[reader][slice(*needs[reader].searchsorted(owned[owner]))]
                for owner in shards
                if distance and (reader := owner + distance) in shards
            }
            if any(map(len, sent.values())):
                contents.append(Literal(np.concatenate(list(sent.values()))))
                before, after = (
                    stored.recut(self.dim, pieces_of_sizes(len(sent.get(each - moved, ())) for each in shards))
                    for moved in (0, distance)
                )
                rows = spec.with_length(self.dim, len(contents[-1].array))
                parcels.append(Parcel.record([table], rows, before, self.dim, contents[-1]).to(after))
        return PickFromParcels.record([table, *parcels], self.infer(spec), layout, self, tuple(contents))

    def gradient(self, grad: Tensor, result: Tensor, table: Tensor, *indices: Tensor) -> Sequence[Tensor | None]:
        index = self.index.array
        if index.shape == self.at.lengths == np.unique(index).shape:
            return [grad.take(index.argsort(), self.dim), None]
        return super().gradient(grad, result, table, *indices)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (x[[5, 0, 6, 2, -1, 2]], x[np.arange(7) % 3 > 0], x[:, [[2, 0], [1, 1]]]), [(7, 3)])
        yield Example(lambda x: (x[[3, 0, 4, 1, 2]], x[::-1][[4, 4, 0, 1]], x[[]]), [(5,)])


def _picking(table: Spec, dim: int, rows: Array) -> Sequence[Move] | None:
    indices = (rows.astype(np.intp) if at == dim else np.arange(length) for at, length in enumerate(table.shape))
    return [Move.reading(0, indices)] if rows.ndim == 1 else None


@dataclass(frozen=True)
class Parcel(Local):
    """These rows of the table, each on the shard that has it."""

    dim: int
    rows: Literal = field(repr=False)

    def moves(self, table: Spec) -> Sequence[Move] | None:
        return _picking(table, self.dim, self.rows.array)

    def kernel(self, shard: Shard, table: Array, out: Array) -> None:
        rows = self.rows.array[slice(*shard.results[0][self.dim])]
        read_rows(table, rows - shard.args[0][self.dim][0], self.dim, out)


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
