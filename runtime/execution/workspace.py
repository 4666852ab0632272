"""What all the functions of a communicator share: scratch memory, sub-communicators and one count of their runs."""

from __future__ import annotations

import threading
import weakref
from contextlib import suppress
from functools import cache
from typing import Protocol

from boxing.runtime.arrays.pool import Pool
from boxing.runtime.execution.binding import Thunk, in_turn, nothing
from boxing.runtime.execution.bound_plan import RunCounter
from boxing.runtime.execution.memory import allocate
from boxing.runtime.job.mailbox import SLOT_BYTES, Mailbox
from boxing.runtime.job.team import MpiTeam, Team
from boxing.runtime.job.world import Comm
from boxing.runtime.transports import shared
from boxing.schedule.steps import Await, Signal

SMALLEST_ARENA = 2**20
NESTED = "an op's kernel can't compute boxing's arrays during a run. Use NumPy inside it."


class Tenant(Protocol):
    private_bytes: int
    shared_bytes: int

    def unbind(self) -> None:
        """Let go of the arenas, which are being replaced."""


class Workspace:
    """Functions run one at a time, and keep nothing in the arenas between runs."""

    def __init__(self, team: Team) -> None:
        self.team, self.pool = team, Pool()
        self.lock = threading.RLock()
        self.running = False
        self.tenants: weakref.WeakSet[Tenant] = weakref.WeakSet()
        self.private = allocate(0)
        self.segment: shared.Segment | None = None
        self.communicators: dict[tuple[int, ...], Comm] = {}
        self.counter = RunCounter(members=range(team.size))
        """Of the runs that communicate."""
        self.last: object = None
        """Stands for the function that made the latest of those."""
        self.await_last_run: Thunk = nothing
        """Lowering orders a plan's use of shared memory only against its own runs. This wait covers any other's."""
        self.signal_end: Thunk = nothing
        if isinstance(team, MpiTeam):
            team.barrier("loading a plan")
            self.counter.key = team.run_counter.count
            team.watchdog.add(self.counter)

    def fit_private(self, needed: int = 0) -> None:
        size = self._new_size(len(self.private), max([needed, *(each.private_bytes for each in self.tenants)]))
        if size is not None and not self.running:
            self._unbind()
            self.private = allocate(0)
            self.private = allocate(size)

    def fit_shared(self, needed: int) -> None:
        """Collective. Raises `NoSharedMemory` on every rank or on none, and then leaves the arena as it was."""
        team = self.team
        assert isinstance(team, MpiTeam)
        asked = team.allgather("loading a plan", max([needed, *(each.shared_bytes for each in self.tenants)]))
        host = next(host for host in team.hosts if team.rank in host)
        needed = max(1, *(asked[rank] for rank in host))
        size = self._new_size(len(self.segment.arena) if self.segment else 0, needed) if len(host) > 1 else None
        if not any(team.allgather("loading a plan", size is not None)):
            return
        self.segment = shared.open_segment(team, host, size or max(needed, SMALLEST_ARENA))
        self._unbind()
        if self.segment is not None:
            signals = shared.SignalBinder(team, self.counter, self.segment, has_messages=True)
            waits = [Await(peer, shared.LAST_MARK, previous_run=True) for peer in host if peer != team.rank]
            self.await_last_run = in_turn([signals.bind(wait, None) for wait in waits])
            self.signal_end = signals.bind(Signal(shared.LAST_MARK), None)
            self.signal_end()
            self.shares_arrays()

    def shares_arrays(self) -> bool:
        """Collective: whether all the ranks are on one host, and can meet through its memory."""
        team = self.team
        assert isinstance(team, MpiTeam)
        if team.mailbox is None and len(team.hosts) == 1 and team.size > 1 and not shared.NEEDS_FENCES:
            self._open_mailbox(team, team.hosts[0])
        return team.mailbox is not None

    @staticmethod
    def _open_mailbox(team: MpiTeam, host: tuple[int, ...]) -> None:
        with suppress(shared.NoSharedMemory):
            segment = shared.open_segment(team, host, team.size * SLOT_BYTES)
            assert segment is not None
            team.mailbox = Mailbox(segment.arena, team.rank, team.size, spins=team.cores >= 1)

    @staticmethod
    def _new_size(size: int, needed: int) -> int | None:
        """None if the arena can stay. Small ones grow ahead of the need, so that few loads replace them."""
        if needed <= size <= 4 * max(needed, SMALLEST_ARENA):
            return None
        return max(needed + min(needed, 8 * SMALLEST_ARENA), SMALLEST_ARENA)

    def _unbind(self) -> None:
        for tenant in list(self.tenants):
            tenant.unbind()


@cache
def workspace_of(team: Team) -> Workspace:
    """Collective the first time."""
    return Workspace(team)
