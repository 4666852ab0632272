"""Runs lowered steps without data, to find deadlocks and to learn which steps are sure to precede which."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boxing.errors import VerificationError
from boxing.passes.lowering.hosts import Ranks
from boxing.passes.lowering.refs import reads_and_writes, span
from boxing.schedule.steps import Await, Call, Finish, Lowered, Poll, Receive, Ref, Send, Signal

RUNS = 2


def fault(lowered: Lowered, rank: int, position: int, problem: str) -> VerificationError:
    part = lowered.ranks[rank]
    if 0 <= position < len(part.steps):
        origin, where = part.origins[position], f"at step {position} ({type(part.steps[position]).__name__})"
    else:
        origin, where = None, "between runs"
    message = f"on rank {rank}, {where}, {problem}. This is a bug in boxing; please report it."
    return VerificationError(message, origin.source if origin else "")


class Access(NamedTuple):
    ref: Ref
    low: int
    high: int
    writes: bool
    argument: int
    """Its place among what the step reads."""


def accesses(reads: Sequence[Ref], writes: Sequence[Ref]) -> list[Access]:
    refs = enumerate((*reads, *writes))
    return [Access(ref, *span(ref), at >= len(reads), at) for at, ref in refs if 0 not in ref.view.shape]


class Turn(NamedTuple):
    """A step that touches memory. The position after a rank's last step is its user's, before and after each run."""

    rank: int
    run: int
    position: int
    accesses: list[Access]
    clock: list[int]
    """For each rank of the host, the last tick that is sure to be over. Good only until the next turn."""
    tick: int
    last_tick: int
    """Later than `tick` for a request."""


class Timetable:
    """Where each rank starts its messages and calls, and what it must wait for."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.host_of = {rank: host for host in lowered.hosts for rank in host}
        self.calls: dict[Ranks, dict[int, list[int]]] = {}
        self.messages: dict[tuple[int, int], tuple[list[int], list[int]]] = {}
        self.finishes: dict[int, dict[int, int]] = {rank: {} for rank in lowered.ranks}
        """From the position that starts a request to the one that finishes it."""
        self.accesses: dict[int, list[list[Access]]] = {}
        self._signals: dict[int, dict[int, int]] = {rank: {} for rank in lowered.ranks}
        for rank, part in lowered.ranks.items():
            self._read_steps(rank)
            self.accesses[rank] = [accesses(*reads_and_writes(step, rank)) for step in part.steps]
            self.accesses[rank].append(accesses(list(part.outputs.values()), list(part.inputs.values())))

    def _read_steps(self, rank: int) -> None:
        unfinished: dict[int, list[int]] = {}
        last_mark = 0
        for position, step in enumerate(self.lowered.ranks[rank].steps):
            if isinstance(step, (Send, Receive, Call)):
                unfinished.setdefault(step.request, []).append(position)
                if isinstance(step, Call):
                    self.calls.setdefault(step.group, {}).setdefault(rank, []).append(position)
                else:
                    pair = (rank, step.peer) if isinstance(step, Send) else (step.peer, rank)
                    self.messages.setdefault(pair, ([], []))[isinstance(step, Receive)].append(position)
            elif isinstance(step, (Finish, Poll)):
                if not all(request in unfinished for request in step.requests):
                    raise fault(self.lowered, rank, position, "a request is not under way")
                for request in step.requests if isinstance(step, Finish) else ():
                    self.finishes[rank].update(dict.fromkeys(unfinished.pop(request), position))
            elif isinstance(step, Signal):
                if step.mark <= last_mark:
                    raise fault(self.lowered, rank, position, "the marks don't rise")
                self._signals[rank][last_mark := step.mark] = position
        for positions in unfinished.values():
            raise fault(self.lowered, rank, positions[0], "a request is never finished")

    def _needs(self) -> dict[int, dict[int, list[tuple[int, int]]]]:
        """For each step that waits, the (rank, position) pairs that must have run. MPI may buffer nothing."""
        needs: dict[int, dict[int, list[tuple[int, int]]]] = {rank: {} for rank in self.lowered.ranks}
        meetings = [list(zip(posts, starts)) for posts in self.calls.values() for starts in zip(*posts.values())]
        for pair, starts in self.messages.items():
            meetings += [list(zip(pair, both)) for both in zip(*starts)]
        for meeting in meetings:
            for rank, position in meeting:
                needs[rank].setdefault(self.finishes[rank][position], []).extend(meeting)
        for rank, part in self.lowered.ranks.items():
            for position, step in enumerate(part.steps):
                if isinstance(step, Await):
                    if step.peer not in self.host_of[rank] or step.mark not in self._signals[step.peer]:
                        raise fault(self.lowered, rank, position, f"it would wait for ever for rank {step.peer}")
                    needs[rank][position] = [(step.peer, self._signals[step.peer][step.mark])]
        return needs

    def replay(self) -> Iterator[Turn]:
        """Every rank's turns, in one of the orders in which they could happen."""
        needs, ranks = self._needs(), self.lowered.ranks
        periods = {rank: len(part.steps) + 1 for rank, part in ranks.items()}
        # Tick 0 is the user's first turn, and position p of run r is tick r * period + p + 1.
        reached = dict.fromkeys(ranks, -1)
        clocks = {rank: [-1] * len(self.host_of[rank]) for rank in ranks}
        signalled: dict[tuple[int, int], list[int]] = {}
        waiting: dict[int, list[int]] = {rank: [] for rank in ranks}
        ready = deque(ranks)
        while ready:
            rank = ready.popleft()
            steps, clock, own, before = ranks[rank].steps, clocks[rank], self.host_of[rank].index(rank), reached[rank]
            for tick in range(before + 1, RUNS * periods[rank] + 1):
                run, position = divmod(tick - 1, periods[rank])
                step = steps[position] if position < len(steps) else None
                if position in needs[rank]:
                    their_run = run - (isinstance(step, Await) and step.previous_run)
                    ticks = [(peer, their_run * periods[peer] + at + 1) for peer, at in needs[rank][position]]
                    late = next((peer for peer, needed in ticks if reached[peer] < needed), None)
                    if late is not None and their_run >= 0:
                        waiting[late].append(rank)
                        break
                    if isinstance(step, Await) and their_run >= 0:
                        clock[:] = map(max, clock, signalled[ticks[0]])
                elif touched := self.accesses[rank][position]:
                    last = tick + self.finishes[rank].get(position, position) - position
                    yield Turn(rank, run, position, touched, clock, tick, last)
                elif step is None:
                    yield Turn(rank, run, position, [], clock, tick, tick)
                reached[rank] = clock[own] = tick
                if isinstance(step, Signal):
                    signalled[rank, tick] = clock.copy()
            if reached[rank] > before:
                ready.extend(waiting[rank])
                waiting[rank].clear()
        stuck = [rank for rank in ranks if reached[rank] < RUNS * periods[rank]]
        if stuck:
            raise fault(self.lowered, stuck[0], reached[stuck[0]] % periods[stuck[0]], f"the ranks {stuck} deadlock")
