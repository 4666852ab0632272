"""Reads and writes of a split table by run-time indices that are split too. Each row travels once.

Where the same mesh axes split both, every rank sends each of its indices to the rank that owns the row. It does so in
batches, so an owner's memory stays small even if all ranks ask for the same row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Array, DType, Op, Rule, Shard, Spec, Strategy
from boxing.ir.exchange import Cargo, Group, Swap
from boxing.ir.op import result_specs
from boxing.ir.spec import position_dtype
from boxing.ir.strategies import strategies_from_rule
from boxing.ir.written import bytes_needed
from boxing.layouts import Box, DimSplit, Layout, Pieces, box_shape
from boxing.layouts.volumes import largest_shard
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.kernels import merge_at, read_rows, window
from boxing.ops.indexing.subscripts import in_bounds
from boxing.ops.local import LocalExchange
from boxing.ops.shape.slicing import Runs
from boxing.recording import Tensor

LEAST_SAVING = 1 << 18
"""Bytes for each rank that routing must save, to pay for its extra messages and its sort by owner."""
BATCH_BYTES = 1 << 21


class Roles(NamedTuple):
    """Where the table and the selection stand among an op's arguments and then its result."""

    tables: tuple[int, ...]
    selection: int

    @property
    def writes(self) -> bool:
        return -1 in self.tables


def _owner_axes(at: Addressing, table: Layout) -> tuple[int, ...]:
    return tuple(axis for split in table.splits if split.dim in at.looked_up for axis in split.axes)


def _asker_axes(at: Addressing, selection: Layout) -> set[int]:
    dims = [dim for dim, factor in enumerate(at.factors, at.position) if isinstance(factor, str)]
    return {axis for split in selection.splits if split.dim in dims for axis in split.axes}


def is_routed(at: Addressing, roles: Roles, layouts: Strategy) -> bool:
    operands = layouts.args + layouts.results
    return not _asker_axes(at, operands[roles.selection]).isdisjoint(_owner_axes(at, operands[roles.tables[0]]))


def with_routed(
    found: Sequence[Strategy],
    op: Op,
    at: Addressing,
    roles: Roles,
    args: tuple[Spec, ...],
    given: tuple[Layout | None, ...],
    wish: Layout | None,
) -> tuple[Strategy, ...]:
    """The strategies `found`, after the routed ones that move fewer bytes than any of them."""
    lies = next((layout for place in roles.tables if (layout := (*given, wish)[place])), None)
    if lies is None and 0 in roles.tables and roles.writes:
        return _splitting_the_target(op, at, roles, args, given) or tuple(found)
    if lies is None or not (owners := _owner_axes(at, lies)):
        return tuple(found)
    results, size = result_specs(op, args), lies.mesh.count(owners)
    selection = (*args, *results)[roles.selection]
    cost = _cost(at, selection, size)
    if not selection.size or 0 in at.lengths or any(bytes_needed(op, args, given, each) <= cost for each in found):
        return tuple(found)

    # The op runs as it would on a table that is whole along the looked-up dims, which then get their splits back.
    rule, seen = op.rule(*args), [*given, wish]
    labels = [*rule.args, *rule.results]
    for place, layout in enumerate(seen):
        if layout and roles.writes and layout.mesh == lies.mesh:
            seen[place] = layout.unsplit(tuple(set(layout.split_axes) - set(lies.split_axes)))
    for place in roles.tables:
        labels[place] = tuple(None if dim in at.looked_up else label for dim, label in enumerate(labels[place]))
        seen[place] = (layout := seen[place]) and layout.whole_along(*at.looked_up)
    whole = Rule(labels[:-1], labels[-1:], across=[factor for factor in at.factors if isinstance(factor, str)])
    splits, routed = [split for split in lies.splits if split.dim in at.looked_up], []
    for each in strategies_from_rule(whole, args, results, seen[:-1], seen[-1]):
        operands = [*each.args, *each.results]
        askers = _asker_axes(at, operands[roles.selection])
        if operands[0].mesh == lies.mesh and (askers == set(owners) if roles.writes else askers >= set(owners)):
            for place in roles.tables:
                operands[place] = Layout(lies.mesh, [*operands[place].splits, *splits])
            routed.append(Strategy(tuple(operands[:-1]), (operands[-1],)))
    return tuple(dict.fromkeys([*routed, *found]))


def _splitting_the_target(
    op: Op, at: Addressing, roles: Roles, args: tuple[Spec, ...], given: tuple[Layout | None, ...]
) -> tuple[Strategy, ...]:
    """Routed writes to a target that may be made in any layout, such as zeros. It is split as the picks are."""
    target, updates = args[:2]
    picks = [(given[1], at.position), *((layout, 0) for layout in given[2:])]
    for layout, dim in picks if at.looked_up else ():
        if layout and (split := layout.split_of(dim)):
            # Otherwise the updates are gathered, or the target is reduced.
            size = layout.mesh.count(split.axes)
            if min(target.size, updates.size) * target.dtype.itemsize * (size - 1) <= _cost(at, updates, size):
                break
            lies = Layout(layout.mesh, [DimSplit(at.looked_up[0], split.axes, None)]).fit(target.shape)
            return with_routed((), op, at, roles, args, (lies, *given[1:]), None)
    return ()


