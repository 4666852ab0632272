"""When each step is predicted to run, as the scheduler sees it: one processor and one link to a rank."""

from __future__ import annotations

from typing import NamedTuple

from boxing.cost.model import Topology, slowest_rank_seconds
from boxing.ir import Program, Value
from boxing.schedule.collective import Collective, Wait


class Timeline(NamedTuple):
    spans: list[tuple[float, float]]
    """Start and end for each node. A wait's span is the time for which the rank is idle."""
    clock: list[float]
    """When the rank reaches each node."""
    seconds: float
    waiting: float
    """Communication that no compute hides."""


def predict(program: Program, topology: Topology) -> Timeline:
    now = link_free = waiting = 0.0
    arrival: dict[Value, float] = {}
    spans, clock = [], []
    for node in program:
        clock.append(start := now)
        if isinstance(node.op, Collective):
            start = max(now, link_free)
            end = link_free = arrival[node.results[0]] = start + slowest_rank_seconds(node, topology)
        elif isinstance(node.op, Wait):
            end = now = max(now, arrival[node.args[0]])
            waiting += end - start
        else:
            end = now = now + slowest_rank_seconds(node, topology)
        spans.append((start, end))
    return Timeline(spans, clock, max(now, link_free), waiting)
