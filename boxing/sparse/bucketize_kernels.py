"""The compiled loops of bucketize. They check nothing: bucketize.py has validated every argument.

Bags arrive in order, so a stable sort by (bucket, bag) is a counting sort by bucket alone, with one cursor
per bucket. Ids and per-feature tables are unsigned: the specification routes ids so, and numba indexes
faster when no subscript can be negative. `features` and `bags` are offsets, into bags and into ids.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

ONE = np.uint64(1)
# Ids searched together: they and their buckets stay in the first-level cache.
CHUNK = 1024
# Up to here, comparing vectors of ids with every edge beats bisecting.
FEW_BUCKETS = 64
# Up to here, float64 rounding moves an id by less than a half.
EXACT_IN_FLOAT = np.uint64(2**50)


def kernel(function: Function) -> Function:
    # The "numpy" error model drops the test for a zero divisor, which would stop vectorisation.
    try:
        return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
    except RuntimeError:
        # numba found no folder that it may write to, so each process compiles for itself.
        return cast(Function, numba.njit(error_model="numpy")(function))


@kernel
def divide(ids: Array, width: Any, limit: Any, buckets: Array) -> None:
    """Each id's quotient by `width`; meaningless for ids from `limit` up."""
    if limit > EXACT_IN_FLOAT:
        for i in range(len(ids)):
            buckets[i] = ids[i] // width
        return
    # Multiplying vectorises and integer division doesn't. The half keeps rounding clear of whole numbers.
    inverse = 1.0 / width
    for i in range(len(ids)):
        buckets[i] = np.int32((np.int64(min(ids[i], limit)) + 0.5) * inverse)


@kernel
def search(ids: Array, edges: Array, buckets: Array) -> None:
    """Each id's interval, with no branch to mispredict; meaningless for ids from the last edge up."""
    buckets[:] = 0
    size = len(edges) - 1
    if size <= FEW_BUCKETS:
        for p in range(1, size, 4):
            a, b, c, d = edges[p], edges[p + 1], edges[min(p + 2, size)], edges[min(p + 3, size)]
            for i in range(len(ids)):
                buckets[i] += (ids[i] >= a) + (ids[i] >= b) + (ids[i] >= c) + (ids[i] >= d)
        return
    # Bisect for all ids at once. LLVM turns arithmetic on the comparison into a branch, but not a look-up.
    moves = np.zeros(2, np.uint64)
    while size > 1:
        half = moves[1] = np.uint64(size // 2)
        for i in range(len(ids)):
            low = np.uint64(buckets[i])
            buckets[i] = low + moves[np.uint64(edges[low + half] <= ids[i])]
        size -= size // 2


@kernel
def route_even(ids: Array, starts: Array, limits: Array, cycles: Array, size: Any, buckets: Array) -> None:
    for feature in range(len(limits)):
        limit, cycle = limits[feature], cycles[feature]
        for start in range(starts[feature], starts[feature + 1], CHUNK):
            stop = min(start + CHUNK, starts[feature + 1])
            chunk, found = ids[start:stop], buckets[start:stop]
            if limit:
                divide(chunk, limit // size, limit, found)
            if reaches(chunk, limit):
                blocks_per_bucket = cycle // size
                for i in range(len(chunk)):
                    if chunk[i] >= limit:
                        found[i] = chunk[i] % cycle // blocks_per_bucket


@kernel
def route_uneven(ids: Array, starts: Array, limits: Array, cycles: Array, edges: Array, buckets: Array) -> None:
    scaled = np.empty(CHUNK, ids.dtype)
    for feature in range(len(limits)):
        limit, cycle, row = limits[feature], cycles[feature], edges[feature]
        for start in range(starts[feature], starts[feature + 1], CHUNK):
            stop = min(start + CHUNK, starts[feature + 1])
            chunk, found = ids[start:stop], buckets[start:stop]
            if not limit and row[-1]:  # raw ids
                for i in range(len(chunk)):
                    scaled[i] = chunk[i] % cycle * row[-1] // cycle
                search(scaled[: len(chunk)], row, found)
                continue
            search(chunk, row, found)
            if reaches(chunk, limit):
                for i in range(len(chunk)):
                    if chunk[i] >= limit:
                        found[i] = chunk[i] % cycle


@kernel
def reaches(ids: Array, limit: Any) -> bool:
    found = False
    for i in range(len(ids)):
        found |= ids[i] >= limit
    return found


@kernel
def first_slots(buckets: Array, size: int) -> Array:
    """Where each bucket starts in the output."""
    # Neighbouring ids count in separate rows, so that a popular bucket doesn't serialise the loop.
    counts = np.zeros((4, size), np.uint64)
    for i in range(len(buckets)):
        counts[np.uint64(i & 3), buckets[i]] += ONE
    slots = np.zeros(size, np.uint64)
    for b in range(size - 1):
        slots[b + 1] = slots[b] + counts[0, b] + counts[1, b] + counts[2, b] + counts[3, b]
    return slots


@kernel
def deal_ids(
    ids: Array,
    buckets: Array,
    features: Array,
    bags: Array,
    limits: Array,
    cycles: Array,
    edges: Array,
    keep: Array,
    cursors: Array,
    new_ids: Array,
    new_lengths: Array,
) -> None:
    """Write each id's local form to its slot, and count it in the zeroed `new_lengths[bucket, bag]`."""
    size = len(cursors)
    before = np.empty_like(cursors)
    for feature in range(len(limits)):
        limit, cycle, row, kept = limits[feature], cycles[feature], edges[feature], keep[feature]
        for bag in range(features[feature], features[feature + 1]):
            start, stop = np.uint64(bags[bag]), np.uint64(bags[bag + 1])
            # A long bag's counts are how far it moved the cursors; a short bag's are cheaper one by one.
            long = stop - start >= size
            if long:
                for b in range(size):
                    before[b] = cursors[b]
            for i in range(start, stop):
                local, bucket = ids[i], buckets[i]
                if not kept:
                    local = local - row[bucket] if local < limit else local // cycle
                slot = cursors[bucket]
                new_ids[slot] = local
                cursors[bucket] = slot + ONE
            if long:
                for b in range(size):
                    new_lengths[b, bag] = cursors[b] - before[b]
            else:
                for i in range(start, stop):
                    new_lengths[buckets[i], np.uint64(bag)] += 1


@kernel
def deal(values: Array, buckets: Array, cursors: Array, out: Array) -> None:
    for i in range(len(values)):
        bucket = buckets[i]
        slot = cursors[bucket]
        out[slot] = values[i]
        cursors[bucket] = slot + ONE


@kernel
def deal_positions(bags: Array, buckets: Array, cursors: Array, out: Array) -> None:
    for bag in range(len(bags) - 1):
        start = np.uint64(bags[bag])
        for i in range(start, np.uint64(bags[bag + 1])):
            bucket = buckets[i]
            slot = cursors[bucket]
            out[slot] = i - start
            cursors[bucket] = slot + ONE


@kernel
def list_slots(buckets: Array, cursors: Array, out: Array) -> None:
    for i in range(len(buckets)):
        bucket = buckets[i]
        slot = cursors[bucket]
        out[i] = slot
        cursors[bucket] = slot + ONE
