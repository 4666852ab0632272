"""Runs a placed program op by op with NumPy's kernels, for work that would not be run again if it were compiled."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import RunError
from boxing.ir import Array, DType, Node, Program, Shard, Value
from boxing.ir.exchange import Exchange
from boxing.ir.spec import accumulator
from boxing.ir.structure import Boxing, Check, Input, Output
from boxing.layouts import Box, Layout, box_shape, intersect, part_of
from boxing.layouts.strided import Strided
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.binding import UFUNCS, name_origin
from boxing.runtime.execution.memory import as_bytes
from boxing.runtime.job.team import Team


class _Held(NamedTuple):
    array: Array
    memory: Array
    """The dense array that it is a view of, or itself."""
    is_ours: bool
    """Whether the memory may be overwritten or given to a result."""


def _box(value: Value, rank: int) -> Box:
    return value.layout.box(value.shape, rank) or ()


def _shard(node: Node, rank: int) -> Shard:
    return Shard(rank, *[tuple([_box(value, rank) for value in side]) for side in (node.args, node.results)])


def _sources(source: Layout, target: Layout, rank: int) -> Iterator[int]:
    """In mesh order, the ranks whose shards or addends make up `rank`'s part of the target."""
    mesh = source.mesh
    alike = (*source.replica_axes, *target.partial_axes)
    own = mesh.index_along(alike, mesh.positions.get(rank, 0))
    return (other for place, other in enumerate(mesh.ranks) if mesh.index_along(alike, place) == own)


def pieces_for(node: Node, rank: int) -> list[tuple[int, Box]]:
    """What `rank` needs for a boxing, and from whom."""
    (source,), (target,) = node.args, node.results
    wanted, senders = _box(target, rank), _sources(source.layout, target.layout, rank)
    return [(other, box) for other in senders if (box := intersect(_box(source, other), wanted)) is not None]


def can_interpret(node: Node) -> bool:
    """A boxing may only finish reductions, or carry them along on one mesh."""
    if not isinstance(node.op, Boxing):
        return True
    source, target = node.args[0].layout, node.results[0].layout
    return not target.partial or (source.mesh == target.mesh and set(target.partial) <= set(source.partial))


