"""Start transfers early and wait for them late, with independent work in between."""

from __future__ import annotations

import heapq

from boxing.cost.model import Topology, is_view, node_seconds
from boxing.ir import Node, Program
from boxing.ir.program import link
from boxing.ir.structure import Input, Sink
from boxing.passes.scheduling.pipelining import is_pipelined
from boxing.passes.scheduling.release_sources import release_sources
from boxing.passes.scheduling.topological import Readiness, is_gather, resident_bytes
from boxing.passes.scheduling.waits import wait_for, wait_when_read
from boxing.schedule.collective import Collective


def overlap(program: Program, topology: Topology) -> Program:
    """Keep the order given, but where a node would wait for a transfer, first run later nodes that needn't.

    That stops once the transfer is predicted to be over, or the results made ahead of their turn
    outweigh both the transfer's own and a quarter of a rank's inputs and variables. A pipeline is in order already.
    """
    if not any(isinstance(node.op, Collective) for node in program):
        return program
    is_pipeline = any(map(is_pipelined, program))
    ordered = wait_when_read(program) if is_pipeline else _Scheduler(program, topology).run()
    return release_sources(ordered, topology)


class _Scheduler:
    def __init__(self, program: Program, topology: Topology) -> None:
        self.program, self.topology = program, topology
        self.links = link(program)
        self.position = {node: index for index, node in enumerate(program)}
        self.readiness = Readiness(program, self.links)
        self.ready: list[int] = []
        self.order: dict[Node, None] = {}
        self.in_flight: dict[Node, float] = {}
        """When each transfer is predicted to end."""
        self.clock = self.link_free = 0.0
        self.ahead: dict[Node, int] = {}
        self.ahead_bytes = 0

    def run(self) -> Program:
        spare = resident_bytes(self.program) // 4
        self._offer(self.readiness.at_start())
        for node in self.program:
            self.ahead_bytes -= self.ahead.pop(node, 0)
            while node not in self.order and self.readiness.missing[node]:
                awaited = next(p for arg in node.args if (p := self.links.producer[arg]) in self.in_flight)
                self._overlap(awaited, max(spare, sum(result.shard_bytes for result in awaited.results)))
                self._finish(awaited)
            if node not in self.order:
                self._start(node)
        for unread in list(self.in_flight):
            self._finish(unread)
        return tuple(self.order)

    def _overlap(self, awaited: Node, budget: int) -> None:
        while self.ready and self.clock < self.in_flight[awaited]:
            node = self.program[self.ready[0]]
            if node not in self.order:
                size = 0 if is_view(node) else sum(result.shard_bytes for result in node.results)
                is_kept_anyway = all(
                    isinstance(reader.op, Sink) for result in node.results for reader in self.links.consumers[result]
                )
                if is_kept_anyway:
                    size = 0
                if self.ahead_bytes + size > budget:
                    return
                self.ahead[node] = size
                self.ahead_bytes += size
            heapq.heappop(self.ready)
            if node not in self.order:
                self._start(node)

    def _start(self, node: Node) -> None:
        self.order[node] = None
        if isinstance(node.op, Collective):
            seconds = node_seconds(node, self.topology)
            self.link_free = self.in_flight[node] = max(self.clock, self.link_free) + seconds
        else:
            # The clock is only ever compared with the ends of transfers.
            if self.in_flight:
                self.clock += node_seconds(node, self.topology)
            self._offer(self.readiness.finish(node))

    def _finish(self, collective: Node) -> None:
        self.clock = max(self.clock, self.in_flight.pop(collective))
        self.order[wait_for(collective)] = None
        self._offer(self.readiness.finish(collective))

    def _offer(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node.op, Collective) and self._is_fresh(node) and not is_gather(node) and not node.op.round:
                self._start(node)
            elif not isinstance(node.op, Sink):
                heapq.heappush(self.ready, self.position[node])

    def _is_fresh(self, node: Node) -> bool:
        """Collectives of inputs are all ready at the start. Starting them then would hold all their results."""
        return not all(isinstance(self.links.producer[arg].op, Input) for arg in node.args)
