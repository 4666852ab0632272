"""Which nodes of a scheduled program can run as one kernel.

One sweep finds them. A group stays open until something outside it needs one of its values, and runs where its last
member stood, so no cycle can arise. Views, small collectives and tiny ops don't close a group: they wait for it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Shape, Value
from boxing.ir.structure import Constant, Input
from boxing.layouts.volumes import largest_shard
from boxing.ops.shape.reshaping import Reshape
from boxing.passes.fusion.members import Member, Space, as_member, once_a_row
from boxing.schedule.collective import Collective, Wait
from boxing.schedule.recipe import COLUMN, ELEMENT, TOTAL, SumOfProducts

MAX_STEPS = 96
SMALL_COLLECTIVE, TINY_OP = 16, 256
"""How many times smaller than a group they must be to wait for it. A tiny op that waits is not fused itself."""


@dataclass(eq=False)
class Group:
    space: Space
    members: dict[Node, Member] = field(default_factory=dict)
    """Each comes after those that it reads."""
    allocated: int = 0
    """Bytes that nodes of no group had made when the last member joined."""

    @property
    def shard(self) -> int:
        return largest_shard(self.space.layout, self.space.shape)


class Grouping:
    def __init__(self, program: Program, joins: Container[Value], with_reductions: bool) -> None:
        """`joins` will probably be read in parts."""
        self.groups: dict[Group, None] = {}
        self.waiting: dict[Node, set[Value]] = {}
        """Nodes that must follow the groups that make these values."""
        self.squeezed: dict[Value, Value] = {}
        """For a view that only adds or drops dims of length 1, the value that it shows."""
        self._joins, self._with_reductions = joins, with_reductions
        self._open: dict[Value, Group] = {}
        self._made: dict[Value, Member] = {}
        self._late: dict[Value, set[Value]] = {}
        self._transfer: set[Value] = set()
        """What the last collective waits for. Collectives keep their order, and wait only while kernels grow."""
        self._sharers: dict[Value, Value] = {}
        """For a tensor as large as a group's space, the result of a member that reads it and feeds a reduction."""
        self._allocated, self._has_rows = 0, False
        self._root: dict[Value, Value] = {}
        self._permuted: set[Value] = set()
        self._resident = {node.results[0] for node in program if isinstance(node.op, Input | Constant)}
        for node in filter(self._is_free, program):
            arg, (result,) = max(node.args, key=lambda each: each.spec.size), node.results
            self._root[result] = self._root.get(arg, arg)
            if node.op.only_permutes or arg in self._permuted:
                self._permuted.add(result)
            if isinstance(node.op, Reshape) and _long(arg.shape) == _long(result.shape):
                self.squeezed[result] = self.squeezed.get(arg, arg)
        self._unread = Counter(self._root.get(arg, arg) for node in program for arg in node.args)
        for node in program:
            self._visit(node)

    def _is_free(self, node: Node) -> bool:
        return bool(node.results) and (node.results[0] in self._joins or is_view(node))

    def _visit(self, node: Node) -> None:
        is_free = bool(node.results) and node.results[0] in self._root
        group = self._row_step(node)
        if group or not self._waits(node, is_free):
            if group := group or self._alone(node):
                self._grow(group, node)
            elif node.args and not is_free:
                self._close(self._needs(node.args) | self._transfer)
                self._allocated += sum(result.shard_bytes for result in node.results)
        for arg in node.args:
            self._unread[self._root.get(arg, arg)] -= 1

    def _needs(self, args: Iterable[Value]) -> set[Value]:
        """The values of open groups that must be there before these are."""
        return {value for arg in args for value in self._late.get(arg, (arg,)) if value in self._open}

    def _needs_finished(self, node: Node) -> set[Value]:
        """Those that the node reads through something that waits, and so can't take from within their kernel."""
        return self._needs([arg for arg in node.args if self.squeezed.get(arg, arg) not in self._open])

    def _close(self, values: Iterable[Value]) -> None:
        for value in values:
            if group := self._open.get(value):
                for member in group.members:
                    del self._open[member.results[0]]

    def _waits(self, node: Node, is_free: bool) -> bool:
        is_transfer = isinstance(node.op, (Collective, Wait))
        if not (self._open and (is_free or is_transfer or node.op.elementwise)):
            return False
        needs = self._needs([*node.args, *self._transfer] if is_transfer else node.args)
        if not needs:
            return False
        if not is_free:
            size = max(largest_shard(value.layout, value.shape) for value in node.results or node.args)
            if size * (SMALL_COLLECTIVE if is_transfer else TINY_OP) > max(self._open[each].shard for each in needs):
                return False
        self.waiting[node] = needs
        self._late |= dict.fromkeys(node.args if isinstance(node.op, Wait) else node.results, needs)
        if is_transfer:
            self._transfer = needs
        return True

    def _feeders(self, node: Node) -> list[Group]:
        shown = [self.squeezed.get(arg, arg) for arg in node.args]
        return list(dict.fromkeys([self._open[value] for value in shown if value in self._open]))

    def _row_step(self, node: Node) -> Group | None:
        """A group of just this node, if it can join a feeder's as a step for each row."""
        if not self._has_rows or not node.op.elementwise:
            return None
        closing = [self._open[value] for value in self._needs_finished(node)]
        for feeder in self._feeders(node):
            if feeder not in closing and (member := once_a_row(node, feeder.space)):
                group = Group(feeder.space, {node: member})
                if self._may_join(feeder, group, node):
                    return group
        return None

    def _alone(self, node: Node) -> Group | None:
        found = as_member(node, self._with_reductions)
        if found is None:
            return None
        space, member = found
        # NumPy follows a transposed tensor's memory, and our loops would not.
        is_permuted = any(arg in self._permuted and len(_long(arg.shape)) > 1 for arg in node.args)
        if is_permuted and (member.level == COLUMN or isinstance(member.op, SumOfProducts)):
            return None
        return Group(space, {node: member})

    def _grow(self, group: Group, node: Node) -> None:
        member = group.members[node]
        self._close(self._needs_finished(node))
        for feeder in self._feeders(node):
            if not self._merge(feeder, group, node):
                self._close([next(iter(feeder.members)).results[0]])
        # A reduction also joins a group that reads the same tensor, so that memory is read once.
        if member.level != ELEMENT:
            sharers = [self._sharers.get(arg) for each in group.members for arg in each.args]
            for other in dict.fromkeys([self._open[value] for value in sharers if value in self._open]):
                if other in self.groups:
                    self._merge(other, group, node)
        group.allocated = self._allocated
        self.groups[group] = None
        self._has_rows |= group.space.row_dims > 0
        self._made[node.results[0]] = member
        for each in group.members:
            self._open[each.results[0]] = group
            if member.level != ELEMENT:
                self._sharers |= {arg: each.results[0] for arg in each.args if arg.shape == group.space.shape}

    def _merge(self, other: Group, group: Group, node: Node) -> bool:
        if not self._may_join(other, group, node):
            return False
        group.space = group.space if group.space.row_dims else other.space
        group.members = other.members | group.members
        del self.groups[other]
        return True

    def _may_join(self, other: Group, group: Group, node: Node) -> bool:
        ours, theirs = group.space, other.space
        if ours[:2] != theirs[:2] or (ours.row_dims and theirs.row_dims and ours != theirs):
            return False
        edge, members = min(ours.edge, theirs.edge), [*other.members.values(), *group.members.values()]
        shown = [(self.squeezed.get(arg, arg), shape) for arg, shape in zip(node.args, group.members[node].args)]
        return (
            len(members) <= MAX_STEPS
            and all(member.result[edge:] == ours.shape[edge:] for member in members if member.level == COLUMN)
            and all(self._is_readable(value, shape) for value, shape in shown if self._open.get(value) is other)
            and not self._costs_memory(other)
        )

    def _is_readable(self, value: Value, shape: Shape) -> bool:
        """Totals and columns are finished only when the kernel ends."""
        maker = self._made[value]
        return maker.level not in (TOTAL, COLUMN) and maker.result == shape

    def _costs_memory(self, group: Group) -> bool:
        """Whether delaying the group past other allocations would keep more bytes alive than running it now."""
        since = self._allocated - group.allocated
        if not since:
            return False
        made = {member.results[0] for member in group.members}
        read = {self._root.get(arg, arg) for member in group.members for arg in member.args} - made
        held = sum(value.shard_bytes for value in read if not self._unread[value] and value not in self._resident)
        return held > sum(value.shard_bytes for value in made if self._unread[value]) and 4 * since > held


def _long(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]
