"""When each step of a placed program is predicted to run, and so the critical path of a whole run.

Each mesh has a clock for its ranks' processors and one for their links. Meshes with no rank in
common work side by side.
"""

from __future__ import annotations

from typing import NamedTuple

from boxing.cost.model import collective_time, is_view, memory_seconds, node_seconds
from boxing.cost.topology import Topology
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Input, Variable
from boxing.layouts import Mesh
from boxing.layouts.volumes import are_disjoint
from boxing.schedule.collective import Collective, Wait

Span = tuple[float, float]


class _InFlight(NamedTuple):
    results: tuple[Value, ...]
    arrival: float
    copying: float
    held: tuple[Mesh, ...]
    """The meshes whose ranks must see it end."""


def meshes_of(node: Node) -> tuple[Mesh, ...]:
    """Those whose ranks take part in a step."""
    values = node.args[:1] + node.results[:1] if isinstance(node.op, Collective) else (node.results or node.args)[:1]
    return tuple(dict.fromkeys(value.layout.mesh for value in values))


class Clocks:
    """Runs steps one at a time, in the order given. A scheduler can ask `earliest` before it commits to one.

    A collective ends at its `Wait`, or else where its result is first read.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._processor: dict[Mesh, float] = {}
        self._link: dict[Mesh, float] = {}
        self._overlapping: dict[Mesh, list[Mesh]] = {}
        self._waiting: dict[Mesh, float] = {}
        self._in_flight: dict[Value, _InFlight] = {}
        self._bases: dict[Value, Value] = {}
        self._kept: set[Value] = set()
        """Inputs that a run may not overwrite, so that an update must copy them."""

    def now(self, mesh: Mesh) -> float:
        """When all of its ranks are free."""
        return self._latest(self._processor, mesh)

    def earliest(self, node: Node) -> float:
        """When its ranks are free and its arguments have arrived."""
        arrivals = [self._in_flight[arg].arrival for arg in node.args if arg in self._in_flight]
        return max([*map(self.now, meshes_of(node)), *arrivals], default=0.0)

    def run(self, node: Node) -> Span:
        """The step's start and end. Those of a wait are the time that its ranks spend in it."""
        meshes = meshes_of(node)
        reached = max(map(self.now, meshes), default=0.0)
        for arg in node.args:
            if arg in self._in_flight:
                self._finish(self._in_flight[arg])
        start = max(map(self.now, meshes), default=0.0)
        if isinstance(node.op, Wait):
            return reached, start
        if isinstance(node.op, Collective):
            return self._send(node, meshes, start)
        end = start + self._compute_seconds(node)
        if end > start:
            self._processor[meshes[0]] = end
        return start, end

    def finish(self) -> float:
        """Ends the transfers that nothing waited for, and gives the time of the whole run."""
        while self._in_flight:
            self._finish(next(iter(self._in_flight.values())))
        return max(self._processor.values(), default=0.0)

    @property
    def waiting(self) -> float:
        """Communication that no compute hid, on the mesh that had most."""
        return max(self._waiting.values(), default=0.0)

    def _compute_seconds(self, node: Node) -> float:
        op = node.op
        if isinstance(op, Input) and not (op.donate or isinstance(op, Variable)):
            self._kept.update(node.results)
        elif node.results and is_view(node):
            self._bases[node.results[0]] = self._bases.get(node.args[0], node.args[0])
        seconds = node_seconds(node, self.topology, self._bases)
        if op.indexes_first and op.overwritable(len(node.args)) and node.args[0] in self._kept:
            seconds += memory_seconds(2 * node.args[0].shard_bytes, self.topology)
        return seconds

    def _send(self, node: Node, meshes: tuple[Mesh, ...], reached: float) -> Span:
        time = collective_time(node, self.topology)
        if not time.network and are_disjoint(meshes[0], meshes[-1]):
            # The data lies in shared memory until its receiver comes for it.
            reached = self.now(meshes[0])
        start = max([reached, *(self._latest(self._link, mesh) for mesh in meshes)])
        arrival = start + time.latency + time.network
        self._link |= dict.fromkeys(meshes, arrival)
        # Through shared memory, a sender need not stay until its data has been read.
        transfer = _InFlight(node.results, arrival, time.local, meshes if time.network else meshes[-1:])
        self._in_flight |= dict.fromkeys(node.results, transfer)
        return start, arrival + time.local

    def _finish(self, transfer: _InFlight) -> None:
        for result in transfer.results:
            del self._in_flight[result]
        reached = [self.now(mesh) for mesh in transfer.held]
        for mesh, now in zip(transfer.held, reached):
            self._processor[mesh] = end = max(now, transfer.arrival) + transfer.copying
            self._waiting[mesh] = self._waiting.get(mesh, 0.0) + end - now

    def _latest(self, clock: dict[Mesh, float], mesh: Mesh) -> float:
        if mesh not in self._overlapping:
            others = [other for other in self._overlapping if not mesh.positions.keys().isdisjoint(other.positions)]
            for other in others:
                self._overlapping[other].append(mesh)
            self._overlapping[mesh] = [mesh, *others]
        return max([clock.get(other, 0.0) for other in self._overlapping[mesh]])


class Timeline(NamedTuple):
    spans: list[Span]
    """Start and end for each node."""
    clock: list[float]
    """When its ranks reach each node."""
    seconds: float
    waiting: float
    """Communication that no compute hides."""


def predict(program: Program, topology: Topology) -> Timeline:
    clocks = Clocks(topology)
    spans, reached = [], []
    for node in program:
        reached.append(max(map(clocks.now, meshes_of(node)), default=0.0))
        spans.append(clocks.run(node))
    return Timeline(spans, reached, clocks.finish(), clocks.waiting)


def run_seconds(program: Program, topology: Topology) -> float:
    clocks = Clocks(topology)
    for node in program:
        clocks.run(node)
    return clocks.finish()
