"""One host's steps while they are being written, on buffers that have no offsets yet."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from boxing.ir import Node, Shard, Value
from boxing.ir.exchange import Exchange
from boxing.ir.program import by_form
from boxing.ir.structure import Constant, Input, Output, Sink, Variable
from boxing.layouts import Box, box_shape
from boxing.layouts.strided import Strided
from boxing.passes.lowering import limits
from boxing.passes.lowering.hosts import Hosts, Ranks
from boxing.passes.lowering.placement import Housing
from boxing.passes.lowering.refs import address, dense, merged, nbytes, reads_and_writes, with_refs
from boxing.passes.lowering.shipments import Shipment
from boxing.passes.memory.buffer_assignment import Slots
from boxing.schedule.collective import Collective, Hop, Wait
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import INPUT, OUTPUT, PRIVATE, VARIABLE, Compute, Copy, Ref, Space, Step

Phase = tuple[int, int, int]
"""(the node at which it runs, the node that it serves, a stage of that node).

All ranks go through the phases in order, and within one no rank touches what another writes.
"""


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


def _dense_view(value: Value, rank: int) -> Strided:
    return dense(box_shape(box_of(value, rank)))


@by_form
def _shard(node: Node, rank: int) -> Shard:
    return Shard(rank, tuple([box_of(v, rank) for v in node.args]), tuple([box_of(v, rank) for v in node.results]))


@by_form
def _view(node: Node, rank: int, arg: Strided) -> Strided | None:
    """None if it is empty."""
    shard = _shard(node, rank)
    return None if 0 in shard.shape else node.op.view(shard, arg)


class Draft:
    def __init__(self, compiled: Compiled, slots: Slots, hosts: Hosts, host: Ranks) -> None:
        self.compiled, self.slots, self.hosts, self.host = compiled, slots, hosts, host
        self.refs: dict[int, dict[Value, Ref]] = {rank: {} for rank in host}
        self._timelines = {rank: Timeline() for rank in host}
        self.shipments: dict[tuple[Hop, Ranks], list[Shipment]] = {}
        """Kept because a program repeats its hops."""
        self.housing = Housing(compiled, slots, hosts, host)
        for rank in host:
            self._write_computes(rank)

    def _dense_ref(self, rank: int, value: Value) -> Ref:
        slot = self.slots.of[value]
        if slot.variable is not None:
            space, base = Space(VARIABLE, rank, slot.variable), 0
        else:
            space, base = self.housing.homes[rank].get(slot) or (Space(PRIVATE, rank), 0)
        return Ref(space, base, value.dtype, _dense_view(value, rank))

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
            if results[0] in slots.views:
                arg = refs[node.args[0]]
                if view := _view(node, rank, arg.view):
                    refs[results[0]] = Ref(arg.space, arg.base, results[0].dtype, view)
                else:
                    refs[results[0]] = Ref(Space(PRIVATE, rank), 0, arg.dtype, _dense_view(results[0], rank))
                continue
            outs = tuple([self._dense_ref(rank, result) for result in results])
            refs.update(zip(results, outs))
            if isinstance(op, Input):
                if not isinstance(op, Variable):
                    timeline.inputs[op.key] = outs[0]
            elif isinstance(op, Exchange) or (not isinstance(op, Collective) and any(out.view.size for out in outs)):
                step = Compute(op, _shard(node, rank), tuple([refs[arg] for arg in node.args]), outs)
                if isinstance(op, Constant):
                    timeline.setup.append(step)
                else:
                    timeline.entries.append(Entry((index, index, 0), step, node))
        last = len(self.compiled.program)
        for node, key, value in slots.final_copies:
            if (source := refs.get(value)) and source.view.size:
                target = Ref(Space(VARIABLE, rank, key), 0, source.dtype, dense(source.view.shape))
                timeline.entries.append(Entry((last, last, 0), Copy(source, target), node))

    def _write_sink(self, rank: int, index: int, node: Node, op: Sink) -> None:
        refs, timeline = self.refs[rank], self._timelines[rank]
        ref = source = refs[node.args[0]]
        if copy := self.slots.copies.get(node):
            ref = refs[copy] = self._dense_ref(rank, copy)
            if ref.view.size:
                timeline.entries.append(Entry((index, index, 0), Copy(source, ref), node))
        if isinstance(op, Output):
            timeline.outputs[op.key] = Ref(ref.space, address(ref), ref.dtype, dense(ref.view.shape))

    def add(self, rank: int, entry: Entry) -> None:
        """Add a step of a collective. Whatever it touches of another rank's becomes shared memory."""
        reads, writes = reads_and_writes(entry.step, rank)
        self.housing.touched_by_peers.update(ref.space for ref in (*reads, *writes) if ref.space.owner != rank)
        self._timelines[rank].entries.append(entry)

    def borrowable(self, rank: int) -> dict[Space, int]:
        """The large inputs and outputs that only `rank` touches, each with the node from which it has its place."""
        found = {}
        for node in self.compiled.program:
            if type(op := node.op) is Input and not op.donate and not op.packer:
                space, value = Space(INPUT, rank, op.key), node.results[0]
            elif type(op) is Output:
                space, value = Space(OUTPUT, rank, op.key), self.slots.copies.get(node, node.args[0])
            else:
                continue
            if value in self.refs[rank] and nbytes(self.refs[rank][value]) >= limits.BORROW_BYTES:
                start = self.housing.private_from(rank, self.slots.of[value])
                # An output that is there before the run is a constant.
                if start is not None and (start < 0) == (space.kind == INPUT):
                    found[space] = start
        return found

    def placed(self) -> tuple[dict[int, Timeline], dict[Space, int]]:
        """The steps in order and at their real offsets, and the size of each arena."""
        moves, sizes = self.housing.offsets()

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


def _coalesced(entries: list[Entry]) -> list[Entry]:
    kept: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.phase):
        if kept and kept[-1].phase == entry.phase and (step := merged(kept[-1].step, entry.step)):
            kept[-1] = entry._replace(step=step)
        else:
            kept.append(entry)
    return kept