class Interpreter:
    """One run. Collective, and in a simulation `team` is alone and serves every rank."""

    def __init__(self, program: Program, team: Team, rank: int, timeout: float | None) -> None:
        self._program, self._team, self._rank, self._timeout = program, team, rank, timeout
        self._held: dict[Value, dict[int, _Held]] = {}
        self._readers = Counter(arg for node in program for arg in node.args)
        self._users = Counter[int]()
        """How many live values lie in each memory."""

    def run(self, inputs: dict[str, Any]) -> dict[str, Shards]:
        """An input is `Shards`, or a whole value."""
        results, checks = {}, []
        for node in self._program:
            try:
                if isinstance(op := node.op, Input):
                    self._keep(node.results[0], self._input(inputs[op.key], node.results[0], op.donate))
                elif isinstance(op, Check):
                    checks += [(op.verdict, held.array.copy()) for held in self._held[node.args[0]].values()]
                elif isinstance(op, Output):
                    results[op.key] = self._output(node.args[0], op.layout)
                elif isinstance(op, Boxing):
                    self._keep(node.results[0], self._boxed(node))
                else:
                    made = self._made(node, self._ranks(node.results[0]))
                    for number, result in enumerate(node.results):
                        self._keep(result, {rank: outs[number] for rank, outs in made.items()})
            except BaseException as error:
                if any(isinstance(each.op, Boxing | Exchange) for each in self._program):
                    self._team.abandon_call(error)
                if not isinstance(error, RunError):
                    error.add_note(f"Raised on rank {self._team.rank}, in {name_origin(node)}.")
                raise
            self._readers.subtract(node.args)
            for value in dict.fromkeys((*node.args, *node.results)):
                if not self._readers[value]:
                    self._users.subtract(id(held.memory) for held in self._held.pop(value).values())
        for verdict, shard in checks:
            verdict(shard)
        return results

    def _ranks(self, value: Value) -> Sequence[int]:
        mesh = value.layout.mesh
        return mesh.ranks if self._team.comm is None else [self._rank] * (self._rank in mesh.positions)

    def _keep(self, value: Value, shards: dict[int, _Held]) -> None:
        self._held[value] = shards
        self._users.update(id(held.memory) for held in shards.values())

    def _input(self, given: Any, value: Value, donated: bool) -> dict[int, _Held]:
        if type(given) is not Shards:
            whole = np.asarray(given, value.dtype, "C")
            return dict.fromkeys(self._ranks(value), _Held(whole, whole, False))
        if donated:
            given.recall()
        dense = {rank: np.asarray(given.buffer(rank), order="C") for rank in self._ranks(value)}
        return {rank: _Held(array, array, donated and array.flags.writeable) for rank, array in dense.items()}

    def _is_spare(self, value: Value, rank: int) -> bool:
        """Whether this is the last use of a dense shard's memory."""
        array, memory, is_ours = self._held[value][rank]
        return is_ours and array is memory and self._readers[value] == 1 and self._users[id(memory)] == 1

    def _output(self, value: Value, layout: Layout | None) -> Shards:
        kind = ArrayType(value.shape, value.dtype, layout or value.layout, self._team.comm, self._rank, self._timeout)
        shards = self._held[value].items()
        return Shards(kind, {r: held.array if self._is_spare(value, r) else held.array.copy() for r, held in shards})

    def _made(self, node: Node, ranks: Sequence[int]) -> dict[int, list[_Held]]:
        if isinstance(node.op, Exchange):
            return self._exchanged(node, node.op, ranks)
        return {rank: self._computed(node, rank) for rank in ranks}

    def _computed(self, node: Node, rank: int) -> list[_Held]:
        op, args = node.op, [self._held[arg][rank] for arg in node.args]
        shard = _shard(node, rank)
        aliasing = op.aliasing(node.args[0].spec) if len(args) == 1 and 0 not in shard.shape else None
        if aliasing and args[0].array.size and (args[0].array.flags.c_contiguous or not aliasing.needs_contiguous):
            array, memory, is_ours = args[0]
            return [_Held(_viewed(node, shard, array, memory), memory, is_ours)]
        forms = [(box_shape(box), result.dtype) for box, result in zip(shard.results, node.results)]
        spare = [
            args[place].array
            for place in op.overwritable(len(args))
            if [(args[place].array.shape, args[place].array.dtype)] == forms and self._is_spare(node.args[place], rank)
        ]
        outs = spare[:1] or [np.empty(*form) for form in forms]
        if any(out.size for out in outs):
            op.bind(shard, [arg.array for arg in args], outs)()
        return [_Held(out, out, True) for out in outs]

    def _exchanged(self, node: Node, op: Exchange, ranks: Sequence[int]) -> dict[int, list[_Held]]:
        """The ranks in this process take turns. A message between two of them is a copy."""
        outs = {r: [np.empty(box_shape(_box(each, r)), each.dtype) for each in node.results] for r in ranks}
        kernels = {
            rank: op.swaps(
                _shard(node, rank),
                *[self._held[arg][rank].array for arg in node.args],
                out=outs[rank][0] if len(node.results) == 1 else tuple(outs[rank]),
            )
            for rank in ranks
        }
        while swaps := {rank: swap for rank, kernel in kernels.items() if (swap := next(kernel, None)) is not None}:
            posted: defaultdict[tuple[int, int], deque[Array]] = defaultdict(deque)
            sends, receives = [], []
            for rank, swap in swaps.items():
                for peer, data in _parcels(op, rank, swap.sends):
                    if peer in swaps:
                        posted[rank, peer].append(data)
                    else:
                        sends.append((peer, data))
            for rank, swap in swaps.items():
                for peer, data in _parcels(op, rank, swap.receives):
                    if peer in swaps:
                        data[:] = posted[peer, rank].popleft()
                    else:
                        receives.append((peer, data))
            self._team.exchange(sends, receives)
        return {rank: [_Held(out, out, True) for out in each] for rank, each in outs.items()}

    def _boxed(self, node: Node) -> dict[int, _Held]:
        (source,), (target,), held = node.args, node.results, self._held[node.args[0]]
        needs = {rank: pieces_for(node, rank) for rank in self._ranks(target)}
        sends, received = [], {}
        if self._team.comm is not None:
            for other in target.layout.mesh.ranks if held else ():
                box = intersect(_box(source, self._rank), _box(target, other))
                if (
                    other != self._rank
                    and box is not None
                    and self._rank in _sources(source.layout, target.layout, other)
                ):
                    sends.append(
                        (other, np.asarray(part_of(held[self._rank].array, box, _box(source, self._rank)), order="C"))
                    )
            for other, box in needs.get(self._rank, ()):
                if other != self._rank:
                    received[other] = np.empty(box_shape(box), source.dtype)
            self._team.exchange([(r, as_bytes(x)) for r, x in sends], [(r, as_bytes(x)) for r, x in received.items()])
        reduced = [pending for pending in source.layout.partial if pending not in target.layout.partial]
        made = {}
        for rank, pieces in needs.items():
            parts = [
                (box, received[other] if other in received else part_of(held[other].array, box, _box(source, other)))
                for other, box in pieces
            ]
            array = _joined(parts, _box(target, rank), target.dtype, reduced[0][1] if reduced else None)
            if (count := source.layout.mesh.count(axis for axis, kind in reduced if kind == "avg")) > 1:
                array /= count
            array = array.astype(target.dtype, copy=False)
            made[rank] = _Held(array, array, True)
        return made


def _parcels(op: Exchange, rank: int, side: Sequence[tuple[int, Array]]) -> list[tuple[int, Array]]:
    group = op.group.ranks_with(rank)
    return [(group[place], as_bytes(array)) for place, array in side if array.size]


def _viewed(node: Node, shard: Shard, array: Array, memory: Array) -> Array:
    dtype, offset = node.results[0].dtype, array.ctypes.data - memory.ctypes.data
    strides = tuple([stride // array.itemsize for stride in array.strides])
    view = node.op.view(shard, Strided(array.shape, strides, offset // array.itemsize))
    strides = tuple([stride * dtype.itemsize for stride in view.strides])
    return np.ndarray(view.shape, dtype, as_bytes(memory).data, view.offset * dtype.itemsize, strides)


def _joined(parts: Sequence[tuple[Box, Array]], whole: Box, dtype: DType, reduction: str | None) -> Array:
    """Parts with the same box are addends. Picks add exactly, as all but one of them are -0.0."""
    array, filled = np.empty(box_shape(whole), accumulator(dtype) if reduction else dtype), set()
    for box, part in parts:
        place = part_of(array, box, whole)
        if box in filled:
            UFUNCS.get(reduction or "", np.add)(place, part.astype(array.dtype, copy=False), out=place)
        else:
            place[...] = part
            filled.add(box)
    return array
