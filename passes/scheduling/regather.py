"""Gather a tensor again rather than hold it between uses that are far apart."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.rewriting import Producers, Replacement, rewrite
from boxing.ir.structure import Input, Sink
from boxing.passes.scheduling.topological import is_gather
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.schedule.collective import Collective


class Gap(NamedTuple):
    """A stretch in which a gather's result is held unused, and the reader that ends it."""

    gather: Node
    reader: Node


def _gathered(program: Program) -> dict[Value, tuple[Node, Node]]:
    """For each gathered value and each view or cast of one: its producer, and the gather."""
    gathered: dict[Value, tuple[Node, Node]] = {}
    resident = {node.results[0] for node in program if isinstance(node.op, Input)}
    for node in program:
        # Any boxing of an input or a variable is worth repeating, since its source is there anyway.
        if is_gather(node) or (isinstance(node.op, Collective) and node.args[0] in resident):
            gathered[node.results[0]] = node, node
        elif len(node.args) == 1 and node.args[0] in gathered and (is_view(node) or node.op.only_converts):
            gathered[node.results[0]] = node, gathered[node.args[0]][1]
    return gathered


def find_gaps(program: Program) -> list[Gap]:
    """Those that hold most bytes for longest come first."""
    gathered = _gathered(program)
    uses: dict[Node, list[int]] = {}
    for index, node in enumerate(program):
        if not isinstance(node.op, Sink) and node.results[0] not in gathered:
            for gather in dict.fromkeys(gathered[arg][1] for arg in node.args if arg in gathered):
                uses.setdefault(gather, []).append(index)
    scored = [
        ((later - earlier) * gather.results[0].shard_bytes, Gap(gather, program[later]))
        for gather, indices in uses.items()
        for earlier, later in pairwise(indices)
        if later - earlier > 1
    ]
    return [gap for _, gap in sorted(scored, key=lambda pair: -pair[0])]


def regather(program: Program, gaps: Iterable[Gap]) -> Program:
    gathered, chosen = _gathered(program), set(gaps)
    copies: dict[Node, dict[Value, Value]] = {}
    """For each gather that has been repeated, the values of its latest repeat."""

    def latest(value: Value, nodes: list[Node]) -> Value:
        if value not in gathered or gathered[value][1] not in copies:
            return value
        gather = gathered[value][1]
        repeated, chain = copies[gather], [value]
        while chain[-1] not in repeated and chain[-1] is not gather.results[0]:
            chain.append(gathered[chain[-1]][0].args[0])
        for member in reversed(chain):
            if member not in repeated:
                producer = gathered[member][0].reading(repeated)
                repeated[member] = member.at(member.layout)
                nodes.append(Node(producer.op, producer.args, (repeated[member],), producer.source))
        return repeated[value]

    def read_latest(node: Node, producers: Producers) -> Replacement | None:
        if node.results and node.results[0] in gathered:
            return None
        for arg in node.args:
            if arg in gathered and Gap(gathered[arg][1], node) in chosen:
                copies[gathered[arg][1]] = {}
        repeats: list[Node] = []
        reader = node.reading({arg: latest(arg, repeats) for arg in node.args})
        return Replacement([*repeats, reader])

    return remove_dead_code(rewrite(program, read_latest))
