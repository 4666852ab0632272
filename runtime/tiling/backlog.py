"""Puts off the rows of sweeps until something needs them, and then orders them so that they share the cache.

Every row still comes after all those that it came after as written and has a byte in common with, if either writes it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from boxing.ir import Array
from boxing.runtime.tiling import limits

Span = tuple[int, int]
_NOTHING = -(2**62)


class Access(NamedTuple):
    """The bytes of a space that a call's first row may touch, and how far on each next row's are."""

    space: int
    low: int
    high: int
    stride: int
    writes: bool

    def span(self, first: int, stop: int) -> Span:
        return self.low + first * self.stride, self.high + (stop - 1) * self.stride

    def rows_in(self, low: int, high: int, count: int) -> Span:
        """The rows that touch these bytes, which may reach past either end."""
        if not self.stride:
            return (0, count) if self.low < high and low < self.high else (0, 0)
        return (low - self.high) // self.stride + 1, -((self.low - high) // self.stride)


class Sweep(NamedTuple):
    """A native call, and some of its rows."""

    record: int
    length: int
    """The number of all its rows."""
    accesses: Sequence[Access]
    rows: Sequence[Span]

    @property
    def window(self) -> int:
        """The bytes that it needs in the cache to do one row."""
        return sum(each.high - each.low for each in self.accesses if each.stride)

    @property
    def share(self) -> float:
        return sum(stop - first for first, stop in self.rows) / self.length


class Backlog:
    def __init__(self, waiting: Iterable[Sweep]) -> None:
        self.waiting = list(waiting)
        self.order: list[int | Array] = []
        """The positions of steps, and strips as `bind_strips` takes them."""
        self.saved = 0
        """About how many bytes that order finds in the cache, that would have come from memory."""

    def has_room(self, sweeps: Sequence[Sweep]) -> bool:
        together = [*self.waiting, *sweeps]
        return len(together) <= limits.MOST_SWEEPS and sum(each.window for each in together) <= limits.WINDOW_BYTES

    def put_off(self, sweep: Sweep) -> None:
        if not self.has_room([sweep]):
            self.finish()
        self.waiting.append(sweep)

    def finish(self) -> None:
        due, self.waiting = self.waiting, []
        self._do(due)

    def make_way(self, accesses: Iterable[Access]) -> None:
        """Do the rows that must come before one row with these accesses."""
        touched: dict[int, list[Span]] = {}
        written: dict[int, list[Span]] = {}

        def note(access: Access, rows: Iterable[Span]) -> None:
            spans, space = [access.span(*each) for each in rows], access.space
            for known in (touched, written) if access.writes else (touched,):
                known[space] = merged(known[space] + spans) if space in known else spans

        for access in accesses:
            note(access, [(0, 1)])
        due, left = [], []
        for sweep in reversed(self.waiting):
            first, stop = sweep.rows[0][0], sweep.rows[-1][1]
            hits = [
                hit
                for access in sweep.accesses
                for low, high in (touched if access.writes else written).get(access.space, ())
                if (hit := access.rows_in(low, high, sweep.length))[0] < stop and first < hit[1]
            ]
            now, later = _divided(sweep, hits) if hits else ((), sweep.rows)
            if now:
                due.append(sweep._replace(rows=now))
                for access in sweep.accesses:
                    note(access, now)
            if later:
                left.append(sweep._replace(rows=later) if now else sweep)
        self.waiting = left[::-1]
        self._do(due[::-1])

    def _do(self, due: Sequence[Sweep]) -> None:
        if sum(sweep.share > 1 / 4 for sweep in due) > 1:
            each, together = sum(_bytes_of([sweep]) for sweep in due), _bytes_of(due)
            self.saved += max(each - together, 0)
            self.order.append(_in_waves(due, min(together // limits.STRIP_BYTES + 1, limits.MOST_WAVES)))
        elif due:
            self.order.append(
                np.array([(sweep.record, first, stop - first) for sweep in due for first, stop in sweep.rows], np.int64)
            )


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """In order, and joined where no more than `gap` lies between them."""
    kept: list[Span] = []
    for low, high in sorted(spans):
        if kept and low <= kept[-1][1] + gap:
            if high > kept[-1][1]:
                kept[-1] = kept[-1][0], high
        else:
            kept.append((low, high))
    return kept


def _divided(sweep: Sweep, hits: Iterable[Span]) -> tuple[list[Span], list[Span]]:
    """Its rows that are among `hits` or make short gaps between them, and the others."""
    gap = limits.GAP_BYTES // max(1, *(access.stride for access in sweep.accesses))
    wanted, now, later = merged([hit for hit in hits if hit[0] < hit[1]], gap), [], []
    for first, stop in sweep.rows:
        for low, high in wanted:
            if low < stop and first < high and first < stop:
                if low > first + gap:
                    later.append((first, low))
                    first = low
                now.append((first, first := high if high + gap < stop else stop))
        if first < stop:
            later.append((first, stop))
    return now, later


def _bytes_of(sweeps: Iterable[Sweep]) -> int:
    """How many their rows touch, but for those of columns."""
    spans: defaultdict[int, list[Span]] = defaultdict(list)
    for sweep in sweeps:
        for access in sweep.accesses:
            if 2 * (access.high - access.low) >= access.stride:
                spans[access.space] += [access.span(*each) for each in sweep.rows]
    return sum(high - low for each in spans.values() for low, high in merged(each))


def _in_waves(sweeps: Sequence[Sweep], waves: int) -> Array:
    """In each wave, each sweep in turn goes an even share further, and as far ahead of that as the later ones need."""
    turns = np.arange(waves + 1)
    reached: defaultdict[int, dict[Access, tuple[int, int, Array]]] = defaultdict(dict)
    """By space, for the later sweeps' accesses: the span of all their bytes, and how far they are after each wave."""
    strips = []
    for sweep in reversed(sweeps):
        first, stop = sweep.rows[0][0], sweep.rows[-1][1]
        front = turns * sweep.length // waves
        for access in sweep.accesses:
            low, high = access.span(first, stop)
            for other, (start, end, tops) in reached[access.space].items():
                if (access.writes or other.writes) and start < high and low < end:
                    needed = -((access.low - tops) // access.stride) if access.stride else (tops > low) * stop
                    front = np.maximum(front, needed)
        front = np.minimum(front, stop)
        for access in sweep.accesses:
            low, high = access.span(first, stop)
            tops = np.where(front > first, access.high + (front - 1) * access.stride, _NOTHING)
            if known := reached[access.space].get(access):
                low, high, tops = min(low, known[0]), max(high, known[1]), np.maximum(tops, known[2])
            reached[access.space][access] = low, high, tops
        for first, stop in reversed(sweep.rows):
            edges = np.minimum(np.maximum(front, first), stop)
            strips.append((np.full(waves, sweep.record), edges[:-1], edges[1:] - edges[:-1]))
    by_wave = np.array(strips[::-1], np.int64).transpose(2, 0, 1).reshape(-1, 3)
    return by_wave[by_wave[:, 2] > 0]
