"""Let an update run in place, where only small reads of its target's old value stand in the way."""

from __future__ import annotations

from collections import defaultdict

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.program import link
from boxing.ir.structure import Constant, Input, Variable
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.scatter import Update
from boxing.schedule.collective import Collective, Wait
from boxing.schedule.fused import FusedUpdate, Stitch


def free_targets(program: Program) -> Program:
    """Before each update, copy the views of its target that are read later, and finish the sends from it.

    Without this, `a[0] = a[1]` would copy all of `a`, since it reads a view of what it writes.
    """
    if not any(isinstance(node.op, Update | FusedUpdate) for node in program):
        return program
    uses = _Uses(program)
    early: dict[Node, list[Node]] = defaultdict(list)
    moved: set[Node] = set()
    copied: set[Node] = set()
    for node in program:
        if isinstance(node.op, Update | FusedUpdate) and (found := uses.obstacles(node)):
            copied.update(each for each in found if is_view(each))
            early[node] = [each for each in found if uses.position[each] > uses.position[node] and each not in moved]
            moved.update(early[node])
    nodes = []
    for node in [each for step in program if step not in moved for each in (*early.get(step, ()), step)]:
        if node in copied:
            view = node.results[0].at(node.results[0].layout)
            # A stitch of one part is a copy.
            nodes += [
                Node(node.op, node.args, (view,), node.source),
                Node(Stitch(), (view,), node.results, node.source),
            ]
        else:
            nodes.append(node)
    return tuple(nodes)


class _Uses:
    def __init__(self, program: Program) -> None:
        self.links = link(program)
        self.position = {node: index for index, node in enumerate(program)}
        self.waits = {self.links.producer[node.args[0]]: node for node in program if isinstance(node.op, Wait)}
        self.until: dict[Node, int] = {}
        """The last position at which a node, or a view that it makes, reads its arguments' memory."""
        for node in reversed(program):
            readers = self.links.consumers[node.results[0]] if node.results and is_view(node) else ()
            own = self.position[self.waits.get(node, node)]
            self.until[node] = max([own, *(self.until[reader] for reader in readers)])

    def obstacles(self, update: Node) -> list[Node]:
        """Views to copy, and picks and waits to do first. Empty if that would not free the target, or cost as much."""
        target, now = update.args[0], self.position[update]
        maker = self.links.producer[target]
        is_kept = isinstance(maker.op, Input) and not (isinstance(maker.op, Variable) or maker.op.donate)
        if is_kept or isinstance(maker.op, Constant) or is_view(maker):
            return []
        readers = [reader for reader in self.links.consumers[target] if reader is not update]
        found: list[Node] = []
        while readers:
            reader = readers.pop()
            if self.until[reader] < now:
                continue
            if isinstance(reader.op, Collective) and self.position[reader] < now:
                found.append(self.waits[reader])
            elif not reader.results or reader is update:
                return []
            elif _is_small(reader.results[0], target) and (is_view(reader) or isinstance(reader.op, Take)):
                if not all(self._ready(arg) < now for arg in reader.args):
                    return []
                found.append(reader)
            elif is_view(reader) and self.position[reader] < now:
                readers += self.links.consumers[reader.results[0]]
            else:
                return []
        found = sorted(dict.fromkeys(found), key=self.position.__getitem__)
        return found if sum(v.shard_bytes for node in found for v in node.results) < target.shard_bytes else []

    def _ready(self, value: Value) -> int:
        maker = self.links.producer[value]
        return self.position[self.waits.get(maker, maker)]


def _is_small(part: Value, whole: Value) -> bool:
    return 2 * part.shard_bytes <= whole.shard_bytes
