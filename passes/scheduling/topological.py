"""Orders and depths of a routed program's nodes, which the scheduling passes share."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping

from boxing.cost.model import Topology, node_seconds
from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, by_form
from boxing.ir.structure import Input
from boxing.schedule.collective import Collective

USER_CODE_SECONDS = 1e-3


def is_heavy(node: Node) -> bool:
    """Whether it does more than a pass over memory."""
    return node.op.runs_user_code or node.op.flops(*node.specs) > 0


def assumed_seconds(node: Node, topology: Topology) -> float:
    """As predicted, but the user's own code, whose time is unknown, is taken to outlast a message's latency."""
    seconds = node_seconds(node, topology)
    return max(seconds, USER_CODE_SECONDS) if node.op.runs_user_code else seconds


def growth(node: Node) -> int:
    """Bytes a rank holds more after a step than before it."""
    return sum([result.shard_bytes for result in node.results]) - sum([arg.shard_bytes for arg in node.args])


def is_gather(node: Node) -> bool:
    """Whether this collective makes more copies of its tensors, so that doing it early costs memory."""
    return isinstance(node.op, Collective) and _gathers(node)


@by_form
def _gathers(node: Node) -> bool:
    return any(
        result.layout.mesh.count(result.layout.split_axes) < arg.layout.mesh.count(arg.layout.split_axes)
        for arg, result in zip(node.args, node.results)
    )


def resident_bytes(program: Program) -> int:
    """A rank's inputs and variables: extra memory is budgeted as a share of these."""
    return sum(node.results[0].shard_bytes for node in program if isinstance(node.op, Input))


def heights(program: Program, links: Links) -> dict[Node, int]:
    """The most collectives on any path from each node to the end, its own included."""
    found: dict[Node, int] = {}
    for node in reversed(program):
        most = 0
        for result in node.results:
            for reader in links.consumers[result]:
                if found[reader] > most:
                    most = found[reader]
        found[node] = most + isinstance(node.op, Collective)
    return found


class Readiness:
    """Counts down each node's unfinished arguments."""

    def __init__(self, program: Iterable[Node], links: Links) -> None:
        self._consumers = links.consumers
        self.missing = {node: len(set(node.args)) for node in program}

    def at_start(self) -> list[Node]:
        return [node for node, count in self.missing.items() if not count]

    def finish(self, node: Node) -> list[Node]:
        """The nodes that become ready now that this one's results are."""
        freed = []
        for result in node.results:
            for reader in self._consumers[result]:
                self.missing[reader] -= 1
                if not self.missing[reader]:
                    freed.append(reader)
        return freed


def sorted_by_position(nodes: Iterable[Node], position: Mapping[Node, int]) -> Program:
    """A valid order that runs the lowest ready position first."""
    ordered: list[Node] = []
    made: set[Value] = set()
    blocked: dict[Value, list[tuple[int, Node]]] = {}
    missing: dict[Node, set[Value]] = {}
    ready = sorted((position[node], node) for node in nodes)
    while ready:
        _, node = entry = heapq.heappop(ready)
        if not made.issuperset(node.args):
            missing[node] = lacking = set(node.args) - made
            for arg in lacking:
                blocked.setdefault(arg, []).append(entry)
            continue
        ordered.append(node)
        made.update(node.results)
        for result in node.results:
            for entry in blocked.pop(result, ()):
                missing[entry[1]].remove(result)
                if not missing[entry[1]]:
                    heapq.heappush(ready, entry)
    return tuple(ordered)
