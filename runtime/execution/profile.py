"""`exe.profile`: how long each step took on each rank, beside what was predicted."""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from boxing.cost.model import Topology, node_seconds
from boxing.errors import ArgumentError, RunError, short_line
from boxing.files import write_text
from boxing.ir import Array, Node, Program
from boxing.runtime.execution.binding import Bound, Thunk
from boxing.runtime.execution.bound_plan import BoundPlan, ranks_of
from boxing.runtime.job.team import Team
from boxing.schedule.collective import Collective, Wait, communicates
from boxing.schedule.fused import step_name
from boxing.schedule.steps import Await, Finish
from boxing.wording import Text, counted, duration, table

MOST_LINES = 20
MOST_RUNS = 10_000


class MeasuredStep(NamedTuple):
    name: str
    source: str
    collective: int | None
    """Its number in `print(plan)`."""
    predicted: float
    seconds: dict[int, float]
    """By rank: the median over the runs."""
    waiting: dict[int, float]
    """The part of that spent waiting for other ranks or for messages."""


class _Record(NamedTuple):
    """What one rank measured."""

    zero: float
    run_seconds: float
    seconds: Array
    waiting: Array
    calls: list[tuple[int, str, float, float]]
    """In the last run: the step that each call serves, what it does, and its start and end."""


class Profile:
    """The same on every rank. Times are in seconds."""

    def __init__(self, steps: list[MeasuredStep], records: dict[int, _Record], runs: int) -> None:
        self._all_steps, self._records, self._runs = steps, records, runs
        self.steps = [step for step in steps if step.predicted or any(step.seconds.values())]
        self.seconds = max(record.run_seconds for record in records.values())
        self._working = {rank: float((r.seconds - r.waiting).sum()) for rank, r in records.items()}
        # Every rank ends a run at about the same time. The slowest is the one that the others wait for.
        self.slowest_rank = max(self._working, key=self._working.__getitem__)

    def to_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last run in Chrome's trace format, which Perfetto opens. Call it on one rank."""
        write_text(path, json.dumps({"traceEvents": list(self._events()), "displayTimeUnit": "ms"}))

    def _events(self) -> Iterator[dict[str, Any]]:
        first = min((r.calls[0][2] - r.zero for r in self._records.values() if r.calls), default=0.0)
        for rank, record in self._records.items():
            # Perfetto takes process 0 for the kernel's idle task.
            track = {"pid": rank + 1, "tid": rank + 1}
            yield {"ph": "M", "name": "process_name", **track, "args": {"name": f"rank {rank}"}}
            for index, action, start, end in record.calls:
                step = self._all_steps[index]
                # Whole nanoseconds, so that rounding can't make neighbours overlap.
                begins, ends = (round((moment - record.zero - first) * 1e9) for moment in (start, end))
                yield {
                    "ph": "X",
                    "name": f"#{step.collective} {step.name}: {action}" if step.collective else step.name,
                    "cat": action,
                    **track,
                    "ts": begins / 1e3,
                    "dur": (ends - begins) / 1e3,
                    "args": {"source": step.source, "predicted_us": step.predicted * 1e6},
                }

    def __str__(self) -> str:
        repeats: dict[tuple[str, str], list[MeasuredStep]] = defaultdict(list)
        for step in self.steps:
            repeats[step.name, step.source].append(step)
        lines = sorted(map(self._line, repeats.values()), key=lambda line: -line[0])
        rows = [["step", "line", "predicted", "measured", "waiting", "on rank"], *(r for _, r in lines[:MOST_LINES])]
        rest = lines[MOST_LINES:]
        mean = sum(self._working.values()) / len(self._working)
        return Text.of(
            [
                f"{duration(self.seconds)} a run on {counted(len(self._records), 'rank')} "
                f"(median of {counted(self._runs, 'run')}). Rank {self.slowest_rank} is the slowest: it works for "
                f"{duration(self._working[self.slowest_rank])}, and the mean rank for {duration(mean)}",
                *table(rows, right=[2, 3, 4, 5]),
                *[f" and {len(rest):,} quicker ones, {duration(sum(s for s, _ in rest))} in all"] * bool(rest),
            ]
        )

    def _line(self, steps: list[MeasuredStep]) -> tuple[float, list[str]]:
        """For the steps of one op and line, on the rank where they take longest."""
        seconds, rank = max((sum(step.seconds[rank] for step in steps), rank) for rank in self._records)
        first = steps[0]
        prefix = f"#{first.collective} " if first.collective else ""
        if len(steps) > 1:
            prefix = f"{len(steps):,} x "
        times = sum(step.predicted for step in steps), seconds, sum(step.waiting[rank] for step in steps)
        return seconds, [prefix + first.name, short_line(first.source), *map(duration, times), str(rank)]

    def __repr__(self) -> str:
        return f"<Profile: {duration(self.seconds)} a run, slowest rank {self.slowest_rank}>"


