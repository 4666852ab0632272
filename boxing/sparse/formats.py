"""How ragged inputs, and the ids that ranks exchange, lie in packets."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, DTypeError, LayoutError, LimitError, ShapeError
from boxing.ir import Array, DType, Shape, Spec
from boxing.ir.spec import VarlenSpec, as_dtype, as_shape, fitted
from boxing.layouts import Layout
from boxing.sparse.placed import axes_splitting, cuts_of, stacked
from boxing.sparse.values import Block, GivenBags, GivenMatrix, shard_for

INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
DTYPES = ("float32", "float64", "int32", "int64")
MAX_CAPACITY = 2**31 - 1

Sections = Sequence[tuple[DType, int]]
"""The dtype and length of each array in a packet."""


def words_for(sections: Sections) -> int:
    return sum(-(-dtype.itemsize * length // 8) for dtype, length in sections)


def carve(packet: Array, sections: Sections) -> list[Array]:
    """Views of a packet's words. Each array starts on a word, straight after the one before."""
    arrays, start = [], 0
    for dtype, length in sections:
        stop = start - (-dtype.itemsize * length // 8)
        arrays.append(packet[start:stop].view(dtype)[:length])
        start = stop
    return arrays


def index_dtype(length: int) -> DType:
    return INT32 if length < 2**31 else INT64


@dataclass(frozen=True)
class Rows:
    """A jagged or CSR input: for each shard, a packet of two counts, its offsets, its values and any column indices.

    A shard with more values than the capacity has its count and offsets only, and reads as empty rows.
    """

    name: str
    shape: Shape
    dtype: DType
    layout: Layout
    capacity: int

    @staticmethod
    def declared(name: str, shape: Any, ndim: int, dtype: Any, layout: Layout, capacity: Any) -> Rows:
        what, spec = f'input "{name}"', Spec(as_shape(shape), as_dtype(dtype))
        if spec.ndim != ndim:
            wanted = "the number of bags" if ndim == 1 else "(rows, columns)"
            raise ShapeError(f"the shape of {what} is {spec.shape}. Give {wanted}.")
        if spec.dtype.name not in DTYPES:
            raise DTypeError(f"{what} can't be {spec.dtype}. Use one of {', '.join(DTYPES)}.")
        fit = fitted(layout, spec, what)
        if fit.partial or fit.split_of(1):
            raise LayoutError(f"{what} is {layout}, but only its rows can be split. Use S(0) and B alone.")
        if isinstance(capacity, bool) or not isinstance(capacity, int | np.integer) or capacity < 0:
            raise ArgumentError(f"the capacity of {what} is {capacity!r}. Give the most values that one rank may hold.")
        if capacity > MAX_CAPACITY:
            raise LimitError(f"the capacity of {what} is past the limit of {MAX_CAPACITY:,} a rank. Use more ranks.")
        return Rows(name, spec.shape, spec.dtype, fit, operator.index(capacity))

    @property
    def whole(self) -> tuple[Spec, Layout]:
        return Spec(self.shape, self.dtype), self.layout

    @property
    def axes(self) -> tuple[int, ...]:
        return axes_splitting(self.layout, 0)

    @cached_property
    def cuts(self) -> tuple[int, ...]:
        return cuts_of(self.layout, 0, self.shape[0])

    @property
    def shards(self) -> int:
        return len(self.cuts) - 1

    @property
    def most_rows(self) -> int:
        return int(np.diff(self.cuts).max())

    @property
    def by_shard(self) -> Layout:
        """For tensors with one row for each shard, such as the packets."""
        return stacked(self.layout.mesh, self.axes)

    @property
    def spec(self) -> Spec:
        return VarlenSpec((self.shards, words_for(self._sections(self.most_rows, self.capacity))), INT64)

    def holder(self, shard: int) -> int:
        """The first rank that has this shard."""
        mesh = self.layout.mesh
        return mesh.ranks[int(np.argmax(mesh.index_along(self.axes, np.arange(mesh.size)) == shard))]

    def _sections(self, rows: int, stored: int) -> Sections:
        columns = (index_dtype(self.shape[1]), stored) if len(self.shape) == 2 else (INT32, 0)
        return (INT64, 2), (INT64, rows + 1), (self.dtype, stored), columns

    def pack(self, value: Any, ranks: Iterable[int]) -> dict[int, Array]:
        what, ranks, mesh = f'input "{self.name}"', list(ranks), self.layout.mesh
        whole = None if isinstance(value, Mapping) and not hasattr(value, "tocsr") else self._given(value, None, what)
        packets = {}
        for rank in ranks:
            shard = mesh.index_along(self.axes, mesh.positions[rank])
            start, stop = self.cuts[shard : shard + 2]
            if whole is not None:
                block = whole.block(start, stop)
            else:
                given = self._given(shard_for(value, rank, what, ranks), stop - start, f"rank {rank}'s shard of {what}")
                block = given.block(0, stop - start)
            packets[rank] = self._packed(block)
        return packets

    def _given(self, value: Any, rows: int | None, what: str) -> GivenBags | GivenMatrix:
        given = (GivenBags if len(self.shape) == 1 else GivenMatrix)(value, self.dtype, what)
        expected = self.shape if rows is None else (rows, *self.shape[1:])
        if given.shape != expected:
            remedy = "Cut it as layout.slices does." if rows is not None else "For a shard, pass {rank: shard}."
            raise ShapeError(f"{what} must be {expected}, but is {given.shape}. {remedy}")
        return given

    def _packed(self, block: Block) -> Array:
        stored = len(block.values) if len(block.values) <= self.capacity else 0
        sections = self._sections(len(block.offsets) - 1, stored)
        packet = np.zeros(words_for(sections), INT64)
        header, offsets, values, columns = carve(packet, sections)
        header[...], offsets[...] = (len(packet), len(block.values)), block.offsets
        values[...], columns[...] = block.values[:stored], block.columns[:stored]
        return packet

    def excess(self, packet: Array) -> int:
        """The capacity that this shard needs, or 0 if it fits."""
        return int(packet[1]) if packet[1] > self.capacity else 0

    def offsets(self, packet: Array, shard: int) -> Array:
        """As the user gave them, even if the values didn't fit."""
        return packet[2 : 3 + self.cuts[shard + 1] - self.cuts[shard]]

    def unpack(self, packet: Array, shard: int) -> Block:
        rows, fits = self.cuts[shard + 1] - self.cuts[shard], not self.excess(packet)
        _, offsets, values, columns = carve(packet, self._sections(rows, int(packet[1]) * fits))
        return Block(offsets if fits else np.zeros_like(offsets), values, columns)


class Faults(NamedTuple):
    """What is wrong with one shard's bags. All zeros if nothing is."""

    ids_needed: int = 0
    weights_needed: int = 0
    unlike_weights: int = 0
    """One more than the number of the first bag whose weights are not as many as its ids."""
    has_stray: int = 0
    stray_id: int = 0
    length_needed: int = 0


FAULTS = slice(3, 3 + len(Faults._fields))


class Request(NamedTuple):
    """The ids that one shard of the batch wants from one shard of a table, as rows of that shard."""

    counts: Array
    """For each bag."""
    ids: Array
    extras: Array
    """Each id's weight, or its place in its bag, or empty."""


class Wire(NamedTuple):
    """A `Request` as a packet: the live words, the counts of bags and ids, the sender's `Faults`, and its arrays."""

    ids: DType
    extras: DType
    has_extras: bool

    def _sections(self, bags: int, ids: int) -> Sections:
        return (INT64, FAULTS.stop), (INT32, bags), (self.ids, ids), (self.extras, ids * self.has_extras)

    def words(self, bags: int, ids: int) -> int:
        return words_for(self._sections(bags, ids))

    def start(self, packet: Array, bags: int, ids: int, faults: Faults) -> Request:
        """Write the header, and give the arrays to fill."""
        packet[: FAULTS.stop] = self.words(bags, ids), bags, ids, *faults
        return self.read(packet)

    def read(self, packet: Array) -> Request:
        return Request(*carve(packet, self._sections(*packet[1:3].tolist()))[1:])


def row_words(rows: int, width: int, dtype: DType) -> int:
    return 1 + words_for([(dtype, rows * width)])


def rows_in(packet: Array, rows: int, width: int, dtype: DType) -> Array:
    """A packet of table rows has its live words, and then the rows."""
    return packet[1:].view(dtype)[: rows * width].reshape(rows, width)
