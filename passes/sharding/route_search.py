"""The cheapest way from one layout to another.

With nothing to reduce, each rank receives just what it lacks. The search is only over where to put
reductions, how a tensor lies when it turns into addends, and who takes what over the network.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from boxing.cost.patterns import pattern_of
from boxing.cost.topology import Topology
from boxing.cost.traffic import outside_source, volume
from boxing.cost.transfers import bytes_by_level, crosses_hosts, kept_bytes, link_of
from boxing.ir import Op, Spec
from boxing.ir.rule import SUMS
from boxing.ir.spec import is_half
from boxing.layouts import PICK, Layout
from boxing.layouts.layout import canonical
from boxing.layouts.volumes import lacking, largest_shard
from boxing.schedule.collective import Hop, Pattern
from boxing.schedule.local import Keep, MakePartial, Rescale

# When choosing layouts, latency and local copies count at a fraction of their cost: a bucket shares
# one latency among many boxings, and producers mostly write where the data is wanted.
LATENCY_SHARE = 1 / 256
COPY_SHARE = 1 / 64


class Leg(NamedTuple):
    step: Pattern | Op
    target: Layout


class Route(NamedTuple):
    legs: tuple[Leg, ...]
    latency: float
    transfer: float
    """Seconds, for the mean rank, so that equal totals of bytes tie exactly."""
    copying: float

    @property
    def weight(self) -> float:
        """The cost that layout inference sees."""
        return self.latency * LATENCY_SHARE + self.transfer + self.copying * COPY_SHARE


@lru_cache(maxsize=1 << 16)
def find_route(spec: Spec, source: Layout, target: Layout, topology: Topology) -> Route:
    if source == target:
        return Route((), 0.0, 0.0, 0.0)
    first = _relabelling(spec, source, target)
    first += _rescaling(spec, first[0].target if first else source, target)
    start = first[-1].target if first else source
    kept = [p for p in start.partial if p in target.partial and start.mesh == target.mesh]
    routes = []
    for whole in dict.fromkeys(_before_addends(spec, start, target, kept)):
        last = [] if whole == target else [Leg(_addends_from(whole, target), target)]
        for path in (*_paths(spec, start, whole), *_relays(spec, start, whole, topology)):
            stops = [canonical(layout, spec.shape) for layout in (start, *path, whole)]
            legs = [_leg(Hop(spec, a, b)) for a, b in pairwise(stops) if a != b]
            routes.append(_costed(spec, source, (*first, *legs, *last), topology))
    return min(routes, key=_rank)


def _rank(route: Route) -> tuple[float, int, float]:
    exchanges = sum(isinstance(leg.step, Pattern) and leg.step.kind == "exchange" for leg in route.legs)
    return float(f"{route.latency + route.transfer:.10g}"), exchanges, route.copying


def _relabelling(spec: Spec, source: Layout, target: Layout) -> list[Leg]:
    """Pending picks become a pending sum with no work, since all but one addend of each are zero."""
    wanted = any(kind in SUMS and (axis, PICK) in source.partial for axis, kind in target.partial)
    if wanted and source.mesh == target.mesh:
        return [Leg(Keep(contiguous=True), canonical(source.picks_as_sums(), spec.shape))]
    return []


def _rescaling(spec: Spec, source: Layout, target: Layout) -> list[Leg]:
    """Addends of a sum are those of an average but for a factor. Half floats could overflow on the way."""
    if source.mesh != target.mesh or is_half(spec.dtype):
        return []
    wanted = dict(target.partial)
    changed = {axis: wanted[axis] for axis, kind in source.partial if {kind, wanted.get(axis)} == {"sum", "avg"}}
    if not changed:
        return []
    times, over = (source.mesh.count(a for a, kind in changed.items() if kind == to) for to in ("avg", "sum"))
    relabelled = Layout(source.mesh, source.splits, (dict(source.partial) | changed).items())
    return [Leg(Rescale(times, over), canonical(relabelled, spec.shape))]


def _before_addends(spec: Spec, source: Layout, target: Layout, kept: list[tuple[int, str]]) -> Iterator[Layout]:
    """Layouts from which each rank can make its addend of `target` alone."""
    copied = Layout(target.mesh, target.splits, kept)
    yield canonical(copied, spec.shape)
    # An average of equal copies is exact, where scaling a part up by n is not.
    new = tuple(axis for axis, kind in target.partial if (axis, kind) not in kept and kind != "avg")
    if not new:
        return
    if source.mesh == target.mesh:
        yield canonical(_with_splits_of(source, copied, new, spec), spec.shape)
    for dim, length in enumerate(spec.shape):
        yield canonical(copied.split_further(dim, new, length), spec.shape)


def _with_splits_of(model: Layout, layout: Layout, axes: tuple[int, ...], spec: Spec) -> Layout:
    """`layout`, split further along those of `axes` that split `model`, on the same dims."""
    for split in model.splits:
        taken = tuple(axis for axis in split.axes if axis in axes)
        outer = layout.split_of(split.dim)
        nested = layout.split_further(split.dim, taken, spec.shape[split.dim]) if taken else layout
        if taken and split.axes == (outer.axes if outer else ()) + taken:
            exact = Layout(layout.mesh, [split if s.dim == split.dim else s for s in nested.splits], nested.partial)
            nested = exact if lacking(layout, exact, spec.shape) == 0 else nested
        layout = nested
    return layout


def _addends_from(whole: Layout, target: Layout) -> Op:
    new = [(axis, kind) for axis, kind in target.partial if axis not in whole.partial_axes]
    only_first = tuple(axis for axis, kind in new if kind in ("sum", "prod", PICK) and axis not in whole.split_axes)
    if not only_first and whole.splits == target.splits:
        return Keep(contiguous=True)
    return MakePartial(target, new[0][1], only_first)


def _paths(spec: Spec, source: Layout, target: Layout) -> Iterator[tuple[Layout, ...]]:
    """Layouts to pass through. The last of each path is the first to have the reductions done."""
    same_mesh = source.mesh == target.mesh
    reduced = tuple(axis for axis in source.partial_axes if axis not in target.partial_axes)
    if not reduced or spec.size == 0:
        yield ()
        return
    dims = list(enumerate(spec.shape))
    sliced = [source]
    if same_mesh:
        sliced.append(_with_splits_of(target, source, source.replica_axes, spec))
    for start in dict.fromkeys(sliced):
        yield start, start.without_partial(reduced)
        for dim, length in dims:
            yield start, start.split_further(dim, reduced, length)
            if start.replica_axes:
                yield start, start.split_further(dim, start.replica_axes + reduced, length)
    # Reducing straight into the target, where only one rank forms each sum or each column does so alike.
    if not target.replica_axes:
        yield ()
        return
    if same_mesh and pattern_of(Hop(spec, source, target)).kind == "reduce_scatter":
        yield ()
    for dim, length in dims:
        yield (target.split_further(dim, target.replica_axes, length),)


def _relays(spec: Spec, source: Layout, target: Layout, topology: Topology) -> Iterator[tuple[Layout, ...]]:
    """Replicas on another host can each take a part over the network, and then gather among themselves."""
    if source.mesh == target.mesh or source.partial or not spec.size or not spec.ndim:
        return
    if crosses_hosts(pattern_of(Hop(spec, source, target)), topology):
        dim = max(range(spec.ndim), key=lambda dim: (spec.shape[dim] >= target.mesh.size, -dim))
        for first in range(len(target.replica_axes)):
            yield (target.split_further(dim, target.replica_axes[first:], spec.shape[dim]),)


def _leg(hop: Hop) -> Leg:
    spec, source, target = hop
    if (hop.reduced and spec.size) or outside_source(hop) or lacking(source, target, spec.shape):
        return Leg(pattern_of(hop), target)
    inner_dims = range(1, spec.ndim)
    same_rows = all(source.split_of(dim) == target.split_of(dim) for dim in inner_dims)
    same_cuts = source.mesh == target.mesh or not any(target.split_of(dim) for dim in inner_dims)
    return Leg(Keep(contiguous=same_rows and same_cuts), target)


def _costed(spec: Spec, source: Layout, legs: tuple[Leg, ...], topology: Topology) -> Route:
    latency = transfer = copied = 0.0
    ranks = max(source.mesh.size, legs[-1].target.mesh.size)
    for step, target in legs:
        if isinstance(step, Pattern):
            hop = Hop(spec, source, target)
            latency += link_of(step, topology)[0]
            if volume(hop).busiest:
                far, near = bytes_by_level(step, hop, topology)
                slowest = far / topology.network_bandwidth + near / topology.bandwidth
                transfer += slowest / volume(hop).busiest * volume(hop).total / ranks
            copied += kept_bytes(hop)
        elif not isinstance(step, Keep):
            copied += largest_shard(target, spec.shape) * spec.dtype.itemsize
        source = target
    return Route(legs, latency, transfer, copied / topology.copy_bandwidth)


class FanOut(NamedTuple):
    """How to get a tensor into several layouts, each from the cheapest one already at hand."""

    weight: float
    parents: dict[Layout, Layout]


@lru_cache(maxsize=1 << 17)
def fan_out(spec: Spec, source: Layout, targets: tuple[Layout, ...], topology: Topology) -> FanOut:
    weight, parents, at_hand = 0.0, {}, [source]
    # The most replicated come first, as the others can then be slices of them.
    for target in sorted(targets, key=lambda t: (len(t.partial), t.mesh.count(t.split_axes))):
        if target != source:
            parent = min(at_hand, key=lambda layout: find_route(spec, layout, target, topology).weight)
            weight += find_route(spec, parent, target, topology).weight
            parents[target] = parent
            # Starting from a target that only moves the cuts saves little, and keeps the two out of one bucket.
            if not target.partial and (source.partial or target.replica_axes or target.mesh != source.mesh):
                at_hand.append(target)
    return FanOut(weight, parents)
