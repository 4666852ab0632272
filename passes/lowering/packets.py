"""Packets travel one by one and are never staged, so that each copy and message can stop at the last live element."""

from __future__ import annotations

from itertools import product

from boxing.passes.lowering import limits
from boxing.passes.lowering.refs import nbytes, run_of, same_memory
from boxing.passes.lowering.transfer import Transfer
from boxing.schedule.steps import Copy, Ref


def send_packets(transfer: Transfer) -> None:
    """Lower the collective's members that are packets. A receiver has room for all, so it needs no counts first."""
    trip, here = transfer.only_round, transfer.draft.refs
    for member, hop in enumerate(transfer.hops):
        if not hop.spec.varlen:
            continue
        for targets, box, (source,) in transfer.shipments(member):
            for target, *index in product(targets, *(range(*span) for span in box[:-1])):
                row = (*((at, at + 1) for at in index), box[-1])
                if source not in here:
                    transfer.receive(target, trip, source, _flat(transfer.target(member, target, row)))
                    continue
                packet = _flat(transfer.source(member, source, row))
                if target not in here:
                    # A packet that is too long for one message goes whole, in pieces.
                    transfer.send(source, trip, target, packet, varlen=nbytes(packet) <= limits.MAX_MESSAGE_BYTES)
                elif not same_memory(packet, room := _flat(transfer.target(member, target, row))):
                    transfer.add(target, trip.local, Copy(packet, room, varlen=True))


def _flat(packet: Ref) -> Ref:
    return run_of(packet, 0, packet.view.size)
