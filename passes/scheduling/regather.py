"""Gather a tensor again rather than hold it between uses that are far apart."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Input, Sink
from boxing.passes.scheduling.topological import is_gather
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.schedule.collective import Collective


class Gap(NamedTuple):
    """A stretch in which a gather's result is held unused, and the reader that ends it."""

    gather: Node
    reader: Node


def _families(program: Program) -> dict[Value, tuple[Node, Node]]:
    """For each gathered value and each view or cast of one: its producer, and the gather."""
    families: dict[Value, tuple[Node, Node]] = {}
    resident = {node.results[0] for node in program if isinstance(node.op, Input)}
    for node in program:
        # Any boxing of an input or a variable is worth repeating, since its source is there anyway.
        if is_gather(node) or (isinstance(node.op, Collective) and node.args[0] in resident):
            families[node.results[0]] = node, node
        elif len(node.args) == 1 and node.args[0] in families and (is_view(node) or node.op.name == "cast"):
            families[node.results[0]] = node, families[node.args[0]][1]
    return families


def find_gaps(program: Program) -> list[Gap]:
    """Those that hold most bytes for longest come first."""
    families = _families(program)
    uses: dict[Node, list[int]] = {}
    for index, node in enumerate(program):
        if not isinstance(node.op, Sink) and node.results[0] not in families:
            for gather in dict.fromkeys(families[arg][1] for arg in node.args if arg in families):
                uses.setdefault(gather, []).append(index)
    scored = [
        ((later - earlier) * gather.results[0].shard_bytes, Gap(gather, program[later]))
        for gather, indices in uses.items()
        for earlier, later in pairwise(indices)
        if later - earlier > 1
    ]
    return [gap for _, gap in sorted(scored, key=lambda pair: -pair[0])]


def regather(program: Program, gaps: Iterable[Gap]) -> Program:
    families, chosen = _families(program), set(gaps)
    copies: dict[Node, dict[Value, Value]] = {}
    """For each gather that has been repeated, the values of its latest repeat."""
    nodes: list[Node] = []

    def latest(value: Value) -> Value:
        if value not in families or families[value][1] not in copies:
            return value
        gather = families[value][1]
        repeated, chain = copies[gather], [value]
        while chain[-1] not in repeated and chain[-1] is not gather.results[0]:
            chain.append(families[chain[-1]][0].args[0])
        for member in reversed(chain):
            if member not in repeated:
                producer = families[member][0].reading(repeated)
                repeated[member] = member.at(member.layout)
                nodes.append(Node(producer.op, producer.args, (repeated[member],), producer.source))
        return repeated[value]

    for node in program:
        if not (node.results and node.results[0] in families):
            for arg in node.args:
                if arg in families and Gap(families[arg][1], node) in chosen:
                    copies[families[arg][1]] = {}
            node = node.reading({arg: latest(arg) for arg in node.args})
        nodes.append(node)
    return remove_dead_code(tuple(nodes))
