"""Finds memory that is touched while a peer or an unfinished request may still be using it."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from types import SimpleNamespace

import numpy as np

from boxing.ir import Array
from boxing.passes.lowering.refs import address
from boxing.passes.lowering.verify.replay import Access, Timetable, Turn, accesses, fault
from boxing.schedule.steps import SHARED, Lowered, Ref, Space

_SOME_ADDRESS = 4096


def _phantom(ref: Ref) -> Array:
    """An array with the right addresses and no memory behind them."""
    interface = {
        "version": 3,
        "data": (_SOME_ADDRESS + address(ref), True),
        "typestr": f"|V{ref.dtype.itemsize}",
        "shape": ref.view.shape,
        "strides": tuple(stride * ref.dtype.itemsize for stride in ref.view.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlap(a: Access, b: Access) -> bool:
    near = a.ref.space == b.ref.space and a.low < b.high and b.low < a.high
    return near and np.shares_memory(_phantom(a.ref), _phantom(b.ref))


def _comb(ref: Ref) -> tuple[int, int]:
    """A period and a width: every byte of the array lies within `width` after its lowest, modulo the period."""
    width, period = 1, 0
    for stride, length in sorted((abs(stride), length) for length, stride in zip(*ref.view[:2]) if length > 1):
        if stride <= width:
            width += (length - 1) * stride
        else:
            period = math.gcd(period, stride)
    return period * ref.dtype.itemsize, width * ref.dtype.itemsize


class _Log:
    """One rank's accesses to one space, each with the tick at which it ends."""

    def __init__(self, cells: int) -> None:
        self.written, self.touched = array("q", [-1]) * cells, array("q", [-1]) * cells
        """For each cell, when the last such access ends."""
        self.latest = -1
        self._entries: list[tuple[int, int, Access]] = []
        """The latest end so far, the access's own end, and the access."""
        self._figures = array("q")
        """The entries as numbers, as far as `meets` has needed them."""

    def record(self, access: Access, first: int, last: int, end: int) -> None:
        self.latest = max(self.latest, end)
        self._entries.append((self.latest, end, access))
        for ends in (self.touched, self.written) if access.writes else (self.touched,):
            if last - first == 1:
                ends[first] = max(ends[first], end)
            else:
                cells = np.frombuffer(ends, np.int64)[first:last]
                np.maximum(cells, end, out=cells)

    def meets(self, access: Access, first: int, last: int, over: int) -> bool:
        """Whether an access that ends after the tick `over` conflicts with this one."""
        ends = self.touched if access.writes else self.written
        latest = ends[first] if last - first == 1 else np.frombuffer(ends, np.int64)[first:last].max(initial=-1)
        if latest <= over:
            return False
        # Strided arrays can interleave without touching, so look at the accesses themselves.
        for _, end, other in self._entries[len(self._figures) // 6 :]:
            self._figures.extend((end, other.writes, other.low, other.high, *_comb(other.ref)))
        start = bisect_right(self._entries, over, key=lambda entry: entry[0])
        ending, writes, low, high, periods, widths = np.frombuffer(self._figures, np.int64).reshape(-1, 6)[start:].T
        suspect = (ending > over) & (low < access.high) & (high > access.low) & (writes >= (not access.writes))
        period, width = _comb(access.ref)
        if period:
            shift = (low - access.low) % period
            suspect &= (periods != period) | (shift < width) | (shift + widths > period)
        return any(overlap(access, self._entries[start + at][2]) for at in suspect.nonzero()[0].tolist())


class _History:
    """The accesses to one space, which `edges` cut into cells, by each rank's place on its host."""

    def __init__(self, edges: set[int]) -> None:
        self._edges = sorted(edges)
        self._logs: dict[int, _Log] = {}

    def _cells(self, access: Access) -> tuple[int, int]:
        return max(bisect_right(self._edges, access.low) - 1, 0), bisect_left(self._edges, access.high)

    def record(self, access: Access, place: int, last_tick: int) -> None:
        if place not in self._logs:
            self._logs[place] = _Log(len(self._edges))
        self._logs[place].record(access, *self._cells(access), last_tick)

    def rival(self, access: Access, clock: list[int]) -> int | None:
        """A rank with a conflicting access that is not sure to be over."""
        first, last = self._cells(access)
        for place, log in self._logs.items():
            if log.latest > clock[place] and log.meets(access, first, last, clock[place]):
                return place
        return None


class Races:
    def __init__(self, lowered: Lowered, timetable: Timetable) -> None:
        self._lowered, self._host_of = lowered, timetable.host_of
        self._constants = {
            rank: accesses((), [out for step in part.setup for out in step.outs])
            for rank, part in lowered.ranks.items()
        }
        self._busy_until = dict.fromkeys(lowered.ranks, -1)
        edges: dict[Space, set[int]] = {}
        for rank, by_position in timetable.accesses.items():
            for position, touched in enumerate([*by_position, self._constants[rank]]):
                for ref, low, high, _, _ in touched:
                    if ref.space.kind == SHARED or position in timetable.finishes[rank]:
                        edges.setdefault(ref.space, set()).update((low, high))
        self._histories = {space: _History(cuts) for space, cuts in edges.items()}

    def check(self, turn: Turn) -> None:
        rank, host = turn.rank, self._host_of[turn.rank]
        touched = turn.accesses if turn.tick else turn.accesses + self._constants[rank]
        is_request = turn.last_tick > turn.tick
        shared = [access for access in touched if access.ref.space.kind == SHARED]
        for access in touched if self._busy_until[rank] > turn.tick else shared:
            history = self._histories.get(access.ref.space)
            if history and (rival := history.rival(access, turn.clock)) is not None:
                other = "an unfinished request" if host[rival] == rank else f"rank {host[rival]}"
                raise fault(self._lowered, rank, turn.position, f"{other} may still be using the memory")
        if is_request:
            self._busy_until[rank] = max(self._busy_until[rank], turn.last_tick)
            if len(touched) == 2 and overlap(*touched):
                raise fault(self._lowered, rank, turn.position, "a call's two buffers overlap")
        for access in touched if is_request else shared:
            self._histories[access.ref.space].record(access, host.index(rank), turn.last_tick)
