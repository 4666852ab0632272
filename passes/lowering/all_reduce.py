"""An all_reduce: the members, end to end, are cut into shares, and each share is reduced once."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from boxing.layouts import box_shape
from boxing.layouts.strided import Strided
from boxing.passes.lowering.builder import box_of
from boxing.passes.lowering.exchange import Job, exchange, spread
from boxing.passes.lowering.placement import can_lie_within
from boxing.passes.lowering.refs import overlap
from boxing.passes.lowering.transfer import Transfer
from boxing.passes.memory.arena import CACHE_LINE
from boxing.schedule.steps import Call, Ref


class _Run(NamedTuple):
    """Some of a member's elements, counted in C order."""

    member: int
    start: int
    stop: int


def _shares(transfer: Transfer, count: int) -> list[list[_Run]]:
    sizes = [math.prod(box_shape(box_of(arg, transfer.group[0]))) for arg in transfer.args]
    total, line = sum(sizes), max(CACHE_LINE // transfer.args[0].dtype.itemsize, 1)
    # Two ranks that write one cache line would pass it back and forth.
    unit = line if total >= 16 * line * count else 1
    stops = [total * share // count // unit * unit for share in range(1, count)] + [total]
    shares: list[list[_Run]] = [[] for _ in stops]
    share = base = 0
    for member, size in enumerate(sizes):
        start = 0
        while start < size:
            while stops[share] <= base + start:
                share += 1
            stop = min(size, stops[share] - base)
            shares[share].append(_Run(member, start, stop))
            start = stop
        base += size
    return shares


def _cut(ref: Ref, run: _Run) -> Ref:
    if run.stop - run.start == ref.view.size:
        return ref
    return Ref(ref.space, ref.base, ref.dtype, Strided((run.stop - run.start,), (1,), ref.view.offset + run.start))


def _read(transfer: Transfer, run: _Run, rank: int) -> Ref:
    ref = transfer.source(run.member, rank)
    if run.stop - run.start < ref.view.size and not ref.view.is_contiguous:
        ref = transfer.dense_copy(rank, transfer.only_round.prepare, ref)
    return _cut(ref, run)


def _write(transfer: Transfer, run: _Run, rank: int) -> Ref:
    return _cut(transfer.target(run.member, rank), run)


def all_reduce(transfer: Transfer) -> None:
    group, one_host = transfer.group, len(transfer.sides) == 1
    if not one_host and transfer.mpi_can_reduce:
        _by_calls(transfer)
        return
    shares = _shares(transfer, 1 if one_host and not transfer.host_shared else len(group))
    jobs = [
        Job(group, group, partial(_read, transfer, run), partial(_write, transfer, run), turn)
        for turn, share in enumerate(shares)
        for run in share
    ]
    if one_host:
        exchange(transfer, transfer.only_round, jobs, reducing=True)
        return
    scatter = [job._replace(targets=(group[job.turn],)) for job in jobs]
    gather = [job._replace(sources=(group[job.turn],), read=job.write) for job in jobs]
    exchange(transfer, transfer.first_round, scatter, reducing=True)
    exchange(transfer, transfer.second_round, gather, reducing=False)


def _in_place(transfer: Transfer) -> bool:
    """Whether to use MPI_IN_PLACE, which MPI allows only if the whole group does. So nothing here depends on the host.

    It is used unless every rank has its addends ready in one run of memory, apart from the results.
    """
    slots, args = transfer.draft.slots, transfer.args
    if len(transfer.sides) < len(transfer.group) or transfer.scale_each != 1 or not slots.whole.issuperset(args):
        return True
    sources = [slots.of[arg] for arg in args]
    if len(sources) > 1 and sources not in slots.blocks:
        return True
    return transfer.draft.compiled.in_place and any(
        slots.uses_up(transfer.index, arg) and can_lie_within(slots.of[arg], slots.of[result])
        for arg, result in zip(args, transfer.results)
    )


def _by_calls(transfer: Transfer) -> None:
    """For each share, one rank of each host reduces its host's addends and joins MPI's all_reduce."""
    trip, side, dtype = transfer.only_round, transfer.here, transfer.args[0].dtype
    count = min(map(len, transfer.sides)) if transfer.host_shared else 1
    in_place = _in_place(transfer)
    for lane, share in enumerate(_shares(transfer, count)):
        if not share:
            continue
        worker = side[lane]
        parts = [
            tuple([transfer.readable(worker, trip.prepare, _read(transfer, run, rank)) for rank in side])
            for run in share
        ]
        targets = [_write(transfer, run, worker) for run in share]
        buffer, places = transfer.landing(worker, targets, dtype)
        if in_place:
            source = None
            for part, place in zip(parts, places):
                transfer.combine(worker, trip.send, part, place, transfer.scale_each)
        else:
            source = transfer.packed(worker, trip.send, parts, dtype)
            if overlap(source, buffer):
                source = transfer.staged(worker, trip.send, parts, dtype)
        peers = tuple(other[lane] for other in transfer.sides)
        transfer.call(worker, Call(0, "all_reduce", peers, source, buffer, reduction=transfer.reduction))
        for run, place, target in zip(share, places, targets):
            transfer.combine(worker, trip.arrive, (place,), target, divide=transfer.divide_after)
            spread(transfer, trip, partial(_write, transfer, run), worker, side)
