"""Trade speed for memory, a step at a time, until a plan fits."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from boxing.errors import LimitError, short_line
from boxing.ir import Program
from boxing.passes.memory.peak_memory import MemoryProfile
from boxing.passes.scheduling.regather import Gap, find_gaps


class MemoryPolicy(NamedTuple):
    """How far scheduling goes to save memory."""

    frugal: bool = False
    """No work or gather ahead of its turn."""
    bucket_bytes: int | None = None
    regathered: tuple[Gap, ...] = ()


class TooLarge(LimitError):
    needed = 0
    """Bytes a rank at the peak of the smallest plan that was found."""


def fit_memory(
    routed: Program,
    limit: int,
    bucket_bytes: int | None,
    may_regather: bool,
    schedule: Callable[[MemoryPolicy], tuple[Program, MemoryProfile]],
) -> MemoryPolicy:
    """First give up overlap, then large buckets, which cost only time; gather again only if that is not enough."""
    attempt = cache(schedule)
    gaps = tuple(find_gaps(routed)) if may_regather else ()
    smaller = [cap for cap in (limit // 8, limit // 64, 0) if bucket_bytes is None or cap < bucket_bytes]
    ladder = [MemoryPolicy(False, bucket_bytes), *(MemoryPolicy(True, cap) for cap in (bucket_bytes, *smaller))]

    def fits(policy: MemoryPolicy, count: int) -> bool:
        return attempt(policy._replace(regathered=gaps[:count]))[1].peak_bytes <= limit

    for policy in ladder:
        if fits(policy, 0):
            return policy
    for policy in ladder[1:]:
        if fits(policy, len(gaps)):
            needed = bisect_left(range(len(gaps)), True, key=partial(fits, policy))
            return policy._replace(regathered=gaps[:needed])
    attempts = [attempt(policy._replace(regathered=each)) for policy in ladder[1:] for each in ((), gaps)]
    attempts.append(attempt(ladder[0]))
    raise _too_large(*min(attempts, key=lambda found: found[1].peak_bytes), limit)


def _too_large(program: Program, profile: MemoryProfile, limit: int) -> TooLarge:
    made_at = {result: node.source for node in program for result in node.results}
    lines = [
        f"  {size:>15,}  {value.label}: {value!r}, from {short_line(made_at.get(value, ''))}"
        for value, size in profile.at_peak[:10]
    ]
    more = [f"  and {len(profile.at_peak) - 10} smaller ones"] if len(profile.at_peak) > 10 else []
    head = f"the plan needs {profile.peak_bytes:,} bytes a rank, but memory_limit is {limit:,}. At the peak it holds:"
    remedy = "Split the largest over more ranks, donate inputs, or raise the limit."
    error = TooLarge("\n".join([head, *lines, *more, remedy]), program[profile.peak_index].source)
    error.needed = profile.peak_bytes
    return error
