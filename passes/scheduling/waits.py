"""Where collectives are waited for, when nothing is moved to overlap with them."""

from __future__ import annotations

from collections.abc import Callable

from boxing.ir import Node, Program, Value
from boxing.passes.scheduling.pipelining import is_pipelined
from boxing.schedule.collective import Collective, Wait


def wait_for(collective: Node) -> Node:
    return Node(Wait(), collective.results, (), collective.source)


def wait_at_once(program: Program) -> Program:
    """But for a pipeline's hand-overs, whose receivers have other work to do first."""
    return _with_waits(program, is_pipelined)


def wait_when_read(program: Program) -> Program:
    return _with_waits(program, lambda collective: True)


def _with_waits(program: Program, is_late: Callable[[Node], bool]) -> Program:
    nodes: list[Node] = []
    in_flight: dict[Value, Node] = {}

    def finish(collective: Node) -> None:
        nodes.append(wait_for(collective))
        for result in collective.results:
            del in_flight[result]

    for node in program:
        for arg in node.args:
            if arg in in_flight:
                finish(in_flight[arg])
        nodes.append(node)
        if isinstance(node.op, Collective):
            in_flight |= dict.fromkeys(node.results, node)
            if not is_late(node):
                finish(node)
    while in_flight:
        finish(next(iter(in_flight.values())))
    return tuple(nodes)
