"""Run chains of elementwise ops and reductions as one kernel, so that their temporaries never reach memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from boxing.ir import Node, Program, Spec, Value
from boxing.ir.op import result_specs
from boxing.ir.program import link
from boxing.ir.rewriting import without_unread
from boxing.ir.structure import Assign, Variable
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard
from boxing.passes.fusion.kernel_groups import Group, find_groups
from boxing.schedule.fused import BYTE, Fused, Stitch
from boxing.schedule.recipe import ELEMENT, Instruction, Recipe

BLOCK_BYTES = 1 << 18
"""Of one value in one block. Several must fit the second-level cache."""
CALL_ELEMENTS = 6000
"""Calling NumPy takes as long as a simple op on this many elements."""
WORTH_ELEMENTS = 1 << 16
"""The least work, for each step in a run, that repays building a kernel. Equal kernels count together."""


def fuse_kernels(program: Program, reproducible: bool = False) -> Program:
    """Fusion reorders a reduction, and depends on the schedule. So `reproducible` leaves reductions alone."""
    direct = _read_through_broadcasts(program)
    groups = _worthwhile(find_groups(direct, with_reductions=not reproducible))
    if not groups:
        return program
    builder = _Builder(direct)
    replaced: dict[Node, Node | None] = {}
    for group in groups:
        replaced |= builder.replacements(group)
    return tuple([kept for node in direct if (kept := replaced.get(node, node))])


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


def _worthwhile(groups: list[Group]) -> list[Group]:
    kinds = [(group.shape, group.layout, *[member.op for member in group.levels]) for group in groups]
    uses = Counter(kinds)
    return [
        group
        for group, kind in zip(groups, kinds)
        if uses[kind] * (CALL_ELEMENTS + largest_shard(group.layout, group.shape)) >= WORTH_ELEMENTS
    ]


class _Builder:
    def __init__(self, program: Program) -> None:
        self.links = link(program)
        self.position = {node: index for index, node in enumerate(program)}

    def replacements(self, group: Group) -> dict[Node, Node | None]:
        """The fused node in the last member's place, and None for the other nodes that it stands for."""
        members = sorted(group.levels, key=self.position.__getitem__)
        made = [member.results[0] for member in members]
        inside = set(made)
        operands = list(dict.fromkeys(arg for member in members for arg in member.args if arg not in inside))
        stitches = {value: self.links.producer[value] for value in operands if self._is_read_in_parts(value, group)}
        readers = self.links.consumers[made[-1]]
        is_set = len(readers) == 1 and readers[0].op.slice_written() is not None and readers[0].args[1] is made[-1]
        if len(members) + len(stitches) + is_set < 2:
            return {}
        numbers = {value: number for number, value in enumerate(operands + made)}
        results = [value for value in made if not self._is_only_for(value, group)]
        steps = tuple([_step(member, group.levels[member], numbers) for member in members])
        widest = max(step.spec.dtype.itemsize for step in steps)
        row = math.prod(group.shape[len(group.shape) - group.row_dims :])
        shard = largest_shard(group.layout, group.shape)
        # Scratch should be little beside the tensors, even where they are only a few blocks long.
        block = min(max(min(BLOCK_BYTES // widest, max(shard // 8, 2 * CALL_ELEMENTS)), row), shard)
        specs = tuple([operand.spec for operand in operands])
        recipe = Recipe(group.shape, group.row_dims, specs, steps, tuple([numbers[r] for r in results]), block)
        whole = {value: numbers[value] for value in operands if value not in stitches}
        in_place = self._in_place_pairs(recipe, whole, results, self.position[members[-1]])
        if recipe.scratch.size:
            results.append(Value(Spec((recipe.scratch.size,), BYTE), "scratch", Layout(group.layout.mesh)))
        parts = [stitches[value].args if value in stitches else (value,) for value in operands]
        op = Fused(recipe, group.layout, tuple(map(len, parts)), tuple([result.spec for result in results]), in_place)
        fused = Node(op, tuple([arg for each in parts for arg in each]), tuple(results), members[-1].source)
        return {**dict.fromkeys([*members, *stitches.values()]), members[-1]: fused}

    def _is_only_for(self, value: Value, group: Group) -> bool:
        readers = self.links.consumers[value]
        return bool(readers) and all(reader in group.levels for reader in readers)

    def _is_read_in_parts(self, value: Value, group: Group) -> bool:
        producer = self.links.producer[value]
        if not isinstance(producer.op, Stitch) or value.shape != group.shape:
            return False
        cuts_rows = any(split.dim >= len(group.shape) - group.row_dims for split in producer.args[0].layout.splits)
        return not cuts_rows and self._is_only_for(value, group)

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


def _step(node: Node, level: str, numbers: dict[Value, int]) -> Instruction:
    op, spec = node.op, node.results[0].spec
    if op.blockwise_axes() is not None:
        op = replace(op, keepdims=True)  # type: ignore[type-var]
        (spec,) = result_specs(op, node.specs)
    return Instruction(op, tuple([numbers[arg] for arg in node.args]), spec, level)
