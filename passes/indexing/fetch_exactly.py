"""Fetch just the elements that each rank's results depend on, once, and compute the rest on that rank.

A layout gives a rank one box. After reversals, strides, lists and overwritten parts, what it needs is no box, so
boxings send elements twice, or send some that nobody reads. Here those elements travel packed in flat parcels, and
elementwise ops run on flat arrays. That takes more local copies, so it is done only where they are short.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boxing.cost.model import Topology, is_free, memory_seconds
from boxing.cost.traffic import volume
from boxing.ir import DType, Node, Program, Spec, Strategy, Value
from boxing.ir.moves import Block, Indices
from boxing.ir.program import ancestors, by_form, link
from boxing.ir.structure import Boxing, Cause, Input, Sink
from boxing.layouts import DimSplit, Layout, Mesh, Pieces
from boxing.layouts.boxes import pieces_of_sizes
from boxing.layouts.layout import canonical
from boxing.ops.indexing.parcels import Parcel
from boxing.passes.indexing.demand import Dataflow, Demand, Filling, TooIntricateError, block_of
from boxing.passes.indexing.patches import Patch, common
from boxing.passes.indexing.push_slices import INDEXING
from boxing.passes.sharding.route_search import find_route
from boxing.schedule.block_copies import BlockCopy, CopyBlocks, Place
from boxing.schedule.collective import Hop

MAX_RANKS = 16
MAX_ARITHMETIC = 48
"""Elementwise nodes in one stretch. Each rank repeats those near its edges, and a halo deepens with each."""
MAX_LENGTH = 1 << 16
"""Of a dim, as its indices are listed."""
WORTH_SAVING = 1.08
"""The boxings must send this many times what is needed."""
SHORT_COPIES = 20e-6
"""Seconds by which the copies may outlast the transfers that they save."""


def fetch_exactly(program: Program, topology: Topology) -> Program:
    if not any(isinstance(node.op, (*INDEXING, Parcel)) for node in program):
        return program
    consumers = link(program).consumers
    replaced: dict[Node, list[Node]] = {}
    for stretch, sinks in _stretches(program):
        members, fed = set(stretch), _fed_by_boxings(stretch)
        roots = [node.results[0] for node in fed if not members.issuperset(consumers[node.results[0]])]
        if steps := _better_steps(stretch, fed, roots, topology):
            replaced |= {node: [] for node in [*fed, *sinks]}
            replaced[stretch[-1]] = [*replaced.get(stretch[-1], stretch[-1:]), *steps, *sinks]
    if not replaced:
        return program
    nodes = tuple([each for node in program for each in replaced.get(node, [node])])
    unread = {value for value, readers in consumers.items() if not readers}
    return ancestors(nodes, [n for n in nodes if isinstance(n.op, Input) or unread.issuperset(n.results)])


def _stretches(program: Program) -> Iterator[tuple[list[Node], list[Node]]]:
    """Nodes that elements can be followed through, of which nothing between them reads any, but the sinks given."""
    stretch: list[Node] = []
    sinks: list[Node] = []
    passed, made = 0, set[Value]()
    for node in program:
        mesh = (stretch[0] if stretch else node).results[0].layout.mesh if node.results else None
        if mesh and _can_follow(node, mesh, made):
            stretch.append(node)
            made.update(node.results)
            passed = len(sinks)
        elif stretch and isinstance(node.op, Sink):
            sinks.append(node)
        elif not made.isdisjoint(node.args):
            yield stretch, sinks[:passed]
            stretch, sinks, passed, made = [], [], 0, set()
    yield stretch, sinks[:passed]


def _can_follow(node: Node, mesh: Mesh, made: set[Value]) -> bool:
    """Picks may be pending, where their table is not."""
    return _only_moves_or_maps(node, mesh) and made.issuperset([arg for arg in node.args if arg.layout.partial])


@by_form
def _only_moves_or_maps(node: Node, mesh: Mesh) -> bool:
    values = node.args + node.results
    if len(node.results) != 1 or not node.args:
        return False
    if any(v.layout.mesh != mesh or v.spec.varlen or max(v.shape, default=0) > MAX_LENGTH for v in values):
        return False
    if isinstance(node.op, Boxing):
        return not node.op.cause.pinned
    return mesh.size <= MAX_RANKS and (node.op.elementwise or node.op.moves(*node.specs) is not None)


def _fed_by_boxings(stretch: list[Node]) -> list[Node]:
    fed: dict[Value, Node] = {}
    for node in stretch:
        if isinstance(node.op, Boxing) or any(arg in fed for arg in node.args):
            fed[node.results[0]] = node
    return list(fed.values())


def _better_steps(stretch: list[Node], fed: list[Node], roots: list[Value], topology: Topology) -> list[Node] | None:
    boxings = [node for node in fed if isinstance(node.op, Boxing)]
    arithmetic = [node for node in stretch if node.op.elementwise]
    indexes = any(isinstance(node.op, (*INDEXING, Parcel)) for node in stretch)
    if not (roots and indexes) or len(arithmetic) > MAX_ARITHMETIC or any(root.layout.partial for root in roots):
        return None
    hops = [Hop(node.args[0].spec, node.args[0].layout, node.results[0].layout) for node in boxings]
    sent = sum(volume(hop).total for hop in hops)
    sending = sum(find_route(*hop, topology).weight for hop in hops)
    copied = sum(node.results[0].shard_bytes * len(node.args) for node in arithmetic) + sum(
        r.shard_bytes for r in roots
    )
    # Updates may be in place, and halos may be read where they lie, so only other copies are sure to go.
    copied -= sum(node.results[0].shard_bytes for node in fed if _surely_copies(node))
    copying = memory_seconds(2 * copied, topology) - SHORT_COPIES
    if not sent or copying > sending:
        return None
    mesh = roots[0].layout.mesh
    flow = Dataflow(stretch, mesh)
    try:
        demands = [Demand(flow, roots, rank) for rank in mesh.ranks]
    except TooIntricateError:
        return None
    shipments = list(_shipments(demands, mesh))
    needed = sum(_size(each.block) * each.leaf.dtype.itemsize for each in shipments)
    if needed * WORTH_SAVING >= sent or copying > sending * (1 - needed / sent):
        return None
    return _Builder(flow, demands, boxings).steps(shipments, roots)


def _surely_copies(node: Node) -> bool:
    return len(node.args) > 1 and not (node.op.elementwise or is_free(node) or node.op.overwritable(len(node.args)))


class _Shipment(NamedTuple):
    leaf: Value
    block: Block
    sender: int
    receiver: int
    """Positions in the mesh."""


def _shipments(demands: Sequence[Demand], mesh: Mesh) -> Iterator[_Shipment]:
    for receiver, demand in enumerate(demands):
        for leaf in demand.leaves:
            wanted, replicas = demand.blocks[leaf], leaf.layout.replica_axes
            # In a layout with halos, several ranks may hold an element. The receiver comes first.
            senders = [receiver, *(each for each in range(mesh.size) if each != receiver)]
            for sender in senders:
                if mesh.index_along(replicas, sender) != mesh.index_along(replicas, receiver):
                    continue
                held = block_of(leaf, mesh.ranks[sender])
                if sender != receiver:
                    yield from (_Shipment(leaf, both, sender, receiver) for b in wanted if (both := common(b, held)))
                wanted = [rest.indices for block in wanted for rest in Patch.of(block).split(held)[1]]


def _parcels(shipments: Iterable[_Shipment], direction: int) -> list[list[_Shipment]]:
    """Groups whose receivers are their senders shifted, or with -1 mirrored, so that each has one box of a parcel."""
    parcels = defaultdict(list)
    for each in shipments:
        parcels[each.leaf.dtype, each.receiver - direction * each.sender].append(each)
    return list(parcels.values())


class _Stored(NamedTuple):
    """Where a rank has a block of some value."""

    holder: Value
    offset: int | None
    block: Block


_Copy = tuple[Value, BlockCopy]
"""With the value that it reads, whose position among the arguments is not yet known."""


class _Builder:
    def __init__(self, flow: Dataflow, demands: Sequence[Demand], boxings: Sequence[Node]) -> None:
        self.flow, self.demands, self.mesh, self.source = flow, demands, flow.mesh, boxings[0].source
        causes = [node.op.cause for node in boxings if isinstance(node.op, Boxing)]
        sources = tuple(dict.fromkeys(line for cause in causes for line in cause.sources))
        self.cause = Cause(sources, causes[0].why, any(cause.asked for cause in causes))
        self.nodes = list(flow.scalars)
        self.stored: list[dict[Value, list[_Stored]]] = [
            {leaf: [_Stored(leaf, None, block_of(leaf, rank))] for leaf in demand.leaves}
            for demand, rank in zip(demands, self.mesh.ranks)
        ]

    def steps(self, shipments: Sequence[_Shipment], roots: Iterable[Value]) -> list[Node]:
        for contents in min(_parcels(shipments, 1), _parcels(shipments, -1), key=len):
            self._send(contents)
        for node in self.flow.arithmetic:
            self._compute(node)
        for root in roots:
            fillings = [demand.roots[root] for demand in self.demands]
            self._copy(root, [list(self._copies(at, each, None)) for at, each in enumerate(fillings)])
        return self.nodes

    def _send(self, contents: list[_Shipment]) -> None:
        dtype, size = contents[0].leaf.dtype, self.mesh.size
        sent, received = [0] * size, [0] * size
        copies: list[list[_Copy]] = [[] for _ in sent]
        offsets = []
        for leaf, block, sender, receiver in contents:
            own = _Stored(leaf, None, block_of(leaf, self.mesh.ranks[sender]))
            copies[sender] += _read([own], Patch.of(block), sent[sender], tuple(map(len, block)))
            offsets.append(sent[sender])
            sent[sender] = received[receiver] = sent[sender] + _size(block)
        packed = self._flat(sent, dtype, "parcel")
        senders = {each.receiver: each.sender for each in contents}
        is_mirrored = [senders[at] for at in sorted(senders)] != sorted(senders.values())
        pieces = pieces_of_sizes(received[::-1])[::-1] if is_mirrored else pieces_of_sizes(received)
        arrived = packed.at(self._layout(pieces, sum(sent)))
        self._copy(packed, copies)
        self.nodes.append(Node(Boxing(self.cause), (packed,), (arrived,), self.source))
        for each, offset in zip(contents, offsets):
            self.stored[each.receiver][each.leaf].append(_Stored(arrived, offset, each.block))

    def _compute(self, node: Node) -> None:
        (value,) = node.results
        starts = [np.cumsum([0, *map(_size, demand.blocks[value])]).tolist() for demand in self.demands]
        if not any(sizes := [each[-1] for each in starts]):
            return
        result, args = self._flat(sizes, value.dtype, value.label), []
        for at, arg in enumerate(node.args):
            args.append(self._flat(sizes, arg.dtype, arg.label))
            copies = [
                [copy for pair in zip(demand.operands[node, at], offsets) for copy in self._copies(position, *pair)]
                for position, (demand, offsets) in enumerate(zip(self.demands, starts))
            ]
            self._copy(args[-1], copies)
        self.nodes.append(Node(node.op, tuple(args), (result,), node.source))
        for stored, demand, offsets in zip(self.stored, self.demands, starts):
            stored[value] = [_Stored(result, offset, block) for offset, block in zip(offsets, demand.blocks[value])]

    def _copies(self, position: int, filling: Filling, offset: int | None) -> Iterator[_Copy]:
        for base, patch in filling.parts:
            yield from _read(self.stored[position][base], patch, offset, filling.shape)

    def _copy(self, result: Value, copies: list[list[_Copy]]) -> None:
        args = {value: None for own in copies for value, _ in own}
        numbers = {value: number for number, value in enumerate(args)}
        numbered = tuple(tuple(copy._replace(arg=numbers[value]) for value, copy in own) for own in copies)
        op = CopyBlocks(Strategy(tuple(arg.layout for arg in args), (result.layout,)), (result.spec,), numbered)
        self.nodes.append(Node(op, tuple(args), (result,), self.source))

    def _flat(self, sizes: Sequence[int], dtype: DType, name: str) -> Value:
        return Value(Spec((sum(sizes),), dtype), name, self._layout(pieces_of_sizes(sizes), sum(sizes)))

    def _layout(self, pieces: Pieces, length: int) -> Layout:
        return canonical(Layout(self.mesh, [DimSplit(0, tuple(range(len(self.mesh.shape))), pieces)]), (length,))


def _read(stored: Iterable[_Stored], patch: Patch, offset: int | None, shape: tuple[int, ...]) -> Iterator[_Copy]:
    """The copies of a patch into an array of `shape`, at `offset` in the result."""
    for holder, start, block in stored:
        if inside := patch.split(block)[0]:
            source = Place(start, tuple(map(len, block)), tuple(map(_compact, inside.indices)))
            yield (
                holder,
                BlockCopy(0, source, Place(offset, shape, tuple(map(_compact, inside.places))), inside.follows),
            )


def _compact(indices: Indices) -> range | tuple[int, ...]:
    listed = indices.tolist()
    step = (listed[1] - listed[0] if len(listed) > 1 else 1) or 1
    spaced = range(listed[0], listed[-1] + step, step)
    return spaced if list(spaced) == listed else tuple(listed)


def _size(block: Block) -> int:
    return math.prod(map(len, block))
