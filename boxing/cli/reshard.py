"""Show the route from one layout to another, and what it costs."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from boxing.cli.notation import add_topology_arguments, parse_layout, parse_mesh, parse_shape, topology_of
from boxing.compiler import compile
from boxing.cost.model import node_seconds
from boxing.graph import Graph
from boxing.ir.structure import Input
from boxing.reports.facts import Facts
from boxing.wording import counted, duration, size, table

_LOCAL_STEPS = {"keep": "keep a part", "make_partial": "make addends"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help='a placement for each mesh axis, as "S0,P" or "S(0),P(max)"')
    parser.add_argument("target", metavar="TO", help='likewise, or by axis name, as "tp=S1"')
    parser.add_argument("--mesh", required=True, help="as dp=2,tp=4")
    parser.add_argument("--shape", required=True, help="as 1024,1024")
    parser.add_argument("--dtype", default="float32", help="default: float32")
    parser.add_argument("--to-mesh", metavar="MESH", help="the mesh of TO, if it is another")
    add_topology_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    shape, mesh = parse_shape(arguments.shape), parse_mesh(arguments.mesh)
    source = parse_layout(arguments.source, mesh)
    target = parse_layout(arguments.target, parse_mesh(arguments.to_mesh) if arguments.to_mesh else mesh)
    graph = Graph()
    graph.output("tensor", graph.input("tensor", shape, arguments.dtype, source), target)
    plan = compile(graph, topology=topology_of(arguments))
    if arguments.json:
        print(plan.to_json())
    else:
        print(*_route(plan.facts), "", source.draw(shape), "", target.draw(shape), sep="\n")
    return 0


def _route(facts: Facts) -> Iterator[str]:
    totals, transfers = facts.totals, {transfer.node: transfer for transfer in facts.transfers}
    yield (
        f"{counted(totals.collectives, 'collective')} on {facts.title}: {size(totals.bytes_received)} received "
        f"({size(totals.busiest)} by the busiest rank), predicted {duration(totals.seconds)}"
    )
    rows = []
    for node in facts.program:
        if node.results and not isinstance(node.op, Input):
            what = [_LOCAL_STEPS.get(node.op.name, node.op.name), "locally", size(0)]
            if transfer := transfers.get(node):
                what = [transfer.kind, transfer.over, size(transfer.bytes_received)]
            change = f"{node.args[0].layout} -> {node.results[0].layout}"
            rows.append([*what, duration(node_seconds(node, facts.topology)), change])
    if rows:
        yield from table([["step", "over", "received", "predicted", "layouts"], *rows], right=[2, 3])
