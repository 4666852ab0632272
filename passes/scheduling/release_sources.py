"""A collective holds its sources until its wait, so don't let many be under way at once."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from boxing.cost.model import Topology, is_free, is_view
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Constant, Input
from boxing.passes.scheduling.micro_batches import Stage, stage_of, stage_on
from boxing.passes.scheduling.topological import resident_bytes
from boxing.passes.scheduling.waits import wait_for
from boxing.schedule.collective import Collective, Wait

LEAST_ALLOWANCE = 1 << 20


def release_sources(program: Program, topology: Topology) -> Program:
    """Once a collective has started, wait for the oldest before it, while those hold more than a small allowance.

    The link stays busy with the new one. Without this, every gradient would lie beside its sum until the update.
    On one host a late wait hides little, so there a step that needs much memory first waits too.
    """
    if sum(arg.shard_bytes for n in program if isinstance(n.op, Collective) for arg in n.args) <= LEAST_ALLOWANCE:
        return program
    resident, pinned = resident_bytes(program), _pinned_bytes(program)
    allowance = max(resident // 128, LEAST_ALLOWANCE)
    large = max(resident // 8, LEAST_ALLOWANCE) if topology.ranks_per_host is None else math.inf
    in_flight: dict[Stage, dict[tuple[Value, ...], Node]] = defaultdict(dict)
    held: Counter[Stage] = Counter()
    finished: set[tuple[Value, ...]] = set()
    nodes = []

    def release(stage: Stage, down_to: float) -> None:
        while held[stage] > down_to:
            oldest = in_flight[stage].pop(next(iter(in_flight[stage])))
            held[stage] -= pinned[oldest]
            finished.add(oldest.results)
            nodes.append(wait_for(oldest))

    for node in program:
        stage = stage_of(node)
        if isinstance(node.op, Wait):
            if node.args in finished:
                continue
            if collective := in_flight[stage].pop(node.args, None):
                held[stage] -= pinned[collective]
        elif held[stage] > large and not is_free(node) and sum(value.shard_bytes for value in node.results) > large:
            release(stage, large)
        nodes.append(node)
        if pinned.get(node) and stage_on(node.results[0].layout.mesh) == stage:
            release(stage, allowance)
            in_flight[stage][node.results] = node
            held[stage] += pinned[node]
    return tuple(nodes)


def _pinned_bytes(program: Program) -> dict[Node, int]:
    """For each collective, the bytes of the sources that only it keeps alive."""
    root: dict[Value, Value] = {}
    last_reader: dict[Value, Node] = {}
    resident = {node.results[0] for node in program if isinstance(node.op, (Input, Constant))}
    for node in program:
        for arg in node.args:
            last_reader[root.get(arg, arg)] = node
        if node.results and is_view(node):
            root[node.results[0]] = root.get(node.args[0], node.args[0])
    pinned: dict[Node, int] = {}
    for value, reader in last_reader.items():
        if isinstance(reader.op, Collective) and value not in resident:
            pinned[reader] = pinned.get(reader, 0) + value.shard_bytes
    return pinned
