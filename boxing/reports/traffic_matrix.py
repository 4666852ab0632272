"""Bytes from each block of ranks to each other block, without visiting every pair of ranks.

What one rank sends another is a product over the tensor's dims. A dim that only one side splits
gives a factor that depends on that side alone, and can be summed over a block beforehand. A dim
that both sides split couples them, but only where two pieces overlap, which is seldom.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from boxing.cost.traffic import is_all_reduce
from boxing.layouts import Mesh
from boxing.layouts.volumes import Counts, already_held, held, positions_in, spans
from boxing.schedule.collective import Hop

Floats = np.ndarray[Any, Any]


class TrafficMatrices:
    """Rows send and columns receive. With more ranks than `most`, each stands for `block` neighbouring ranks."""

    def __init__(self, ranks: Counts, most: int = 64) -> None:
        self.ranks = ranks
        self.block = -(-len(ranks) // most)
        self.count = -(-len(ranks) // self.block)
        self._known: dict[Hop, Floats] = {}

    def of(self, hops: Iterable[Hop]) -> Floats:
        total = np.zeros((self.count, self.count))
        for hop, times in Counter(hops).items():
            if hop not in self._known:
                elements = self._all_reduce(hop) if is_all_reduce(hop) else self._direct(hop)
                self._known[hop] = elements * hop.spec.dtype.itemsize
            total += times * self._known[hop]
        return total

    def _by_block(self, mesh: Mesh, kinds: Counts, weights: Floats) -> Floats:
        """The weights of a mesh's positions, summed for each kind and block."""
        cells = kinds * self.count + np.searchsorted(self.ranks, mesh.rank_array) // self.block
        return np.bincount(cells, weights, (kinds.max() + 1) * self.count).reshape(-1, self.count)

    def _own(self, mesh: Mesh, counts: Counts) -> Floats:
        return np.diag(self._by_block(mesh, np.zeros(mesh.size, np.int64), counts)[0])

    def _all_reduce(self, hop: Hop) -> Floats:
        """Each rank takes its share of everyone's addend, and then everyone's finished share."""
        mesh, reduced = hop.source.mesh, [axis for axis, _ in hop.reduced]
        positions, wanted, addends = np.arange(mesh.size), held(hop.target, hop.spec.shape), mesh.count(reduced)
        share = wanted // addends + (mesh.index_along(reduced, positions) < wanted % addends)
        group = mesh.index_along([axis for axis in range(len(mesh.shape)) if axis not in reduced], positions)
        scatter = self._by_block(mesh, group, np.ones(mesh.size)).T @ self._by_block(mesh, group, share)
        return np.asarray(scatter + scatter.T - 2 * self._own(mesh, share))

    def _direct(self, hop: Hop) -> Floats:
        source, target, shape = hop.source, hop.target, hop.spec.shape
        mesh, have, want = source.mesh, spans(source, shape), spans(target, shape)
        coupled = [split for split in source.splits if target.split_of(split.dim)]
        sending, receiving = np.ones(mesh.size), np.ones(target.mesh.size)
        for dim in set(range(len(shape))) - {split.dim for split in coupled}:
            weights, (start, stop) = (sending, have[dim]) if source.split_of(dim) else (receiving, want[dim])
            weights *= stop - start
        unmoved = [a for a in range(len(mesh.shape)) if a not in source.split_axes and a not in dict(hop.reduced)]
        sender_axes = [*unmoved, *(axis for split in coupled for axis in split.axes)]
        senders = self._by_block(mesh, mesh.index_along(sender_axes, np.arange(mesh.size)), sending)

        # Receivers that draw on the same replica for the same coupled spans are of one kind.
        replica = kinds = _replica_read(hop, unmoved)
        for bound in (bound for split in coupled for bound in want[split.dim]):
            kinds = _numbered(kinds) * target.mesh.size + _numbered(bound)
        _, example, kinds = np.unique(kinds, return_index=True, return_inverse=True)
        receivers = self._by_block(target.mesh, kinds, receiving)

        receiver, sender, common = np.arange(len(example)), replica[example], np.ones(len(example))
        for split in coupled:
            pieces, (start, stop) = source.pieces(split, shape[split.dim]), want[split.dim]
            row, piece, length = _overlaps(start[example[receiver]], stop[example[receiver]], pieces)
            receiver, sender, common = receiver[row], sender[row] * len(pieces) + piece, common[row] * length
        everything = (senders[sender].T * common) @ receivers[receiver]
        return np.asarray(everything - self._own(target.mesh, already_held(source, target, shape)))


def _numbered(values: Counts) -> Counts:
    return np.unique(values, return_inverse=True)[1]


def _replica_read(hop: Hop, unmoved: list[int]) -> Counts:
    """For each receiver, its senders' coordinate along `unmoved`: its own, or else each in turn."""
    mesh = hop.source.mesh
    where = positions_in(mesh, hop.target.mesh)
    turn = (np.cumsum(where < 0) - 1) % mesh.count(unmoved)
    return np.where(where < 0, turn, mesh.index_along(unmoved, where))


def _overlaps(start: Counts, stop: Counts, pieces: Sequence[tuple[int, int]]) -> tuple[Counts, Counts, Counts]:
    """For each span and piece that meet: the index of each, and the length that they share."""
    lows, highs = np.array(pieces).T
    order = np.flatnonzero(highs > lows)
    order = order[np.argsort(lows[order])]
    first = np.searchsorted(highs[order], start, "right")
    counts = np.maximum(np.searchsorted(lows[order], stop, "left") - first, 0)
    row = np.repeat(np.arange(len(start)), counts)
    piece = order[first[row] + np.arange(len(row)) - (np.cumsum(counts) - counts)[row]]
    return row, piece, np.minimum(highs[piece], stop[row]) - np.maximum(lows[piece], start[row])
