"""How much memory a compiled program needs, on the rank that needs most."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boxing.gc_pause import collector_paused
from boxing.ir import Spec, Value
from boxing.layouts import DimSplit, Layout, Mesh, box_shape
from boxing.layouts.volumes import Counts, held, spans
from boxing.passes.memory.arena import Block, Piece, check_disjoint, live_bytes, pack
from boxing.passes.memory.buffer_assignment import Slot, Slots
from boxing.schedule.compiled import Compiled

_MAX_PACKED_RANKS = 8


class MemoryProfile(NamedTuple):
    peak_bytes: int
    """Inputs, variables, constants, outputs and the packed arena."""
    live_bytes: list[int]
    """What that rank has in use at each node."""
    peak_index: int
    at_peak: list[tuple[Value, int]]
    """Largest first."""


@lru_cache(maxsize=1 << 16)
def _bytes_on(rank: int, layout: Layout, spec: Spec) -> int:
    box = layout.box(spec.shape, rank)
    return 0 if box is None else math.prod(box_shape(box)) * spec.dtype.itemsize


def bytes_on(rank: int, value: Value) -> int:
    return _bytes_on(rank, value.layout, value.spec)


def block_on(rank: int, slots: Iterable[Slot]) -> dict[Slot, Piece]:
    """Where the slots that are not empty on `rank` lie in their block."""
    pieces, offset = {}, 0
    for slot in slots:
        if size := bytes_on(rank, slot.value):
            pieces[slot] = Piece(offset, size, slot.start, slot.end, slot.between_runs)
            offset += size
    return pieces


@collector_paused()
def memory_profile(compiled: Compiled) -> MemoryProfile:
    """Plans and checks the memory of the few ranks that may need most."""
    slots = Slots(compiled)
    profiles = [_profile(rank, slots) for rank in _fullest_ranks(slots)]
    return max(profiles, key=lambda profile: profile.peak_bytes, default=MemoryProfile(0, [], 0, []))


def _profile(rank: int, slots: Slots) -> MemoryProfile:
    nodes = len(slots.program)
    placed = [pieces for block in slots.blocks if (pieces := block_on(rank, block))]
    blocks: list[Block] = [tuple(pieces.values()) for pieces in placed]
    arena = pack(blocks, nodes)
    check_disjoint(blocks, arena)
    variables = [(value, size) for value in slots.variables.values() if (size := bytes_on(rank, value))]
    outside = sum(size for _, size in variables)
    live = [size + outside for size in live_bytes(blocks, nodes)]
    peak = live.index(max(live))
    at_peak = variables + [
        (slot.value, piece.size)
        for pieces in placed
        for slot, piece in pieces.items()
        if piece.start <= peak <= max(piece.end, 0)
    ]
    return MemoryProfile(arena.size + outside, live, peak, sorted(at_peak, key=lambda entry: -entry[1]))


def _fullest_ranks(slots: Slots) -> list[int]:
    """Ranks such that every other rank holds no more of anything than one of them, or the fullest of those."""
    kinds = dict.fromkeys((slot.value.layout, slot.value.shape) for slot in slots.of.values())
    meshes = dict.fromkeys(layout.mesh for layout, _ in kinds)
    if not meshes:
        return []
    # np.unique would import numpy.ma, which takes longer than compiling a small plan.
    ranks = np.array(sorted({rank for mesh in meshes for rank in mesh.ranks}))

    def by_rank(mesh: Mesh, counts: Counts | int) -> Counts:
        placed = np.zeros(len(ranks), np.int64)
        placed[np.searchsorted(ranks, mesh.rank_array)] = counts
        return placed

    uneven = dict.fromkeys(
        (layout.mesh, split.axes, split.pieces, shape[split.dim])
        for layout, shape in kinds
        for split in layout.splits
        if split.pieces or shape[split.dim] % layout.mesh.count(split.axes)
    )
    traits = [by_rank(mesh, 1) for mesh in meshes]
    for mesh, axes, pieces, length in uneven:
        ((start, stop),) = spans(Layout(mesh, [DimSplit(0, axes, pieces)]), (length,))
        traits.append(by_rank(mesh, stop - start))
    table = np.stack(traits, axis=1)
    left, fullest = np.argsort(-table.sum(axis=1), kind="stable"), []
    while len(left):
        fullest.append(int(left[0]))
        left = left[(table[left] > table[left[0]]).any(axis=1)]
    if len(fullest) > _MAX_PACKED_RANKS:
        counts = {kind: by_rank(kind[0].mesh, held(*kind))[fullest] for kind in kinds}
        order = np.argsort(-_live_peaks(slots, counts), kind="stable")
        fullest = [fullest[at] for at in order[:_MAX_PACKED_RANKS]]
    return [int(ranks[at]) for at in fullest]


def _live_peaks(slots: Slots, counts: dict[tuple[Layout, tuple[int, ...]], Counts]) -> Counts:
    """The most bytes in use at once, for all the ranks that `counts` describes."""
    changes = [(-1, 1, value) for value in slots.variables.values()]
    for block in slots.blocks:
        for slot in block:
            changes += (slot.start, 1, slot.value), (slot.end + 1, -1, slot.value)
    live = np.zeros_like(next(iter(counts.values())))
    peaks = live.copy()
    for _, sign, value in sorted(changes, key=lambda change: change[:2]):
        live += sign * value.dtype.itemsize * counts[value.layout, value.shape]
        np.maximum(peaks, live, out=peaks)
    return peaks
