"""Any movement of data, with or without a reduction: read within a host, and sent once between hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

from boxing.cost.traffic import Delivery, deliveries
from boxing.layouts import Box
from boxing.passes.lowering import limits
from boxing.passes.lowering.hosts import Ranks
from boxing.passes.lowering.refs import nbytes, same_memory
from boxing.passes.lowering.transfer import Addends, Round, Transfer
from boxing.schedule.collective import Hop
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


@lru_cache(maxsize=4096)
def deliveries_in(hop: Hop, group: Ranks) -> tuple[Delivery, ...]:
    return tuple(delivery for rank in group for delivery in deliveries(hop, rank))


def jobs_of(transfer: Transfer) -> list[Job]:
    """The collective's deliveries, with those of one box from the same ranks made into one job."""
    host_of, place = transfer.draft.hosts.of, {rank: at for at, rank in enumerate(transfer.group)}
    jobs = []
    for member, hop in enumerate(transfer.hops):
        wanted = () if hop.spec.varlen else deliveries_in(hop, transfer.group)
        # Replicas are alike, so a host takes a box from only one of them, and from its own if it can.
        nearest: dict[tuple[Box, int], Ranks] = {}
        for target, box, sources in wanted if not hop.target.partial else ():
            if (box, host_of[target][0]) not in nearest or host_of[sources[0]] is host_of[target]:
                nearest[box, host_of[target][0]] = sources
        targets: dict[tuple[Box, Ranks], list[int]] = {}
        for target, box, sources in wanted:
            if any(host_of[source] is not host_of[target] for source in sources):
                sources = nearest.get((box, host_of[target][0]), sources)
            targets.setdefault((box, sources), []).append(target)
        for (box, sources), ranks in targets.items():
            read, write = partial(transfer.source, member, box=box), partial(transfer.target, member, box=box)
            jobs.append(Job(sources, tuple(ranks), read, write, place[sources[0]] + place[ranks[0]]))
    return jobs


class _Arrival(NamedTuple):
    """A job whose sources are not all on this host."""

    job: Job
    worker: int
    side: Ranks
    parts: list[Ref]
    """What to reduce. An entry stands in for its part until the message that brings it has a place."""
    scale: int


def exchange(transfer: Transfer, trip: Round, jobs: Iterable[Job], reducing: bool) -> None:
    hosts, here = transfer.draft.hosts, transfer.draft.refs
    scale, divide = (transfer.scale_each, transfer.divide_after) if reducing else (1, 1)
    outgoing: dict[tuple[int, int], list[Addends]] = {}
    incoming: dict[tuple[int, int], list[tuple[_Arrival, int]]] = {}
    arrivals = []
    by_host = reducing and not transfer.in_rank_order and len(transfer.sides) < len(transfer.group)
    early_scale, late_scale = (scale, 1) if by_host else (1, scale)
    local = []

    def addends(job: Job, ranks: Ranks, reader: int) -> Addends:
        return tuple([transfer.readable(reader, trip.prepare, job.read(rank)) for rank in ranks])

    for job in jobs:
        origins = hosts.sides(job.sources) if by_host else [(source,) for source in job.sources]
        for side in hosts.sides(job.targets):
            worker = side[job.turn % len(side)]
            if all(hosts.of[source] is hosts.of[worker] for source in job.sources):
                if worker in here:
                    local.append((job, side))
                continue
            arrival = _Arrival(job, worker, side, [], late_scale)
            for origin in origins:
                sender = origin[job.turn % len(origin)]
                if worker not in here:
                    if sender in here:
                        outgoing.setdefault((sender, worker), []).append(addends(job, origin, sender))
                elif sender not in here:
                    incoming.setdefault((worker, sender), []).append((arrival, len(arrival.parts)))
                    arrival.parts.append(job.write(worker))
                elif len(origin) == 1 and early_scale == 1:
                    arrival.parts.extend(addends(job, origin, worker))
                else:
                    _, (place,) = transfer.staging(worker, [job.write(worker)])
                    transfer.combine(worker, trip.local, addends(job, origin, worker), place, early_scale)
                    arrival.parts.append(place)
            if worker in here:
                arrivals.append(arrival)

    for (worker, sender), expected in incoming.items():
        like = [arrival.parts[at] for arrival, at in expected]
        buffer, places = transfer.staging(worker, like) if reducing else transfer.landing(worker, like)
        transfer.receive(worker, trip, sender, buffer)
        for (arrival, at), place in zip(expected, places):
            arrival.parts[at] = place
    for (sender, worker), parts in outgoing.items():
        transfer.send(sender, trip, worker, transfer.packed(sender, trip.send, parts, scale=early_scale))
    _within_host(transfer, trip, local, scale, divide)
    for job, worker, side, arrived, scale in arrivals:
        transfer.combine(worker, trip.arrive, tuple(arrived), job.write(worker), scale, divide)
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
