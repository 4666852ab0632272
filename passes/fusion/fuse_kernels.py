"""Run elementwise ops, reductions and products with vectors as one kernel, in one pass over memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from boxing.ir import Node, Program, Shape, Spec, Value
from boxing.ir.program import Links, link
from boxing.ir.rewriting import without_unread
from boxing.ir.structure import Assign, Variable
from boxing.layouts import Layout
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.ops.linalg.contraction import Contract
from boxing.ops.shape.joining import Concatenate
from boxing.ops.shape.reshaping import Reshape
from boxing.ops.shape.views import Transpose
from boxing.passes.fusion.joins import is_join, parts_of, read_in_parts, reads_elementwise
from boxing.passes.fusion.kernel_groups import Group, Grouping
from boxing.passes.fusion.members import Space
from boxing.schedule.fused import BYTE, Fused
from boxing.schedule.recipe import COLUMN, ELEMENT, LONG_ROW, Instruction, Recipe, SumOfProducts

BLOCK_BYTES = 1 << 18
"""Of one value in one block. Several must fit the second-level cache."""
CALL_ELEMENTS = 6000
"""Calling NumPy takes as long as a simple op on this many elements."""
WORTH_ELEMENTS = 1 << 16
"""The least work, for each step in a run, that repays building a kernel. Equal kernels count together."""
_FASTER_COMPILED = np.exp, np.log, np.power


def fuse_kernels(program: Program, reproducible: bool = False) -> Program:
    """Fusion reorders a reduction, and depends on the schedule. So `reproducible` leaves reductions alone."""
    direct = _read_through_transposes(_read_through_broadcasts(program))
    links = link(direct)
    grouping = Grouping(direct, read_in_parts(direct, links, reads_elementwise), with_reductions=not reproducible)
    groups = _worthwhile(list(grouping.groups))
    return _Builder(direct, links, grouping, groups).program() if groups else program


def _read_through_broadcasts(program: Program) -> Program:
    """Skip broadcasts that an elementwise op does by itself. They would keep it out of a row sum's kernel."""
    narrow = {node.results[0]: node.args[0] for node in program if node.op.only_broadcasts}
    if not narrow:
        return program
    nodes = [
        node.reading(narrow)
        if node.op.elementwise and any(arg not in narrow and arg.shape == node.results[0].shape for arg in node.args)
        else node
        for node in program
    ]
    return without_unread(nodes, narrow)


def _read_through_transposes(program: Program) -> Program:
    """A product with a vector reads its matrix as it lies, so that `a.T @ y` can share a pass with `a @ x`."""
    transposes = {node.results[0]: (node.op.order, node.args[0]) for node in program if isinstance(node.op, Transpose)}
    if not transposes:
        return program
    nodes = []
    for node in program:
        if isinstance(node.op, Contract) and min(arg.spec.ndim for arg in node.args) == 1:
            terms, args = [node.op.left, node.op.right], list(node.args)
            for side, arg in enumerate(node.args):
                if arg in transposes:
                    order, args[side] = transposes[arg]
                    terms[side] = "".join(label for _, label in sorted(zip(order, terms[side])))
            node = Node(replace(node.op, left=terms[0], right=terms[1]), tuple(args), node.results, node.source)
        nodes.append(node)
    return without_unread(nodes, transposes)


def _worthwhile(groups: list[Group]) -> list[Group]:
    kinds = [(*group.space, *[member.op for member in group.members]) for group in groups]
    uses = Counter(kinds)
    return [group for group, kind in zip(groups, kinds) if uses[kind] * (CALL_ELEMENTS + group.shard) >= WORTH_ELEMENTS]