def _cost(at: Addressing, selection: Spec, size: int) -> float:
    """In bytes, of routing among `size` ranks."""
    sent = selection.size * selection.dtype.itemsize + math.prod(at.index_shape) * _address_dtype(at).itemsize
    return sent * (size - 1) / size + LEAST_SAVING * size


def _address_dtype(at: Addressing) -> DType:
    return position_dtype(math.prod(at.lengths))


def routed_take(at: Addressing, layouts: Strategy, table: Tensor, indices: Sequence[Tensor]) -> Tensor:
    spec = Spec(at.selected(table.shape, at.index_shape), table.dtype)
    fields = _fields(at, layouts.args[0], spec, layouts.results[0], ordered=False)
    return _RoutedTake.record([table, *indices], spec, layouts.results[0], "take", *fields)


def routed_update(
    at: Addressing, runs: Runs, merge: np.ufunc | None, layout: Layout, operands: Sequence[tuple[Tensor, Layout]]
) -> Tensor:
    """The operands are the target, the updates and the indices. With no `merge`, the updates overwrite."""
    (target, _), (updates, selection) = operands[:2]
    fields = _fields(at, layout, updates.value.spec, selection, ordered=merge is None)
    name = f"at.{merge.__name__}" if merge else "at.set"
    return _RoutedUpdate.record(operands, target.value.spec, layout, name, *fields, runs, merge)


