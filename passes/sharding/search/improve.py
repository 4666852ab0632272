"""Search for cheaper boxings between the layouts that the user gave."""

from __future__ import annotations

from collections import defaultdict

from boxing.cost.topology import Topology
from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.structure import Sink
from boxing.ir.written import rounds_to_half
from boxing.layouts import DimSplit, Layout
from boxing.passes.sharding.route_search import fan_out
from boxing.passes.sharding.search.prices import Usage, inner_weight, work_seconds
from boxing.passes.sharding.search.solver import Solver
from boxing.passes.sharding.search.space import Space
from boxing.passes.sharding.search.ties import TIE_FROM
from boxing.passes.sharding.split_guards import SplitWeights

WORTH_SEARCHING = 1e-3
"""Seconds of boxing in a run."""
RUNS_TO_REPAY = 10
"""The search takes about `WORTH_SEARCHING` for each node, which this many runs must be able to win back."""
LEAST_GAIN = 0.05
"""Of the boxings' time. For less, the plan stays nearer to what was written."""


def improve(
    program: Program, start: dict[Node, Strategy], weights: dict[Node, SplitWeights], topology: Topology
) -> dict[Node, Strategy] | None:
    """Strategies that are clearly faster than `start`, if there are any.

    The user's layouts say how far work and memory are shared. So no op is split along fewer mesh axes than in
    `start`, none gains by being split along more, uneven cuts stay, and so do the weights that `start` doesn't move.
    """
    boxing = _boxing_seconds(start, topology)
    if boxing < WORTH_SEARCHING * max(len(start) / RUNS_TO_REPAY, 1):
        return None
    if len(start) >= TIE_FROM and boxing < LEAST_GAIN * sum(
        work_seconds(*each, (), topology) for each in start.items()
    ):
        return None

    def allowed(node: Node, strategy: Strategy) -> bool:
        first = start[node]
        if isinstance(node.op, Sink):
            return node.op.is_default
        if not _cuts(first) <= _cuts(strategy):
            return False
        if rounds_to_half(node):
            # Rounding between a scatter and a gather would make two collectives of each all-reduce.
            return _split_axes(first) == _split_axes(strategy)
        if node in weights and not weights[node].disturbs_no_more(strategy, first):
            return False
        return _split_axes(first) <= _split_axes(strategy)

    solver = Solver(Space(program, start, allowed), topology, rewards_splitting=False)
    prices = Usage(seconds=1.0, latency=1.0)
    chosen = solver.solve(prices)
    gain = solver.cost([0] * len(chosen), prices) - solver.cost(chosen, prices)
    return solver.strategies(chosen) if gain > LEAST_GAIN * boxing else None


def _split_axes(strategy: Strategy) -> set[int]:
    return {axis for layout in strategy.args + strategy.results for axis in layout.split_axes}


def _cuts(strategy: Strategy) -> set[DimSplit]:
    return {split for layout in strategy.args + strategy.results for split in layout.splits if split.pieces}


def _boxing_seconds(strategies: dict[Node, Strategy], topology: Topology) -> float:
    wanted: dict[Value, dict[Layout, None]] = defaultdict(dict)
    for node, strategy in strategies.items():
        for arg, layout in zip(node.args, strategy.args):
            wanted[arg][layout] = None
    made = (pair for node, strategy in strategies.items() for pair in zip(node.results, strategy.results))
    inner = sum(inner_weight(*each, topology) for each in strategies.items())
    return inner + sum(fan_out(value.spec, layout, tuple(wanted[value]), topology).weight for value, layout in made)
