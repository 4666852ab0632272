"""Orders and depths of a routed program's nodes, which fusion and scheduling share."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping

from boxing.ir import Node, Program
from boxing.ir.program import Links, link
from boxing.ir.structure import Input, Sink
from boxing.schedule.collective import Collective


def growth(node: Node) -> int:
    """Bytes a rank holds more after a step than before it."""
    return sum(result.shard_bytes for result in node.results) - sum(arg.shard_bytes for arg in node.args)


def is_gather(node: Node) -> bool:
    """Whether this collective makes more copies of its tensors, so that doing it early costs memory."""
    return isinstance(node.op, Collective) and any(
        result.layout.mesh.count(result.layout.split_axes) < arg.layout.mesh.count(arg.layout.split_axes)
        for arg, result in zip(node.args, node.results)
    )


def resident_bytes(program: Program) -> int:
    """A rank's inputs and variables: the yardstick for how much extra memory is little."""
    return sum(node.results[0].shard_bytes for node in program if isinstance(node.op, Input))


def heights(program: Program, links: Links) -> dict[Node, int]:
    """The most collectives on any path from each node to the end, its own included."""
    found: dict[Node, int] = {}
    for node in reversed(program):
        after = [found[reader] for result in node.results for reader in links.consumers[result]]
        found[node] = max(after, default=0) + isinstance(node.op, Collective)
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
    at = {position[node]: node for node in nodes}
    consumers = Links({}, {result: [] for node in at.values() for result in node.results})
    for node in at.values():
        for arg in dict.fromkeys(node.args):
            consumers.consumers[arg].append(node)
    readiness = Readiness(at.values(), consumers)
    ready = sorted(position[node] for node in readiness.at_start())
    ordered = []
    while ready:
        ordered.append(at[heapq.heappop(ready)])
        for node in readiness.finish(ordered[-1]):
            heapq.heappush(ready, position[node])
    return tuple(ordered)


def _sent_when_made(program: Program, links: Links) -> Program:
    """With each collective but a gather right after its data is made, as a scatter frees memory.

    Steps of one argument that lead only to it, and don't enlarge the data, come along.
    """
    followers: dict[Node, list[Node]] = {}
    for node in program:
        if not isinstance(node.op, Collective) or is_gather(node):
            continue
        chain = [node]
        while True:
            maker = links.producer[chain[-1].args[0]]
            is_relay = len(maker.args) == len(maker.results) == 1 and not isinstance(maker.op, Collective)
            if not is_relay or growth(maker) > 0 or len(links.consumers[maker.results[0]]) > 1:
                break
            chain.append(maker)
        if maker.args and not is_gather(maker):
            followers.setdefault(maker, []).extend(reversed(chain))
    moved = {node for chain in followers.values() for node in chain}
    ordered, stack = [], [node for node in reversed(program) if node not in moved]
    while stack:
        ordered.append(stack.pop())
        stack += reversed(followers.get(ordered[-1], ()))
    return tuple(ordered)


def just_in_time(program: Program) -> Program:
    """The order as written, but with gathers, constants and work that no collective waits for put off.

    Each then comes right before its first reader, so a gathered weight lives briefly, and
    independent work is left over to overlap with transfers.
    """
    links = link(program)
    program = _sent_when_made(program, links)
    height = heights(program, links)
    position = {node: index for index, node in enumerate(program)}
    put_off: dict[Node, None] = {}
    ordered: list[Node] = []

    def emit(node: Node) -> None:
        needed, stack = [node], [node]
        while stack:
            for producer in (links.producer[arg] for arg in stack.pop().args):
                if producer in put_off:
                    del put_off[producer]
                    needed.append(producer)
                    stack.append(producer)
        ordered.extend(sorted(needed, key=position.__getitem__))

    idle: set[Node] = set()
    for node in program:
        if isinstance(node.op, Sink):
            continue
        follows_idle = all(links.producer[arg] in idle for arg in node.args)
        is_light = len(node.args) <= 1 and not isinstance(node.op, Collective)
        follows_put_off = is_light and all(links.producer[arg] in put_off for arg in node.args)
        if isinstance(node.op, Input):
            idle.add(node)
            ordered.append(node)
        elif is_gather(node) or follows_put_off or (follows_idle and (is_light or not height[node])):
            put_off[node] = None
            if follows_idle and not is_gather(node):
                idle.add(node)
        else:
            emit(node)
    return (*ordered, *put_off, *(node for node in program if isinstance(node.op, Sink)))
