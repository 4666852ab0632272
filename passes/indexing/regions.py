"""Which elements of a tensor each rank needs, and how several such needs share one fetch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from boxing.cost.patterns import pattern_of
from boxing.ir import Node, Shape, Spec, Value
from boxing.ir.structure import Boxing
from boxing.layouts import DimSplit, Layout, Pieces
from boxing.layouts.layout import canonical
from boxing.layouts.volumes import held, lacking
from boxing.ops.indexing.scatter import Update
from boxing.ops.shape.slicing import Run, Runs, Slice, overlap, whole_runs
from boxing.schedule.collective import Hop

MAX_UPDATES = 32
"""How many updates a fetch may move ahead of."""
SMALL_SLICE = 2
"""It does so only if its slice is at most one part in this many, as the older tensor must be kept for it."""
MAX_TRIES = 8
"""A region is tried with this many of the fetches before it, so that many slices of one tensor stay cheap."""


class Region(NamedTuple):
    """A slice of a tensor, in a layout whose boxes may overlap and need not cover it."""

    runs: Runs
    layout: Layout

    @property
    def shape(self) -> Shape:
        return tuple(run.length for run in self.runs)


def is_recut(node: Node) -> bool:
    """Whether it is a boxing that only moves elements within one mesh."""
    if not isinstance(node.op, Boxing) or node.op.cause.pinned:
        return False
    source, target = node.args[0].layout, node.results[0].layout
    return source.mesh == target.mesh and not source.partial and not target.partial and not node.args[0].spec.varlen


def sliced_from(value: Value, producers: dict[Value, Node]) -> tuple[Value, Runs]:
    """The tensor that `value` is a slice of, as that lies; or `value` itself, whole."""
    runs = whole_runs(value.shape)
    while isinstance((node := producers[value]).op, Slice):
        if value.layout != as_sliced(node.args[0].layout, node.args[0].shape, node.op.runs).layout:
            break
        value, runs = node.args[0], tuple(map(Run.then, node.op.runs, runs))
    return value, runs


def before_updates(tensor: Value, runs: Runs, producers: dict[Value, Node]) -> Value:
    """The earliest version of a tensor in which this slice is the same."""
    if Slice(runs).infer(tensor.spec).size * SMALL_SLICE > tensor.spec.size:
        return tensor
    for _ in range(MAX_UPDATES):
        node = producers[tensor]
        if not isinstance(node.op, Update) or overlap(runs, node.op.runs) or node.args[0].layout != tensor.layout:
            break
        tensor = node.args[0]
    return tensor


@lru_cache(maxsize=1 << 14)
def as_sliced(layout: Layout, shape: Shape, runs: Runs) -> Region:
    """What each rank has of a slice of a tensor that lies in `layout`."""
    splits = []
    for split in layout.splits:
        pieces, run = layout.pieces(split, shape[split.dim]), runs[split.dim]
        splits.append(split._replace(pieces=run.window(0, shape[split.dim]).from_factor(pieces, run.length)))
    return Region(runs, canonical(Layout(layout.mesh, splits, layout.partial), tuple(run.length for run in runs)))


def missing(layout: Layout, shape: Shape, region: Region) -> int:
    """Elements of a region that ranks lack, where the whole tensor lies in `layout`."""
    return lacking(as_sliced(layout, shape, region.runs).layout, region.layout, region.shape)


@lru_cache(maxsize=1024)
def fetches(layout: Layout, spec: Spec, regions: tuple[Region, ...]) -> dict[Region, Region]:
    """For each region, the one to fetch in its stead. Regions that overlap share one, if that sends no more."""
    groups: list[tuple[Region, list[Region]]] = []
    for region in sorted(dict.fromkeys(regions), key=lambda each: [min(run.start, run.last) for run in each.runs]):
        fetch, members = region, [region]
        for at in reversed(range(max(len(groups) - MAX_TRIES, 0), len(groups))):
            if both := _shared(layout, spec, groups[at][0], fetch):
                fetch, members = both, groups.pop(at)[1] + members
        groups.append((fetch, members))
    return {member: fetch for fetch, members in groups for member in members}


def fetched_bytes(tensor: Value, regions: Iterable[Region]) -> int:
    shared = dict.fromkeys(fetches(tensor.layout, tensor.spec, tuple(regions)).values())
    return sum(missing(tensor.layout, tensor.shape, each) for each in shared) * tensor.dtype.itemsize


def _shared(layout: Layout, spec: Spec, a: Region, b: Region) -> Region | None:
    both = _hull(a, b)
    if both is None or _size(both) >= _size(a) + _size(b):
        return None
    if missing(layout, spec.shape, both) > missing(layout, spec.shape, a) + missing(layout, spec.shape, b):
        return None
    # MPI's named collectives take boxes that are equal or disjoint. Only an exchange takes any.
    hop = Hop(Spec(both.shape, spec.dtype), as_sliced(layout, spec.shape, both.runs).layout, both.layout)
    return both if pattern_of(hop).kind == "exchange" or _is_tiling(both) else None


def _size(region: Region) -> float:
    return float(held(region.layout, region.shape).sum(dtype=float))


def _is_tiling(region: Region) -> bool:
    for split in region.layout.splits:
        ends = [0, *(at for piece in split.pieces or () for at in piece), region.shape[split.dim]]
        if split.pieces and ends[::2] != ends[1::2]:
            return False
    return True


def _hull(a: Region, b: Region) -> Region | None:
    """The least region that gives each rank its part of both."""
    if [split[:2] for split in a.layout.splits] != [split[:2] for split in b.layout.splits]:
        return None
    runs = []
    for one, other in zip(a.runs, b.runs):
        ends = [one.start, one.last, other.start, other.last]
        steps = [run.step for run in (one, other) if run.length > 1]
        step = math.gcd(one.start - other.start, *steps) or 1
        runs.append(Run.at(min(ends), (max(ends) - min(ends)) // step + 1, step))
    splits = []
    for dim, axes, _ in a.layout.splits:
        pieces = tuple(
            (min(x[0], y[0]), max(x[1], y[1])) if x[0] < x[1] and y[0] < y[1] else x if x[0] < x[1] else y
            for x, y in zip(_spans_in(runs[dim], a, dim), _spans_in(runs[dim], b, dim))
        )
        splits.append(DimSplit(dim, axes, pieces))
    return Region(tuple(runs), canonical(Layout(a.layout.mesh, splits), tuple(run.length for run in runs)))


def _spans_in(outer: Run, region: Region, dim: int) -> Pieces:
    """The span of `outer` that holds each of a region's pieces."""
    split, run = region.layout.split_of(dim), within(outer, region.runs[dim])
    assert split is not None
    spans = []
    for start, stop in region.layout.pieces(split, run.length):
        low, high = sorted((run.start + start * run.step, run.start + (stop - 1) * run.step))
        spans.append((low, high + 1) if start < stop else (0, 0))
    return tuple(spans)


@lru_cache(maxsize=4096)
def within(outer: Run, run: Run) -> Run:
    """Where the indices of `run` lie in `outer`, which has them all."""
    return run.overlap(outer)[1]
