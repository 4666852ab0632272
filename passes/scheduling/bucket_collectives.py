"""Merge independent collectives into buckets.

One topological sweep does it: run all the compute that is ready, then close one bucket of the
collectives that are ready. Members of a bucket are ready together, so no cycle can arise.
"""

from __future__ import annotations

import heapq
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from boxing.cost.model import Topology, crosses_hosts, hops_of, link_of, node_seconds
from boxing.cost.traffic import volume
from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, by_form, link
from boxing.ir.structure import Input, Sink
from boxing.ops.shape.joining import Concatenate
from boxing.passes.scheduling.topological import (
    Readiness,
    growth,
    heights,
    is_gather,
    resident_bytes,
    sorted_by_position,
)
from boxing.schedule.collective import Collective, Pattern

LARGEST_BUCKET = 32 << 20
LATENCIES_PER_BUCKET = 100
"""A transfer this many latencies long gains little by growing, and across hosts is better overlapped."""
NEVER = 1 << 60


class _Need(NamedTuple):
    """When a value is first combined with another, as a depth in the graph and a position, and when last."""

    depth: int
    first: int
    last: int


def bucket_collectives(
    program: Program, topology: Topology, bucket_bytes: int | None, spare_memory: bool = True
) -> Program:
    """With `spare_memory`, early gathers and late scatters may hold an eighth of a rank's inputs and variables."""
    if sum(isinstance(node.op, Collective) for node in program) < 2:
        return program
    sweep = _Sweep(program, topology, LARGEST_BUCKET if bucket_bytes is None else bucket_bytes)
    sweep.early_bytes = resident_bytes(program) // 8 if spare_memory else -1
    sweep.overlapping = bucket_bytes is None and topology.ranks_per_host is not None
    return _explained(sorted_by_position(sweep.run(), sweep.position), sweep.closed_because)


def _pattern(node: Node) -> Pattern:
    assert isinstance(node.op, Collective)
    return node.op.pattern


def _round(node: Node) -> int:
    assert isinstance(node.op, Collective)
    return node.op.round


@by_form
def _key(node: Node) -> Pattern:
    """Direct sends need no common group, so plain exchanges on one mesh all match."""
    pattern = _pattern(node)
    return pattern._replace(axes=()) if pattern.kind == "exchange" and not pattern.reduction else pattern


@by_form
def _buffer_bytes(node: Node) -> int:
    if _pattern(node).kind == "exchange":
        # Only the boxes that travel are buffered, and for halos they are a sliver of the shard.
        return volume(hops_of(node)[0]).busiest
    return max(node.args[0].shard_bytes, node.results[0].shard_bytes)


class _Sweep:
    def __init__(self, program: Program, topology: Topology, cap: int) -> None:
        self.program, self.topology, self.cap = program, topology, cap
        self.early_bytes, self.overlapping = 0, False
        self.links = link(program)
        self.position = {node: index for index, node in enumerate(program)}
        self.height = heights(program, self.links)
        self.needs = _needs(program, self.links, self.position)
        self.waiting: dict[tuple[Pattern, int] | int, list[int]] = {}
        """For each kind of bucket, a heap of the positions of its ready collectives."""
        self.closed_because: dict[Node, str] = {}
        self.clock: list[float] = []

    def run(self) -> list[Node]:
        if self.overlapping:
            computing = (0 if isinstance(n.op, Collective) else node_seconds(n, self.topology) for n in self.program)
            self.clock = list(accumulate(computing))
        readiness = Readiness(self.program, self.links)
        ready, done = readiness.at_start(), []
        urgent: list[tuple[int, int]] = []
        taken: set[Node] = set()
        while ready or urgent:
            if ready:
                node = ready.pop()
                if isinstance(node.op, Collective):
                    heapq.heappush(self.waiting.setdefault(self._queue(node), []), self.position[node])
                    heapq.heappush(urgent, (-self.height[node], self.position[node]))
                else:
                    done.append(node)
                    ready += readiness.finish(node)
            # The collective that most others wait for goes first, as the rest may still gain members.
            elif (first := self.program[urgent[0][1]]) in taken:
                heapq.heappop(urgent)
            else:
                members, reason = self._fill(self.waiting[self._queue(first)])
                taken.update(members)
                done.append(bucket := _merged(members))
                self.position[bucket] = self.position[members[0]]
                self.closed_because[bucket] = reason
                ready += [freed for member in members for freed in readiness.finish(member)]
        return done

    def _size(self, node: Node) -> int:
        """What counts towards the cap. The default one never parts the pieces of one operand, as they live together."""
        if self.cap == LARGEST_BUCKET and _key(node).kind == "exchange" and not _key(node).reduction:
            readers = self.links.consumers[node.results[0]]
            if len(readers) == 1 and isinstance(readers[0].op, Concatenate):
                return 0
        return _buffer_bytes(node)

    def _queue(self, node: Node) -> tuple[Pattern, int] | int:
        return self.position[node] if self._size(node) > self.cap else (_key(node), _round(node))

    def _fill(self, queue: list[int]) -> tuple[list[Node], str]:
        """The next bucket's members, and what kept the one after them out."""
        first = self.program[heapq.heappop(queue)]
        members, size, early, held = [first], self._size(first), 0, 0
        need = self.needs[first.results[0]]
        if size > self.cap:
            return members, f"the one before is over the cap of {self.cap:,} bytes, and travels alone"
        while queue:
            node = self.program[queue[0]]
            if size + self._size(node) > self.cap:
                return members, f"together they would pass the cap of {self.cap:,} bytes"
            own = self.needs[node.results[0]]
            if is_gather(node) and own.depth not in (need.depth, NEVER) and own.first > need.last:
                early += growth(node)
                if early > self.early_bytes:
                    return members, "it is needed later, and gathering it early would cost memory"
            if not isinstance(self.links.producer[members[-1].args[0]].op, Input):
                held -= min(growth(members[-1]), 0)
                if held > self.early_bytes and self._is_long(first, size):
                    return members, "the one before frees memory, and would hold it while waiting for this one"
            if self._is_worth_starting(members[-1], node, size):
                return members, "the one before can travel while this one's data is computed"
            heapq.heappop(queue)
            members.append(node)
            size += self._size(node)
        return members, ""

    def _is_worth_starting(self, last: Node, following: Node, size: int) -> bool:
        if not self.overlapping or not crosses_hosts(_pattern(last), self.topology):
            return False
        between = self.clock[self.position[following]] - self.clock[self.position[last]]
        return self._is_long(last, size) and between > link_of(_pattern(last), self.topology)[0]

    def _is_long(self, member: Node, size: int) -> bool:
        latency, bandwidth = link_of(_pattern(member), self.topology)
        return size / bandwidth >= LATENCIES_PER_BUCKET * latency


