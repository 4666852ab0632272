"""The one loop in which a rank waits, and what it concludes when the wait is long.

A rank that has waited for a while, that gives up an operation or that exits tells its peers how far it has got in
each plan's runs. From those reports a waiting rank can tell that a peer has gone, that it does things in another order,
or who is missing at the timeout. A run that doesn't wait long pays nothing for this.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from boxing.errors import RunError
from boxing.runtime.execution.bound_plan import RunCounter
from boxing.runtime.job.world import Comm, mpi, name_ranks
from boxing.wording import listed

REPORT_TAG = 0
REPORT_AFTER = 0.25
POLLS_PER_LOOK = 16
# A longer gap between looks means that the job was suspended, which must not count towards the timeout.
LONGEST_LOOK = 0.5
# Sleeping would slow a transfer that needs this rank's calls to advance, so such waits stay awake for longer.
REST_AFTER = 0.02
REST_AFTER_WITH_MESSAGES = 2.0
# Few enough that a report is one eager message.
SERIES_REPORTED = 200


class Report(NamedTuple):
    counts: dict[int, int]
    """Operations begun, by the key of each recent run counter."""
    abandoned: dict[int, str]
    """RunCounter in which this rank will do no more, and why."""
    exited: bool = False
    key: int | None = None
    """The key of the run counter on which it waits."""
    where: str = ""
    awaited: tuple[int, ...] = ()


class Failure(NamedTuple):
    """A rank has an uncaught exception, and will end the job."""

    world_rank: int
    kind: str
    """Equal on ranks whose messages would say the same."""


class Watchdog:
    def __init__(self, comm: Comm, own: RunCounter) -> None:
        self._comm, self._own = comm, own
        self._rank: int = comm.rank
        self._peers = [rank for rank in range(comm.size) if rank != self._rank]
        self._live: dict[int, RunCounter] = {}
        self._closed: deque[RunCounter] = deque(maxlen=SERIES_REPORTED // 2)
        self._heard: dict[int, Report] = {}
        self._unread: dict[int, Any] = {}
        self._notices: list[Any] = []
        self.broken: list[RunCounter] = []
        self.failures: set[Failure] = set()

    def add(self, run_counter: RunCounter) -> None:
        self._live[run_counter.key] = run_counter

    def retire(self, run_counter: RunCounter) -> None:
        self._closed.append(self._live.pop(run_counter.key))

    def wait(
        self,
        done: Callable[[], bool],
        run_counter: RunCounter,
        place: Callable[[], tuple[str, Collection[int]]],
        messages: bool = True,
    ) -> None:
        """Poll until `done`. `place` says where this rank is, and which ranks it is waiting for."""
        then, waited = time.monotonic(), 0.0
        rest_after = REST_AFTER_WITH_MESSAGES if messages else REST_AFTER
        next_look = min(REPORT_AFTER, run_counter.timeout / 4)
        untold: set[int] | None = None
        while True:
            for _ in range(POLLS_PER_LOOK):
                if done():
                    return
                os.sched_yield()
            # This also advances transfers, ours and the application's, that a peer may be waiting for.
            self.listen()
            now = time.monotonic()
            then, waited = now, waited + min(now - then, LONGEST_LOOK)
            if waited > next_look:
                next_look = waited + 0.02
                where, awaited = place()
                report = self._report(
                    False, run_counter.key, where, tuple(rank for rank in awaited if rank != self._rank)
                )
                untold = self._tell(set(run_counter.members) - {self._rank} if untold is None else untold, report)
                if (fault := self._diagnose(run_counter, report, waited)) and not done():
                    self.announce(report)
                    raise RunError(fault + self._renumbering())
            if waited > rest_after:
                time.sleep(min(waited / 200, 0.001))

    def listen(self) -> None:
        while (message := self._comm.improbe(tag=REPORT_TAG)) is not None:
            rank, report = message.recv()
            if isinstance(report, Failure):
                self.failures.add(report)
            else:
                self._heard[rank] = report

    def abandon(self, run_counter: RunCounter) -> None:
        """Tell the peers that this rank won't finish its operation, so that they needn't wait for the timeout."""
        self.broken.append(run_counter)
        self.announce(self._report(False))

    def say_goodbye(self) -> None:
        self.announce(self._report(True))

    def all_have_left(self) -> bool:
        """A goodbye is a peer's last message, so after all of them none is left for MPI to complain about."""
        self.listen()
        gone = all(peer in self._heard and self._heard[peer].exited for peer in self._peers)
        return gone and all(request.Test() for request in (*self._notices, *self._unread.values()))

    def _report(self, exited: bool, key: int | None = None, where: str = "", awaited: tuple[int, ...] = ()) -> Report:
        recent = [self._own, *self._closed, *islice(reversed(self._live.values()), SERIES_REPORTED // 2)]
        if key in self._live:
            recent.append(self._live[key])
        abandoned = {run_counter.key: "has closed the plan" for run_counter in self._closed}
        abandoned |= {
            run_counter.key: f"has given up after an error ({run_counter.broken})"
            for run_counter in recent
            if run_counter.broken
        }
        counts = {run_counter.key: run_counter.count - bool(run_counter.broken) for run_counter in recent}
        return Report(counts, abandoned, exited, key, where, awaited)

    def announce(self, report: Report | Failure) -> None:
        self._notices += [self._comm.isend((self._rank, report), peer, REPORT_TAG) for peer in self._peers]

    def _tell(self, peers: set[int], report: Report) -> set[int]:
        """Give the peers left untold. One that never waits never listens, and gets only one report to queue."""
        for peer in sorted(peers):
            if peer not in self._unread or self._unread[peer].Test():
                self._unread[peer] = self._comm.issend((self._rank, report), peer, REPORT_TAG)
                peers.remove(peer)
        return peers

    def _diagnose(self, run_counter: RunCounter, mine: Report, waited: float) -> str | None:
        waiting = f"rank {self._rank} is waiting in {mine.where}"
        for peer in mine.awaited:
            theirs = self._heard.get(peer)
            if theirs is None or theirs.counts.get(run_counter.key, run_counter.count) >= run_counter.count:
                continue
            if theirs.exited or run_counter.key in theirs.abandoned:
                why = "has exited" if theirs.exited else theirs.abandoned[run_counter.key]
                return (
                    f"{waiting}, but rank {peer} is missing: it {why}. "
                    "Every rank must make the same collective calls before it leaves."
                )
            if self._is_behind(theirs):
                return (
                    f"{waiting}, but rank {peer} is missing: it is waiting in {theirs.where}. The ranks make their "
                    "calls in different orders, or one skipped a call. Make the same calls in one order on all ranks."
                )
        if waited > run_counter.timeout:
            return (
                f"timeout after {run_counter.timeout:g} s: {waiting}. Missing: {name_ranks(self._missing(mine))}. "
                "Check that no rank skips this call or is stuck. If it is only slow, pass a longer timeout= to load."
            )
        return None

    def _renumbering(self) -> str:
        own, world = self._comm.Get_group(), mpi().COMM_WORLD.Get_group()
        in_job = own.Translate_ranks(None, world)
        own.Free()
        world.Free()
        if in_job == list(range(len(in_job))):
            return ""
        return f" The ranks of this communicator are, in the job, {listed(map(str, in_job), 16)}."

    def _is_behind(self, theirs: Report) -> bool:
        """Whether a peer waits in an operation that needs this rank, and that this rank has not begun."""
        if theirs.key is None:
            return False
        run_counter = self._own if theirs.key == self._own.key else self._live.get(theirs.key)
        return (
            run_counter is not None
            and self._rank in run_counter.members
            and run_counter.count < theirs.counts[theirs.key]
        )

    def _missing(self, mine: Report) -> set[int]:
        """Follow who waits for whom, to the ranks that aren't in this operation at all."""
        assert mine.key is not None
        seen, queue, missing = {self._rank, *mine.awaited}, list(mine.awaited), set()
        while queue:
            peer = queue.pop()
            with suppress(KeyError):
                theirs = self._heard[peer]
                if theirs.counts[mine.key] >= mine.counts[mine.key]:
                    further = set(theirs.awaited if theirs.key == mine.key else ()) - seen
                    seen |= further
                    queue += further
                    continue
            missing.add(peer)
        return missing or set(mine.awaited)
