"""Who sends what to whom in a hop: box by box for lowering, and as counts for planning."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from boxing.layouts import Box, Layout, Mesh, intersect
from boxing.layouts.volumes import Counts, already_held, held, largest_shard, positions_in
from boxing.schedule.collective import Hop

SMALLEST_HALO_SHARD = 1 << 16
"""In elements. Copying a smaller one costs less than working on its halos apart."""
HALO_FRACTION = 8
"""The halos may be up to one part in this many."""


class Delivery(NamedTuple):
    """`target` gets `box` by reducing it from `sources` in this order, or by copying it from the only one."""

    target: int
    box: Box
    sources: tuple[int, ...]


def _stride(mesh: Mesh, axis: int) -> int:
    return mesh.count(range(axis + 1, len(mesh.shape)))


def _offsets(mesh: Mesh, axes: tuple[int, ...]) -> list[int]:
    """What each coordinate along `axes`, in row-major order, adds to a position."""
    steps = [[index * _stride(mesh, axis) for index in range(mesh.shape[axis])] for axis in axes]
    return [sum(parts) for parts in product(*steps)]


def deliveries(hop: Hop, target: int) -> Iterator[Delivery]:
    """The boxes that make up one rank's new shard, its own among them, in one order on every rank.

    A rank in the source's mesh takes from ranks with its own coordinates along the axes that don't
    matter, and other ranks take the replicas in turn, so the sending is spread evenly. For an
    all_reduce this says what each rank ends with; the bytes are those of a scatter and a gather.
    """
    shape, source, mesh = hop.spec.shape, hop.source, hop.source.mesh
    wanted = hop.target.box(shape, target)
    if wanted is None or any(start == stop for start, stop in wanted):
        return
    reduced = tuple(axis for axis, _ in hop.reduced)
    if target in mesh.positions:
        unmoved = [axis for axis in range(len(mesh.shape)) if axis not in source.split_axes + reduced]
        base = sum(mesh.index_along([axis], mesh.positions[target]) * _stride(mesh, axis) for axis in unmoved)
    else:
        base = _replica_turns(source, hop.target)[target]
    overlapping = [
        [
            offset
            for offset, piece in zip(_offsets(mesh, split.axes), source.pieces(split, shape[split.dim]))
            if intersect((piece,), (wanted[split.dim],))
        ]
        for split in source.splits
    ]
    addends = _offsets(mesh, reduced)
    for offsets in product(*overlapping):
        holders = tuple(mesh.ranks[base + sum(offsets) + addend] for addend in addends)
        box = source.box(shape, holders[0])
        assert box is not None
        yield Delivery(target, intersect(box, wanted) or (), holders)


@lru_cache(maxsize=256)
def _replica_turns(source: Layout, target: Layout) -> dict[int, int]:
    replicas = _offsets(source.mesh, source.replica_axes)
    outsiders = [rank for rank in target.mesh.ranks if rank not in source.mesh.positions]
    return {rank: replicas[turn % len(replicas)] for turn, rank in enumerate(outsiders)}


def is_all_reduce(hop: Hop) -> bool:
    source, target = hop.source, hop.target
    return bool(hop.reduced) and source.mesh == target.mesh and source.splits == target.splits


def received(hop: Hop) -> Counts:
    """Elements that each position of the target's mesh takes from other ranks."""
    shape, mesh = hop.spec.shape, hop.source.mesh
    reduced = [axis for axis, _ in hop.reduced]
    addends, wanted = mesh.count(reduced), held(hop.target, shape)
    if not is_all_reduce(hop):
        return addends * wanted - already_held(hop.source, hop.target, shape)
    share = wanted // addends + (mesh.index_along(reduced, np.arange(mesh.size)) < wanted % addends)
    return (addends - 1) * share + wanted - share  # type: ignore[no-any-return]


class Volume(NamedTuple):
    total: int
    """Bytes that all ranks together receive."""
    busiest: int


@lru_cache(maxsize=1 << 16)
def volume(hop: Hop) -> Volume:
    counts, itemsize = received(hop), hop.spec.dtype.itemsize
    busiest = int(counts.max())
    total = int(counts.sum()) if busiest * len(counts) < 2**62 else sum(counts.tolist())
    return Volume(total * itemsize, busiest * itemsize)


def shifts_a_little(hop: Hop) -> bool:
    """Whether only halos need travel, with the rest of each shard read where it lies."""
    source, target = hop.source, hop.target
    elements = largest_shard(target, hop.spec.shape)
    return (
        (source.mesh, [split[:2] for split in source.splits]) == (target.mesh, [split[:2] for split in target.splits])
        and elements >= SMALLEST_HALO_SHARD
        and volume(hop).busiest * HALO_FRACTION <= elements * hop.spec.dtype.itemsize
    )


def outside_source(hop: Hop) -> bool:
    """Whether some rank of the target's mesh is not in the source's."""
    return bool((positions_in(hop.source.mesh, hop.target.mesh) < 0).any())
