"""How long a collective takes, level by level: what crosses the network, and what ranks copy within a host.

The formulas follow the lowering. A host reduces its own addends before it sends them, takes each
box over the network once, and shares that work among its ranks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boxing.cost.topology import Topology
from boxing.cost.traffic import busiest_bytes, shifts_a_little, volume
from boxing.layouts import Mesh
from boxing.layouts.volumes import largest_shard
from boxing.schedule.collective import Hop, Pattern


class TransferTime(NamedTuple):
    """In seconds, on the busiest rank."""

    latency: float
    network: float
    local: float
    """Ranks move and reduce data within a host themselves, so no compute can hide this part."""

    @property
    def seconds(self) -> float:
        return self.latency + self.network + self.local


class Levels(NamedTuple):
    """How hosts cut a group of ranks, at worst."""

    hosts: int
    per_host: int


@lru_cache(maxsize=4096)
def levels(mesh: Mesh, axes: tuple[int, ...], ranks_per_host: int | None) -> Levels:
    size = mesh.count(axes)
    if ranks_per_host is None or size == 1:
        return Levels(1, size)
    others = [axis for axis in range(len(mesh.shape)) if axis not in axes]
    groups = (mesh.rank_array // ranks_per_host).reshape(mesh.shape).transpose(*others, *axes).reshape(-1, size)
    hosts = int(np.count_nonzero(np.diff(np.sort(groups), axis=1), axis=1).max()) + 1
    return Levels(hosts, size // hosts)


@lru_cache(maxsize=4096)
def crosses_hosts(pattern: Pattern, topology: Topology) -> bool:
    if topology.ranks_per_host is None:
        return False
    if pattern.other_mesh is not None:
        ranks = np.append(pattern.mesh.rank_array, pattern.other_mesh.rank_array)
        return bool(np.ptp(ranks // topology.ranks_per_host))
    return levels(pattern.mesh, pattern.axes, topology.ranks_per_host).hosts > 1


def link_of(pattern: Pattern, topology: Topology) -> tuple[float, float]:
    """The latency and bandwidth of the slowest link that the collective uses."""
    if crosses_hosts(pattern, topology):
        return topology.network_latency, topology.network_bandwidth
    return topology.latency, topology.bandwidth


def kept_bytes(hop: Hop) -> int:
    """What the busiest rank copies within itself: the part of its new shard that it doesn't receive."""
    if shifts_a_little(hop):
        return 0
    return max(largest_shard(hop.target, hop.spec.shape) * hop.spec.dtype.itemsize - volume(hop).busiest, 0)


def transfer_time(pattern: Pattern, hops: Sequence[Hop], topology: Topology) -> TransferTime:
    """Of one collective that carries all of `hops`."""
    timed = topology.timings and not crosses_hosts(pattern, topology)
    total = sum(volume(hop).busiest for hop in hops)
    if timed and (measured := _measured_seconds(pattern.kind, total, topology)):
        latency = min(measured, topology.latency)
        return TransferTime(latency, 0.0, measured - latency)
    network = local = 0.0
    # Each of an exchange's hops may have another busiest rank.
    share = busiest_bytes(hops) / total if pattern.kind == "exchange" and total else 1.0
    for hop in hops:
        far, near = bytes_by_level(pattern, hop, topology)
        network += share * far / topology.network_bandwidth
        local += share * near / topology.bandwidth + kept_bytes(hop) / topology.copy_bandwidth
    return TransferTime(latency_of(pattern, topology), network, local)


def latency_of(pattern: Pattern, topology: Topology) -> float:
    """A tree's depth at each level. Direct sends take one round."""
    if pattern.kind == "exchange":
        return link_of(pattern, topology)[0]
    hosts, per_host = levels(pattern.mesh, pattern.axes, topology.ranks_per_host)
    far = max((hosts - 1).bit_length(), crosses_hosts(pattern, topology))
    near = max((per_host - 1).bit_length(), not far)
    return far * topology.network_latency + near * topology.latency


def bytes_by_level(pattern: Pattern, hop: Hop, topology: Topology) -> tuple[float, float]:
    """What the busiest rank takes over the network, and from ranks of its own host."""
    busiest = volume(hop).busiest
    if not crosses_hosts(pattern, topology):
        return 0.0, busiest
    if pattern.other_mesh is not None or pattern.kind == "exchange":
        return _direct_sends(pattern, hop, topology)
    hosts, _ = levels(pattern.mesh, pattern.axes, topology.ranks_per_host)
    ranks = pattern.mesh.count(pattern.axes)
    # Of the n - 1 parts that a rank takes, a two-level scatter or gather has one from each other host.
    far = (ranks - ranks / hosts if pattern.kind == "all_to_all" else hosts - 1) / (ranks - 1)
    return busiest * far, busiest * (1 - far)


def _direct_sends(pattern: Pattern, hop: Hop, topology: Topology) -> tuple[float, float]:
    """Each box goes to one of a host's ranks that want it, from which the others copy it."""
    source, target = hop.source, hop.target
    total, busiest = volume(hop)
    sharing = levels(target.mesh, target.replica_axes, topology.ranks_per_host).per_host
    summed = levels(source.mesh, tuple(axis for axis, _ in hop.reduced), topology.ranks_per_host).per_host
    boxes = math.ceil(largest_shard(target, hop.spec.shape) / max(largest_shard(source, hop.spec.shape), 1))
    far = busiest / summed / max(min(sharing, boxes), 1)
    near = busiest - far if sharing * summed == 1 or boxes > 1 or summed > 1 else busiest
    if pattern.kind == "exchange":
        # A few senders may have many to serve.
        far = max(far, total / sharing / summed / source.mesh.size)
    return far, near


@lru_cache(maxsize=64)
def _curve(kind: str, topology: Topology) -> tuple[list[float], list[float]]:
    rows = [row for row in topology.timings if row[0] == kind]
    return [math.log(row[1]) for row in rows], [math.log(row[2]) for row in rows]


def _measured_seconds(kind: str, busiest: int, topology: Topology) -> float | None:
    """Along straight lines on a log-log plot; level below the smallest timing, and in proportion above the largest."""
    sizes, seconds = _curve(kind, topology)
    if not sizes:
        return None
    size = math.log(max(busiest, 1))
    return math.exp(min(np.interp(size, sizes, seconds) + max(size - sizes[-1], 0), math.log(1e300)))
