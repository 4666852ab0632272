"""The figures that every report shows, worked out once for a plan."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxing.cost.model import Topology, bytes_received, communication_seconds, hops_of, node_seconds
from boxing.cost.timeline import Timeline, predict
from boxing.cost.traffic import busiest_bytes, volume
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Cause, Check, Input, Output, Sink
from boxing.layouts import Layout, Mesh
from boxing.layouts.volumes import Counts, already_held, held
from boxing.passes.options import Options
from boxing.passes.pipeline import KERNELS
from boxing.passes.retries import Compilation
from boxing.reports.names import tensor_names
from boxing.schedule.collective import Collective, Hop, as_collective, communicates
from boxing.wording import numbers


def mesh_name(mesh: Mesh, among_others: bool = False) -> str:
    axes = " x ".join(f"{name}={length}" for name, length in zip(mesh.names, mesh.shape))
    if not among_others and mesh.ranks == tuple(range(mesh.size)):
        return axes
    return f"{axes} on rank{'s' * (mesh.size > 1)} {numbers(mesh.ranks)}"


class Member(NamedTuple):
    """One tensor in a collective."""

    name: str
    before: Value
    after: Value
    cause: Cause
    only_halo: bool
    """Whether each rank reads the part that it had where it lies, and makes no new shard."""

    @property
    def hop(self) -> Hop:
        return Hop(self.before.spec, self.before.layout, self.after.layout)

    @property
    def change(self) -> str:
        source, target = self.hop.source, self.hop.target
        if source.mesh == target.mesh:
            return f"{source} -> {target}{', halo only' * self.only_halo}"
        return f"{source} on {mesh_name(source.mesh, True)} -> {target} on {mesh_name(target.mesh, True)}"

    @property
    def bytes_received(self) -> int:
        return volume(self.hop).total

    @property
    def source(self) -> str:
        """The line that its bytes are credited to."""
        return self.cause.sources[0]


def shares_of(members: Iterable[Member]) -> dict[str, int]:
    """The bytes that each line causes, largest first."""
    shares = Counter[str]()
    for member in members:
        shares[member.source] += member.bytes_received
    return dict(shares.most_common())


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
    neighbour: int | None
    """The number of the collective that it did not join."""

    @property
    def not_fused(self) -> str:
        if self.neighbour in (None, self.number - 1):
            return self.op.unfused
        named = self.op.unfused.replace("the one before", f"#{self.neighbour}")
        return named if named != self.op.unfused else f"with #{self.neighbour}, as {named}"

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
    def shares(self) -> dict[str, int]:
        return shares_of(self.members)

    @property
    def cause(self) -> Cause:
        """That of the largest member, of the line with the largest share."""
        source = next(iter(self.shares))
        return max((m for m in self.members if m.source == source), key=lambda member: member.bytes_received).cause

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


def _collectives(program: Program) -> Program:
    return tuple(node for node in program if communicates(node))


def _identity(node: Node) -> Hashable:
    """What a collective keeps when its exchanges are cut down to halos."""
    if not isinstance(node.op, Collective):
        return node.op
    return node.op.pattern, frozenset(node.args), frozenset(node.op.causes)


def _lies_within(part: Value, whole: Value) -> bool:
    return np.array_equal(already_held(whole.layout, part.layout, part.shape), held(part.layout, part.shape))


def totals_of(program: Program, topology: Topology) -> Totals:
    nodes = _collectives(program)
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
        shown = "; ".join(mesh_name(mesh, among_others=len(self.meshes) > 1) for mesh in self.meshes[:4])
        return shown if len(self.meshes) <= 4 else f"{shown} and {len(self.meshes) - 4} more meshes"

    @cached_property
    def totals(self) -> Totals:
        return totals_of(self.program, self.topology)

    @cached_property
    def timeline(self) -> Timeline:
        return predict(self.program, self.topology)

    @cached_property
    def baseline(self) -> Totals:
        return totals_of(self.compilation.baseline, self.topology)

    @cached_property
    def whole_program(self) -> Program:
        """Before kernels were fused, which hides ops and cuts exchanges down to halos."""
        later = {each.name for each in KERNELS.passes}
        return [program for name, program in self.compilation.stages.items() if name not in later][-1]

    @cached_property
    def halos(self) -> dict[Value, Value]:
        """The slivers that travel in place of whole shards, each with the tensor that it is cut from."""
        whole = {result for node in self.whole_program for result in node.results}
        sent = (pair for n in self.program if isinstance(n.op, Collective) for pair in zip(n.results, n.args))
        halos = {result: arg for result, arg in sent if result not in whole}
        slices = (node for node in self.program if node.op.slice_read() is not None and node.args[0] in halos)
        return halos | {node.results[0]: halos[node.args[0]] for node in slices}

    @cached_property
    def names(self) -> dict[Value, str]:
        names = tensor_names(self.whole_program)
        labels = {result: result.label for node in self.program for result in node.results}
        return labels | names | {halo: f"halo of {names[whole]}" for halo, whole in self.halos.items()}

    def layout_text(self, value: Value) -> str:
        return "halo" if value in self.halos else str(value.layout)

    def type_text(self, value: Value) -> str:
        return f"{value.dtype}{list(value.shape)} {self.layout_text(value)}"

    @cached_property
    def transfers(self) -> list[Transfer]:
        uncut: dict[Hashable, deque[Node]] = defaultdict(deque)
        for node in _collectives(self.whole_program):
            uncut[_identity(node)].append(node)
        wholes = {node: uncut[_identity(node)].popleft() for node in _collectives(self.program)}
        places = {whole.results[0]: number for number, whole in enumerate(wholes.values(), 1)}
        # The reason for not fusing is about the order in which collectives stood before they were reordered.
        fused = [places[node.results[0]] for node in _collectives(self.compilation.stages.get("fuse", ()))]
        neighbours = {number: before for before, number in pairwise(fused)}
        found = []
        for number, (node, original) in enumerate(wholes.items(), 1):
            whole = as_collective(original)
            assert isinstance(whole.op, Collective)
            arriving = set(node.results if whole is original else whole.results)
            members = tuple(
                Member(self.names.get(after, after.label), before, after, cause, after not in arriving)
                for before, after, cause in zip(whole.args, whole.results, whole.op.causes)
            )
            figures = bytes_received([node]), busiest_bytes(hops_of(node)), node_seconds(node, self.topology)
            found.append(Transfer(number, node, whole.op, members, *figures, neighbours.get(number)))
        return found

    @cached_property
    def halo_members(self) -> dict[Value, Member]:
        """For each halo that arrives, the tensor whose new shards it completes."""
        found = {}
        for transfer in self.transfers:
            for arg, halo in zip(transfer.node.args, transfer.node.results):
                for member in transfer.members:
                    if halo in self.halos and member.before is arg and _lies_within(halo, member.after):
                        found[halo] = member
        return found

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        ops = [node.op for node in self.program]
        inputs = {op.key: op.layout for op in ops if isinstance(op, Input)}
        outputs = {op.key: op.layout for op in ops if isinstance(op, Output) and not isinstance(op, Check)}
        return inputs | {name: layout for name, layout in outputs.items() if layout}

    @cached_property
    def chosen_layouts(self) -> dict[str, Layout]:
        """For the outputs that were given none."""
        recorded = (node.op for node in self.compilation.stages["record"])
        left_open = {op.key for op in recorded if isinstance(op, Sink) and op.layout is None}
        sinks = ((n.op.key, n.args[0]) for n in self.program if isinstance(n.op, Sink) and not isinstance(n.op, Check))
        return {name: value.layout for name, value in sinks if name in left_open}
