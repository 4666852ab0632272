"""Who sends what to whom in a hop: box by box for lowering, and as counts for planning."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from boxing.layouts import Box, Layout, Mesh
from boxing.layouts.volumes import Counts, already_held, held, largest_shard, positions_in, spans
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


class Need(NamedTuple):
    """What decides a rank's deliveries."""

    box: Box
    replica: int
    """The position in the source's mesh at which the replica that it takes from starts."""


def _stride(mesh: Mesh, axis: int) -> int:
    return mesh.count(range(axis + 1, len(mesh.shape)))


@lru_cache(maxsize=256)
def _offsets(mesh: Mesh, axes: tuple[int, ...]) -> list[int]:
    """What each coordinate along `axes`, in row-major order, adds to a position."""
    steps = [[index * _stride(mesh, axis) for index in range(mesh.shape[axis])] for axis in axes]
    return [sum(parts) for parts in product(*steps)]


class Routes:
    """Where the boxes of a hop's new shards come from. An answer takes time for its own boxes, not for every rank.

    A rank in the source's mesh takes from ranks with its own coordinates along the axes that don't
    matter, and other ranks take the replicas in turn, so the sending is spread evenly. For an
    all_reduce this says what each rank ends with; the bytes are those of a scatter and a gather.
    """

    def __init__(self, hop: Hop, holders: Iterable[int] | None = None) -> None:
        """With `holders`, it may leave out the boxes of which none of those ranks has a replica or an addend."""
        self._hop, self._mesh = hop, hop.source.mesh
        source, mesh, shape = hop.source, self._mesh, hop.spec.shape
        reduced = tuple(axis for axis, _ in hop.reduced)
        self._addends = _offsets(mesh, reduced)
        unmoved = [axis for axis in range(len(mesh.shape)) if axis not in source.split_axes + reduced]
        self._unmoved = [(_stride(mesh, axis), mesh.shape[axis]) for axis in unmoved]
        self._sources: dict[int, tuple[int, ...]] = {}
        positions = None if holders is None else [mesh.positions[rank] for rank in holders if rank in mesh.positions]
        self._cuts = []
        for split in source.splits:
            pieces, offsets = source.pieces(split, shape[split.dim]), _offsets(mesh, split.axes)
            kept = range(len(pieces)) if positions is None else {mesh.index_along(split.axes, at) for at in positions}
            cut = sorted((*pieces[index], offsets[index]) for index in kept if pieces[index][0] < pieces[index][1])
            self._cuts.append((split.dim, cut, [stop for _, stop, _ in cut]))

    def targets(self) -> list[int]:
        """The ranks that want some of the boxes."""
        layout, shape = self._hop.target, self._hop.spec.shape
        wants, wanted = held(layout, shape) > 0, spans(layout, shape)
        for dim, cut, stops in self._cuts:
            starts = np.array([*(start for start, _, _ in cut), shape[dim]])
            wants &= starts[np.searchsorted(stops, wanted[dim][0], "right")] < wanted[dim][1]
        return layout.mesh.rank_array[wants].tolist()  # type: ignore[no-any-return]

    def need_of(self, target: int) -> Need | None:
        wanted = self._hop.target.box(self._hop.spec.shape, target)
        if wanted is None or any(start == stop for start, stop in wanted):
            return None
        position = self._mesh.positions.get(target)
        if position is None:
            return Need(wanted, _replica_turns(self._hop.source, self._hop.target)[target])
        return Need(wanted, sum(position // stride % size * stride for stride, size in self._unmoved))

    def parts(self, need: Need) -> Iterator[tuple[Box, tuple[int, ...]]]:
        """Each box with its sources, in the order of the boxes."""
        overlapping = []
        for dim, cut, stops in self._cuts:
            low, high = need.box[dim]
            pieces = cut[bisect_right(stops, low) : bisect_left(stops, high) + 1]
            overlapping.append(
                [(dim, (max(start, low), min(stop, high)), offset) for start, stop, offset in pieces if start < high]
            )
        box = list(need.box)
        for choice in product(*overlapping):
            position = need.replica
            for dim, span, offset in choice:
                box[dim] = span
                position += offset
            if position not in self._sources:
                self._sources[position] = tuple([self._mesh.ranks[position + addend] for addend in self._addends])
            yield tuple(box), self._sources[position]


routes_of = lru_cache(maxsize=256)(Routes)


def deliveries(hop: Hop, target: int) -> Iterator[Delivery]:
    """The boxes that make up one rank's new shard, its own among them, in one order on every rank."""
    routes = routes_of(hop)
    if need := routes.need_of(target):
        for box, sources in routes.parts(need):
            yield Delivery(target, box, sources)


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


def busiest_bytes(hops: Iterable[Hop]) -> int:
    """The most that one rank receives in all these hops."""
    counts = Counter(hops)
    if len(counts) <= 1:
        return sum(volume(hop).busiest * times for hop, times in counts.items())
    by_rank = np.zeros(max(int(hop.target.mesh.rank_array.max()) for hop in counts) + 1)
    for hop, times in counts.items():
        by_rank[hop.target.mesh.rank_array] += received(hop) * float(times * hop.spec.dtype.itemsize)
    return int(by_rank.max())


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
