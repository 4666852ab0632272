"""The processes of one communicator, and the collective calls that they make outside runs."""

from __future__ import annotations

import os
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from boxing.errors import RunError, short_line, user_line
from boxing.runtime.execution.bound_plan import Hosts, RunCounter
from boxing.runtime.job import blas, process
from boxing.runtime.job.mailbox import Mailbox
from boxing.runtime.job.watchdog import Watchdog
from boxing.runtime.job.world import Comm, communicator, mpi, name_ranks, same_ranks

T = TypeVar("T")
Parcels = list[tuple[int, Any]]
"""Arrays of bytes, each with its peer."""

DEFAULT_TIMEOUT = 600.0
GROUP_TAG, EXCHANGE_TAG, FIRST_PLAN_TAG = 1, 2, 3
MAX_MESSAGE = 2**30
"""Bytes. Before MPI 4, a count is a C int."""

FORKED = "this process is a forked child of a rank, and no rank itself. Run plans and gather arrays in its parent."


class ThreadGuard:
    """Refuses a second thread. Making it wait would not do, as each rank might let in a different one first."""

    __slots__ = ("lock", "refusal")

    def __init__(self, refusal: str) -> None:
        self.lock, self.refusal = threading.RLock(), refusal

    def __enter__(self) -> None:
        if not self.lock.acquire(False):
            raise RunError(self.refusal)

    def __exit__(self, *exception: object) -> None:
        self.lock.release()


class Team:
    """A process that is alone, which needs no MPI."""

    rank, size = 0, 1
    comm: Comm | None = None
    """As Arrays name it. It outlives the communicator that the user gave."""
    timeout = DEFAULT_TIMEOUT
    cores = 1.0
    """This rank's share, once `hosts` is known."""

    def allgather(self, what: str, value: T, timeout: float | None = None) -> list[T]:
        """Every rank's value. All ranks raise unless they give the same `what`, such as "saving a checkpoint"."""
        return [value]

    def agrees(self, what: str, digest: int, timeout: float | None = None) -> bool:
        """As `allgather`, but quicker: whether every rank gave this digest, which must tell `what` too."""
        return True

    def exclusive(self) -> AbstractContextManager[None]:
        """Keeps other threads out of the team's calls, for an operation that is made of several."""
        return nullcontext()

    def barrier(self, what: str, timeout: float | None = None) -> None:
        self.allgather(what, None, timeout)

    def exchange(self, sends: Parcels, receives: Parcels) -> None:
        """Trade bytes with some ranks, as part of the operation that the last `allgather` began."""

    def abandon_call(self, error: BaseException) -> None:
        """Record that this rank won't finish that operation."""

    @cached_property
    def hosts(self) -> Hosts:
        """Collective the first time."""
        mine = blas.own_allowance()
        self.cores = blas.share_of_cores(mine, [mine])
        return ((0,),)

    def abandon(self, run_counter: RunCounter, error: BaseException) -> None:
        """Record that this rank won't finish the operation that it has begun."""
        run_counter.broken = f"{type(error).__name__}: {error}"[:500]

    def collect(self) -> None:
        """Free what closed and dropped plans held."""


