"""Any movement of data, with or without a reduction: read within a host, and sent once between hosts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from boxing.passes.lowering import limits
from boxing.passes.lowering.folding import Operands
from boxing.passes.lowering.hosts import Ranks
from boxing.passes.lowering.refs import nbytes, same_memory
from boxing.passes.lowering.transfer import Addends, Round, Transfer
from boxing.schedule.steps import VARIABLE, Ref


class Job(NamedTuple):
    """Each of `targets` gets the reduction of what `sources` have, or a copy of what the only one has."""

    sources: Ranks
    targets: Ranks
    read: Callable[[int], Ref]
    write: Callable[[int], Ref]
    """A rank's array. Only this host's ranks can be asked for."""
    turn: int = 0
    """Picks one of several ranks that could do a piece of the work."""


def jobs_of(transfer: Transfer) -> list[Job]:
    """This host's shipments, but for packets."""
    place, jobs = transfer.draft.hosts.places(transfer.group), []
    for member, hop in enumerate(transfer.hops):
        for targets, box, sources in () if hop.spec.varlen else transfer.shipments(member):
            read, write = partial(transfer.source, member, box=box), partial(transfer.target, member, box=box)
            jobs.append(Job(sources, targets, read, write, place[sources[0]] + place[targets[0]]))
    return jobs


class _Arrival(NamedTuple):
    """A job whose sources are not all on this host."""

    job: Job
    worker: int
    side: Ranks
    parts: list[Ref]
    """What to reduce. An entry stands in for its part until the message that brings it has a place."""
    result: Ref


def exchange(transfer: Transfer, trip: Round, jobs: Iterable[Job], reducing: bool) -> None:
    hosts, host, here = transfer.draft.hosts, transfer.draft.host, transfer.draft.refs
    scale, divide = (transfer.scale_each, transfer.divide_after) if reducing else (1, 1)
    outgoing: dict[int, dict[int, list[Addends]]] = defaultdict(lambda: defaultdict(list))
    incoming: dict[int, dict[int, list[tuple[_Arrival, int]]]] = defaultdict(lambda: defaultdict(list))
    arrivals = []
    by_host = reducing and not transfer.in_rank_order and len(transfer.sides) < len(transfer.group)
    early_scale, late_scale = (scale, 1) if by_host else (1, scale)
    local = []

    def addends(job: Job, ranks: Ranks, reader: int) -> Addends:
        return tuple([transfer.readable(reader, trip.prepare, job.read(rank)) for rank in ranks])

    for job in jobs:
        sources_here, side = hosts.on(host, job.sources), hosts.on(host, job.targets)
        if sources_here and len(side) < len(job.targets):
            for origin in [sources_here] if by_host else [(source,) for source in sources_here]:
                sender = origin[job.turn % len(origin)]
                part = addends(job, origin, sender)
                for other in hosts.sides(job.targets):
                    if other[0] not in here:
                        outgoing[sender][other[job.turn % len(other)]].append(part)
        if not side:
            continue
        if len(sources_here) == len(job.sources):
            local.append((job, side))
            continue
        worker = side[job.turn % len(side)]
        result = job.write(worker)
        arrival = _Arrival(job, worker, side, [], result)
        for origin in hosts.sides(job.sources) if by_host else [(source,) for source in job.sources]:
            sender = origin[job.turn % len(origin)]
            if sender not in here:
                incoming[worker][sender].append((arrival, len(arrival.parts)))
                arrival.parts.append(result)
            elif len(origin) == 1 and early_scale == 1:
                arrival.parts.extend(addends(job, origin, worker))
            else:
                _, (place,) = transfer.staging(worker, [result])
                transfer.combine(worker, trip.local, addends(job, origin, worker), place, early_scale)
                arrival.parts.append(place)
        arrivals.append(arrival)

    for worker, by_sender in incoming.items():
        like = [[arrival.parts[at] for arrival, at in expected] for expected in by_sender.values()]
        rooms = transfer.stagings(worker, like) if reducing else transfer.landings(worker, like)
        for (sender, expected), (buffer, places) in zip(by_sender.items(), rooms):
            transfer.receive(worker, trip, sender, buffer)
            for (arrival, at), place in zip(expected, places):
                arrival.parts[at] = place
    for sender, by_worker in outgoing.items():
        buffers = transfer.packed_each(sender, trip.send, list(map(tuple, by_worker.values())), early_scale)
        for worker, buffer in zip(by_worker, buffers):
            transfer.send(sender, trip, worker, buffer)
    _within_host(transfer, trip, local, scale, divide)
    unpacking: dict[int, list[Operands]] = {}
    for _, worker, _, arrived, result in arrivals:
        if reducing or arrived[0] is not result:
            unpacking.setdefault(worker, []).append((*arrived, result))
    for worker, steps in unpacking.items():
        transfer.combine_each(worker, trip.arrive, steps, late_scale, divide)
    for job, worker, side, _, _ in arrivals:
        spread(transfer, trip, job.write, worker, side)


def _within_host(transfer: Transfer, trip: Round, jobs: list[tuple[Job, Ranks]], scale: int, divide: int) -> None:
    # By source, so that neighbouring members' steps follow one another and coalesce.
    tasks = [
        (job, target, job.write(target))
        for job, side in sorted(jobs, key=lambda entry: entry[0].sources)
        for target in ([side[job.turn % len(side)]] if transfer.host_shared else side)
    ]
    fits_cache = sum(nbytes(result) for _, _, result in tasks) <= limits.PUSH_BYTES * len(transfer.here)
    may_swap = transfer.reduction == "sum" and not transfer.in_rank_order
    for job, target, result in tasks:
        sources = [job.read(rank) for rank in job.sources]
        writable = result.space.kind != VARIABLE
        if len(sources) == 1 and writable and (transfer.host_shared or sources[0].space.kind == VARIABLE):
            transfer.combine(job.sources[0], trip.send, (sources[0],), result, scale, divide)
        elif (
            len(sources) == 2
            and target in job.sources
            and (transfer.host_shared or len(job.targets) == 1)
            and (writable and fits_cache and may_swap and not same_memory(sources[0], result))
        ):
            own = job.sources.index(target)
            transfer.combine(job.sources[1 - own], trip.send, (sources[1 - own],), result)
            transfer.combine(target, trip.local, (result, sources[own]), result, scale, divide)
        else:
            addends = tuple([transfer.readable(target, trip.prepare, source) for source in sources])
            transfer.combine(target, trip.local, addends, result, scale, divide)


def spread(transfer: Transfer, trip: Round, write: Callable[[int], Ref], worker: int, side: Ranks) -> None:
    """Give the rest of `side` what `worker` has finished, unless they share its copy."""
    for rank in () if transfer.host_shared else side:
        if rank != worker:
            transfer.combine(rank, trip.spread, (transfer.readable(rank, trip.publish, write(worker)),), write(rank))
