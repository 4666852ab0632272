"""Sorting along a split dim: sort each shard, find the exact cuts, send each run once, and merge what arrives.

The cuts are exact and ties are shared out in the order of the shards, so every rank gets back as many elements as it
had, whatever the data, and the sort is stable.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.ir import Array, Shard, Spec
from boxing.ir.exchange import Cargo, Group, Swap
from boxing.ir.spec import position_dtype
from boxing.layouts import Layout, Pieces
from boxing.ops.local import Local, LocalExchange, per_shard
from boxing.ops.sorting import windows
from boxing.ops.sorting.bisection import INT64, Bisection
from boxing.ops.sorting.keys import stable_order, stable_sort
from boxing.recording import Tensor

SEARCH_SHARE = 64
"""Fewer, wider rounds are worth up to one part in this many of the keys' bytes."""


def search_for(keys: Sequence[Spec], axis: int, shards: int) -> tuple[Bisection, int]:
    """The way to find the cuts, and its bytes."""
    length, dtypes = keys[0].shape[axis], [key.dtype for key in keys]
    for width in 4, 2:
        search = Bisection(width, position_dtype(length))
        cost = search.bytes_received(dtypes, keys[0].size // length * (shards - 1), shards)
        if cost * SEARCH_SHARE <= sum(key.size * key.dtype.itemsize for key in keys):
            break
    return search, cost


def sorted_across(keys: Sequence[Tensor], layout: Layout, call: str, indices: bool, however_short: bool) -> Tensor:
    """The one key sorted along its last dim, or the `indices` that sort several, of which the first counts most."""
    shape, specs = keys[0].shape, [key.value.spec for key in keys]
    split = layout.split_of(len(shape) - 1)
    assert split is not None
    group, pieces, ranges = Group(layout.mesh, split.axes), layout.pieces(split, shape[-1]), None
    cuts = tuple(sorted({start for start, _ in pieces} - {0, shape[-1]}))
    tallies: list[Tensor] = []
    if indices:
        specs.append(Spec(shape, position_dtype(shape[-1])))
        columns = per_shard(_order_shard, keys, specs, layout)
    elif windows.suits(specs[0], group.size, however_short):
        arranged, ranges, *tallies = windows.partitioned(keys[0], layout, cuts)
        columns = [arranged]
    else:
        columns = [_SortShard.record(keys, specs[0], layout)]
    places: Any = np.broadcast_to(keys[0].tape.tensor(cuts), (*shape[:-1], len(cuts)))
    search, _ = search_for(specs[: len(keys)], -1, group.size)
    ties = search.record(columns[: len(keys)], places, layout, ranges)
    rows = -(-math.prod(shape[:-1]) // (layout.mesh.count(layout.split_axes) // group.size))
    cargo = [Cargo("keys" if at < len(keys) else "positions", rows * shape[-1], s.dtype) for at, s in enumerate(specs)]
    cargo.append(Cargo("counts", 6 * rows * group.size**2, INT64))
    runs = _DealRuns.record([ties, *columns], specs, layout, call, group, tuple(cargo), pieces, cuts)
    merged: Tensor = (
        per_shard(_merge_positions, runs, Spec(shape, np.dtype(np.intp)), layout)
        if indices
        else _SortShard.record([*runs, *tallies], specs[0], layout)
    )
    return merged


class _SortShard(Local):
    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)

    def kernel(self, shard: Shard, x: Array, *tallies: Array, out: Array) -> None:
        stable_sort(x, out, ties=windows.ties_in(*tallies) if tallies else None)


def _order_shard(shard: Shard, *keys: Array, out: tuple[Array, ...]) -> None:
    order = stable_order(keys)
    for key, ordered in zip(keys, out):
        ordered[...] = np.take_along_axis(key, order, -1)
    np.add(order, shard.args[0][-1][0], out[-1], casting="unsafe")


def _merge_positions(shard: Shard, *columns: Array, out: Array) -> None:
    out[...] = np.take_along_axis(columns[-1], stable_order(columns[:-1]), -1)


@dataclass(frozen=True)
class _DealRuns(LocalExchange):
    """Each rank gets the runs that belong in its piece, end to end in the order of the shards that they come from."""

    pieces: Pieces = field(repr=False)
    cuts: tuple[int, ...] = field(repr=False)

    def swaps(self, shard: Shard, ties: Array, *columns: Array, out: Array | tuple[Array, ...]) -> Iterator[Swap]:
        outs, (*rows, length) = out if isinstance(out, tuple) else (out,), columns[0].shape
        total, own = max(stop for _, stop in self.pieces), self.pieces[self.group.place_of(shard.rank)]
        # (peer, ..., end of its piece, start and stop of this rank's ties with the key there)
        edges = np.concatenate([np.full((*rows, 1, 2), 0), ties[..., 0, :, :2], np.full((*rows, 1, 2), length)], -2)
        offers = np.moveaxis(edges[..., np.searchsorted([0, *self.cuts, total], self.pieces), :], -3, 0).copy()
        offered = np.empty_like(offers)
        yield Swap(list(enumerate(offers)), list(enumerate(offered)))

        senders = sorted(range(len(self.pieces)), key=self.pieces.__getitem__)
        below, equal = offered[senders, ..., 0], np.diff(offered[senders])[..., 0]
        wanted, spans = np.empty((2, *below.shape), INT64)
        wanted[senders] = below + (own - below.sum(0) - (equal.cumsum(0) - equal)).clip(0, equal)
        yield Swap(list(enumerate(wanted)), list(enumerate(spans)))

        for row in np.ndindex(*rows):
            ends = np.diff(wanted[senders, *row])[:, 0].cumsum()
            given = list(enumerate(spans[:, *row].tolist()))
            yield Swap(
                [(peer, column[row][start:stop]) for column in columns for peer, (start, stop) in given],
                [parcel for each in outs for parcel in zip(senders, np.split(each[row], ends[:-1]))],
            )