def _needs(program: Program, links: Links, position: dict[Node, int]) -> dict[Value, _Need]:
    """Of the collectives' results, and of the values that they turn into by steps of one argument."""
    depth: dict[Node, int] = {}
    reached: dict[Value, int] = {}
    for node in program:
        depth[node] = max(map(reached.__getitem__, node.args), default=0) + (len(node.args) > 1)
        for result in node.results:
            reached[result] = depth[node]
    arrived: dict[Value, None] = {}
    for node in program:
        if isinstance(node.op, Collective) or (len(node.args) == 1 and node.args[0] in arrived):
            arrived |= dict.fromkeys(node.results)
    needs: dict[Value, _Need] = {}
    for value in reversed(arrived):
        uses = [_use(reader, depth, position, needs) for reader in links.consumers[value]]
        depths, firsts, lasts = zip(*uses or [_Need(NEVER, NEVER, NEVER)])
        needs[value] = _Need(min(depths), min(firsts), max(lasts))
    return needs


def _use(reader: Node, depth: dict[Node, int], position: dict[Node, int], needs: dict[Value, _Need]) -> _Need:
    if isinstance(reader.op, Sink):
        return _Need(NEVER, NEVER, NEVER)
    if len(reader.args) == 1 and reader.results[0].shard_bytes * 2 >= reader.args[0].shard_bytes:
        return needs[reader.results[0]]
    return _Need(depth[reader], position[reader], position[reader])


def _merged(members: list[Node]) -> Node:
    if len(members) == 1:
        return members[0]
    axes = tuple(sorted({axis for member in members for axis in _pattern(member).axes}))
    causes = tuple(cause for member in members if isinstance(member.op, Collective) for cause in member.op.causes)
    args, results = tuple(m.args[0] for m in members), tuple(m.results[0] for m in members)
    op = Collective(_pattern(members[0])._replace(axes=axes), causes, round=_round(members[0]))
    return Node(op, args, results, members[0].source)


def _explained(program: Program, closed_because: dict[Node, str]) -> Program:
    """Notes on each collective why it did not join the one before it."""
    nodes: list[Node] = []
    previous: Node | None = None
    downstream: set[Value] = set()
    for node in program:
        depends = not downstream.isdisjoint(node.args)
        if isinstance(node.op, Collective):
            reason = _obstacle(previous, node, depends, closed_because) if previous else ""
            previous, downstream = node, set(node.results)
            node = Node(replace(node.op, unfused=reason), node.args, node.results, node.source)
        elif depends:
            downstream.update(node.results)
        nodes.append(node)
    return tuple(nodes)


def _obstacle(previous: Node, node: Node, depends: bool, closed_because: dict[Node, str]) -> str:
    a, b = _key(previous), _key(node)
    if depends:
        return "it needs the result of the one before"
    if a.kind != b.kind:
        return f"the one before is of another kind, {a.kind}"
    if (a.mesh, a.axes, a.other_mesh) != (b.mesh, b.axes, b.other_mesh):
        return "the one before runs among other groups of ranks"
    if a != b:
        return f"the one before reduces {a.dtype} by {a.reduction}, and this one {b.dtype} by {b.reduction}"
    if _round(previous) != _round(node):
        if min(_round(previous), _round(node)) < 0:
            return "one of them is repeated to save memory, and waits until it is needed"
        return "they serve different steps of a pipeline, which fusing would hold up"
    if closed_because[previous]:
        return closed_because[previous]
    is_oversize = closed_because[node].endswith("travels alone")
    return (
        "it is over the cap, and travels alone" if is_oversize else "its data is not ready when the one before starts"
    )
