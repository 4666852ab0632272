"""Which ranks hold which part of a tensor, as a grid that stays small on any mesh."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from boxing.wording import Text, listed, numbers

if TYPE_CHECKING:
    from boxing.layouts.layout import Layout

MOST_BANDS = 8
MOST_OUTLIERS = 3
ELIDED = -1


class Band(NamedTuple):
    """A row or a column of the grid."""

    start: int
    stop: int
    piece: int
    """Its coordinate along the mesh axes that split the dim, or ELIDED for many pieces in one."""


class ShardMap(NamedTuple):
    dims: tuple[int | None, int | None]
    """The tensor dims that run down and across."""
    rows: list[Band]
    columns: list[Band]
    holders: list[list[str]]
    """The ranks in each cell."""
    notes: list[str]


def shard_map(layout: Layout, shape: tuple[int, ...]) -> ShardMap:
    """For a layout fitted to `shape`. It shows two dims, the split ones first."""
    mesh = layout.mesh
    shown = sorted(sorted(range(len(shape)), key=lambda dim: layout.split_of(dim) is None)[:2])
    down, across = [None, None, *shown][-2:]
    row_axes, column_axes = (_axes(layout, dim) for dim in (down, across))
    hidden = [split for split in layout.splits if split.dim not in shown]
    order = [*row_axes, *column_axes, *(axis for split in hidden for axis in split.axes)]
    order += [axis for axis in range(len(mesh.shape)) if axis not in order]
    ranks = mesh.rank_array.reshape(mesh.shape).transpose(order)
    ranks = ranks.reshape(mesh.count(row_axes), mesh.count(column_axes), -1)
    rows, columns = _bands(layout, shape, down), _bands(layout, shape, across)
    holders = [
        [
            "..." if ELIDED in (row.piece, column.piece) else numbers(ranks[row.piece, column.piece].tolist())
            for column in columns
        ]
        for row in rows
    ]

    def names(axes: tuple[int, ...]) -> str:
        return ",".join(mesh.names[axis] for axis in axes)

    notes = []
    for split in layout.splits:
        lengths = [stop - start for start, stop in layout.pieces(split, shape[split.dim])]
        if max(lengths) - min(lengths) > 1 and (len(lengths) > MOST_BANDS or split in hidden):
            notes.append(f"Shards have from {min(lengths):,} to {max(lengths):,} of dim {split.dim}.")
    for split in hidden:
        cuts = listed(f"{start}:{stop}" for start, stop in layout.pieces(split, shape[split.dim]))
        notes.append(f"A cell's ranks split dim {split.dim} along {names(split.axes)}: {cuts}.")
    notes += [
        f"Along {names((axis,))}, a cell's ranks hold parts of a pending {kind}." for axis, kind in layout.partial
    ]
    if layout.replica_axes:
        notes.append(f"Along {names(layout.replica_axes)}, a cell's ranks hold copies.")
    return ShardMap((down, across), rows, columns, holders, notes)


def _axes(layout: Layout, dim: int | None) -> tuple[int, ...]:
    return next((split.axes for split in layout.splits if split.dim == dim), ())


def _bands(layout: Layout, shape: tuple[int, ...], dim: int | None) -> list[Band]:
    if dim is None:
        return [Band(0, 1, 0)]
    split = layout.split_of(dim)
    pieces = layout.pieces(split, shape[dim]) if split else ((0, shape[dim]),)
    order = sorted(range(len(pieces)), key=pieces.__getitem__)
    if len(order) <= MOST_BANDS:
        return [Band(*pieces[at], at) for at in order]
    lengths = [stop - start for start, stop in pieces]
    usual = sorted(lengths)[len(lengths) // 2]
    # An even split's pieces differ by 1.
    larger = sorted((at for at in order if lengths[at] > usual + 1), key=lambda at: -lengths[at])
    kept = {*order[:3], order[-1], *larger[:MOST_OUTLIERS]}
    bands = []
    for is_kept, group in groupby(order, kept.__contains__):
        run = list(group)
        if is_kept or len(run) == 1:
            bands += [Band(*pieces[at], at) for at in run]
        else:
            bands.append(Band(pieces[run[0]][0], max(pieces[at][1] for at in run), ELIDED))
    return bands


def draw(layout: Layout, shape: tuple[int, ...]) -> str:
    grid = shard_map(layout, shape)
    lefts, tops = (
        ["" if dim is None else f"{band.start}:{band.stop}" for band in bands]
        for dim, bands in zip(grid.dims, (grid.rows, grid.columns))
    )
    margin = max(map(len, lefts))
    widths = [max(map(len, column)) for column in zip(tops, *grid.holders)]

    def line(left: str, cells: list[str], wall: str) -> str:
        inside = wall.join(f" {cell:^{width}} " for cell, width in zip(cells, widths))
        return f"{left:>{margin}} {wall}{inside}{wall}".rstrip()

    rule = f"{'':{margin}} +{'+'.join('-' * (width + 2) for width in widths)}+"
    directions = [f"dim {dim} {way}" for dim, way in zip(grid.dims, ("down", "across")) if dim is not None]
    lines = [", ".join([f"Ranks that hold {shape} as {layout}", *directions]), line("", tops, " "), rule]
    for left, cells in zip(lefts, grid.holders):
        lines += [line(left, cells, "|"), rule]
    return Text.of(filter(None, lines + grid.notes))
