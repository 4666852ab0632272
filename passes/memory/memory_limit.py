"""Trade speed for memory, a step at a time, until a plan fits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from boxing.cost.model import Topology
from boxing.errors import LimitError, short_line
from boxing.ir import Node, Program
from boxing.ir.structure import Input
from boxing.passes.memory.eviction import counted_peak, nearest_fit
from boxing.passes.memory.peak_memory import MemoryProfile, memory_profile
from boxing.passes.scheduling.waits import wait_at_once
from boxing.schedule.compiled import Compiled

MOST_BUDGETS = 6
LONG_PROGRAM = 1000
"""With more steps than this, an attempt that is unlikely to fit is not worth its time."""
CLOSE_ENOUGH = 0.97
"""A plan that uses this share of the limit has little left to gain from a larger budget."""


class MemoryPolicy(NamedTuple):
    """How far scheduling goes to save memory."""

    frugal: bool = False
    """No work or gather ahead of its turn, and no weight gradient after it."""
    bucket_bytes: int | None = None
    regathered: frozenset[str] = frozenset()
    """The variables that are gathered again for each use."""
    budget: int | None = None
    """Values are dropped and made again to keep a count of a rank's bytes within this."""


class Attempt(NamedTuple):
    compiled: Compiled
    memory: MemoryProfile
    stages: dict[str, Program]


class TooLarge(LimitError):
    needed = 0
    """Bytes a rank at the peak of the smallest plan that was found."""
    is_far = False
    """Whether it misses by so much that other layouts are not worth the time to try."""


def require_room_for_inputs(recorded: Program, limit: int) -> None:
    """No plan is smaller than its inputs and variables, so such a limit is refused before any search."""
    inputs = tuple(
        Node(node.op, (), (node.results[0].at(node.op.layout.fit(node.results[0].shape)),), node.source)
        for node in recorded
        if isinstance(node.op, Input)
    )
    if sum(node.results[0].shard_bytes for node in inputs) > limit:
        profile = memory_profile(Compiled(inputs))
        if max(profile.live_bytes) > limit:
            raise _too_large(inputs, profile, limit, "at least ")


def require_within_reach(routed: Program, limit: int, topology: Topology) -> None:
    """Refuse a long program without scheduling it, if even dropping all that can be made again leaves it far over."""
    if len(routed) > LONG_PROGRAM:
        budget, evicted = nearest_fit(routed, max(limit, 1), topology)
        if budget > limit:
            program = wait_at_once(evicted)
            if (profile := memory_profile(Compiled(program))).peak_bytes > limit:
                refusal = _too_large(program, profile, limit, "about ")
                refusal.is_far = True
                raise refusal


def fit_memory(
    routed: Program, limit: int, bucket_bytes: int | None, may_evict: bool, schedule: Callable[[MemoryPolicy], Attempt]
) -> Attempt:
    """First give up overlap, then large buckets, which cost little; make values again only if that is not enough."""
    tried: dict[MemoryPolicy, Attempt] = {}

    def peak(policy: MemoryPolicy) -> int:
        if policy not in tried:
            tried[policy] = schedule(policy)
        return tried[policy].memory.peak_bytes

    caps = [bucket_bytes, *(cap for cap in (limit // 8, limit // 64, 0) if bucket_bytes is None or cap < bucket_bytes)]
    ladder = [MemoryPolicy(False, bucket_bytes), *(MemoryPolicy(True, cap) for cap in caps)]
    counted = counted_peak(routed)
    # Fused kernels save temporaries, but not most of a plan, so far over the limit there is no use in trying.
    is_hopeless = may_evict and counted > 2 * limit and len(routed) > LONG_PROGRAM
    if not is_hopeless and (peak(ladder[0]) <= limit or peak(ladder[-1]) <= limit):
        return tried[next(policy for policy in ladder if peak(policy) <= limit)]
    if may_evict:
        policy = MemoryPolicy(True, min(limit // 64, caps[0] if caps[0] is not None else 32 << 20))
        if found := _largest_budget(limit, min(limit, counted - 1), lambda b: peak(policy._replace(budget=b))):
            return tried[policy._replace(budget=found)]
        closest = min(tried, key=peak)
        if peak(closest) <= 1.25 * limit and peak(unfused := closest._replace(bucket_bytes=0)) <= limit:
            return tried[unfused]
    smallest = tried[min(tried, key=peak)]
    raise _too_large(smallest.compiled.program, smallest.memory, limit)


def _largest_budget(limit: int, budget: int, peak: Callable[[int], int]) -> int | None:
    """The count leaves out padding and fusion, so the budget is corrected by how far its plan misses the limit."""
    fitting: int | None = None
    failing: int | None = None
    previous = 2 * limit
    for attempt in range(MOST_BUDGETS):
        reached = peak(budget)
        if reached <= limit:
            if reached >= CLOSE_ENOUGH * limit or (fitting and attempt > 1):
                return budget
            fitting, budget = budget, budget + limit - reached
        else:
            # A plan that is far over, or that no longer shrinks, holds little that could still be dropped.
            if fitting or reached > 2 * limit or (reached >= previous and budget < 0.8 * limit):
                return fitting
            failing, previous = budget, reached
            budget = max(budget - (reached - limit + limit // 100) * 2**attempt, 1)
        if fitting and failing:
            budget = min(budget, (fitting + failing) // 2)
    return fitting


def _too_large(program: Program, profile: MemoryProfile, limit: int, bound: str = "") -> TooLarge:
    made_at = {result: node.source for node in program for result in node.results}
    lines = [
        f"  {size:>15,}  {value.label}: {value!r}, from {short_line(made_at.get(value, ''))}"
        for value, size in profile.at_peak[:10]
    ]
    more = [f"  and {len(profile.at_peak) - 10} smaller ones"] if len(profile.at_peak) > 10 else []
    head = (
        f"the plan needs {bound}{profile.peak_bytes:,} bytes a rank, but memory_limit is {limit:,}. "
        "At the peak it holds:"
    )
    remedy = "Split the largest over more ranks, donate inputs, or raise the limit."
    error = TooLarge("\n".join([head, *lines, *more, remedy]), program[profile.peak_index].source)
    error.needed = profile.peak_bytes
    return error
