"""Moving rows whose owners and readers are known when compiling, with ordinary boxings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boxing.ir import Array, Literal, Shard, Spec
from boxing.ir.moves import Move
from boxing.layouts import Layout, Pieces
from boxing.layouts.boxes import pieces_of_sizes
from boxing.ops.indexing.kernels import read_rows
from boxing.ops.local import Local
from boxing.recording import Tensor


class Delivery(NamedTuple):
    """The rows that all shards send over one distance. Each shard has one box of them before, and one after."""

    rows: Literal
    at_owners: Layout
    at_readers: Layout

    def delivered(self, table: Tensor, dim: int) -> Tensor:
        spec = table.value.spec.with_length(dim, len(self.rows.array))
        return Parcel.record([table], spec, self.at_owners, dim, self.rows).to(self.at_readers)


def parcels_for(needs: Sequence[Array], stored: Layout, dim: int, length: int) -> Iterator[Delivery]:
    """`needs` has, for each shard of the table's `dim`, the rows that it reads, in order and with no repeats."""
    owned = np.array(stored.pieces_along(dim, length))
    by_distance: dict[int, dict[int, Array]] = {}
    for reader, rows in enumerate(needs):
        bounds = rows.searchsorted(owned)
        for owner in np.flatnonzero(bounds[:, 0] < bounds[:, 1]).tolist():
            if owner != reader:
                by_distance.setdefault(reader - owner, {})[owner] = rows[slice(*bounds[owner])]
    for distance, sent in sorted(by_distance.items()):
        sizes = [[len(sent.get(each - moved, ())) for each in range(len(owned))] for moved in (0, distance)]
        layouts = [stored.recut(dim, pieces_of_sizes(each)) for each in sizes]
        yield Delivery(Literal(np.concatenate(list(sent.values()))), *layouts)


def count_distances(rows: Array, owned: Pieces, readers: Pieces) -> int:
    """How many distances there are from a row's owner to its reader, where `readers` cut the first dim of `rows`."""
    held = sorted((start, shard) for shard, (start, stop) in enumerate(owned) if start < stop)
    starts, shards = np.array(held, np.intp).reshape(-1, 2).T
    owners = shards[starts.searchsorted(rows, "right") - 1]
    return len(np.unique(np.concatenate([reader - owners[slice(*piece)] for reader, piece in enumerate(readers)])))


def picking(table: Spec, dim: int, rows: Array) -> Sequence[Move] | None:
    indices = (rows.astype(np.intp) if at == dim else np.arange(length) for at, length in enumerate(table.shape))
    return [Move.reading(0, indices)] if rows.ndim == 1 else None


@dataclass(frozen=True)
class Parcel(Local):
    """These rows of the table, each on the shard that has it."""

    dim: int
    rows: Literal = field(repr=False)

    def moves(self, table: Spec) -> Sequence[Move] | None:
        return picking(table, self.dim, self.rows.array)

    def kernel(self, shard: Shard, table: Array, out: Array) -> None:
        rows = self.rows.array[slice(*shard.results[0][self.dim])]
        read_rows(table, rows - shard.args[0][self.dim][0], self.dim, out)
