"""Sending each id to the ranks that hold its row.

Requests form a grid of packets, with a row for each shard of the batch and a column for each shard of the table.
Senders hold the grid by rows and the table's ranks need it by columns, so the exchange is an ordinary boxing.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from boxing.ir import Array, Shard, Spec
from boxing.ir.spec import VarlenSpec
from boxing.layouts import DimSplit, Layout
from boxing.ops.local import per_shard
from boxing.recording import Tensor
from boxing.sparse.bucketize import block_bucketize_sparse_features
from boxing.sparse.faults import BadBags
from boxing.sparse.formats import FAULTS, INT64, Faults, Rows, Wire
from boxing.sparse.inputs import Jagged, OnRows
from boxing.sparse.placed import axes_splitting, cuts_of, moved, stacked
from boxing.sparse.values import Block


@dataclass(frozen=True)
class Grid:
    """The layouts of one look-up."""

    bags: Rows
    table: Layout
    wire: Wire

    @property
    def sent(self) -> Layout:
        return self.bags.by_shard

    @property
    def _apart(self) -> tuple[int, ...]:
        """The batch's axes along which the table is copied, so that no ids need to cross them."""
        return tuple(axis for axis in self.bags.axes if axis not in self.table.split_axes)

    @property
    def received(self) -> Layout:
        return stacked(self.table.mesh, self._apart, axes_splitting(self.table, 0))

    @property
    def everyone(self) -> Layout:
        """With the whole batch's requests, as every copy of a table must make the same update."""
        return stacked(self.table.mesh, (), axes_splitting(self.table, 0))

    @property
    def by_sender(self) -> Layout:
        """The layout of a tensor with a row for each sender."""
        return stacked(self.table.mesh, self._apart)

    @property
    def columns(self) -> Layout:
        """The layout of the whole batch, split by columns as the table is."""
        return Layout(self.table.mesh, [split for split in self.table.splits if split.dim == 1])

    @property
    def pooled(self) -> Layout:
        """The layout of the sums that each rank forms from its own rows of the table."""
        mesh, apart = self.table.mesh, self._apart
        pieces = tuple(pairwise(self.bags.cuts[:: self.bags.shards // mesh.count(apart)]))
        batch = (DimSplit(0, apart, pieces),) if apart else ()
        return Layout(mesh, batch + self.columns.splits, [(axis, "sum") for axis in axes_splitting(self.table, 0)])

    @property
    def result(self) -> Layout:
        return Layout(self.table.mesh, self.bags.layout.splits + self.columns.unsplit(self.bags.axes).splits)


@dataclass(frozen=True)
class Bucketize(OnRows):
    """One shard's request to each shard of the table. Bags with a fault ask for nothing."""

    weights: Rows | None
    wire: Wire
    edges: tuple[int, ...] = field(repr=False)
    max_length: int | None
    """For a look-up that is not pooled."""
    skipped: int | None
    """An id that is left out."""

    def kernel(self, shard: Shard, *inputs: Array, out: Array) -> None:
        own, packets = shard.args[0][0][0], [each[0] for each in inputs]
        bags = self.rows.unpack(packets[0], own)
        weights = self.weights.unpack(packets[1], own) if self.weights else None
        lengths, requests = np.diff(bags.offsets), out[0]
        faults = Faults(self.rows.excess(packets[0]), self.weights.excess(packets[1]) if self.weights else 0)
        if not any(faults):
            faults = self._faults(bags, lengths, weights, self.rows.cuts[own])
        if self.skipped is not None and not any(faults):
            kept = bags.values != self.skipped
            bags, weights = bags.only(kept), weights.only(kept) if weights else None
            lengths = np.diff(bags.offsets)
        if any(faults) or not len(bags.values):
            for packet in requests:
                self.wire.start(packet, len(lengths), 0, faults).counts.fill(0)
            return
        ids = bags.values.astype(np.promote_types(bags.values.dtype, self.wire.ids), copy=False)
        counts, ids, dealt_weights, places, _ = block_bucketize_sparse_features(
            lengths,
            ids,
            bucketize_pos=self.max_length is not None,
            sequence=False,
            block_sizes=np.ones(1, ids.dtype),
            my_size=len(requests),
            weights=weights.values if weights else None,
            block_bucketize_pos=np.array([self.edges], ids.dtype),
        )
        counts, extras = counts.reshape(len(requests), -1), places if dealt_weights is None else dealt_weights
        for packet, wanted, (start, stop) in zip(requests, counts, pairwise([0, *counts.sum(1).cumsum().tolist()])):
            request = self.wire.start(packet, len(lengths), stop - start, faults)
            request.counts[...], request.ids[...] = wanted, ids[start:stop]
            if extras is not None:
                request.extras[...] = extras[start:stop]

    def _faults(self, bags: Block, lengths: Array, weights: Block | None, first_bag: int) -> Faults:
        if weights and (unlike := bags.offsets != weights.offsets).any():
            return Faults(unlike_weights=first_bag + int(unlike.argmax()))
        if not len(bags.values):
            return Faults()
        for extreme in int(bags.values.min()), int(bags.values.max()):
            if not 0 <= extreme < self.edges[-1]:
                return Faults(has_stray=1, stray_id=extreme)
        if self.max_length is not None and (longest := int(lengths.max())) > self.max_length:
            return Faults(length_needed=longest)
        return Faults()


def _read_faults(shard: Shard, requests: Array, out: Array) -> None:
    out[...] = requests[:, 0, FAULTS]


def exchange_ids(
    grid: Grid,
    table: Tensor,
    bags: Jagged,
    weights: Jagged | None,
    max_length: int | None,
    call: str,
    skipped: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The requests as they are sent, and as they are received. Every rank learns of any sender's faults."""
    rows, weight_rows, edges = grid.bags, None if weights is None else weights.rows, cuts_of(grid.table, 0, len(table))
    shape = rows.shards, len(edges) - 1, grid.wire.words(rows.most_rows, rows.capacity)
    operands = [each.operand for each in (bags, weights) if each is not None]
    sent = Bucketize.record(
        operands, VarlenSpec(shape, INT64), grid.sent, rows, weight_rows, grid.wire, edges, max_length, skipped
    )
    received = moved(sent, grid.received, call)
    status = per_shard(
        _read_faults, [(received, grid.received)], Spec((rows.shards, len(Faults())), INT64), grid.by_sender
    )
    table.tape.check(status, BadBags(rows, weight_rows, table.value.label, len(table)), Layout(grid.table.mesh))
    return sent, received