def measure(
    program: Program, topology: Topology, plan: BoundPlan, team: Team, runs: int, run: Callable[[list[Thunk]], None]
) -> Profile:
    """Collective. `run` does one run with the calls given, which here read the clock between the plan's own."""
    if plan.transport == "simulate":
        raise RunError("a simulation has no times to measure. Load the plan under mpirun, or see plan.explain().")
    if isinstance(runs, bool) or not isinstance(runs, int | np.integer) or not 1 <= runs <= MOST_RUNS:
        raise ArgumentError(f"runs is {runs!r}. Give a whole number from 1 to {MOST_RUNS:,}.")
    moments: list[float] = []

    def read_clock(append: Callable[[float], None] = moments.append) -> None:
        append(time.perf_counter())

    timed = [read_clock, *(call for bound in plan.bound for call in (bound.call, read_clock))]
    hosts = team.hosts
    team.barrier(f"profiling {counted(runs, 'run')}")
    zero = time.perf_counter()
    for _ in range(runs):
        run(timed)

    nodes = [node for node in program if not isinstance(node.op, Wait)]
    records = team.allgather("profiling", _record(program, nodes, plan, np.reshape(moments, (runs, -1)), zero))
    # The ranks of a host read one clock. Hosts are lined up by when they left the barrier.
    zeros = {rank: records[host[0]].zero for host in hosts for rank in host}
    members = {rank: records[rank]._replace(zero=zeros[rank]) for rank in ranks_of(program)}
    return Profile(list(_steps(nodes, topology, members)), members, runs)


def _record(program: Program, nodes: list[Node], plan: BoundPlan, moments: Array, zero: float) -> _Record:
    place: dict[Node | None, int] = {node: index for index, node in enumerate(nodes)}
    makers = {node.results[0]: index for index, node in enumerate(nodes) if node.results}
    place |= {node: makers[node.args[0]] for node in program if isinstance(node.op, Wait)} | {None: len(nodes)}
    sent = {result: place[node] for node in nodes if isinstance(node.op, Collective) for result in node.results}

    def step_of(bound: Bound) -> int:
        """A gather in shared memory has no calls of its own. Its cost is its first reader's wait."""
        awaited = bound.origin.args if bound.origin and isinstance(bound.step, Await) else ()
        is_reader = bound.origin is not None and not isinstance(bound.origin.op, Collective)
        return next((sent[arg] for arg in awaited if is_reader and arg in sent), place[bound.origin])

    served = np.array(list(map(step_of, plan.bound)), int)
    waits = [isinstance(bound.step, Await | Finish) for bound in plan.bound]

    def by_step(lengths: Array) -> Array:
        return np.asarray(np.median([np.bincount(served, run, len(nodes) + 1) for run in lengths], axis=0))

    actions = ["wait" if is_wait else type(b.step).__name__.lower() for b, is_wait in zip(plan.bound, waits)]
    calls = list(zip(served.tolist(), actions, moments[-1].tolist(), moments[-1, 1:].tolist()))
    lengths, whole = np.diff(moments), float(np.median(moments[:, -1] - moments[:, 0]))
    return _Record(zero, whole, by_step(lengths), by_step(lengths * waits), calls)


def _steps(nodes: list[Node], topology: Topology, records: dict[int, _Record]) -> Iterator[MeasuredStep]:
    collectives = 0
    for index, node in enumerate([*nodes, None]):
        seconds = {rank: float(record.seconds[index]) for rank, record in records.items()}
        waiting = {rank: float(record.waiting[index]) for rank, record in records.items()}
        if node is None:
            yield MeasuredStep("start and end of the run", "", None, 0.0, seconds, waiting)
            continue
        collectives += communicates(node)
        number = collectives if communicates(node) else None
        predicted = node_seconds(node, topology)
        yield MeasuredStep(step_name(node.op), node.source, number, predicted, seconds, waiting)
