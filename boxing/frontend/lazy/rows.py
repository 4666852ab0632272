"""Uneven splits whose cuts depend on data, and the way between arrays and their shards."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ShapeError, user_line
from boxing.frontend.lazy.computing import compute, layout_of, storage_of
from boxing.frontend.lazy.handles import Handle, held_value, rooted
from boxing.frontend.lazy.placing import placed
from boxing.frontend.lazy.recorder import record
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.signatures import boxed
from boxing.frontend.traces.trace import settle
from boxing.frontend.traces.versions import Version
from boxing.ir import Array as NDArray
from boxing.ir import DType, Shape, Spec
from boxing.layouts import DimSplit, Layout, Mesh
from boxing.layouts.boxes import Pieces, pieces_of_sizes
from boxing.recording.operand import NO_KEYWORDS
from boxing.recording.views import base_type
from boxing.runtime.arrays.shards import ArrayType, Shards

SELECTING = "selecting by a mask"


class Rows(NamedTuple):
    """A split of one dim, in which each rank's elements follow those of the ranks with earlier pieces."""

    session: Session
    mesh: Mesh
    axes: tuple[int, ...]
    pieces: Pieces

    @classmethod
    def of(cls, array: Handle, dim: int) -> Rows:
        """The array's own split of the dim, if it has no other."""
        layout, length = layout_of(array).fit(array.shape), array.shape[dim]
        if any(split.dim != dim for split in layout.splits) or layout.partial:
            layout = Layout(layout.mesh, [DimSplit(dim, tuple(range(len(layout.mesh.shape))))]).fit(array.shape)
        axes = layout.splits[0].axes if layout.splits else ()
        return cls(array.session, layout.mesh, axes, layout.pieces_along(dim, length))

    def layout(self, shape: Shape, dim: int) -> Layout:
        return Layout(self.mesh, [DimSplit(dim, self.axes, self.pieces)] if self.axes else []).fit(shape)

    def piece_of(self, rank: int) -> int:
        return int(self.mesh.index_along(self.axes, self.mesh.positions[rank]))

    def shards(self, *arrays: tuple[Any, int]) -> list[dict[int, NDArray]]:
        """Collective: this process's shards of each array, when the dim that comes with it is split so."""
        laid = []
        for array, dim in arrays:
            layout = self.layout(array.shape, dim)
            if not isinstance(array, Handle) or held_value(array) is not None:
                array = placed(np.asarray(array), layout, self.session)
            elif layout_of(array).fit(array.shape) != layout:
                array = record(boxed, (array, layout), NO_KEYWORDS, self.session)
            laid.append(array)
        compute(laid)
        held = [storage_of(array).buffers for array in laid]
        return [{rank: shard for rank, shard in each.items() if rank in self.mesh.positions} for each in held]

    def recut(self, lengths: dict[int, int]) -> Rows:
        """Collective: the split in which this process's ranks have these lengths."""
        told = self.session.team.allgather(SELECTING, (lengths, self.pieces), self.session.timeout)
        if any(pieces != self.pieces for _, pieces in told):
            raise ShapeError("the ranks are selecting from different arrays. Run the same array code on every rank.")
        sizes = {self.piece_of(rank): length for each, _ in told for rank, length in each.items()}
        order = sorted(sizes, key=self.pieces.__getitem__)
        spans = dict(zip(order, pieces_of_sizes(sizes[piece] for piece in order)))
        self.session.trace.note_length(sum(sizes.values()))
        return self._replace(pieces=tuple(spans[piece] for piece in range(len(order))))

    @property
    def length(self) -> int:
        return max(stop for _, stop in self.pieces)

    def array(self, shards: dict[int, NDArray], shape: Shape, dtype: DType, dim: int = 0) -> Any:
        """A computed array that owns these shards."""
        session, version = self.session, Version(base_type(Spec(shape, dtype)))
        version.checksum, version.source, version.placed = 0, user_line(), bool(self.axes)
        array = rooted(version, session)
        kind = ArrayType(shape, dtype, self.layout(shape, dim), session.comm, session.rank, session.timeout)
        settle(version, Shards(kind, {rank: np.asarray(each, order="C") for rank, each in shards.items()}), session)
        return array
