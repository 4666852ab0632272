"""Where an exchange only shifts the cuts a little, let just the halos travel and leave the rest where it lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from boxing.cost.model import hops_of
from boxing.cost.patterns import pattern_of
from boxing.cost.traffic import shifts_a_little
from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, link
from boxing.layouts import DimSplit, Layout, Pieces
from boxing.layouts.volumes import holds_any, largest_shard
from boxing.ops.shape.slicing import Run, Slice
from boxing.passes.fusion.joins import interleaves, read_in_parts, reads_elementwise
from boxing.passes.indexing.regions import as_sliced, sliced_from
from boxing.schedule.collective import Collective, Hop, Wait
from boxing.schedule.fused import Stitch

MAX_SLICES = 12
"""Each shift cuts a kernel into more regions. Past this many, one copy of the shard with its halo is cheaper."""


def exchange_only_halos(program: Program) -> Program:
    """The same bytes travel in the same collectives. A `Stitch` stands for each old result, for a kernel to absorb."""
    if not any(_is_exchange(node) for node in program):
        return program
    links = link(program)
    joins = read_in_parts(program, links, _reads_parts)
    endings: dict[tuple[Value, ...], list[Node]] = {}
    parts: dict[Value, tuple[Value, ...]] = {}
    """For a shared halo, which only slices read: the tensor as it lay, and the halos."""
    nodes: list[Node] = []
    for node in program:
        if isinstance(node.op, Slice) and node.args[0] in parts:
            nodes += _stitched_slice(node, node.op, parts[node.args[0]], links.producer)
        elif isinstance(node.op, Wait) and node.args in endings:
            nodes += endings[node.args]
        elif isinstance(node.op, Collective) and _is_exchange(node):
            members, stitches = [], []
            for hop, arg, result, cause in zip(hops_of(node), node.args, node.results, node.op.causes):
                readers = [reader for reader in links.consumers[result] if not isinstance(reader.op, Wait)]
                is_shared = len(readers) <= MAX_SLICES and all(isinstance(reader.op, Slice) for reader in readers)
                operands = [reader.results[0] for reader in readers] if is_shared else [result]
                suits = all(_only_kernels_read(operand, links, joins) for operand in operands)
                halos = [result.at(at) for at in _halo_layouts(hop)] if suits and shifts_a_little(hop) else []
                members += [(arg, each, cause) for each in halos or [result]]
                if halos and is_shared:
                    parts[result] = (arg, *halos)
                elif halos:
                    stitches.append(Node(Stitch(), (arg, *halos), (result,), node.source))
            args, results, causes = zip(*members)
            nodes.append(Node(replace(node.op, causes=causes), args, results, node.source))
            endings[node.results] = [Node(Wait(), results, (), node.source), *stitches]
        else:
            nodes.append(node)
    return tuple(nodes)


def _reads_parts(reader: Node, value: Value) -> bool:
    return reads_elementwise(reader, value) or interleaves(reader)


def _only_kernels_read(value: Value, links: Links, joins: set[Value]) -> bool:
    readers = [reader for reader in links.consumers[value] if not isinstance(reader.op, Wait)]
    return all(_reads_parts(reader, value) or not joins.isdisjoint(reader.results) for reader in readers)


def _stitched_slice(node: Node, op: Slice, parts: tuple[Value, ...], producers: dict[Value, Node]) -> list[Node]:
    """The same slice of each part that has some of it, and their stitch. The first is cut from the tensor itself."""
    (result,), (own, *halos) = node.results, parts
    tensor, runs = sliced_from(own, producers)
    slices = []
    for part, cut in (tensor, tuple(map(Run.then, runs, op.runs))), *((halo, op.runs) for halo in halos):
        layout = as_sliced(part.layout, part.shape, cut).layout
        if part is tensor or holds_any(layout, result.layout, result.shape):
            slices.append(Node(Slice(cut), (part,), (result.at(layout),), node.source))
    return [*slices, Node(Stitch(), tuple(each.results[0] for each in slices), node.results, node.source)]


def _is_exchange(node: Node) -> bool:
    return isinstance(node.op, Collective) and node.op.pattern.kind == "exchange" and not node.op.pattern.reduction


@lru_cache(maxsize=4096)
def _halo_layouts(hop: Hop) -> tuple[Layout, ...]:
    """Layouts whose boxes cover, once, what each rank needs and lacks."""
    halos = tuple(_each_halo(hop))
    whole = pattern_of(hop)
    patterns = [pattern_of(hop._replace(target=halo)) for halo in halos]
    fit = all(each.kind == whole.kind and set(each.axes) <= set(whole.axes) for each in patterns)
    return halos if fit else ()


def _each_halo(hop: Hop) -> Iterator[Layout]:
    shape, source, target = hop.spec.shape, hop.source, hop.target
    splits = list(target.splits)
    for index, (had, wanted) in enumerate(zip(source.splits, target.splits)):
        length = shape[wanted.dim]
        below, within, above = _in_three(source.pieces(had, length), target.pieces(wanted, length))
        for pieces in below, above:
            splits[index] = DimSplit(wanted.dim, wanted.axes, pieces)
            halo = Layout(target.mesh, splits, target.partial)
            if largest_shard(halo, shape):
                yield halo
        splits[index] = DimSplit(wanted.dim, wanted.axes, within)


def _in_three(had: Pieces, wanted: Pieces) -> tuple[Pieces, Pieces, Pieces]:
    """Each wanted piece, cut where the piece that the rank had starts and stops."""
    cuts = [(start, *(min(max(at, start), stop) for at in own), stop) for own, (start, stop) in zip(had, wanted)]
    below, within, above = (tuple((each[part], each[part + 1]) for each in cuts) for part in range(3))
    return below, within, above
