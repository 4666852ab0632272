"""Which of MPI's collectives a hop is, and over which mesh axes."""

from __future__ import annotations

from functools import lru_cache

from boxing.cost.traffic import is_all_reduce, outside_source
from boxing.layouts import DimSplit, Layout
from boxing.layouts.volumes import held, spans
from boxing.schedule.collective import Hop, Pattern


@lru_cache(maxsize=1 << 16)
def pattern_of(hop: Hop) -> Pattern:
    mesh = hop.source.mesh
    kinds = [reduction for _, reduction in hop.reduced]
    reduction = "avg" if "avg" in kinds else kinds[0] if kinds else None
    divisor = mesh.count(axis for axis, kind in hop.reduced if kind == "avg")
    dtype = hop.spec.dtype if kinds else None
    if mesh != hop.target.mesh:
        axes = tuple(range(len(mesh.shape)))
        return Pattern(_kind_between_meshes(hop), mesh, axes, hop.target.mesh, reduction, divisor, dtype)
    moving = {split.dim: axes for split in hop.source.splits if (axes := _moving_axes(hop, split))}
    axes = tuple(sorted([axis for axis, _ in hop.reduced] + [axis for each in moving.values() for axis in each]))
    splits_all = set(axes) <= set(hop.target.split_axes)
    if kinds:
        kind = "all_reduce" if is_all_reduce(hop) else "reduce_scatter" if splits_all and not moving else "exchange"
    elif axes and set(axes).isdisjoint(hop.target.split_axes):
        kind = "all_gather"
    else:
        # Cuts that shift along one dim involve neighbours only.
        shifts = any(split.dim in moving and not set(axes).isdisjoint(split.axes) for split in hop.target.splits)
        kind = "all_to_all" if axes and splits_all and not shifts else "exchange"
    return Pattern(kind, mesh, axes, None, reduction, divisor, dtype)


def _moving_axes(hop: Hop, split: DimSplit) -> tuple[int, ...]:
    """The inner axes of a source split along which some rank needs another's data."""
    shape = hop.spec.shape
    start, stop = spans(hop.target, shape)[split.dim]
    empty = held(hop.target, shape) == 0
    for depth in range(len(split.axes), 0, -1):
        outer = Layout(hop.source.mesh, [split]).unsplit(split.axes[depth:])
        outer_start, outer_stop = spans(outer, shape)[split.dim]
        if (empty | ((outer_start <= start) & (stop <= outer_stop))).all():
            return split.axes[depth:]
    return split.axes


def _kind_between_meshes(hop: Hop) -> str:
    source, target = hop.source, hop.target
    if hop.reduced:
        all_contribute = source.mesh.count(source.partial_axes) == source.mesh.size
        return "reduce" if all_contribute and target.mesh.size == 1 and not outside_source(hop) else "exchange"
    if target.splits or target.mesh.size == 1:
        return "exchange"
    if source.mesh.size == 1:
        return "broadcast"
    same_ranks = source.mesh.size == target.mesh.size and not outside_source(hop)
    return "all_gather" if same_ranks and not source.replica_axes else "exchange"
