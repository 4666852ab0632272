"""The machine that a plan is made for, and how long steps take on it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir import Node, Program
from boxing.ir.structure import Constant, Input
from boxing.layouts.volumes import largest_shard
from boxing.schedule.collective import Collective, Hop, Pattern
from boxing.schedule.traffic import volume


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Latencies are in seconds, and bandwidths in bytes a second that one rank receives.

    Ranks fill the hosts in order, `ranks_per_host` to each. None puts them all on one host.
    """

    ranks_per_host: int | None = None
    latency: float = 2e-6
    bandwidth: float = 8e9
    network_latency: float = 30e-6
    network_bandwidth: float = 1.25e9
    copy_bandwidth: float = 16e9
    flops: float = 60e9

    def __post_init__(self) -> None:
        per_host = self.ranks_per_host
        if per_host is not None and (not isinstance(per_host, int | np.integer) or per_host < 1):
            raise ArgumentError(f"ranks_per_host is {per_host!r}. Give a whole number, 1 or more, or None.")
        for name in [field.name for field in fields(self)][1:]:
            value = getattr(self, name)
            is_number = isinstance(value, int | float) and math.isfinite(value)
            if not is_number or value < 0 or (value == 0 and "latency" not in name):
                raise ArgumentError(f"the topology's {name} is {value!r}. Give a positive number.")


@lru_cache(maxsize=4096)
def crosses_hosts(pattern: Pattern, topology: Topology) -> bool:
    if topology.ranks_per_host is None:
        return False
    hosts = pattern.mesh.rank_array // topology.ranks_per_host
    if pattern.other_mesh is not None:
        return bool(np.ptp(np.append(hosts, pattern.other_mesh.rank_array // topology.ranks_per_host)))
    return bool(np.ptp(hosts.reshape(pattern.mesh.shape), axis=pattern.axes).any())


def link_of(pattern: Pattern, topology: Topology) -> tuple[float, float]:
    """The latency and bandwidth of the slowest link that the collective uses."""
    if crosses_hosts(pattern, topology):
        return topology.network_latency, topology.network_bandwidth
    return topology.latency, topology.bandwidth


def hops_of(node: Node) -> list[Hop]:
    return [Hop(arg.spec, arg.layout, result.layout) for arg, result in zip(node.args, node.results)]


def bytes_received(program: Iterable[Node]) -> int:
    return sum(volume(hop).total for node in program if isinstance(node.op, Collective) for hop in hops_of(node))


def kept_bytes(hop: Hop) -> int:
    """What the busiest rank copies within itself: the part of its new shard that it doesn't receive."""
    return max(largest_shard(hop.target, hop.spec.shape) * hop.spec.dtype.itemsize - volume(hop).busiest, 0)


def node_seconds(node: Node, topology: Topology) -> float:
    """The predicted time of one step, on the rank that it takes longest."""
    op = node.op
    if isinstance(op, Collective):
        latency, bandwidth = link_of(op.pattern, topology)
        ranks = op.pattern.mesh.count(op.pattern.axes)
        rounds = 1 if op.pattern.kind == "exchange" else max(math.ceil(math.log2(ranks)), 1)
        moving = (volume(hop).busiest / bandwidth + kept_bytes(hop) / topology.copy_bandwidth for hop in hops_of(node))
        return rounds * latency + sum(moving)
    if not node.results or isinstance(op, Input | Constant) or is_view(node):
        return 0.0
    layout = node.results[0].layout
    sharers = max(value.layout.mesh.count(value.layout.split_axes + layout.partial_axes) for value in node.results)
    traffic = sum(value.shard_bytes for value in node.args + node.results) / 2
    return traffic / topology.copy_bandwidth + op.flops(*node.specs) / sharers / topology.flops


def communication_seconds(program: Program, topology: Topology) -> float:
    return sum(node_seconds(node, topology) for node in program if isinstance(node.op, Collective))


def is_view(node: Node) -> bool:
    return len(node.args) == 1 and node.op.aliasing(node.args[0].spec) is not None
