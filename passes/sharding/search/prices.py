"""What the search pays for an op's work and for a value's boxings, as the cost model gives them."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

from boxing.cost.model import arithmetic_seconds, is_free, memory_seconds, node_seconds, work_share
from boxing.cost.topology import Topology
from boxing.cost.transfers import transfer_time
from boxing.ir import Node, Spec, Strategy, Value
from boxing.ir.exchange import Exchange
from boxing.ir.structure import Boxing, To
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard
from boxing.ops.composite import Composite, placed_steps
from boxing.passes.sharding.route_search import fan_out, find_route
from boxing.schedule.collective import Hop, Pattern, as_collective
from boxing.schedule.local import Keep

SHORT_LIFE = 1 / 32
"""The part of a run for which any value, and any boxed copy of it, counts as held."""


class Usage(NamedTuple):
    """What a choice uses up. As a tuple of prices, the seconds that one of each is worth."""

    seconds: float = 0.0
    latency: float = 0.0
    """Seconds too, but collectives that fuse pay them once."""
    calls: float = 0.0
    memory: float = 0.0
    """Bytes a rank, by the part of the run for which they are held."""
    network: float = 0.0
    """The part of `seconds` that compute may hide. As a price, it is a discount."""


def shard_bytes(spec: Spec, layout: Layout) -> int:
    return largest_shard(layout, spec.shape) * spec.dtype.itemsize


def runs_in_kernel(node: Node, layout: Layout | None = None) -> bool:
    """Whether it is elementwise, or reduces everything, or reduces rows that its argument's `layout` leaves whole."""
    if not (axes := node.op.blockwise_axes()):
        return node.op.elementwise
    edge = node.args[0].spec.ndim - len(axes)
    return min(axes) == edge and not (edge and layout and any(split.dim >= edge for split in layout.splits))


def work_seconds(node: Node, strategy: Strategy, fused: Container[Value], topology: Topology) -> float:
    """`fused` values stay inside a kernel, and are neither written nor read."""
    if isinstance(node.op, To) or is_free(node):
        return 0.0
    if isinstance(node.op, Composite):
        steps, _ = placed_steps(node, list(map(Value.at, node.args, strategy.args)), strategy.results)
        if [step.op for step in steps] != [node.op]:
            return sum(_step_seconds(step, topology) for step in steps)
    operands, layouts = node.args + node.results, strategy.args + strategy.results
    touched = sum([shard_bytes(value.spec, at) for value, at in zip(operands, layouts) if value not in fused])
    if node.op.indexes_first:
        part = 1 if node.op.overwritable(len(node.args)) else len(node.args)
        touched = 2 * shard_bytes(operands[part].spec, layouts[part])
    if node.args and node.args[0] in fused and not runs_in_kernel(node, strategy.args[0]):
        touched += 2 * shard_bytes(node.args[0].spec, strategy.args[0])
    in_registers = sum([value.spec.size for value in operands if value in fused])
    arithmetic = arithmetic_seconds(node, topology) + in_registers / topology.flops
    if arithmetic:
        arithmetic *= work_share([value.spec for value in operands], layouts)
    return memory_seconds(touched, topology) + arithmetic


def inner_weight(node: Node, strategy: Strategy, topology: Topology) -> float:
    """The routes' weight for the boxings within a composite, such as cumsum's carries."""
    if not isinstance(node.op, Composite):
        return 0.0
    steps, _ = placed_steps(node, list(map(Value.at, node.args, strategy.args)), strategy.results)
    moves = [as_collective(step) for step in steps if isinstance(step.op, (Boxing, Exchange))]
    boxings = [pair for move in moves for pair in zip(move.args, move.results)]
    return sum(find_route(old.spec, old.layout, new.layout, topology).weight for old, new in boxings)


def _step_seconds(step: Node, topology: Topology) -> float:
    if isinstance(step.op, Exchange):
        return node_seconds(as_collective(step), topology)
    if not isinstance(step.op, Boxing):
        return node_seconds(step, topology)
    usage = route_usage(step.args[0].spec, step.args[0].layout, step.results[0].layout, topology)
    return usage.seconds + usage.latency


@lru_cache(maxsize=1 << 16)
def route_usage(spec: Spec, source: Layout, target: Layout, topology: Topology) -> Usage:
    seconds = latency = calls = memory = network = 0.0
    for step, layout in find_route(spec, source, target, topology).legs:
        if isinstance(step, Pattern):
            time = transfer_time(step, [Hop(spec, source, layout)], topology)
            seconds, latency, calls = seconds + time.network + time.local, latency + time.latency, calls + 1
            network += time.network
        elif not isinstance(step, Keep):
            seconds += memory_seconds(shard_bytes(spec, source) + shard_bytes(spec, layout), topology)
        if not isinstance(step, Keep):
            memory += SHORT_LIFE * shard_bytes(spec, layout)
        source = layout
    return Usage(seconds, latency, calls, memory, network)


class Holding(NamedTuple):
    """How a value lives between its producer and its readers."""

    spec: Spec
    life: float
    """The part of the run from its making to its last use."""
    resident: bool
    fused: bool
    leaves: bool
    """Whether it is an output or is assigned, so that no compute is left to hide its boxings."""


@lru_cache(maxsize=1 << 17)
def value_usage(value: Holding, made: Layout, wanted: tuple[Layout, ...], topology: Topology) -> Usage:
    """Each layout is paid for once, however many readers want it."""
    spec, size = value.spec, shard_bytes(value.spec, made)
    parents = fan_out(spec, made, wanted, topology).parents
    routes = [route_usage(spec, parent, target, topology) for target, parent in parents.items()]
    seconds, latency, calls, memory, network = Usage(*map(sum, zip(Usage(), *routes)))
    if value.fused and parents:
        seconds += memory_seconds(size + sum([shard_bytes(spec, target) for target in parents]), topology)
    if value.resident:
        memory += size
    else:
        memory += SHORT_LIFE * size + value.life * min(size, sum([shard_bytes(spec, target) for target in wanted]))
    return Usage(seconds, latency, calls, memory, 0.0 if value.leaves else network)
