"""Measure latency and bandwidth under mpirun, with 2 ranks or more, and write a topology file."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from boxing.cli.notation import parse_bytes
from boxing.compiler import compile
from boxing.cost.model import Topology
from boxing.cost.topology import CACHED_BYTES
from boxing.errors import ArgumentError, RunError
from boxing.files import read_bytes
from boxing.graph import Graph
from boxing.layouts import B, Mesh, P, Placement, S
from boxing.runtime.execution.bound_plan import Hosts
from boxing.runtime.job.team import Team, team_of
from boxing.wording import counted, duration, size, table

SMALLEST = 4 << 10
STEPS = 200
ROUNDS = 3
"""Each size is timed in several rounds, so that a busy spell can't spoil all of its timings."""
CHANGES: dict[str, tuple[Placement, Placement]] = {
    "all_reduce": (P(), B),
    "reduce_scatter": (P(), S(0)),
    "all_gather": (S(0), B),
    "all_to_all": (S(0), S(1)),
}


class _Timing(NamedTuple):
    kind: str
    busiest: int
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="topology.json", metavar="FILE", help="default: topology.json")
    parser.add_argument("--largest", type=parse_bytes, default=64 << 20, metavar="SIZE", help="tensor; default: 64MiB")
    parser.add_argument("--transport", choices=["auto", "mpi"], default="auto", help="as in plan.load")


def run(arguments: argparse.Namespace) -> int:
    if arguments.largest < 16 * SMALLEST:
        raise ArgumentError(f"--largest is too small to show a bandwidth. Give {size(16 * SMALLEST)} or more.")
    team = team_of(None)
    if team.size < 2:
        raise RunError("calibrating needs 2 ranks or more. Run mpirun -n 2 boxing calibrate.")
    topology = calibrated(team, arguments.largest, arguments.transport)
    if team.rank == 0:
        topology.save(arguments.output)
        if arguments.json:
            print(read_bytes(arguments.output).decode(), end="")
        else:
            print(*_report(topology, team.hosts), f"Wrote {arguments.output}", sep="\n")
    return 0


def calibrated(team: Team, largest: int, transport: str) -> Topology:
    """Collective. What this job can't show, such as the network from one host, keeps its default."""
    hosts, sizes = team.hosts, [SMALLEST << shift for shift in range(0, 40, 2) if SMALLEST << shift < largest]
    topology = Topology(**_local_speeds(team, largest))
    if len(fullest := max(hosts, key=len)) > 1:
        timings = _timings(team, fullest, list(CHANGES), [*sizes, largest], transport)
        latency, bandwidth = _link([timing for timing in timings if timing.kind == "all_reduce"])
        topology = replace(topology, latency=latency, bandwidth=bandwidth, timings=tuple(timings))
    if len(hosts) > 1:
        # Ranks of one host share its link, so they all take part.
        ranks = hosts[0] + hosts[1]
        small, large = _timings(team, ranks, ["all_reduce"], [SMALLEST, largest // 4], transport)
        topology = _with_network(replace(topology, ranks_per_host=len(fullest)), len(ranks), small, large)
    return topology


def _with_network(topology: Topology, ranks: int, small: _Timing, large: _Timing) -> Topology:
    """Fits the network to all-reduces over two hosts, less their modelled time within a host (at most half)."""
    far = large.busiest / (ranks - 1)
    local = (large.busiest - far) / topology.bandwidth
    rounds = (ranks // 2 - 1).bit_length()
    return replace(
        topology,
        network_latency=max(small.seconds - rounds * topology.latency, small.seconds / 2),
        network_bandwidth=far / max(large.seconds - local, large.seconds / 2),
    )


def _link(timings: list[_Timing]) -> tuple[float, float]:
    return timings[0].seconds, timings[-1].busiest / timings[-1].seconds


def _timings(team: Team, ranks: tuple[int, ...], kinds: list[str], sizes: list[int], transport: str) -> list[_Timing]:
    mesh = Mesh(x=len(ranks), ranks=ranks)
    rounds = [[_time(team, mesh, kind, nbytes, transport) for kind in kinds for nbytes in sizes] for _ in range(ROUNDS)]
    return [same[0]._replace(seconds=median(timing.seconds for timing in same)) for same in zip(*rounds)]


def _time(team: Team, mesh: Mesh, kind: str, nbytes: int, transport: str) -> _Timing:
    """Times one collective whose source was just written and whose result is then read, as in a real plan."""
    # A square matrix, so that an all_to_all packs its columns as it must in most plans.
    shape = (max(math.isqrt(nbytes // 4) // mesh.size, 1) * mesh.size,) * 2
    before, after = map(mesh.layout, CHANGES[kind])
    graph = Graph()
    graph.output("y", graph.input("x", shape, "float32", before), after)
    plan, times = compile(graph), [0.0]
    with plan.load(transport=transport) as exe:
        source, result = exe.inputs["x"], exe.outputs["y"]
        operand = np.ones_like(source, np.float32)
        for turn in range(0 if source is None else min(max((32 << 20) // nbytes, 4), 60)):
            np.add(operand, turn, out=source)
            start = time.perf_counter()
            exe.run()
            times.append(time.perf_counter() - start)
            result.max()
    # The first runs fault their pages in.
    seconds = max(team.allgather("calibrating", median(times[len(times) // 2 :])))
    return _Timing(kind, plan.facts.totals.busiest, seconds)


def _local_speeds(team: Team, largest: int) -> dict[str, Any]:
    """Measured on all ranks at once, since they compete for memory in a run too."""
    source, matrix = np.ones(largest // 4, np.uint8), np.ones((512, 512), np.float32)
    target, product, row = source.copy(), matrix.copy(), np.zeros(16, np.float32)

    near, nearer = np.ones((2, CACHED_BYTES // 2), np.uint8)

    def copy_in_cache() -> None:
        for _ in range(STEPS):
            np.copyto(nearer, near)

    def rate(amount: float, work: Callable[[], object]) -> float:
        times = []
        for _ in range(7):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return amount / max(team.allgather("calibrating", median(times)))

    return {
        "step_latency": 1 / rate(STEPS, lambda: [np.add(row, row, out=row) for _ in range(STEPS)]),
        "copy_bandwidth": rate(source.nbytes, lambda: np.copyto(target, source)),
        "cache_bandwidth": rate(STEPS * near.nbytes, copy_in_cache),
        "flops": rate(2 * len(matrix) ** 3, lambda: np.matmul(matrix, matrix, out=product)),
    }


def _report(topology: Topology, hosts: Hosts) -> Iterator[str]:
    def link(measured: bool, latency: float, bandwidth: float) -> str:
        return f"{duration(latency)}, {size(bandwidth)}/s" if measured else "not measured, so the default stays"

    yield f"Measured on {counted(sum(map(len, hosts)), 'rank')} and {counted(len(hosts), 'host')}"
    yield from table(
        [
            ["within a host", link(bool(topology.timings), topology.latency, topology.bandwidth)],
            ["between hosts", link(len(hosts) > 1, topology.network_latency, topology.network_bandwidth)],
            ["starting a step", duration(topology.step_latency)],
            ["copying", f"{size(topology.copy_bandwidth)}/s"],
            ["copying in cache", f"{size(topology.cache_bandwidth or topology.copy_bandwidth)}/s"],
            ["matmul", f"{topology.flops / 1e9:.0f} GFLOP/s"],
        ]
    )
