"""Derives the signals and waits that a host's ranks need from where their accesses to shared memory meet.

A rank's time is counted in ticks: 0 is the user's turn before a run, entry i is tick i + 1, and the
tick after the last entry is the user's turn after the run.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boxing.ir import Node
from boxing.passes.lowering.builder import Phase, Timeline
from boxing.passes.lowering.refs import reads_and_writes, span
from boxing.schedule.steps import (
    SHARED,
    Await,
    Call,
    Compute,
    Finish,
    Poll,
    RankSteps,
    Receive,
    Ref,
    Send,
    Signal,
    Step,
)

_BEFORE: Phase = (-1, 0, 0)
_AFTER: Phase = (2**62, 0, 0)
_NEVER = -(2**62)
_PREVIOUS_RUN = -(2**40)
"""Added to a tick of the run before."""


class _Event(NamedTuple):
    """An access begins or ends. In one phase, all begin before any ends."""

    phase: Phase
    ends: bool
    rank: int
    """An index into the host."""
    tick: int
    low: int
    high: int
    writes: bool


class _Wait(NamedTuple):
    rank: int
    tick: int
    peer: int
    peer_tick: int


def _events(place: int, rank: int, timeline: Timeline) -> Iterator[_Event]:
    def access(refs: Iterable[Ref], writes: bool, *times: tuple[Phase, bool, int]) -> Iterator[_Event]:
        for ref in refs:
            if ref.space.kind == SHARED and ref.view.size:
                low, high = span(ref)
                for phase, ends, tick in times:
                    yield _Event(phase, ends, place, tick, low, high, writes)

    finishes = {
        request: (phase, True, tick)
        for tick, (phase, step, _) in enumerate(timeline.entries, 1)
        if isinstance(step, Finish)
        for request in step.requests
    }
    for tick, (phase, step, _) in enumerate(timeline.entries, 1):
        end = finishes[step.request] if isinstance(step, (Send, Receive, Call)) else (phase, True, tick)
        reads, writes = reads_and_writes(step, rank)
        yield from access(reads, False, (phase, False, tick), end)
        yield from access(writes, True, (phase, False, tick), end)
    user = (_AFTER, False, len(timeline.entries) + 1), (_BEFORE, True, 0)
    yield from access(timeline.inputs.values(), True, *user)
    yield from access(timeline.outputs.values(), False, *user)
    yield from access([out for step in timeline.setup for out in step.outs], True, user[1])


def _unseen(events: Iterable[_Event], cell: dict[int, int]) -> Iterator[tuple[_Event, slice]]:
    """Each event's cells, less those that the reads or the writes just before it had: interleaved arrays share most."""
    seen = [(0, 0), (0, 0)]
    for event in events:
        low, high = cell[event.low], cell[event.high]
        start, stop = seen[event.writes]
        if high <= start or stop <= low:
            seen[event.writes] = low, high
            yield event, slice(low, high)
            continue
        seen[event.writes] = min(low, start), max(high, stop)
        if low < start:
            yield event, slice(low, start)
        if stop < high:
            yield event, slice(stop, high)


def _conflicts(events: list[_Event], count: int) -> Iterator[tuple[int, dict[int, tuple[int, int]]]]:
    """For each phase and rank in turn: by peer, the rank's first tick that needs it, and its last tick needed."""
    cell = {edge: at for at, edge in enumerate(sorted({edge for event in events for edge in event[4:6]}))}
    written, touched = np.full((2, count, len(cell)), _NEVER)
    batches = [(ends, rank, list(batch)) for (_, ends, rank), batch in groupby(events, key=lambda event: event[:3])]

    def record(rank: int, batch: list[_Event], run: int) -> None:
        # A cell keeps its last access, so later events hide earlier ones.
        for event, cells in reversed(list(_unseen(reversed(batch), cell))):
            touched[rank, cells] = event.tick + run
            if event.writes:
                written[rank, cells] = event.tick + run

    for ends, rank, batch in batches:
        if ends:
            record(rank, batch, _PREVIOUS_RUN)
    for ends, rank, batch in batches:
        if ends:
            record(rank, batch, 0)
            continue
        needs: dict[int, tuple[int, int]] = {}
        for event, cells in _unseen(batch, cell):
            table = touched if event.writes else written
            latest = table[:, cells.start] if cells.stop - cells.start == 1 else table[:, cells].max(axis=1)
            for peer, tick in enumerate(latest.tolist()):
                if peer != rank and tick != _NEVER:
                    first, last = needs.get(peer, (event.tick, tick))
                    needs[peer] = first, max(last, tick)
        if needs:
            yield rank, needs


