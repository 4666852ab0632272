"""One host's steps while they are being written, on buffers that have no offsets yet."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from boxing.ir import Node, Shard, Value
from boxing.ir.structure import Constant, Input, Output, Sink, Variable
from boxing.layouts import Box, Layout, Mesh, box_shape, box_slices, intersect
from boxing.layouts.strided import Strided
from boxing.passes.arena import Arena, Block, Piece, aligned, pack
from boxing.passes.lowering.refs import BYTE, VARIABLE, address, merged, reads_and_writes, with_refs
from boxing.passes.slots import Slot, Slots
from boxing.passes.storage import block_on, bytes_on
from boxing.schedule.collective import Collective, Pattern, Wait
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import PRIVATE, SHARED, Compute, Copy, Ref, Space, Step

Ranks = tuple[int, ...]
Phase = tuple[int, int, int]
"""(the node at which it runs, the node that it serves, a stage of that node).

All ranks go through the phases in order, and within one no rank touches what another writes.
"""
_UNPLACED = "unplaced"
_PAGE = 4096
_dense = lru_cache(maxsize=4096)(Strided.dense)


class Hosts:
    def __init__(self, hosts: Iterable[Iterable[int]]) -> None:
        self.all = tuple(sorted(tuple(sorted(host)) for host in hosts))
        self.of = {rank: host for host in self.all for rank in host}
        self._groups: dict[tuple[Mesh, Ranks, Mesh | None], dict[int, Ranks]] = {}
        self._cuts: dict[tuple[Mesh, Ranks], set[Ranks]] = {}

    def sides(self, ranks: Iterable[int]) -> list[Ranks]:
        """`ranks` by host, in their order."""
        found: dict[int, list[int]] = {}
        for rank in ranks:
            found.setdefault(self.of[rank][0], []).append(rank)
        return list(map(tuple, found.values()))

    def groups(self, pattern: Pattern, host: Ranks) -> list[Ranks]:
        """The groups of a collective that have a rank on `host`."""
        key = pattern.mesh, pattern.axes, pattern.other_mesh
        if key not in self._groups:
            self._groups[key] = {rank: group for group in pattern.groups for rank in group}
        group_of = self._groups[key]
        return list(dict.fromkeys(group_of[rank] for rank in host if rank in group_of))

    def cuts(self, mesh: Mesh, axes: Ranks) -> set[Ranks]:
        """The different ways in which hosts cut the groups along `axes`, as each rank's side."""
        if (mesh, axes) not in self._cuts:
            cuts = self._cuts[mesh, axes] = set()
            for group in mesh.groups(axes):
                seen: dict[int, int] = {}
                cuts.add(tuple(seen.setdefault(self.of[rank][0], len(seen)) for rank in group))
        return self._cuts[mesh, axes]


class Entry(NamedTuple):
    phase: Phase
    step: Step
    origin: Node


@dataclass
class Timeline:
    """One rank's steps before any waits for the other ranks of its host."""

    entries: list[Entry] = field(default_factory=list)
    setup: list[Compute] = field(default_factory=list)
    inputs: dict[str, Ref] = field(default_factory=dict)
    outputs: dict[str, Ref] = field(default_factory=dict)


def box_of(value: Value, rank: int) -> Box:
    box = value.layout.box(value.shape, rank)
    assert box is not None
    return box


@lru_cache(maxsize=4096)
def _place_in_gathered(source: Layout, target: Layout, shape: tuple[int, ...], rank: int) -> int | None:
    """The element of a rank's gathered shard at which its own lies, if it lies there whole and dense."""
    part, whole = source.box(shape, rank), target.box(shape, rank)
    assert part is not None and whole is not None
    view = Strided.dense(box_shape(whole)).slice(box_slices(part, whole))
    return view.offset if intersect(part, whole) == part and view.is_contiguous else None


