"""Replace each abstract boxing by the collectives and local steps of its route."""

from __future__ import annotations

from boxing.cost.model import Topology
from boxing.ir import Node, Program
from boxing.ir.structure import Boxing
from boxing.passes.sharding.route_search import find_route
from boxing.schedule.collective import Collective, Pattern


def expand_boxings(program: Program, topology: Topology) -> Program:
    nodes = []
    for node in program:
        if not isinstance(node.op, Boxing):
            nodes.append(node)
            continue
        (value,), (result,) = node.args, node.results
        for step, layout in find_route(value.spec, value.layout, result.layout, topology).legs:
            made = result if layout == result.layout else result.at(layout)
            op = Collective(step, (node.op.cause,)) if isinstance(step, Pattern) else step
            nodes.append(Node(op, (value,), (made,), node.source))
            value = made
    return tuple(nodes)