def _fields(at: Addressing, table: Layout, spec: Spec, selection: Layout, ordered: bool) -> tuple[Any, ...]:
    """Those of a `_Routed`, from its group on."""
    group, picked = Group(table.mesh, _owner_axes(at, table)), range(at.position, at.position + len(at.index_shape))
    picks = math.prod(max(box_shape(selection.pieces_along(dim, spec.shape[dim]))) for dim in picked)
    width = largest_shard(selection, spec.shape) // picks
    batch = max(BATCH_BYTES // (width * spec.dtype.itemsize + 8), 1)
    starts = range(0, picks, batch)
    # A group's share of the selection, which is all of it unless other mesh axes split it too.
    total = -(-math.prod(at.index_shape) * group.size // table.mesh.count(_picked_axes(selection, picked)))
    cargo = [
        Cargo("rows", total * width, spec.dtype),
        Cargo("indices", total, _address_dtype(at)),
        Cargo("counts", 3 * len(starts) * group.size**2, np.dtype(np.int64)),
    ]
    if ordered:
        cargo.append(Cargo("order", total, position_dtype(math.prod(at.index_shape))))
    owned = tuple(table.pieces_along(dim, at.lengths[at.dims.index(dim)]) for dim in at.looked_up)
    return group, tuple(cargo), at, owned, starts


def _picked_axes(selection: Layout, picked: range) -> list[int]:
    return [axis for split in selection.splits if split.dim in picked for axis in split.axes]


class _Batch:
    """Some of a rank's picks in the order of their owners, and the picks that all ranks ask of this one."""

    def __init__(self, places: Array, sent: Array, received: Array) -> None:
        self.places, self._sent, self._received = places, sent.cumsum(), received.cumsum()
        self.asked: tuple[Array, ...] = ()
        """Indices into this rank's shard, for each indexed dim."""

    def room(self, like: Array) -> Array:
        return np.empty((self._received[-1], *like.shape[1:]), like.dtype)

    def to_owners(self, own: Array, room: Array) -> Swap:
        return Swap(
            *(list(enumerate(np.split(x, ends[:-1]))) for x, ends in [(own, self._sent), (room, self._received)])
        )

    def from_owners(self, answers: Array, own: Array) -> Swap:
        return Swap(*self.to_owners(own, answers)[::-1])


@dataclass(frozen=True)
class _Routed(LocalExchange):
    at: Addressing = field(repr=False)
    owned: tuple[Pieces, ...] = field(repr=False)
    """The shards of each looked-up dim."""
    starts: range = field(repr=False)
    """Of the batches. Every rank runs as many as the one with the most picks."""

    def _batches(self, box: Box, shape: tuple[int, ...], indices: Sequence[Array]) -> Iterator[Swap | _Batch]:
        """Each batch, after the swaps that bring its indices to their owners. `shape` is that of this rank's picks."""
        at, size = self.at, self.group.size
        columns, fault = self._columns(shape, indices)
        looked_up = [at.dims.index(dim) for dim in at.looked_up]
        for start in self.starts:
            picks = [column[start : start + self.starts.step] for column in columns]
            owners = np.zeros(len(picks[0]), np.min_scalar_type(size))
            for number, pieces in zip(looked_up, self.owned):
                if len(pieces) > 1:
                    owners = owners * len(pieces) + _piece_of(picks[number], pieces, owners.dtype)
            told, heard = np.empty((2, size, 3), np.int64)
            told[:, 0], told[:, 1:] = np.bincount(owners, minlength=size), fault
            yield Swap(list(enumerate(told)), list(enumerate(heard)))
            # A rank that raised alone would leave the others waiting.
            for number, index in heard[heard[:, 1] >= 0, 1:]:
                in_bounds(index, at.lengths[number], at.dims[number], at.source)
            order = owners.argsort(kind="stable")
            batch = _Batch(order + start, told[:, 0], heard[:, 0])
            flat = picks[0] if len(picks) == 1 else np.ravel_multi_index(picks, at.lengths)
            addresses = flat.astype(_address_dtype(at))[order]
            yield batch.to_owners(addresses, asked := batch.room(addresses))
            found = [asked] if len(picks) == 1 else np.unravel_index(asked, at.lengths)
            offsets = [box[dim][0] if dim in at.looked_up else 0 for dim in at.dims]
            batch.asked = tuple(np.subtract(index, offset, dtype=np.intp) for index, offset in zip(found, offsets))
            yield batch

    def _columns(self, shape: tuple[int, ...], indices: Sequence[Array]) -> tuple[list[Array], tuple[int, int]]:
        """A flat index for each indexed dim; and which of them has a value out of range, or -1, with that value."""
        arrays, columns, fault = iter(indices), [], (-1, 0)
        for number, (length, followed) in enumerate(zip(self.at.lengths, self.at.follows)):
            index = next(arrays) if followed is None else np.indices(shape, sparse=True)[followed]
            low, high = (int(index.min()), int(index.max())) if index.size else (0, 0)
            if low < -length or high >= length:
                fault, index = (number, low if low < -length else min(high, 2**63 - 1)), np.zeros_like(index)
            elif low < 0:
                index = index.astype(np.intp) % length
            columns.append(np.broadcast_to(index.astype(np.intp, copy=False), shape).reshape(-1))
        return columns, fault

    def _by_pick(self, selection: Array) -> tuple[tuple[int, ...], Array]:
        """The shape of the picks, and the selection with a row for each."""
        first, last = self.at.position, self.at.position + len(self.at.index_shape)
        shape = selection.shape[first:last]
        merged = selection.reshape(*selection.shape[:first], math.prod(shape), *selection.shape[last:])
        return shape, np.moveaxis(merged, first, 0)


def _piece_of(index: Array, pieces: Pieces, dtype: DType) -> Array:
    held = np.array(sorted((start, place) for place, (start, stop) in enumerate(pieces) if start < stop))
    return held[:, 1].astype(dtype)[held[1:, 0].searchsorted(index, "right")]


@dataclass(frozen=True)
class _RoutedTake(_Routed):
    def swaps(self, shard: Shard, table: Array, *indices: Array, out: Array) -> Iterator[Swap]:
        shape, rows = self._by_pick(out)
        table = np.moveaxis(table, self.at.dims, range(len(self.at.dims)))
        for step in self._batches(shard.args[0], shape, indices):
            if isinstance(step, Swap):
                yield step
                continue
            answers, own = step.room(rows), np.empty((len(step.places), *rows.shape[1:]), rows.dtype)
            if len(step.asked) > 1:
                answers[...] = table[step.asked]
            elif answers.size:
                read_rows(table, step.asked[0], 0, answers)
            yield step.from_owners(answers, own)
            rows[step.places] = own


@dataclass(frozen=True)
class _RoutedUpdate(_Routed):
    runs: Runs = field(repr=False)
    merge: np.ufunc | None = field(repr=False)

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)

    def swaps(self, shard: Shard, target: Array, updates: Array, *indices: Array, out: Array) -> Iterator[Swap]:
        out[...] = target
        at, (shape, rows) = self.at, self._by_pick(updates)
        table = np.moveaxis(window(out, self.runs, at, shard), at.dims, range(len(at.dims)))
        counter = position_dtype(math.prod(at.index_shape))
        latest = np.full(0 if self.merge else table.shape[: len(at.dims)], -1, counter)
        corner = [start for start, _ in shard.args[1][at.position :]]
        for step in self._batches(shard.results[0], shape, indices):
            if isinstance(step, Swap):
                yield step
                continue
            own = np.ascontiguousarray(rows[step.places])
            yield step.to_owners(own, arrived := step.room(own))
            if self.merge:
                merge_at(self.merge, out, table, step.asked, arrived)
                continue
            # Where an index repeats, the last value stays, whichever rank and batch it comes in.
            places = [index + start for index, start in zip(np.unravel_index(step.places, shape), corner)]
            numbers = np.ravel_multi_index(places, at.index_shape).astype(counter)
            yield step.to_owners(numbers, turns := step.room(numbers))
            np.maximum.at(latest, step.asked, turns)
            if not (wins := latest[step.asked] == turns).all():
                step.asked, arrived = tuple(index[wins] for index in step.asked), arrived[wins]
            table[step.asked] = arrived
