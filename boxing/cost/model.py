"""How long one step takes, in seconds. Layout choice, fusion, scheduling and the reports all ask here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from boxing.cost.topology import CACHED_BYTES, Topology
from boxing.cost.traffic import volume
from boxing.cost.transfers import TransferTime, crosses_hosts, kept_bytes, link_of, transfer_time
from boxing.ir import Aliasing, Node, Program, Spec, Value
from boxing.ir.program import by_form
from boxing.ir.structure import Constant, Input
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard
from boxing.schedule.collective import Collective, Hop, as_collective, communicates

__all__ = ["Topology", "crosses_hosts", "kept_bytes", "link_of"]


def hops_of(node: Node) -> list[Hop]:
    node = as_collective(node)
    return [Hop(arg.spec, arg.layout, result.layout) for arg, result in zip(node.args, node.results)]


def bytes_received(program: Iterable[Node]) -> int:
    return sum(map(_bytes_received, filter(communicates, program)))


@by_form
def _bytes_received(node: Node) -> int:
    return sum(volume(hop).total for hop in hops_of(node))


@by_form
def collective_time(node: Node, topology: Topology) -> TransferTime:
    node = as_collective(node)
    assert isinstance(node.op, Collective)
    return transfer_time(node.op.pattern, hops_of(node), topology)


def communication_seconds(program: Program, topology: Topology) -> float:
    return sum(collective_time(node, topology).seconds for node in program if communicates(node))


def node_seconds(node: Node, topology: Topology, bases: Mapping[Value, Value] | None = None) -> float:
    """The predicted time of one step of a placed program, on its slowest rank. `bases` has what each view is of."""
    if communicates(node):
        return collective_time(node, topology).seconds
    if is_free(node):
        return 0.0
    passes = memory_seconds(touched_bytes(node, bases or {}), topology)
    return topology.step_latency + passes + _shared_arithmetic_seconds(node, topology)


@by_form
def _shared_arithmetic_seconds(node: Node, topology: Topology) -> float:
    operands = node.args + node.results
    share = work_share([value.spec for value in operands], [value.layout for value in operands])
    return share * arithmetic_seconds(node, topology)


def touched_bytes(node: Node, bases: Mapping[Value, Value]) -> int:
    """An update counts as in place, and overlapping slices of one tensor as one pass over it."""
    if node.op.indexes_first:
        part = node.args[1] if node.op.overwritable(len(node.args)) else node.results[0]
        return 2 * part.shard_bytes
    reads: dict[Value, int] = {}
    for arg in node.args:
        base = bases.get(arg, arg)
        reads[base] = min(reads.get(base, 0) + arg.shard_bytes, base.shard_bytes)
    return sum(reads.values()) + sum([result.shard_bytes for result in node.results])


def memory_seconds(nbytes: float, topology: Topology) -> float:
    """To read or write that much. A copy does both."""
    if topology.cache_bandwidth is None:
        return nbytes / 2 / topology.copy_bandwidth
    cached = min(nbytes, CACHED_BYTES)
    return (cached / topology.cache_bandwidth + (nbytes - cached) / topology.copy_bandwidth) / 2


def arithmetic_seconds(node: Node, topology: Topology) -> float:
    """On one rank that did all of it."""
    if not (flops := node.op.flops(*node.specs)):
        return 0.0
    dtype = node.results[0].dtype
    # A complex product is four real ones.
    width = max(dtype.itemsize / 4, 1) * (2 if dtype.kind == "c" else 1)
    return flops * width / topology.flops


def work_share(specs: Sequence[Spec], layouts: Sequence[Layout]) -> float:
    """The slowest rank's part of an op's arithmetic, given the layouts of all its operands."""
    shares: dict[tuple[int, ...], float] = {}
    for spec, layout in zip(specs, layouts):
        for split in layout.splits:
            if length := spec.shape[split.dim]:
                longest = max(b - a for a, b in split.pieces) if split.pieces else 0
                share = (longest or -(-length // layout.mesh.count(split.axes))) / length
                shares[split.axes] = max(shares.get(split.axes, 0.0), share)
    total, counted = 1.0, set[int]()
    for axes, share in shares.items():
        if counted.isdisjoint(axes):
            total *= share
            counted.update(axes)
    return total


def skew(value: Value) -> float:
    """The largest shard over the mean."""
    pieces = value.layout.mesh.count(value.layout.split_axes)
    return largest_shard(value.layout, value.shape) * pieces / value.spec.size if value.spec.size else 1.0


def is_free(node: Node) -> bool:
    return not node.results or isinstance(node.op, (Input, Constant)) or is_view(node)


def is_view(node: Node) -> bool:
    return len(node.args) == 1 and aliasing_of(node) is not None


@by_form
def aliasing_of(node: Node) -> Aliasing | None:
    """For a node of one argument."""
    return node.op.aliasing(node.args[0].spec)
