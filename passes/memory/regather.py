"""Gather a weight that is stored split again for each use, rather than hold it from one to the next."""

from __future__ import annotations

from collections.abc import Collection
from itertools import pairwise

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Sink, To, Variable
from boxing.passes.memory.rematerialize import Rematerializer, is_repeatable
from boxing.passes.scheduling.pipelining import is_pipelined
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.schedule.collective import Collective

HELD_BYTES = 1 << 20
"""A gathered weight is held while no more than this of others is used. Below it, a gather is mostly latency."""


def transient_variables(recorded: Program) -> frozenset[str]:
    """Those that are stored split to save memory, as at ZeRO's stage 3."""
    gathered = {node.args[0] for node in recorded if isinstance(node.op, To) and node.op.transient}
    return frozenset(n.op.key for n in recorded if isinstance(n.op, Variable) and n.results[0] in gathered)


def regather(program: Program, variables: Collection[str]) -> Program:
    """A pipeline keeps its weights, since every micro-batch would gather them twice."""
    if any(map(is_pipelined, program)):
        return program
    variable_of, copies = _copies(program, variables)
    gathered_bytes = {variable: max(copy.shard_bytes for copy in each) for variable, each in copies.items()}
    uses: dict[Value, list[tuple[Node, int]]] = {}
    traffic, previous = 0, None
    for node in program:
        if not isinstance(node.op, Sink) and node.results[0] not in variable_of:
            for variable in dict.fromkeys(variable_of[arg] for arg in node.args if arg in variable_of):
                traffic += gathered_bytes[variable] if variable is not previous else 0
                uses.setdefault(previous := variable, []).append((node, traffic))
    drops: dict[Node, list[Value]] = {}
    for variable, each in uses.items():
        for (node, before), (_, after) in pairwise(each):
            if after - before - gathered_bytes[variable] > HELD_BYTES:
                drops.setdefault(node, []).extend(copies[variable])
    if not drops:
        return program
    copier = Rematerializer(program)
    for node in program:
        copier.emit_with_missing(node)
        for value in drops.get(node, ()):
            copier.drop(value)
    return remove_dead_code(tuple(copier.nodes))


def _copies(program: Program, variables: Collection[str]) -> tuple[dict[Value, Value], dict[Value, list[Value]]]:
    """The variable behind each gathered value, and for each variable, its gathers with their views and casts."""
    stored = {n.results[0]: n.results[0] for n in program if isinstance(n.op, Variable) and n.op.key in variables}
    variable_of: dict[Value, Value] = {}
    copies: dict[Value, list[Value]] = {}
    for node in program:
        if len(node.args) != 1 or not node.results or not is_repeatable(node):
            continue
        arg, result, moves = node.args[0], node.results[0], isinstance(node.op, Collective)
        if not (moves or is_view(node) or node.op.only_converts):
            continue
        if arg in variable_of or (moves and arg in stored):
            variable_of[result] = variable_of.get(arg) or stored[arg]
            copies.setdefault(variable_of[result], []).append(result)
        elif arg in stored:
            stored[result] = stored[arg]
    return variable_of, copies
