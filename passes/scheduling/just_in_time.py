"""Order the nodes so that large values live briefly."""

from __future__ import annotations

from boxing.ir import Node, Program
from boxing.ir.program import Links, link
from boxing.ir.structure import Input, Sink
from boxing.passes.scheduling.topological import growth, heights, is_gather
from boxing.schedule.collective import Collective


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
            producer = links.producer[chain[-1].args[0]]
            is_simple = len(producer.args) == len(producer.results) == 1 and not isinstance(producer.op, Collective)
            if not is_simple or growth(producer) > 0 or len(links.consumers[producer.results[0]]) > 1:
                break
            chain.append(producer)
        if producer.args and not is_gather(producer):
            followers.setdefault(producer, []).extend(reversed(chain))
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
        producers = list(map(links.producer.__getitem__, node.args))
        follows_idle = idle.issuperset(producers)
        is_light = len(node.args) <= 1 and not isinstance(node.op, Collective)
        follows_put_off = is_light and (not producers or producers[0] in put_off)
        if isinstance(node.op, Input):
            idle.add(node)
            ordered.append(node)
        elif is_gather(node) or follows_put_off or (follows_idle and (is_light or not height[node])):
            put_off[node] = None
            if follows_idle and not is_gather(node):
                idle.add(node)
        elif put_off.keys().isdisjoint(producers):
            ordered.append(node)
        else:
            emit(node)
    return (*ordered, *put_off, *(node for node in program if isinstance(node.op, Sink)))