class Draft:
    def __init__(self, compiled: Compiled, slots: Slots, hosts: Hosts, host: Ranks) -> None:
        self.compiled, self.slots, self.hosts, self.host = compiled, slots, hosts, host
        self.refs: dict[int, dict[Value, Ref]] = {rank: {} for rank in host}
        self._timelines = {rank: Timeline() for rank in host}
        self._blocks: dict[Space, Block] = {}
        self._shared: set[Space] = set()
        self._common: set[Space] = set()
        self._homes: dict[int, dict[Slot, tuple[Space, int]]] = {rank: {} for rank in host}
        self._house_host_shared()
        for rank in host:
            for block in slots.blocks:
                if not block[0].host_shared and block[0] not in self._homes[rank]:
                    self._house((rank,), block)
            self._write_computes(rank)

    def _buffer(self, owner: int, block: Block) -> Space:
        space = Space(_UNPLACED, owner, str(len(self._blocks)))
        self._blocks[space] = block
        return space

    def _house(self, ranks: Ranks, block: list[Slot]) -> None:
        if pieces := block_on(ranks[0], block):
            space = self._buffer(ranks[0], tuple(pieces.values()))
            if len(ranks) > 1:
                self._common.add(space)
            for rank in ranks:
                for slot, piece in pieces.items():
                    self._homes[rank][slot] = space, piece.offset

    def _house_host_shared(self) -> None:
        alone = {block[0] for block in self.slots.blocks if len(block) == 1 and not block[0].host_shared}
        for block in self.slots.blocks:
            if not block[0].host_shared:
                continue
            index = block[0].start
            node = self.compiled.program[index]
            assert isinstance(node.op, Collective)
            source, holders = None, block[0].value.layout.mesh.positions
            if node.op.pattern.kind == "all_gather":
                source = node.args[node.results.index(block[0].value)]
                slot = self.slots.of[source]
                settled = slot.last_written < index and not slot.between_runs
                if slot in alone and settled and source in self.slots.whole:
                    alone.remove(slot)
                else:
                    source = None
            for group in self.hosts.groups(node.op.pattern, self.host):
                side = tuple(rank for rank in group if rank in self.refs and rank in holders)
                if side:
                    self._house(side, block)
                if source is not None and len(side) > 1 and block[0] in self._homes[side[0]]:
                    self._embed(side, source, block[0])

    def _embed(self, side: Ranks, source: Value, gathered: Slot) -> None:
        """Let the producers of an all_gather's source write straight into its result."""
        slot, space = self.slots.of[source], self._homes[side[0]][gathered][0]
        places = [_place_in_gathered(source.layout, gathered.value.layout, source.shape, rank) for rank in side]
        for rank, place in zip(side, places):
            if place is not None and bytes_on(rank, source):
                self._homes[rank][slot] = space, place * source.dtype.itemsize
                (piece,) = self._blocks[space]
                self._blocks[space] = (piece._replace(start=slot.start, end=max(slot.end, gathered.end)),)

    def _dense_ref(self, rank: int, value: Value, box: Box) -> Ref:
        slot = self.slots.of[value]
        if slot.variable is not None:
            space, base = Space(VARIABLE, rank, slot.variable), 0
        else:
            space, base = self._homes[rank].get(slot) or (Space(PRIVATE, rank), 0)
        return Ref(space, base, value.dtype, _dense(box_shape(box)))

    def _write_computes(self, rank: int) -> None:
        refs, timeline, slots = self.refs[rank], self._timelines[rank], self.slots
        for index, node in enumerate(self.compiled.program):
            op, results = node.op, node.results
            if isinstance(op, Sink):
                if node.args[0] in refs:
                    self._write_sink(rank, index, node, op)
                continue
            if isinstance(op, Wait) or rank not in results[0].layout.mesh.positions:
                continue
            boxes = tuple([box_of(result, rank) for result in results])
            if results[0] in slots.views:
                arg, shape = refs[node.args[0]], box_shape(boxes[0])
                if 0 in shape:
                    refs[results[0]] = Ref(Space(PRIVATE, rank), 0, arg.dtype, _dense(shape))
                else:
                    view = op.view(Shard(rank, (box_of(node.args[0], rank),), boxes), arg.view)
                    refs[results[0]] = Ref(arg.space, arg.base, results[0].dtype, view)
                continue
            outs = tuple([self._dense_ref(rank, result, box) for result, box in zip(results, boxes)])
            refs.update(zip(results, outs))
            if isinstance(op, Input):
                if not isinstance(op, Variable):
                    timeline.inputs[op.key] = outs[0]
            elif not isinstance(op, Collective) and any(0 not in out.view.shape for out in outs):
                shard = Shard(rank, tuple([box_of(arg, rank) for arg in node.args]), boxes)
                step = Compute(op, shard, tuple([refs[arg] for arg in node.args]), outs)
                if isinstance(op, Constant):
                    timeline.setup.append(step)
                else:
                    timeline.entries.append(Entry((index, index, 0), step, node))
        last = len(self.compiled.program)
        for node, key, value in slots.final_copies:
            if (source := refs.get(value)) and source.view.size:
                target = Ref(Space(VARIABLE, rank, key), 0, source.dtype, _dense(source.view.shape))
                timeline.entries.append(Entry((last, last, 0), Copy(source, target), node))

    def _write_sink(self, rank: int, index: int, node: Node, op: Sink) -> None:
        refs, timeline = self.refs[rank], self._timelines[rank]
        ref = source = refs[node.args[0]]
        if copy := self.slots.copies.get(node):
            ref = refs[copy] = self._dense_ref(rank, copy, box_of(copy, rank))
            if ref.view.size:
                timeline.entries.append(Entry((index, index, 0), Copy(source, ref), node))
        if isinstance(op, Output):
            timeline.outputs[op.key] = Ref(ref.space, address(ref), ref.dtype, _dense(ref.view.shape))

    def scratch(self, rank: int, size: int, start: int, end: int) -> Ref:
        """Bytes for the use of nodes `start` to `end`."""
        space = self._buffer(rank, (Piece(0, size, start, end),)) if size else Space(PRIVATE, rank)
        return Ref(space, 0, BYTE, Strided((size,), (1,)))

    def add(self, rank: int, entry: Entry) -> None:
        """Add a step of a collective. Whatever it touches of another rank's becomes shared memory."""
        reads, writes = reads_and_writes(entry.step, rank)
        self._shared.update(ref.space for ref in (*reads, *writes) if ref.space.owner != rank)
        self._timelines[rank].entries.append(entry)

    def placed(self) -> tuple[dict[int, Timeline], dict[Space, int]]:
        """The steps in order and at their real offsets, and the size of each arena."""
        moves, sizes = self._offsets()

        def move(ref: Ref) -> Ref:
            found = moves.get(ref.space)
            return Ref(found[0], found[1] + ref.base, ref.dtype, ref.view) if found else ref

        return {
            rank: Timeline(
                [Entry(phase, with_refs(step, move), origin) for phase, step, origin in _coalesced(timeline.entries)],
                [step._replace(outs=tuple(map(move, step.outs))) for step in timeline.setup],
                {key: move(ref) for key, ref in timeline.inputs.items()},
                {key: move(ref) for key, ref in timeline.outputs.items()},
            )
            for rank, timeline in self._timelines.items()
        }, sizes

    def _offsets(self) -> tuple[dict[Space, tuple[Space, int]], dict[Space, int]]:
        # Each rank reuses only its own part of the shared arena, as reusing another's would mean waiting for it.
        shared = Space(SHARED, self.host[0])
        regions: dict[tuple[Space, int], list[Space]] = {}
        for space in self._blocks:
            if space in self._common:
                region = shared, -1
            else:
                region = shared if space in self._shared else Space(PRIVATE, space.owner), space.owner
            regions.setdefault(region, []).append(space)
        sizes = {Space(PRIVATE, rank): 0 for rank in self.host}
        moves = {}
        packed: dict[tuple[Block, ...], Arena] = {}
        for (arena, _), spaces in regions.items():
            blocks = tuple([self._blocks[space] for space in spaces])
            if blocks not in packed:
                packed[blocks] = pack(blocks, len(self.compiled.program))
            offsets, size = packed[blocks]
            base = aligned(sizes.get(arena, 0), _PAGE)
            sizes[arena] = base + size
            moves.update({space: (arena, base + offset) for space, offset in zip(spaces, offsets)})
        return moves, sizes


def _coalesced(entries: list[Entry]) -> list[Entry]:
    kept: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.phase):
        if kept and kept[-1].phase == entry.phase and (step := merged(kept[-1].step, entry.step)):
            kept[-1] = entry._replace(step=step)
        else:
            kept.append(entry)
    return kept
