"""What the formats share: a save is written beside the earlier data, and takes its place only when it is whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boxing.files import write_bytes
from boxing.frontend.array import Array
from boxing.ir import Array as NDArray
from boxing.ir import Spec
from boxing.layouts import Box, DimSplit, Layout

PAGE = 1 << 16
"""Bytes. The pages of every common system divide this."""


@dataclass
class Draft:
    """A save under way. Rank 0 calls `begin`, every rank `arranged` and `write`, and rank 0 `publish` or `discard`."""

    path: Path
    name: str | None
    spec: Spec
    token: str
    """Tells this save's temporary names from any other's."""

    @staticmethod
    def opened(path: Path, name: str | None) -> AbstractContextManager[Any]:
        """What a load reads: an object with a shape and a dtype, that reads what a subscript selects."""
        raise NotImplementedError

    def begin(self, layout: Layout) -> None:
        """Make room for an array that lies so. The other ranks then get a copy of this draft."""
        raise NotImplementedError

    def arranged(self, array: Array) -> Array:
        """A split array, cut so that no two shards share a page or a chunk."""
        raise NotImplementedError

    def write(self, box: Box, shard: NDArray) -> None:
        raise NotImplementedError

    def publish(self) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        """Remove whatever `begin` has made, even if it failed."""
        raise NotImplementedError

    def temporary(self, folder: Path) -> Path:
        return folder / f".{self.token}.partial"


class FlatDraft(Draft):
    """For an array that lies in row-major order in one stretch of a file, which ranks write with plain calls."""

    file: Path
    offset: int

    def arranged(self, array: Array) -> Array:
        layout, (length, *others), width = array.layout.fit(array.shape), array.shape, self.spec.dtype.itemsize
        if [split.dim for split in layout.splits] == [0]:
            axes, row = layout.splits[0].axes, int(np.prod(others))
            pieces = np.array(layout.pieces_along(0, length)) * row
        else:
            axes = tuple(range(len(layout.mesh.shape)))
            pieces = np.array(Layout(layout.mesh, [DimSplit(0, axes)]).pieces_along(0, array.size))
        # Each cut moves up to the start of a page, so little data moves.
        cuts = pieces + -(self.offset + pieces * width) % PAGE // width if self.offset % width == 0 else array.size
        cuts = np.where(pieces == 0, 0, np.minimum(cuts, array.size))
        target = Layout(layout.mesh, [DimSplit(0, axes, tuple(map(tuple, cuts.tolist())))])
        moved: Array = array.reshape(-1).to(target)
        return moved

    def write(self, box: Box, shard: NDArray) -> None:
        start = self.offset + (box[0][0] if box else 0) * shard.itemsize
        with self.file.open("r+b", buffering=0) as file:
            write_bytes(file.fileno(), np.ascontiguousarray(shard).reshape(-1).view(np.uint8).data, start)
            os.fsync(file.fileno())


def own_parts(array: Array) -> Iterator[tuple[Box, NDArray]]:
    """What this process writes. Of several copies of a shard, that is the first."""
    shards, layout = array.shards, array.layout.fit(array.shape)
    for rank, shard in shards.items():
        if shard.size and layout.mesh.index_along(layout.replica_axes, layout.mesh.positions[rank]) == 0:
            yield layout.box(array.shape, rank) or (), shard
