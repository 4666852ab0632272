"""Pick among the search's proposals by what they come to once fused, scheduled and given memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from boxing.passes.memory.memory_limit import TooLarge
from boxing.passes.sharding.search.auto import NEAR_TIE, AutoSearch, Proposal

COMPARE_UP_TO = 1000
"""Nodes. A larger program tries few rivals to the first proposal that fits, since each costs a whole compilation."""
NEIGHBOUR_NODES = 400
"""In all the compilations of one proposal's neighbours."""
MOST_STEPS = 6
SPARE_MEMORY = 1.1
"""A plan with fewer collectives may need this much more."""

Plan = TypeVar("Plan")


class Figures(NamedTuple):
    seconds: float
    collectives: int
    peak_bytes: int


def best_plan(
    search: AutoSearch,
    attempt: Callable[[Proposal, bool], Plan],
    figures: Callable[[Plan], Figures],
    limit: int | None,
    may_compare: bool,
) -> tuple[Proposal, Plan]:
    """`attempt` compiles a proposal, or just its inputs' and outputs' layouts, and raises `TooLarge` past `limit`."""
    refusals: list[TooLarge] = []
    tried: set[object] = set()
    is_small = len(search.program) <= COMPARE_UP_TO

    def fitting(proposal: Proposal, only_edges: bool) -> list[tuple[Proposal, Plan]]:
        key = tuple(search.layouts(proposal).values() if only_edges else proposal.chosen)
        if key in tried:
            return []
        tried.add(key)
        try:
            return [(proposal, attempt(proposal, only_edges))]
        except TooLarge as refusal:
            refusals.append(refusal)
            return []

    proposals = _worth_trying(search, limit, search.resident_bytes if is_small else search.rough_peak)
    found: list[tuple[Proposal, Plan]] = []
    for proposal in proposals:
        if found := fitting(proposal, False) or (fitting(proposal, True) if is_small else []):
            break
    else:
        raise min(refusals, key=lambda refusal: refusal.needed)
    if not may_compare:
        return found[0]
    for rival in search.with_overlap(proposal):
        found += fitting(rival, False)
    if not is_small:
        return min(found, key=lambda pair: figures(pair[1]))
    # The first that fits may do so only by gathering again and again.
    rivals = [proposal, search.with_fused_collectives(proposal), *islice(proposals, 0 if limit is None else 2)]
    for rival in *rivals, search.with_fewer_collectives(proposal):
        found += fitting(rival, False) + fitting(rival, True)
    # In a tiny graph, steps and latencies that happen to overlap matter, and only a schedule shows them.
    scores, visited = [figures(plan) for _, plan in found], set[int]()
    while len(visited) < min(MOST_STEPS, len(found)):
        visited.add(best := min((at for at in range(len(found)) if at not in visited), key=scores.__getitem__))
        nearby = search.neighbours(found[best][0])
        if len(nearby) * len(search.program) > NEIGHBOUR_NODES:
            break
        found += [pair for rival in nearby for pair in fitting(rival, True)]
        scores += [figures(plan) for _, plan in found[len(scores) :]]
    return found[_simplest_of_the_fastest(scores)]


def _worth_trying(search: AutoSearch, limit: int | None, estimate: Callable[[Proposal], int]) -> Iterator[Proposal]:
    """Those that seem to fit, and then the smallest of the others, as the estimate may be too high."""
    others = []
    for proposal in search.by_memory_price():
        if limit is None or (needed := estimate(proposal)) <= limit:
            yield proposal
        else:
            others.append((needed, proposal))
    if others:
        yield min(others, key=lambda pair: pair[0])[1]


def _simplest_of_the_fastest(plans: list[Figures]) -> int:
    fastest = min(plans)
    close = [
        (plan.collectives, plan.seconds, index)
        for index, plan in enumerate(plans)
        if plan.seconds <= (1 + NEAR_TIE) * fastest.seconds and plan.peak_bytes <= SPARE_MEMORY * fastest.peak_bytes
    ]
    return min(close)[-1]
