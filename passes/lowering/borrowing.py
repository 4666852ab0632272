"""Lets a plan work on buffers that arrays own, and not on copies in its arenas."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from boxing.ir import Node, Value
from boxing.ir.structure import Assign, Constant, Input, Output, Variable
from boxing.passes.lowering.refs import reads_and_writes, span, with_refs
from boxing.passes.memory.buffer_assignment import Slots
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import INPUT, OUTPUT, RankSteps, Ref, Space


class Externalised(NamedTuple):
    compiled: Compiled
    inputs: dict[str, str]
    """From each input's name to its variable's."""
    outputs: dict[str, str]
    constants: dict[str, Node]
    """The node that gives each of the other variables its value."""


def externalise(compiled: Compiled) -> Externalised:
    """Make every input, output and constant a variable, so that the arenas hold nothing between runs.

    An output that can be made in place of a donated input is assigned to that input's variable.
    """
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    constants: dict[str, Node] = {}
    nodes, donors = [], _donors(compiled)
    for node in compiled.program:
        op = node.op
        if isinstance(op, Input):
            inputs[op.key] = f"{INPUT} {op.key}"
            op = Variable(inputs[op.key], op.spec, op.layout)
        elif isinstance(op, Constant):
            constants[key := f"constant {len(constants)}"] = node
            op = Variable(key, node.results[0].spec, node.results[0].layout)
        elif isinstance(op, Output):
            donor = donors.pop(node.args[0], None)
            outputs[op.key] = f"{OUTPUT} {op.key}" if donor is None else inputs[donor]
            op = Assign(outputs[op.key], op.layout)
        nodes.append(node if op is node.op else Node(op, node.args, node.results, node.source))
    return Externalised(replace(compiled, program=tuple(nodes)), inputs, outputs, constants)


def _donors(compiled: Compiled) -> dict[Value, str]:
    """For each output value that ends a chain of in-place results, the donated input that starts the chain."""
    donated = {
        node.results[0]: node.op.key for node in compiled.program if isinstance(node.op, Input) and node.op.donate
    }
    if not donated:
        return {}
    slots = Slots(compiled)
    starts = {slots.last_in_place.get(value, value): value for value in donated}
    donors = {}
    for node in compiled.program:
        if isinstance(node.op, Output) and (value := node.args[0]) in slots.whole:
            start = starts.get(slots.root_of(value))
            if start is not None and (start.spec, start.layout) == (value.spec, value.layout):
                donors[value] = donated[starts.pop(slots.root_of(value))]
    return donors


def add_borrowing_steps(rank: int, part: RankSteps, first_uses: Mapping[Space, int], order: Mapping[Node, int]) -> None:
    """Fill in the steps' second form, in which inputs and outputs that only this rank touches are spaces of their own.

    The peers see no difference, so each rank can choose its form in each run. `first_uses` has the candidates, each
    with the node from which its place in the private arena is its own.
    """
    refs = {space: (part.inputs if space.kind == INPUT else part.outputs)[space.name] for space in first_uses}
    exposed = Counter((ref.space, span(ref)[0]) for ref in part.outputs.values() if ref.view.size)
    regions = sorted((*span(ref), space) for space, ref in refs.items() if exposed[ref.space, span(ref)[0]] <= 1)
    if not regions:
        return
    arena, ends = refs[regions[0][2]].space, [high for _, high, _ in regions]

    def touched(ref: Ref, origin: Node | None) -> list[tuple[int, int, Space]]:
        if ref.space != arena or not ref.view.size or origin is None:
            return []
        low, high = span(ref)
        near = regions[bisect_right(ends, low) : bisect_right(ends, high - 1) + 1]
        return [region for region in near if region[0] < high and order[origin] >= first_uses[region[2]]]

    moves: list[tuple[int, Ref, int, Space]] = []
    merged = set()
    for position, (step, origin) in enumerate(zip(part.steps, part.origins)):
        reads, writes = reads_and_writes(step, rank)
        for ref in (*reads, *writes):
            for low, high, space in touched(ref, origin):
                moves.append((position, ref, low, space))
                if span(ref)[0] < low or span(ref)[1] > high:
                    # One step covers this buffer and its neighbour in a bucket.
                    merged.add(space)
    part.borrowable = [space for _, _, space in regions if space not in merged]
    changes: dict[int, dict[Ref, Ref]] = {}
    for position, ref, low, space in moves:
        if space not in merged:
            changes.setdefault(position, {})[ref] = ref._replace(space=space, base=ref.base - low)
    for position, changed in changes.items():
        part.borrowing[position] = with_refs(part.steps[position], lambda ref: changed.get(ref, ref))  # noqa: B023