class MpiTeam(Team):
    """Works on a private copy of the communicator, and never waits where it can't notice a fault."""

    def __init__(self, comm: Comm, timeout: float) -> None:
        process.guard_exits()
        self.rank, self.size, self.timeout = comm.rank, comm.size, timeout
        self.private, request = comm.Idup()
        start = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - start) > timeout:
                raise RunError(
                    f"timeout after {timeout:g} s: rank {self.rank} is waiting in its first collective call on this "
                    "communicator, and some ranks are missing. Make this call on every rank."
                )
            time.sleep(min(waited / 100, 0.001))
        self.private.Set_errhandler(mpi().ERRORS_RETURN)
        self.comm = mpi().COMM_WORLD if same_ranks(comm, mpi().COMM_WORLD) else self.private
        self.run_counter = RunCounter(members=range(self.size))
        self.watchdog = Watchdog(self.private, self.run_counter)
        self.dropped: list[tuple[RunCounter, list[Comm]]] = []
        self.mailbox: Mailbox | None = None
        self._is_named, self._is_forked = True, False
        self._guard = ThreadGuard(
            "another thread is in a collective call on this communicator. Make such calls from one thread at a time."
        )
        process.watchdogs.append(self.watchdog)
        os.register_at_fork(after_in_child=self._note_fork)

    def exclusive(self) -> AbstractContextManager[None]:
        if self._is_forked:
            raise RunError(FORKED)
        return self._guard

    def _note_fork(self) -> None:
        self._is_forked = True

    def allgather(self, what: str, value: T, timeout: float | None = None) -> list[T]:
        with self.exclusive():
            return self._allgather(what, value, timeout)

    def agrees(self, what: str, digest: int, timeout: float | None = None) -> bool:
        # `with` on the guard would double the time of this call.
        guard, mailbox = self._guard, self.mailbox
        if self._is_forked or not guard.lock.acquire(False):
            raise RunError(FORKED if self._is_forked else guard.refusal)
        try:
            self._begin(what, timeout)
            if mailbox is not None and mailbox.post(digest, -1):
                return True
            seen = self._trade(digest, -1) if mailbox is None else self._collect(mailbox)
            if seen.count((digest, -1)) == self.size:
                return True
            self._gather_rest(what, None, seen)
            return False
        finally:
            guard.lock.release()

    def _begin(self, what: str, timeout: float | None) -> None:
        counter = self.run_counter
        if counter.broken:
            raise RunError(f"{what} can't start, as {counter.name} failed part-way. End the job.")
        counter.count += 1
        counter.name, counter.timeout = what, self.timeout if timeout is None else timeout
        self._is_named = False

    def _named(self) -> str:
        """The operation with its line, which takes longer to find than a quick one does to run."""
        if not self._is_named:
            self.run_counter.name += f" ({short_line(user_line())})"
            self._is_named = True
        return self.run_counter.name

    def _trade(self, mark: int, length: int) -> list[tuple[int, int]]:
        """Every operation begins so, which shows ranks that have begun different ones."""
        if (mailbox := self.mailbox) is None:
            mine, seen = np.array([mark, length]), np.empty((self.size, 2), int)
            self.finish([self.private.Iallgather(mine, seen)], (mine, seen))
            return list(map(tuple, seen.tolist()))
        mailbox.post(mark, length)
        return self._collect(mailbox)

    def _collect(self, mailbox: Mailbox) -> list[tuple[int, int]]:
        if not mailbox.all_have_posted():
            self._wait(mailbox.all_have_posted, None)
        return mailbox.read()

    def _allgather(self, what: str, value: T, timeout: float | None) -> list[T]:
        self._begin(what, timeout)
        mine = pickle.dumps((what, self._named(), value))
        return self._gather_rest(what, mine, self._trade(0, len(mine)))

    def _gather_rest(self, what: str, mine: bytes | None, seen: list[tuple[int, int]]) -> list[Any]:
        """`mine` is None on a rank that has sent only a digest."""
        if any(length < 0 for _, length in seen):
            mine = mine or pickle.dumps((what, self._named(), None))
            seen = self._trade(0, len(mine))
        counts = [length for _, length in seen]
        packed = bytearray(sum(counts))
        self.finish([self.private.Iallgatherv(mine, [packed, counts, mpi().BYTE])], (mine, packed))
        entries = [pickle.loads(packed[stop - count : stop]) for count, stop in zip(counts, accumulate(counts))]
        if any(entry[0] != what for entry in entries):
            doing = group_ranks([entry[1] for entry in entries])
            listed = "; ".join(f"{name_ranks(ranks)}: {name}" for name, ranks in doing.items())
            raise RunError(
                f"the ranks make different collective calls: {listed}. Make the same calls in one order on all ranks."
            )
        return [entry[2] for entry in entries]

    def exchange(self, sends: Parcels, receives: Parcels) -> None:
        requests = [
            start(data[at : at + MAX_MESSAGE], peer, EXCHANGE_TAG)
            for start, parcels in ((self.private.Irecv, receives), (self.private.Isend, sends))
            for peer, data in parcels
            for at in range(0, len(data), MAX_MESSAGE)
        ]
        self.finish(requests, (sends, receives))

    def abandon_call(self, error: BaseException) -> None:
        if not self.run_counter.broken:
            self.abandon(self.run_counter, error)

    def finish(self, requests: list[Any], buffers: object) -> None:
        """Wait for transfers that belong to the operation that the last `allgather` began."""
        test = mpi().Request.Testall
        if not test(requests):
            self._wait(lambda: test(requests), (requests, buffers))

    def _wait(self, done: Callable[[], bool], in_flight: object) -> None:
        run_counter = self.run_counter
        try:
            self._named()
            self.watchdog.wait(done, run_counter, lambda: (run_counter.name, run_counter.members))
        except BaseException as error:
            run_counter.in_flight = in_flight
            self.abandon(run_counter, error)
            raise

    @cached_property
    def hosts(self) -> Hosts:
        # The split has no non-blocking form, so first see that every rank is here.
        self.barrier("loading a plan")
        local = self.private.Split_type(mpi().COMM_TYPE_SHARED, self.rank)
        neighbours = local.allgather((self.rank, mine := blas.own_allowance()))
        local.Free()
        self.cores = blas.share_of_cores(mine, [allowance for _, allowance in neighbours])
        return tuple(map(tuple, group_ranks(self.allgather("loading a plan", neighbours[0][0])).values()))

    def abandon(self, run_counter: RunCounter, error: BaseException) -> None:
        super().abandon(run_counter, error)
        self.watchdog.abandon(run_counter)

    def collect(self) -> None:
        while self.dropped and not mpi().Is_finalized():
            run_counter, comms = self.dropped.pop()
            self.watchdog.retire(run_counter)
            if not run_counter.broken:
                run_counter.in_flight = None
                for comm in comms:
                    comm.Free()


def group_ranks(values: list[T]) -> dict[T, list[int]]:
    """The ranks that gave each value."""
    groups: dict[T, list[int]] = {}
    for rank, value in enumerate(values):
        groups.setdefault(value, []).append(rank)
    return groups


ALONE = Team()
_teams: list[MpiTeam] = []


def team_of(comm: Comm | None, timeout: float | None = None) -> Team:
    """The team of `comm`, or of the job. Collective the first time."""
    comm = communicator(comm)
    return ALONE if comm is None else mpi_team(comm, timeout)


def mpi_team(comm: Comm, timeout: float | None = None) -> MpiTeam:
    """Communicators of the same ranks share a team, so their number doesn't matter, nor when they are freed."""
    for team in _teams:
        if same_ranks(team.comm, comm):
            return team
    _teams.append(MpiTeam(comm, timeout or DEFAULT_TIMEOUT))
    return _teams[-1]
