"""Packets travel one by one and are never staged, so that each copy and message can stop at the last live word."""

from __future__ import annotations

from itertools import product

from boxing.ir.packets import PACKET
from boxing.passes.lowering import limits
from boxing.passes.lowering.exchange import deliveries_in
from boxing.passes.lowering.refs import BYTE, nbytes, run_of
from boxing.passes.lowering.transfer import Transfer
from boxing.schedule.steps import Ref


def send_packets(transfer: Transfer) -> None:
    """Lower the collective's members that are packets. A receiver has room for all, so it needs no counts first."""
    trip, here = transfer.only_round, transfer.here
    for member, hop in enumerate(transfer.hops):
        for target, box, (source,) in deliveries_in(hop, transfer.group) if hop.spec.dtype == PACKET else ():
            if source not in here and target not in here:
                continue
            for index in product(*(range(*span) for span in box[:-1])):
                row = (*((at, at + 1) for at in index), box[-1])
                if source not in here:
                    transfer.receive(target, trip, source, _message(transfer.target(member, target, row)))
                elif target not in here:
                    transfer.send(source, trip, target, _message(transfer.source(member, source, row)))
                else:
                    packet = transfer.source(member, source, row)
                    transfer.combine(target, trip.local, (packet,), transfer.target(member, target, row))


def _message(packet: Ref) -> Ref:
    """A packet that is too long for one message goes whole, as bytes."""
    if nbytes(packet) > limits.MAX_MESSAGE_BYTES:
        return run_of(packet, 0, nbytes(packet), BYTE)
    return run_of(packet, 0, packet.view.size)
