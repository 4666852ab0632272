"""Finds memory that is touched while a peer or an unfinished request may still be using it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from operator import gt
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


class _History:
    """The accesses to one space, by each rank of its host."""

    def __init__(self, edges: set[int], ranks: int) -> None:
        self.edges = sorted(edges)
        self.written, self.touched = np.full((2, len(self.edges), ranks), -1)
        """Between each edge and the next, the tick at which each rank's last such access ends."""
        self.log: list[list[tuple[int, int, Access]]] = [[] for _ in range(ranks)]
        """The latest end so far, the access's own end, and the access."""

    def _cells(self, access: Access) -> slice:
        return slice(max(bisect_right(self.edges, access.low) - 1, 0), bisect_left(self.edges, access.high))

    def record(self, access: Access, rank: int, last_tick: int) -> None:
        cells, log = self._cells(access), self.log[rank]
        latest = max(log[-1][0], last_tick) if log else last_tick
        for table in (self.touched, self.written) if access.writes else (self.touched,):
            column = table[cells, rank]
            column[:] = last_tick if last_tick == latest else np.maximum(column, last_tick)
        log.append((latest, last_tick, access))

    def rival(self, access: Access, clock: list[int]) -> int | None:
        """A rank with a conflicting access that is not sure to be over."""
        ends = (self.touched if access.writes else self.written)[self._cells(access)].max(axis=0, initial=-1).tolist()
        if not any(map(gt, ends, clock)):
            return None
        # Strided arrays can interleave without touching, so look at the accesses themselves.
        for rank, log in enumerate(self.log):
            recent = (
                log[bisect_right(log, clock[rank], key=lambda entry: entry[0]) :] if ends[rank] > clock[rank] else []
            )
            for _, last_tick, other in recent:
                if last_tick > clock[rank] and (access.writes or other.writes) and overlap(access, other):
                    return rank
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
        self._histories = {space: _History(cuts, len(self._host_of[space.owner])) for space, cuts in edges.items()}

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
