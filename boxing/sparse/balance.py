"""Choosing where to cut a table."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, LimitError
from boxing.ir import Array
from boxing.layouts.layout import MAX_RANKS
from boxing.sparse.values import flat_numbers

_HALVINGS = 60


def balanced_sizes(histogram: Any, parts: int) -> list[int]:
    """Sizes for `S(0, sizes=...)` that give the busiest of `parts` shards as few look-ups as any cuts could.

    `histogram[i]` is how often id i occurs, as from `np.bincount(ids, minlength=rows)`.
    """
    counts = flat_numbers(histogram)
    if counts is None or not (np.isfinite(counts) & (counts >= 0)).all():
        raise ArgumentError("the histogram must be a flat array of counts, finite and 0 or more. Use np.bincount(ids).")
    if not isinstance(parts, int | np.integer) or parts < 1:
        raise ArgumentError(f"parts is {parts!r}. Give the number of ranks that split the table, 1 or more.")
    if parts > MAX_RANKS:
        raise LimitError(f"parts is {parts:,}, and the limit is {MAX_RANKS:,}. Give the number of ranks.")
    before = np.concatenate([[0], np.cumsum(counts, dtype=np.float64)])
    low, high = 0.0, float(before[-1])
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if _earliest_cuts(before, middle, parts)[0] == 0 else (middle, high)
    # Of the cuts that keep to that load, take those that share the rows, and so the memory, most evenly.
    cuts = [0]
    for left, earliest in zip(range(parts, 1, -1), _earliest_cuts(before, high, parts)[1:]):
        latest = int(before.searchsorted(before[cuts[-1]] + high, "right")) - 1
        even = cuts[-1] - (cuts[-1] - len(counts)) // left
        cuts.append(max(min(even, latest), earliest))
    return [stop - start for start, stop in pairwise([*cuts, len(counts)])]


def _earliest_cuts(before: Array, load: float, parts: int) -> list[int]:
    """The first row at which each shard can start, if it and those after it take `load` at most."""
    cuts = [len(before) - 1]
    for _ in range(parts):
        cuts.append(int(before.searchsorted(before[cuts[-1]] - load)))
    return cuts[:0:-1]
