"""The part of a hop that one host has to know: what its ranks take, and what they give to other hosts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from boxing.cost.traffic import Need, Routes, routes_of
from boxing.layouts import Box
from boxing.passes.lowering.hosts import Hosts, Ranks
from boxing.schedule.collective import Hop


class Shipment(NamedTuple):
    """`targets`, which are on one host, want the reduction of what `sources` have of `box`."""

    targets: Ranks
    box: Box
    sources: Ranks


def shipments(hop: Hop, group: Ranks, hosts: Hosts, here: Ranks) -> list[Shipment]:
    """Those to or from `here`, which is one host's part of the group.

    Two hosts find the same shipments between them, in the same order.
    """
    place, home = hosts.places(group), hosts.of[here[0]]
    found = list(_to_host(hop, routes_of(hop), here, hosts, place))
    if len(here) < len(group):
        held_here = Routes(hop, here)
        others = [rank for rank in held_here.targets() if rank in place and hosts.of[rank] is not home]
        for side in hosts.sides(tuple(sorted(others, key=place.__getitem__))):
            found += [each for each in _to_host(hop, held_here, side, hosts, place) if hosts.on(home, each.sources)]
    return sorted(found, key=lambda each: (place[each.targets[0]], each.box))


def _to_host(hop: Hop, routes: Routes, side: Ranks, hosts: Hosts, place: dict[int, int]) -> Iterator[Shipment]:
    host = hosts.of[side[0]]
    alike: dict[Need, list[int]] = {}
    for rank in side:
        if need := routes.need_of(rank):
            alike.setdefault(need, []).append(rank)
    wanted = [(ranks, *part) for need, ranks in alike.items() for part in routes.parts(need)]
    # Replicas are alike, so a host takes a box from only one of them, and from its own if it can.
    nearest: dict[Box, Ranks] = {}
    if not hop.target.partial and not hop.spec.varlen:
        for _, box, sources in wanted:
            if box not in nearest or hosts.of[sources[0]] is host:
                nearest[box] = sources
    merged: dict[tuple[Box, int], tuple[list[int], Ranks]] = {}
    for ranks, box, sources in wanted:
        if nearest.get(box, sources) is not sources and len(hosts.on(host, sources)) < len(sources):
            sources = nearest[box]
        merged.setdefault((box, sources[0]), ([], sources))[0].extend(ranks)
    for (box, _), (ranks, sources) in merged.items():
        yield Shipment(tuple(sorted(ranks, key=place.__getitem__)), box, sources)
