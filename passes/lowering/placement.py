"""One host's buffers: which slots each holds, which arena it is in, and where."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from boxing.ir import Node, Value
from boxing.layouts import Layout, box_shape, box_slices, intersect
from boxing.layouts.strided import Strided
from boxing.passes.lowering.hosts import Hosts, Ranks, pattern_of
from boxing.passes.memory.arena import Arena, Block, Piece, aligned, pack
from boxing.passes.memory.buffer_assignment import Slot, Slots
from boxing.passes.memory.peak_memory import block_on, bytes_on
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import PRIVATE, SHARED, Space

_UNPLACED = "unplaced"
_PAGE = 4096


@lru_cache(maxsize=4096)
def _place_in_gathered(source: Layout, target: Layout, shape: tuple[int, ...], rank: int) -> int | None:
    """The element of a rank's gathered shard at which its own lies, if it lies there whole and dense."""
    part, whole = source.box(shape, rank), target.box(shape, rank)
    assert part is not None and whole is not None
    view = Strided.dense(box_shape(whole)).slice(box_slices(part, whole))
    return view.offset if intersect(part, whole) == part and view.is_contiguous else None


def can_lie_within(guest: Slot, slot: Slot) -> bool:
    """Whether a collective's source may be made in the memory of its result."""
    plain = guest.variable is None and slot.variable is None and not guest.host_shared
    return plain and not (guest.between_runs and slot.between_runs)


class Housing:
    """Until `offsets`, each buffer is a space of its own."""

    def __init__(self, compiled: Compiled, slots: Slots, hosts: Hosts, host: Ranks) -> None:
        self._compiled, self._slots, self._hosts, self._host = compiled, slots, hosts, host
        self.homes: dict[int, dict[Slot, tuple[Space, int]]] = {rank: {} for rank in host}
        """The buffer and offset of each slot that is not empty."""
        self.touched_by_peers: set[Space] = set()
        self._pieces: dict[Space, dict[Slot | None, Piece]] = {}
        self._common: set[Space] = set()
        self._loose = {block[0] for block in slots.blocks if len(block) == 1}
        guests = self._guests()
        for block in slots.blocks:
            if block[0].host_shared:
                for _, side in self._sides(compiled.program[block[0].start]):
                    self._house(side, block)
            else:
                for rank in host:
                    self._house((rank,), [slot for slot in block if (rank, slot) not in guests])
        for (rank, guest), (slot, offset) in guests.items():
            space, base = self.homes[rank][slot]
            self.homes[rank][guest] = space, base + offset
            piece = self._pieces[space][slot]
            lifetime = min(piece.start, guest.start), max(piece.end, guest.end)
            self._pieces[space][slot] = Piece(*piece[:2], *lifetime, piece.between_runs or guest.between_runs)

    def _sides(self, node: Node) -> Iterator[tuple[Ranks, Ranks]]:
        """Each group of a collective, with its ranks on this host that hold the results."""
        holders = node.results[0].layout.mesh.positions
        for group in self._hosts.groups(pattern_of(node), self._host):
            if side := tuple(rank for rank in group if rank in self.homes and rank in holders):
                yield group, side

    def _guests(self) -> dict[tuple[int, Slot], tuple[Slot, int]]:
        """The sources that a rank makes straight in their collective's result, each with its place there."""
        guests: dict[tuple[int, Slot], tuple[Slot, int]] = {}
        # Backwards, as a result may itself be a guest of a later one.
        for index in sorted(self._slots.waits, reverse=True):
            for rank, source, result, offset in self._moves_saved(index):
                guest, slot = self._slots.of[source], self._slots.of[result]
                slot, base = guests.get((rank, slot), (slot, 0))
                if can_lie_within(guest, slot) and bytes_on(rank, source):
                    guests.setdefault((rank, guest), (slot, base + offset))
        return guests

    def _moves_saved(self, index: int) -> Iterator[tuple[int, Value, Value, int]]:
        slots, node = self._slots, self._compiled.program[index]
        kind, host_shared = pattern_of(node).kind, slots.of[node.results[0]].host_shared
        members = [(source, result) for source, result in zip(node.args, node.results) if source in slots.whole]
        for group, side in self._sides(node):
            if kind == "all_gather" and host_shared and len(side) > 1:
                for source, result in members:
                    slot = slots.of[source]
                    settled = slot.last_written < index and not slot.between_runs and slot.end <= slots.of[result].end
                    for rank in side if settled and slot in self._loose else ():
                        place = _place_in_gathered(source.layout, result.layout, source.shape, rank)
                        if place is not None:
                            yield rank, source, result, place * source.dtype.itemsize
            elif kind == "all_reduce" and self._compiled.in_place:
                # Otherwise the first rank's addends are still being read when its result is written.
                by_mpi = self._hosts.mpi_can_reduce(node, self._compiled.reproducible)
                if host_shared if side == group else by_mpi:
                    yield from ((side[0], *member, 0) for member in members if slots.uses_up(index, member[0]))

    def _buffer(self, owner: int, pieces: dict[Slot | None, Piece]) -> Space:
        space = Space(_UNPLACED, owner, str(len(self._pieces)))
        self._pieces[space] = pieces
        return space

    def _house(self, ranks: Ranks, block: list[Slot]) -> None:
        if pieces := block_on(ranks[0], block):
            space = self._buffer(ranks[0], dict(pieces.items()))
            if len(ranks) > 1:
                self._common.add(space)
            for rank in ranks:
                for slot, piece in pieces.items():
                    self.homes[rank][slot] = space, piece.offset

    def private_from(self, rank: int, slot: Slot) -> int | None:
        """The node from which a slot's place holds nothing else, if no other rank touches it."""
        space, _ = self.homes[rank].get(slot, (None, 0))
        if space is None or space in self._common or space in self.touched_by_peers:
            return None
        piece = self._pieces[space].get(slot)
        return None if piece is None else piece.start

    def scratch(self, rank: int, size: int, start: int, end: int) -> Space:
        """Bytes for the use of nodes `start` to `end`."""
        return self._buffer(rank, {None: Piece(0, size, start, end)}) if size else Space(PRIVATE, rank)

    def offsets(self) -> tuple[dict[Space, tuple[Space, int]], dict[Space, int]]:
        """Each buffer's arena and offset, and each arena's size."""
        # Each rank reuses only its own part of the shared arena, as reusing another's would mean waiting for it.
        shared = Space(SHARED, self._host[0])
        regions: dict[tuple[Space, int], list[Space]] = {}
        for space in self._pieces:
            if space in self._common:
                region = shared, -1
            else:
                region = shared if space in self.touched_by_peers else Space(PRIVATE, space.owner), space.owner
            regions.setdefault(region, []).append(space)
        sizes = {Space(PRIVATE, rank): 0 for rank in self._host}
        moves = {}
        packed: dict[tuple[Block, ...], Arena] = {}
        for (arena, _), spaces in regions.items():
            blocks = tuple([tuple(self._pieces[space].values()) for space in spaces])
            if blocks not in packed:
                packed[blocks] = pack(blocks, len(self._compiled.program))
            offsets, size = packed[blocks]
            base = aligned(sizes.get(arena, 0), _PAGE)
            sizes[arena] = base + size
            moves.update({space: (arena, base + offset) for space, offset in zip(spaces, offsets)})
        return moves, sizes
