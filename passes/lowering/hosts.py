"""Which ranks share memory, and what follows from that for a collective on every rank alike."""

from __future__ import annotations

from collections.abc import Iterable

from boxing.ir import Node
from boxing.ir.spec import is_half, is_inexact
from boxing.layouts import PICK, Mesh
from boxing.passes.lowering import limits
from boxing.schedule.collective import Collective, Pattern

Ranks = tuple[int, ...]


def pattern_of(node: Node) -> Pattern:
    assert isinstance(node.op, Collective)
    return node.op.pattern


class Hosts:
    def __init__(self, hosts: Iterable[Iterable[int]]) -> None:
        self.all = tuple(sorted(tuple(sorted(host)) for host in hosts))
        self.of = {rank: host for host in self.all for rank in host}
        self._groups: dict[tuple[Mesh, Ranks, Mesh | None], dict[int, Ranks]] = {}
        self._cuts: dict[tuple[Mesh, Ranks], set[Ranks]] = {}
        self._sides: dict[Ranks, dict[int, Ranks]] = {}
        self._places: dict[Ranks, dict[int, int]] = {}

    def _by_host(self, ranks: Ranks) -> dict[int, Ranks]:
        sides = self._sides.get(ranks)
        if sides is None:
            found: dict[int, list[int]] = {}
            for rank in ranks:
                found.setdefault(self.of[rank][0], []).append(rank)
            sides = self._sides[ranks] = {first: tuple(side) for first, side in found.items()}
        return sides

    def sides(self, ranks: Ranks) -> list[Ranks]:
        """`ranks` by host, in their order."""
        return list(self._by_host(ranks).values())

    def on(self, host: Ranks, ranks: Ranks) -> Ranks:
        """Those of `ranks` that are on `host`."""
        return self._by_host(ranks).get(host[0], ())

    def places(self, group: Ranks) -> dict[int, int]:
        """Each rank's index in the group."""
        if group not in self._places:
            self._places[group] = {rank: at for at, rank in enumerate(group)}
        return self._places[group]

    def groups(self, pattern: Pattern, host: Ranks) -> list[Ranks]:
        """The groups of a collective that have a rank on `host`."""
        key = pattern.mesh, pattern.axes, pattern.other_mesh
        if key not in self._groups:
            self._groups[key] = {rank: group for group in pattern.groups for rank in group}
        group_of = self._groups[key]
        return list({group[0]: group for rank in host if (group := group_of.get(rank))}.values())

    def _cuts_along(self, mesh: Mesh, axes: Ranks) -> set[Ranks]:
        """The different ways in which hosts cut the groups along `axes`, as each rank's side."""
        if (mesh, axes) not in self._cuts:
            cuts = self._cuts[mesh, axes] = set()
            for group in mesh.groups(axes):
                seen: dict[int, int] = {}
                cuts.add(tuple(seen.setdefault(self.of[rank][0], len(seen)) for rank in group))
        return self._cuts[mesh, axes]

    def share_results(self, node: Node) -> bool:
        """Whether the ranks of a group that are on one host keep one copy of this collective's results."""
        pattern = pattern_of(node)
        mesh = pattern.other_mesh or pattern.mesh
        axes = tuple(range(len(mesh.shape))) if pattern.other_mesh else pattern.axes
        large = sum(result.shard_bytes for result in node.results) >= limits.HOST_SHARED_BYTES
        return (
            pattern.kind in ("all_reduce", "all_gather", "broadcast")
            and not any(result.spec.varlen for result in node.results)
            and (
                large or (pattern.kind == "all_gather" and pattern.mesh.count(pattern.axes) >= limits.HOST_SHARED_RANKS)
            )
            and any(len(set(cut)) < len(cut) for cut in self._cuts_along(mesh, axes))
        )

    def in_rank_order(self, node: Node, reproducible: bool) -> bool:
        """Whether a reduction must take its addends one by one, and not host by host."""
        dtype = node.args[0].dtype
        if reproducible or is_half(dtype):
            return True
        # Replicas in groups that the hosts cut differently would round differently.
        for arg, result in zip(node.args, node.results):
            reduced = tuple(axis for axis, kind in arg.layout.partial if (axis, kind) not in result.layout.partial)
            if is_inexact(dtype) and arg.layout.replica_axes and len(self._cuts_along(arg.layout.mesh, reduced)) > 1:
                return True
        return False

    def mpi_can_reduce(self, node: Node, reproducible: bool) -> bool:
        """MPI's max and min treat NaN differently on different ranks, and its narrow integers may saturate.

        Open MPI 4.1 and MPICH 4.0 compare some unsigned integers as if they had a sign.
        """
        dtype = node.args[0].dtype
        if dtype.kind in "iu":
            safe = dtype.itemsize >= 4 and not (dtype.kind == "u" and pattern_of(node).reduction in ("max", "min"))
        else:
            safe = pattern_of(node).reduction not in ("max", "min", PICK) and dtype.char in "fdFD"
        return safe and not self.in_rank_order(node, reproducible)