class _Builder:
    def __init__(self, program: Program, links: Links, grouping: Grouping, groups: list[Group]) -> None:
        self.links, self.grouping = links, grouping
        self.position = {node: index for index, node in enumerate(program)}
        self.group_of = {member: group for group in groups for member in group.members}
        self.joins = read_in_parts(program, links, self._can_read_in_parts)
        self.groups = list(filter(self._saves_time, groups))

    def program(self) -> Program:
        """Each kernel takes its last member's place, and is followed by the nodes that waited for it."""
        kernels: dict[Node, list[Node]] = {}
        ends: dict[Value, int] = {}
        for group in self.groups:
            members = sorted(group.members, key=self.position.__getitem__)
            kernels |= {**{member: [] for member in members}, members[-1]: self._kernel(group, members)}
            ends |= dict.fromkeys([member.results[0] for member in members], self.position[members[-1]])

        def place(node: Node) -> tuple[int, bool]:
            end = max([ends.get(value, -1) for value in self.grouping.waiting.get(node, ())], default=-1)
            return max(end, self.position[node]), end > self.position[node]

        nodes = [each for node in sorted(self.position, key=place) for each in kernels.get(node, (node,))]
        return without_unread(nodes, {*self.joins, *self.grouping.squeezed})

    def _can_read_in_parts(self, reader: Node, value: Value) -> bool:
        group = self.group_of.get(reader)
        if group is None or not reads_elementwise(reader, value) or value.shape != group.space.shape:
            return False
        return not self._cuts_from(value, group.space.edge)

    def _cuts_from(self, value: Value, dim: int) -> bool:
        """Whether a join may have a seam along this dim or a later one."""
        join = self.links.producer[value]
        if dim == value.spec.ndim or not is_join(join):
            return False
        seams = [join.op.dim] if isinstance(join.op, Concatenate) else [s.dim for s in join.args[0].layout.splits]
        return any(seam >= dim for seam in seams) or any(self._cuts_from(arg, dim) for arg in join.args)

    def _saves_time(self, group: Group) -> bool:
        (node, member), *others = group.members.items()
        if others or any(arg in self.joins for arg in node.args):
            return True
        if isinstance(member.op, Ufunc) and member.op.ufunc in _FASTER_COMPILED and node.results[0].dtype == np.float64:
            return True
        # NumPy reduces columns by one call of its loop for each row.
        if member.level == COLUMN and not isinstance(member.op, SumOfProducts):
            return member.result[-1] < LONG_ROW
        readers = self.links.consumers[node.results[0]]
        return len(readers) == 1 and readers[0].op.slice_written() is not None and readers[0].args[1] in node.results

    def _kernel(self, group: Group, members: list[Node]) -> list[Node]:
        """The fused node, after views that give its operands the shapes in which it sees them."""
        (shape, layout, row_dims), source = group.space, members[-1].source
        made = [member.results[0] for member in members]
        inside, views = set(made), dict[tuple[Value, Shape], Node]()

        def read(arg: Value, seen: Shape) -> Value:
            shown = self.grouping.squeezed.get(arg, arg)
            if shown in inside:
                return shown
            if seen == arg.shape or (1,) * (len(seen) - arg.spec.ndim) + arg.shape == seen:
                return arg
            return views.setdefault((arg, seen), _seen_as(arg, seen, group.space, source)).results[0]

        args = {member: list(map(read, member.args, group.members[member].args)) for member in members}
        operands = list(dict.fromkeys(arg for each in args.values() for arg in each if arg not in inside))
        numbers = {value: number for number, value in enumerate(operands + made)}
        results = [value for value in made if not self._is_only_for(value, group)]
        steps = tuple(
            Instruction(op, tuple([numbers[arg] for arg in args[member]]), Spec(result, value.dtype), level)
            for member, value in zip(members, made)
            for op, _, result, level in [group.members[member]]
        )
        widest = max(step.spec.dtype.itemsize for step in steps)
        row, shard = math.prod(shape[group.space.edge :]), group.shard
        # Scratch should be little beside the tensors, even where they are only a few blocks long.
        block = min(max(min(BLOCK_BYTES // widest, max(shard // 8, 2 * CALL_ELEMENTS)), row), shard)
        specs = tuple([operand.spec for operand in operands])
        recipe = Recipe(shape, row_dims, specs, steps, tuple([numbers[r] for r in results]), block)
        whole = {
            value: numbers[value] for value in operands if value in self.links.producer and value not in self.joins
        }
        in_place = self._in_place_pairs(recipe, whole, results, self.position[members[-1]])
        if recipe.scratch.size:
            results.append(Value(Spec((recipe.scratch.size,), BYTE), "scratch", Layout(layout.mesh)))
        parts = [list(parts_of(value, (0,) * value.spec.ndim, self.joins, self.links)) for value in operands]
        origins = tuple([tuple([origin for _, origin in each]) for each in parts])
        fused = Fused(recipe, layout, origins, tuple([result.spec for result in results]), in_place)
        flat = tuple([arg for each in parts for arg, _ in each])
        return [*views.values(), Node(fused, flat, tuple(results), source)]

    def _is_only_for(self, value: Value, group: Group) -> bool:
        readers, squeezed = self.links.consumers[value], self.grouping.squeezed
        return bool(readers) and all(
            reader in group.members
            or any(each in squeezed and self._is_only_for(each, group) for each in reader.results)
            for reader in readers
        )

    def _in_place_pairs(
        self, recipe: Recipe, operands: dict[Value, int], results: list[Value], position: int
    ) -> tuple[tuple[int, int], ...]:
        """A result that may overwrite each operand that is not read again. A variable prefers its own new value."""
        pairs = [
            (not self._is_assigned_to(result, operand), number, index)
            for operand, number in operands.items()
            if self.position[self.links.consumers[operand][-1]] <= position
            for index, (result, step) in enumerate(zip(results, recipe.results))
            if result.spec == operand.spec == Spec(recipe.shape, result.dtype)
            and recipe.numbered[step].level == ELEMENT
            and recipe.may_overwrite(step, number)
        ]
        in_place: dict[int, int] = {}
        # The memory planner may refuse an operand, so spare ones are listed as second choices for a result.
        for shared in False, True:
            for _, number, index in sorted(pairs):
                if shared or index not in in_place.values():
                    in_place.setdefault(number, index)
        return tuple(sorted(in_place.items()))

    def _is_assigned_to(self, result: Value, operand: Value) -> bool:
        variable = self.links.producer[operand].op
        return isinstance(variable, Variable) and any(
            isinstance(reader.op, Assign) and reader.op.key == variable.key for reader in self.links.consumers[result]
        )


def _seen_as(value: Value, shape: Shape, space: Space, source: str) -> Node:
    missing = len(space.shape) - len(shape)
    moved = [split._replace(dim=split.dim - missing) for split in space.layout.splits if split.dim >= missing]
    layout = Layout(space.layout.mesh, [split for split in moved if shape[split.dim] > 1], value.layout.partial)
    return Node(Reshape(shape), (value,), (Value(Spec(shape, value.dtype), value.label, layout),), source)
