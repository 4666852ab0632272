"""The machine that a plan is made for, and how long steps take on it."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from functools import lru_cache

import numpy as np

from boxing.cost.traffic import shifts_a_little, volume
from boxing.errors import ArgumentError
from boxing.files import read_bytes, write_text
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Constant, Input
from boxing.layouts.volumes import largest_shard
from boxing.schedule.collective import Collective, Hop, Pattern

FILE_VERSION = 1
KINDS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "reduce", "exchange")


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
    timings: tuple[tuple[str, float, float], ...] = field(default=(), hash=False, repr=False)
    """Collectives measured within a host, as (kind, bytes that the busiest rank receives, seconds).

    Caches make one bandwidth wrong by several times over a range of sizes, so these are used where there are any.
    """

    def __post_init__(self) -> None:
        per_host = self.ranks_per_host
        if per_host is not None and (
            not isinstance(per_host, int | np.integer) or not _is_amount(per_host) or per_host >= 2**63
        ):
            raise ArgumentError(
                f"ranks_per_host is {per_host!r}. Give a whole number, 1 or more and below 2**63, or None."
            )
        for name in [each.name for each in fields(self)][1:-1]:
            value = getattr(self, name)
            if not _is_amount(value, may_be_zero="latency" in name):
                raise ArgumentError(f"the topology's {name} is {value!r}. Give a positive number.")
        for row in self.timings if isinstance(self.timings, list | tuple) else [self.timings]:
            if not (
                isinstance(row, list | tuple) and len(row) == 3 and row[0] in KINDS and all(map(_is_amount, row[1:]))
            ):
                raise ArgumentError(
                    f'the topology has the timing {row!r}. Write each as ["all_reduce", bytes, seconds].'
                )
        object.__setattr__(self, "timings", tuple(sorted(map(tuple, self.timings))))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(
            path, json.dumps({"version": FILE_VERSION, **asdict(self)}, indent=1, default=np.generic.item) + "\n"
        )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Topology:
        """From a file that `save` or `boxing calibrate` wrote. Settings that it leaves out keep their defaults."""
        remedy = "Write one with mpirun -n 2 boxing calibrate."
        try:
            settings = json.loads(read_bytes(path))
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"the topology file {path} is not JSON: {error}. {remedy}") from None
        if not isinstance(settings, dict) or "version" not in settings:
            raise ArgumentError(f'{path} is not a topology file, as it has no "version". {remedy}')
        if (version := settings.pop("version")) != FILE_VERSION:
            raise ArgumentError(f"{path} is of version {version!r}, and this boxing reads {FILE_VERSION}. {remedy}")
        known = [each.name for each in fields(Topology)]
        if unknown := [name for name in settings if name not in known]:
            raise ArgumentError(f"{path} sets {unknown[0]!r}, which a topology doesn't have. Use {', '.join(known)}.")
        try:
            return Topology(**settings)
        except ArgumentError as error:
            raise ArgumentError(f"in {path}, {error.reason}") from None


def _is_amount(value: object, may_be_zero: bool = False) -> bool:
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    return is_number and bool(0 < value < 1e300 or (may_be_zero and value == 0))  # type: ignore[operator]


def _measured_seconds(kind: str, busiest: int, topology: Topology) -> float | None:
    """Along straight lines on a log-log plot; level below the smallest timing, and in proportion above the largest."""
    rows = [row[1:] for row in topology.timings if row[0] == kind]
    if not rows:
        return None
    sizes, seconds = np.log(np.array(rows, float)).T
    size = math.log(max(busiest, 1))
    return math.exp(min(np.interp(size, sizes, seconds) + max(size - sizes[-1], 0), math.log(1e300)))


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
    if shifts_a_little(hop):
        return 0
    return max(largest_shard(hop.target, hop.spec.shape) * hop.spec.dtype.itemsize - volume(hop).busiest, 0)


def node_seconds(node: Node, topology: Topology) -> float:
    """The predicted time of one step."""
    op = node.op
    if isinstance(op, Collective):
        if topology.timings and not crosses_hosts(op.pattern, topology):
            busiest = sum(volume(hop).busiest for hop in hops_of(node))
            if measured := _measured_seconds(op.pattern.kind, busiest, topology):
                return measured
        latency, bandwidth = link_of(op.pattern, topology)
        ranks = op.pattern.mesh.count(op.pattern.axes)
        rounds = 1 if op.pattern.kind == "exchange" else max(math.ceil(math.log2(ranks)), 1)
        moving = (volume(hop).busiest / bandwidth + kept_bytes(hop) / topology.copy_bandwidth for hop in hops_of(node))
        return rounds * latency + sum(moving)
    if not node.results or isinstance(op, Input | Constant) or is_view(node):
        return 0.0
    traffic = sum(value.shard_bytes for value in node.args + node.results) / 2
    return traffic / topology.copy_bandwidth + op.flops(*node.specs) / _sharers(node) / topology.flops


def slowest_rank_seconds(node: Node, topology: Topology) -> float:
    """`node_seconds` shares an op's arithmetic evenly. This adds what an uneven split puts on the largest shard."""
    seconds = node_seconds(node, topology)
    if not seconds or isinstance(node.op, Collective) or not (flops := node.op.flops(*node.specs)):
        return seconds
    return seconds + (max(map(skew, node.args + node.results)) - 1) * flops / _sharers(node) / topology.flops


def skew(value: Value) -> float:
    """The largest shard over the mean."""
    pieces = value.layout.mesh.count(value.layout.split_axes)
    return largest_shard(value.layout, value.shape) * pieces / value.spec.size if value.spec.size else 1.0


def _sharers(node: Node) -> int:
    pending = node.results[0].layout.partial_axes
    return max(value.layout.mesh.count(value.layout.split_axes + pending) for value in node.results)


def communication_seconds(program: Program, topology: Topology) -> float:
    return sum(node_seconds(node, topology) for node in program if isinstance(node.op, Collective))


def is_view(node: Node) -> bool:
    return len(node.args) == 1 and node.op.aliasing(node.args[0].spec) is not None
