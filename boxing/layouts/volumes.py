"""How many elements ranks hold and lack, for all ranks at once, so that large meshes plan fast."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from boxing.layouts.layout import DimSplit, Layout, Mesh

Counts = np.ndarray[Any, np.dtype[np.int64]]
Shape = tuple[int, ...]


@lru_cache(maxsize=4096)
def _spans(mesh: Mesh, split: DimSplit | None, length: int) -> tuple[Counts, Counts]:
    """Start and stop along one dim, for each position of the mesh."""
    if split and split.pieces:
        pieces = np.array(split.pieces, np.int64)[_coordinates(mesh, split.axes)]
        return pieces[:, 0], pieces[:, 1]
    start, size = np.zeros(mesh.size, np.int64), np.full(mesh.size, length, np.int64)
    for axis in split.axes if split else ():
        index = _coordinates(mesh, (axis,))
        share, longer = np.divmod(size, mesh.shape[axis])
        start, size = start + index * share + np.minimum(index, longer), share + (index < longer)
    return start, start + size


@lru_cache(maxsize=256)
def _coordinates(mesh: Mesh, axes: tuple[int, ...]) -> Counts:
    return mesh.index_along(axes, np.arange(mesh.size))  # type: ignore[no-any-return]


def spans(layout: Layout, shape: Shape) -> list[tuple[Counts, Counts]]:
    return [_spans(layout.mesh, layout.split_of(dim), length) for dim, length in enumerate(shape)]


@lru_cache(maxsize=2048)
def held(layout: Layout, shape: Shape) -> Counts:
    """Elements at each position of the mesh."""
    counts = np.ones(layout.mesh.size, np.int64)
    for start, stop in spans(layout, shape):
        counts *= stop - start
    return counts


@lru_cache(maxsize=1 << 16)
def largest_shard(layout: Layout, shape: Shape) -> int:
    """Elements on the rank that holds most."""
    lengths = list(shape)
    for dim, axes, pieces in layout.splits:
        first = -(-shape[dim] // layout.mesh.count(axes))
        lengths[dim] = max(stop - start for start, stop in pieces) if pieces else first
    return math.prod(lengths)


@lru_cache(maxsize=1024)
def all_dense(layout: Layout, shape: Shape) -> bool:
    """Whether each rank's box is one run of the whole tensor's elements, in C order."""
    has_rows, has_gaps = np.zeros((2, layout.mesh.size), bool)
    for (start, stop), length in zip(spans(layout, shape), shape):
        has_gaps |= has_rows & (stop - start < length)
        has_rows |= stop - start > 1
    return not (has_gaps & (held(layout, shape) > 0)).any()


@lru_cache(maxsize=256)
def positions_in(mesh: Mesh, other: Mesh) -> Counts:
    """For each position of `other`, the same rank's position in `mesh`, or -1."""
    return np.array([mesh.positions.get(rank, -1) for rank in other.ranks], np.int64)


def already_held(source: Layout, target: Layout, shape: Shape) -> Counts:
    """For each position of the target's mesh, the elements of its target box that its source box has."""
    where = positions_in(source.mesh, target.mesh)
    same_mesh = source.mesh == target.mesh
    counts = (where >= 0).astype(np.int64)
    for (start, stop), (new_start, new_stop) in zip(spans(source, shape), spans(target, shape)):
        if not same_mesh:
            start, stop = start[where], stop[where]
        counts *= np.maximum(np.minimum(stop, new_stop) - np.maximum(start, new_start), 0)
    return counts


@lru_cache(maxsize=1 << 16)
def holds_any(source: Layout, target: Layout, shape: Shape) -> bool:
    """Whether some rank has under `source` a part of what it needs for `target`."""
    return bool(already_held(source, target, shape).any())


@lru_cache(maxsize=1 << 16)
def lacking(source: Layout, target: Layout, shape: Shape) -> int:
    """Elements that the ranks together need for `target` and don't have under `source`."""
    return int((held(target, shape) - already_held(source, target, shape)).sum(dtype=np.float64))


@lru_cache(maxsize=4096)
def are_disjoint(mesh: Mesh, other: Mesh) -> bool:
    """Whether they have no rank in common, as the stages of a pipeline."""
    return mesh.positions.keys().isdisjoint(other.positions)
