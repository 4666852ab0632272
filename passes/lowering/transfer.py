"""What every way of lowering a collective needs: its members' memory, its phases, packing and messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, count, repeat
from typing import NamedTuple

from boxing.ir import DType
from boxing.layouts import Box, box_shape
from boxing.layouts.strided import Strided
from boxing.passes.lowering import limits
from boxing.passes.lowering.builder import Draft, Entry, Phase, box_of
from boxing.passes.lowering.folding import Operands, folded
from boxing.passes.lowering.hosts import Ranks, pattern_of
from boxing.passes.lowering.refs import BYTE, dense, joined, nbytes, run_of, same_memory
from boxing.passes.lowering.shipments import Shipment, shipments
from boxing.passes.memory.arena import aligned
from boxing.passes.memory.buffer_assignment import travel_order
from boxing.schedule.collective import Hop
from boxing.schedule.steps import VARIABLE, Call, Copy, Finish, Receive, Reduce, Ref, Send, Space, Step

Addends = tuple[Ref, ...]
"""Arrays of one shape that count as their reduction."""
Message = tuple[Addends, ...]


class Round(NamedTuple):
    """The phases of one trip across the network, in order."""

    prepare: Phase
    send: Phase
    local: Phase
    arrive: Phase
    publish: Phase
    spread: Phase


class Transfer:
    """One group's part in a collective, as one host sees it. Members are numbered in their travel order."""

    def __init__(self, draft: Draft, index: int, group: Ranks) -> None:
        self.draft, self.index, self.group = draft, index, group
        self.node = node = draft.compiled.program[index]
        self.pattern = pattern = pattern_of(node)
        order = travel_order(node)
        self.args, self.results = [node.args[at] for at in order], [node.results[at] for at in order]
        self.hops = [Hop(arg.spec, arg.layout, result.layout) for arg, result in zip(self.args, self.results)]
        self.sides = draft.hosts.sides(group)
        self.here = draft.hosts.on(draft.host, group)
        self.host_shared = draft.slots.of[node.results[0]].host_shared

        self.reduction = "sum" if pattern.reduction == "avg" else pattern.reduction
        self.scale_each, self.divide_after = (pattern.divisor, 1) if draft.compiled.reduce_avg else (1, pattern.divisor)
        reduces, reproducible = self.reduction is not None, draft.compiled.reproducible
        self.in_rank_order = reduces and draft.hosts.in_rank_order(node, reproducible)
        self.mpi_can_reduce = reduces and draft.hosts.mpi_can_reduce(node, reproducible)

        self.wait = wait = draft.slots.waits[index]
        self.release = draft.slots.releases.get(index, wait)
        # The next stage of a pipeline has other work until it needs the data.
        middle = wait if index in draft.slots.releases else (index + wait + 1) // 2
        self.only_round = self._round(0, index, middle, wait)
        self.first_round = self._round(0, index, middle, middle)
        self.second_round = self._round(1, middle, wait, wait)
        self._unfinished: dict[tuple[int, int], None] = {}
        self._staged: dict[tuple[int, int], dict[Message, Ref]] = {}
        self._scratch: set[Space] = set()
        """The staging buffers that have no padding, which nothing would write."""

    def _round(self, number: int, start: int, middle: int, end: int) -> Round:
        nodes = start, start, middle, end, end, end
        return Round(*zip(nodes, repeat(self.index), count(number * len(nodes))))

    def source(self, member: int, rank: int, box: Box | None = None) -> Ref:
        ref = self.draft.refs[rank][self.args[member]]
        return ref if box is None else _part(ref, box, box_of(self.args[member], rank))

    def target(self, member: int, rank: int, box: Box | None = None) -> Ref:
        ref = self.draft.refs[rank][self.results[member]]
        return ref if box is None else _part(ref, box, box_of(self.results[member], rank))

    def shipments(self, member: int) -> list[Shipment]:
        key = self.hops[member], self.here
        if key not in self.draft.shipments:
            self.draft.shipments[key] = shipments(self.hops[member], self.group, self.draft.hosts, self.here)
        return self.draft.shipments[key]

    def add(self, rank: int, phase: Phase, step: Step) -> None:
        self.draft.add(rank, Entry(phase, step, self.node))

    def combine(self, rank: int, phase: Phase, sources: Addends, target: Ref, scale: int = 1, divide: int = 1) -> None:
        """Reduce `sources` into `target`, which may come down to a copy or to nothing."""
        if len(sources) > 1 or scale != 1 or divide != 1:
            assert self.reduction is not None
            self.add(rank, phase, Reduce(self.reduction, sources, target, scale, divide))
        elif not same_memory(sources[0], target):
            self.add(rank, phase, Copy(sources[0], target))

    def combine_each(self, rank: int, phase: Phase, steps: Sequence[Operands], scale: int = 1, divide: int = 1) -> None:
        """`combine` for steps that don't depend on one another."""
        for refs in folded(steps, self._scratch, gaps=False):
            self.combine(rank, phase, refs[:-1], refs[-1], scale, divide)

    def staging(self, rank: int, like: Sequence[Ref], dtype: DType = BYTE) -> tuple[Ref, list[Ref]]:
        """A flat buffer of `dtype`, and a dense place in it for each array of `like`."""
        return self.stagings(rank, [like], dtype)[0]

    def stagings(
        self, rank: int, messages: Sequence[Sequence[Ref]], dtype: DType = BYTE
    ) -> list[tuple[Ref, list[Ref]]]:
        """`staging` for each message, in one block of memory."""
        sizes = [list(map(nbytes, like)) for like in messages]
        word = max((ref.dtype.itemsize for like in messages for ref in like), default=1)
        starts = [0, *accumulate(aligned(sum(each), word) for each in sizes)]
        total = starts[-2] + sum(sizes[-1]) if messages else 0
        space = self.draft.housing.scratch(rank, total, self.index, self.release)
        if total == sum(map(sum, sizes)):
            self._scratch.add(space)
        found = []
        for like, each, start in zip(messages, sizes, starts):
            offsets = accumulate(each, initial=start)
            places = [Ref(space, offset, ref.dtype, dense(ref.view.shape)) for ref, offset in zip(like, offsets)]
            found.append((Ref(space, start, dtype, dense((sum(each) // dtype.itemsize,))), places))
        return found

    def _stage(self, rank: int, phase: Phase, messages: Sequence[Message], scale: int) -> list[Ref]:
        """For each message, a buffer of bytes with its parts one after another. Asking again gives the same one."""
        staged = self._staged.setdefault((rank, scale), {})
        if new := list(dict.fromkeys(message for message in messages if message not in staged)):
            steps: list[Operands] = []
            for message, (buffer, places) in zip(
                new, self.stagings(rank, [[part[0] for part in each] for each in new])
            ):
                staged[message] = buffer
                steps += [(*part, place) for part, place in zip(message, places)]
            for refs in folded(steps, self._scratch, gaps=True):
                self.combine(rank, phase, refs[:-1], refs[-1], scale)
        return [staged[message] for message in messages]

    def staged(self, rank: int, phase: Phase, parts: Sequence[Addends], dtype: DType = BYTE, scale: int = 1) -> Ref:
        """A flat buffer with the parts one after another."""
        (buffer,) = self._stage(rank, phase, [tuple(parts)], scale)
        return run_of(buffer, 0, nbytes(buffer) // dtype.itemsize, dtype)

    def packed(self, rank: int, phase: Phase, parts: Sequence[Addends], dtype: DType = BYTE, scale: int = 1) -> Ref:
        """The parts as one flat array, where they lie if they are that already."""
        return _in_one_piece(parts, dtype, scale) or self.staged(rank, phase, parts, dtype, scale)

    def packed_each(self, rank: int, phase: Phase, messages: Sequence[Message], scale: int) -> list[Ref]:
        direct = [_in_one_piece(message, BYTE, scale) for message in messages]
        staged = iter(self._stage(rank, phase, [each for each, ref in zip(messages, direct) if not ref], scale))
        return [ref or next(staged) for ref in direct]

    def landing(self, rank: int, targets: Sequence[Ref], dtype: DType = BYTE) -> tuple[Ref, list[Ref]]:
        """A flat array to receive `targets` in, and where each of them then lies."""
        return self.landings(rank, [targets], dtype)[0]

    def landings(
        self, rank: int, messages: Sequence[Sequence[Ref]], dtype: DType = BYTE
    ) -> list[tuple[Ref, list[Ref]]]:
        direct = [joined(targets, dtype) for targets in messages]
        staged = iter(self.stagings(rank, [each for each, ref in zip(messages, direct) if not ref], dtype))
        return [(ref, list(targets)) if ref else next(staged) for targets, ref in zip(messages, direct)]

    def dense_copy(self, rank: int, phase: Phase, ref: Ref) -> Ref:
        return self.staged(rank, phase, [(ref,)], ref.dtype)._replace(view=dense(ref.view.shape))

    def readable(self, reader: int, phase: Phase, ref: Ref) -> Ref:
        """`ref`, or a copy that its owner makes in `phase` if it is another rank's variable."""
        if ref.space.kind == VARIABLE and ref.space.owner != reader:
            return self.dense_copy(ref.space.owner, phase, ref)
        return ref

    def _request(self, rank: int, finish: Phase) -> int:
        """The number of the request that `rank` finishes first thing in that phase."""
        request = self.index * 2 * len(Round._fields) + finish[2]
        if (rank, request) not in self._unfinished:
            self._unfinished[rank, request] = None
            self.add(rank, finish, Finish((request,)))
        return request

    def send(self, rank: int, trip: Round, peer: int, source: Ref, varlen: bool = False) -> None:
        finish = (self.release, *self.second_round.spread[1:])
        for piece in pieces(source):
            self.add(rank, trip.send, Send(self._request(rank, finish), peer, piece, varlen))

    def receive(self, rank: int, trip: Round, peer: int, target: Ref) -> None:
        for piece in pieces(target):
            self.add(rank, trip.prepare, Receive(self._request(rank, trip.arrive), peer, piece))

    def call(self, rank: int, call: Call) -> None:
        """Start a named collective, in pieces if it is long and has no counts."""
        call = call._replace(request=self._request(rank, self.only_round.arrive))
        whole = call.source or call.target
        assert whole is not None
        if call.receive_counts:
            self.add(rank, self.only_round.send, call)
            return
        for start, stop in _cuts(whole):
            source, target = (ref and run_of(ref, start, stop) for ref in (call.source, call.target))
            self.add(rank, self.only_round.send, call._replace(source=source, target=target))


def _in_one_piece(parts: Sequence[Addends], dtype: DType, scale: int) -> Ref | None:
    as_they_are = scale == 1 and all(len(part) == 1 for part in parts)
    return joined([part[0] for part in parts], dtype) if as_they_are else None


def _part(ref: Ref, box: Box, within: Box) -> Ref:
    if box == within:
        return ref
    _, strides, offset = ref.view
    for (start, _), (base, _), stride in zip(box, within, strides):
        offset += (start - base) * stride
    return Ref(ref.space, ref.base, ref.dtype, Strided(box_shape(box), strides, offset))


def _cuts(flat: Ref) -> Iterator[tuple[int, int]]:
    size, step = flat.view.size, max(limits.MAX_MESSAGE_BYTES // flat.dtype.itemsize, 1)
    return ((start, min(start + step, size)) for start in range(0, size, step))


def pieces(flat: Ref) -> list[Ref]:
    if 0 < nbytes(flat) <= limits.MAX_MESSAGE_BYTES:
        return [flat]
    return [run_of(flat, start, stop) for start, stop in _cuts(flat)]
