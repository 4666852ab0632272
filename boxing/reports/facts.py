"""The figures that every report shows, worked out once for a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boxing.ir import Node, Program, Value
from boxing.ir.structure import Assign, Cause, Check, Input, Sink
from boxing.layouts import Layout, Mesh
from boxing.layouts.volumes import Counts
from boxing.passes.options import Options
from boxing.passes.pipeline import Compilation
from boxing.schedule.collective import Collective, Hop
from boxing.schedule.costs import Topology, bytes_received, communication_seconds, hops_of, is_view, node_seconds
from boxing.schedule.local import Keep, MakePartial, Rescale
from boxing.schedule.traffic import received, volume
from boxing.wording import numbers


def mesh_name(mesh: Mesh) -> str:
    axes = " x ".join(f"{name}={length}" for name, length in zip(mesh.names, mesh.shape))
    if not mesh.ranks_were_chosen:
        return axes
    return f"{axes} on rank{'s' * (mesh.size > 1)} {numbers(mesh.ranks)}"


class Member(NamedTuple):
    """One tensor in a collective."""

    name: str
    hop: Hop
    cause: Cause

    @property
    def change(self) -> str:
        source, target = self.hop.source, self.hop.target
        if source.mesh == target.mesh:
            return f"{source} -> {target}"
        return f"{source} on {mesh_name(source.mesh)} -> {target} on {mesh_name(target.mesh)}"

    @property
    def bytes_received(self) -> int:
        return volume(self.hop).total


class Transfer(NamedTuple):
    """A collective of the compiled program."""

    number: int
    """Its place among the collectives, from 1."""
    node: Node
    op: Collective
    members: tuple[Member, ...]
    bytes_received: int
    busiest: int
    seconds: float

    @property
    def kind(self) -> str:
        """With the reduction, unless that is a sum."""
        reduction = self.op.pattern.reduction
        return self.op.name if reduction in (None, "sum") else f"{self.op.name}({reduction})"

    @property
    def axes(self) -> list[str]:
        """Empty between two meshes."""
        pattern = self.op.pattern
        return [] if pattern.other_mesh else [pattern.mesh.names[axis] for axis in pattern.axes]

    @property
    def over(self) -> str:
        return ",".join(self.axes) or ("2 meshes" if self.op.pattern.other_mesh else "neighbours")

    @property
    def group_size(self) -> int:
        pattern = self.op.pattern
        return len(pattern.groups[0]) if pattern.other_mesh else pattern.mesh.count(pattern.axes)

    @property
    def group_count(self) -> int:
        return 1 if self.op.pattern.other_mesh else self.op.pattern.mesh.size // self.group_size

    @property
    def cause(self) -> Cause:
        """That of the largest member."""
        return max(self.members, key=lambda member: member.bytes_received).cause

    @property
    def asked(self) -> bool:
        return all(member.cause.asked for member in self.members)


class Totals(NamedTuple):
    collectives: int
    bytes_received: int
    busiest: int
    """The most bytes that one rank receives."""
    seconds: float
    """Predicted for the collectives, one after another."""


def busiest_bytes(hops: Iterable[Hop]) -> int:
    """The most that one rank receives in all these hops."""
    counts = Counter(hops)
    if len(counts) <= 1:
        return sum(volume(hop).busiest * times for hop, times in counts.items())
    by_rank = np.zeros(max(int(hop.target.mesh.rank_array.max()) for hop in counts) + 1)
    for hop, times in counts.items():
        by_rank[hop.target.mesh.rank_array] += received(hop) * float(times * hop.spec.dtype.itemsize)
    return int(by_rank.max())


def totals_of(program: Program, topology: Topology) -> Totals:
    nodes = tuple(node for node in program if isinstance(node.op, Collective))
    busiest = busiest_bytes(hop for node in nodes for hop in hops_of(node))
    return Totals(len(nodes), bytes_received(nodes), busiest, communication_seconds(nodes, topology))


class Facts:
    def __init__(self, compilation: Compilation, options: Options) -> None:
        self.compilation, self.options = compilation, options
        self.program = compilation.compiled.program
        self.topology = options.topology

    @cached_property
    def meshes(self) -> list[Mesh]:
        return list(dict.fromkeys(result.layout.mesh for node in self.program for result in node.results))

    @cached_property
    def ranks(self) -> Counts:
        """All that take part, in order."""
        return np.unique(np.concatenate([mesh.rank_array for mesh in self.meshes]))

    @cached_property
    def title(self) -> str:
        shown = "; ".join(map(mesh_name, self.meshes[:4]))
        return shown if len(self.meshes) <= 4 else f"{shown} and {len(self.meshes) - 4} more meshes"

    @cached_property
    def totals(self) -> Totals:
        return totals_of(self.program, self.topology)

    @cached_property
    def baseline(self) -> Totals:
        return totals_of(self.compilation.baseline, self.topology)

    @cached_property
    def names(self) -> dict[Value, str]:
        """A tensor goes by its input's name, or else that of the output that it becomes, or else its op's."""
        given = {node.op.key for node in self.program if isinstance(node.op, Input)}
        names: dict[Value, str] = {}
        for node in reversed(self.program):
            made = [names.setdefault(result, result.label) for result in node.results]
            if isinstance(node.op, Sink) and not isinstance(node.op, Check):
                made = [node.op.key]
            elif not isinstance(node.op, Collective | Keep | MakePartial | Rescale):
                continue
            names.update(
                {arg: name for arg, name in zip(node.args, made) if arg.label not in given and name != arg.label}
            )
        return names | self._updates(names)

    def _updates(self, names: dict[Value, str]) -> dict[Value, str]:
        """Gradients are all called matmul or the like, so name the variable that each is sent to update."""
        updates: dict[Value, str] = {}
        renamed = {}
        given = {node.op.key for node in self.program if isinstance(node.op, Input | Sink)}
        for node in reversed(self.program):
            if isinstance(node.op, Assign):
                updates[node.args[0]] = node.op.key
            elif isinstance(node.op, Collective):
                for arg, result in zip(node.args, node.results):
                    if result in updates and names[result] not in given:
                        updates[arg] = updates[result]
                        renamed[arg] = renamed[result] = f"{names[result]} for {updates[result]}"
            elif (node.op.elementwise or is_view(node)) and (
                keys := [updates[r] for r in node.results if r in updates]
            ):
                for arg in node.args:
                    if arg.spec.size == node.results[0].spec.size:
                        # An optimiser's state has a longer name than its parameter.
                        updates[arg] = min(*keys, updates.get(arg, keys[0]), key=len)
        return renamed

    @cached_property
    def transfers(self) -> list[Transfer]:
        found: list[Transfer] = []
        for node in self.program:
            if isinstance(node.op, Collective):
                hops = hops_of(node)
                members = tuple(map(Member, (self.names[result] for result in node.results), hops, node.op.causes))
                figures = bytes_received([node]), busiest_bytes(hops), node_seconds(node, self.topology)
                found.append(Transfer(len(found) + 1, node, node.op, members, *figures))
        return found

    @cached_property
    def chosen_layouts(self) -> dict[str, Layout]:
        """For the outputs that were given none."""
        recorded = (node.op for node in self.compilation.stages["record"])
        left_open = {op.key for op in recorded if isinstance(op, Sink) and op.layout is None}
        sinks = ((n.op.key, n.args[0]) for n in self.program if isinstance(n.op, Sink) and not isinstance(n.op, Check))
        return {name: value.layout for name, value in sinks if name in left_open}
