"""MPI's named collectives, for a group whose ranks are all on different hosts.

Each function says whether it did the work, and all ranks of a group get the same answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from boxing.cost.traffic import Delivery, deliveries
from boxing.ir import DType
from boxing.layouts import Box, intersect
from boxing.passes.lowering import limits
from boxing.passes.lowering.builder import box_of
from boxing.passes.lowering.refs import BYTE, joined, nbytes
from boxing.passes.lowering.transfer import Transfer
from boxing.schedule.steps import Call, Ref


def _deliveries(transfer: Transfer) -> list[tuple[int, Delivery]]:
    """Of the whole group, each with its member."""
    hops, group = transfer.hops, transfer.group
    return [(member, each) for member, hop in enumerate(hops) for rank in group for each in deliveries(hop, rank)]


def _common(transfer: Transfer, sender: int, receiver: int) -> list[tuple[int, Box]]:
    """Each member's box that one rank has and the other wants."""
    boxes = (
        intersect(box_of(arg, sender), box_of(result, receiver)) for arg, result in zip(transfer.args, transfer.results)
    )
    return [(member, box) for member, box in enumerate(boxes) if box is not None]


def _sent(transfer: Transfer, rank: int, peer: int) -> list[Ref]:
    return [transfer.source(member, rank, box) for member, box in _common(transfer, rank, peer)]


def _received(transfer: Transfer, rank: int, peer: int) -> list[Ref]:
    return [transfer.target(member, rank, box) for member, box in _common(transfer, peer, rank)]


def _flat(parts: Iterable[Sequence[Ref]]) -> list[Ref]:
    return list(chain.from_iterable(parts))


def _counts(parts: Iterable[Sequence[Ref]], dtype: DType = BYTE) -> tuple[int, ...]:
    return tuple(sum(map(nbytes, refs)) // dtype.itemsize for refs in parts)


def _start(transfer: Transfer, rank: int, call: Call, sent: list[Ref] | None, received: list[Ref] | None) -> None:
    """Pack, call and unpack."""
    trip, dtype = transfer.only_round, transfer.args[0].dtype if transfer.reduction else BYTE
    if sent is not None:
        source = transfer.packed(rank, trip.send, [(ref,) for ref in sent], dtype, transfer.scale_each)
        call = call._replace(source=source)
    places: list[Ref] = []
    if received is not None:
        target, places = transfer.landing(rank, received, dtype)
        call = call._replace(target=target)
    transfer.call(rank, call)
    transfer.combine_each(rank, trip.arrive, list(zip(places, received or ())), divide=transfer.divide_after)


def _counts_fit(transfer: Transfer) -> bool:
    largest = max(sum(value.shard_bytes for value in values) for values in (transfer.args, transfer.results))
    return largest <= limits.MAX_MESSAGE_BYTES


def _all_gather(transfer: Transfer, rank: int) -> bool:
    if not _counts_fit(transfer):
        return False
    received = [_received(transfer, rank, peer) for peer in transfer.group]
    if any(received):
        call = Call(0, "all_gather", transfer.group, None, None, receive_counts=_counts(received))
        _start(transfer, rank, call, _sent(transfer, rank, rank), _flat(received))
    return True


def _reduce_scatter(transfer: Transfer, rank: int) -> bool:
    if not (_counts_fit(transfer) and transfer.mpi_can_reduce):
        return False
    sent = [_sent(transfer, rank, peer) for peer in transfer.group]
    if any(sent):
        counts = _counts(sent, transfer.args[0].dtype)
        call = Call(0, "reduce_scatter", transfer.group, None, None, (), counts, transfer.reduction)
        _start(transfer, rank, call, _flat(sent), _received(transfer, rank, rank))
    return True


def _all_to_all(transfer: Transfer, rank: int) -> bool:
    if not _counts_fit(transfer):
        return False
    sent = [_sent(transfer, rank, peer) for peer in transfer.group]
    received = [_received(transfer, rank, peer) for peer in transfer.group]
    if not joined(_flat(sent), BYTE) and not joined(_flat(received), BYTE):
        # Through the call, the rank's own part would be copied three times.
        own = transfer.group.index(rank)
        for source, target in zip(sent[own], received[own]):
            transfer.combine(rank, transfer.only_round.local, (source,), target)
        sent[own] = received[own] = []
    call = Call(0, "all_to_all", transfer.group, None, None, _counts(sent), _counts(received))
    _start(transfer, rank, call, _flat(sent), _flat(received))
    return True


def _broadcast(transfer: Transfer, rank: int) -> bool:
    wanted: dict[int, list[tuple[int, Box]]] = {peer: [] for peer in transfer.group}
    own, roots = [], set()
    for member, (target, box, (source,)) in _deliveries(transfer):
        if source != target:
            roots.add(source)
            wanted[target].append((member, box))
        elif target == rank:
            own.append((member, box))
    if len(roots) != 1:
        return False
    (root,) = roots
    boxes, *others = (boxes for peer, boxes in wanted.items() if peer != root)
    if any(other != boxes for other in others):
        return False
    trip, call = transfer.only_round, Call(0, "broadcast", transfer.group, None, None, root=root)
    if rank == root:
        parts = [(transfer.source(member, rank, box),) for member, box in boxes]
        transfer.call(rank, call._replace(target=transfer.packed(rank, trip.send, parts)))
    else:
        _start(transfer, rank, call, None, [transfer.target(member, rank, box) for member, box in boxes])
    for member, box in own:
        transfer.combine(rank, trip.local, (transfer.source(member, rank, box),), transfer.target(member, rank, box))
    return True


def _reduce(transfer: Transfer, rank: int) -> bool:
    wanted = _deliveries(transfer)
    roots = {delivery.target for _, delivery in wanted}
    from_all = all(len(delivery.sources) == len(transfer.group) for _, delivery in wanted)
    if not (transfer.mpi_can_reduce and len(roots) == 1 and from_all):
        return False
    (root,) = roots
    call = Call(0, "reduce", transfer.group, None, None, reduction=transfer.reduction, root=root)
    sent = [transfer.source(member, rank, delivery.box) for member, delivery in wanted]
    received = [transfer.target(member, rank, delivery.box) for member, delivery in wanted] if rank == root else None
    _start(transfer, rank, call, sent, received)
    return True


BY_KIND: dict[str, Callable[[Transfer, int], bool]] = {
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "all_to_all": _all_to_all,
    "broadcast": _broadcast,
    "reduce": _reduce,
}