def _waits(timelines: dict[int, Timeline]) -> list[_Wait]:
    """The waits that order every conflict, without those that other waits imply."""
    count = len(timelines)
    events = sorted(event for place, rank in enumerate(timelines) for event in _events(place, rank, timelines[rank]))
    # What each rank knows of the others' ticks in this run, from each tick at which that changes.
    changes, known = [[0] for _ in timelines], [[[_NEVER] * count] for _ in timelines]
    waits, across_runs = [], []
    for rank, needs in _conflicts(events, count):
        for peer, (tick, peer_tick) in sorted(needs.items(), key=lambda need: (need[1][0], -need[1][1])):
            if known[rank][-1][peer] >= peer_tick:
                continue
            if peer_tick < 0:
                across_runs.append(_Wait(rank, tick, peer, peer_tick))
                continue
            waits.append(_Wait(rank, tick, peer, peer_tick))
            learnt = list(map(max, known[rank][-1], known[peer][bisect_right(changes[peer], peer_tick) - 1]))
            learnt[peer] = peer_tick
            changes[rank].append(tick)
            known[rank].append(learnt)
    carried = [[tick + _PREVIOUS_RUN for tick in history[-1]] for history in known]
    for wait in across_runs:
        if carried[wait.rank][wait.peer] < wait.peer_tick:
            carried[wait.rank][wait.peer] = wait.peer_tick
            waits.append(wait)
    return waits


def synchronised(timelines: dict[int, Timeline]) -> dict[int, RankSteps]:
    """The finished steps of one host's ranks."""
    ranks = list(timelines)
    waits = _waits(timelines) if len(ranks) > 1 else []
    signalled: list[set[int]] = [set() for _ in ranks]
    for wait in waits:
        signalled[wait.peer].add(wait.peer_tick % -_PREVIOUS_RUN)
    marks = [{tick: mark for mark, tick in enumerate(sorted(ticks), 1)} for ticks in signalled]
    awaits: list[dict[int, list[Await]]] = [{} for _ in ranks]
    for rank, tick, peer, peer_tick in waits:
        step = Await(ranks[peer], marks[peer][peer_tick % -_PREVIOUS_RUN], peer_tick < 0)
        awaits[rank].setdefault(tick, []).append(step)
    return {rank: _finished(timelines[rank], marks[at], awaits[at]) for at, rank in enumerate(ranks)}


def _finished(timeline: Timeline, marks: dict[int, int], awaits: dict[int, list[Await]]) -> RankSteps:
    done = RankSteps(setup=timeline.setup, inputs=timeline.inputs, outputs=timeline.outputs)

    def add(step: Step, origin: Node | None) -> None:
        done.steps.append(step)
        done.origins.append(origin)

    if 0 in marks:
        add(Signal(marks[0]), None)
    unfinished: dict[int, None] = {}
    for tick, (_, step, origin) in enumerate(timeline.entries, 1):
        for wait in awaits.get(tick, ()):
            add(wait, origin)
        add(step, origin)
        if tick in marks:
            add(Signal(marks[tick]), origin)
        if isinstance(step, (Send, Receive, Call)):
            unfinished[step.request] = None
        elif isinstance(step, Finish):
            for request in step.requests:
                del unfinished[request]
        elif unfinished and isinstance(step, Compute):
            add(Poll(tuple(unfinished)), origin)
    for wait in awaits.get(len(timeline.entries) + 1, ()):
        add(wait, None)
    return done
