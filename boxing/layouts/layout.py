"""Meshes of ranks, and layouts: a box for each rank of a mesh, plus pending reductions."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import LayoutError, LimitError, ShapeError
from boxing.layouts.boxes import Box, Pieces, box_shape, box_slices, even_pieces, pieces_of_sizes, subdivide
from boxing.layouts.drawing import draw
from boxing.layouts.placements import PICK, B, Broadcast, Partial, Placement, Split, commute

MAX_RANKS = 2**20


class Mesh:
    """Ranks arranged along named axes, row-major: `Mesh(dp=2, tp=3)` or `Mesh(x=2, ranks=[3, 1])`."""

    def __init__(self, /, *positional: object, ranks: Iterable[int] | None = None, **axes: int) -> None:
        if positional or not axes:
            raise LayoutError("a mesh takes named axes and their sizes, as in Mesh(dp=2, tp=3).")
        for name, size in axes.items():
            if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
                raise LayoutError(f"mesh axis {name} has size {size!r}. Give a whole number, 1 or more.")
        self.names = tuple(axes)
        self.shape = tuple(map(int, axes.values()))
        self.size = math.prod(self.shape)
        if self.size > MAX_RANKS:
            raise LimitError(f"this mesh has {self.size:,} ranks, and the limit is {MAX_RANKS:,}. Use smaller axes.")
        self.ranks_were_chosen = ranks is not None
        self.ranks = tuple(range(self.size)) if ranks is None else self._checked(ranks)
        self._hash = hash((self.names, self.shape, self.ranks))

    def _checked(self, ranks: Iterable[int]) -> tuple[int, ...]:
        try:
            chosen = tuple(map(operator.index, np.ravel(list(ranks))))
        except (TypeError, ValueError):
            raise LayoutError(f"ranks={ranks!r} is not a list of integers. Write it as ranks=[3, 1].") from None
        if len(chosen) != self.size or len(set(chosen)) != self.size or min(chosen) < 0:
            raise LayoutError(
                f"a mesh of shape {self.shape} needs {self.size} different ranks, none negative, "
                f"but got {list(chosen)}. Change the ranks or the axis sizes."
            )
        if max(chosen) >= MAX_RANKS:
            raise LimitError(f"rank {max(chosen):,} is past the limit of {MAX_RANKS:,} ranks. Use lower ranks.")
        return chosen

    def layout(self, /, *positional: Placement, **named: Placement) -> Layout:
        """A layout from one placement for each axis, by position or by name. Unnamed axes are B."""
        if positional and (named or len(positional) != len(self.names)):
            raise LayoutError(
                f"{self!r} has {len(self.names)} axes, but {len(positional)} placements came by position. "
                f"Give one for each axis, or name them all, as in layout({self.names[0]}=S(0))."
            )
        placements = dict(enumerate(positional)) | {self.axis(name): p for name, p in named.items()}
        by_dim: dict[int, list[tuple[int, Split]]] = {}
        partial = []
        for axis, placement in sorted(placements.items()):
            if isinstance(placement, Split):
                by_dim.setdefault(placement.dim, []).append((axis, placement))
            elif isinstance(placement, Partial):
                partial.append((axis, placement.reduction))
            elif not isinstance(placement, Broadcast):
                raise LayoutError(f"{self.names[axis]}={placement!r} is not a placement. Use S(dim), B or P().")
        if not commute(reduction for _, reduction in partial):
            raise LayoutError(
                f"the reductions {[reduction for _, reduction in partial]} don't commute, so they can't share "
                "a layout. Use one kind, or sum with avg."
            )
        return Layout(self, [self._nest(dim, splits) for dim, splits in by_dim.items()], partial)

    def _nest(self, dim: int, splits: list[tuple[int, Split]]) -> DimSplit:
        axes = tuple(axis for axis, _ in splits)
        pieces: Pieces | None = None
        for depth, (axis, split) in enumerate(splits):
            count = self.shape[axis]
            if split.sizes is None:
                pieces = pieces and subdivide(pieces, [count])
                continue
            total, outer = sum(split.sizes), self.sizes(axes[:depth])
            pieces = pieces or even_pieces(total * math.prod(outer), outer)
            if len(split.sizes) != count or any(stop - start != total for start, stop in pieces):
                raise LayoutError(
                    f"{self.names[axis]}={split!r} doesn't fit. Give {count} sizes, one for each rank along "
                    "the axis, that add up to the length that they split."
                )
            pieces = tuple(part for start, _ in pieces for part in pieces_of_sizes(split.sizes, start))
        return DimSplit(dim, axes, pieces)

    def spec(self, *dims: str | Sequence[str] | None) -> Layout:
        """A layout from the mesh axes that split each tensor dim, outermost first."""
        splits = [DimSplit(dim, self.axes(names)) for dim, names in enumerate(dims) if names]
        used = [axis for split in splits for axis in split.axes]
        if len(set(used)) != len(used):
            raise LayoutError(f"spec{dims} uses a mesh axis twice. An axis can split only one dim.")
        return Layout(self, splits)

    def auto(self) -> Layout:
        """In place of the layout of an input, a variable or an output: the compiler chooses one on this mesh."""
        return AutoLayout(self)

    def axis(self, name: str) -> int:
        if name not in self.names:
            raise LayoutError(f"{self!r} has no axis {name!r}. Use one of {', '.join(self.names)}.")
        return self.names.index(name)

    def axes(self, names: str | Sequence[str]) -> tuple[int, ...]:
        listed: Sequence[Any] = names if isinstance(names, tuple | list) else [names]
        return tuple(map(self.axis, listed))

    def sizes(self, axes: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in axes)

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.sizes(axes))

    @cached_property
    def positions(self) -> dict[int, int]:
        """Each rank's row-major position."""
        return {rank: position for position, rank in enumerate(self.ranks)}

    @cached_property
    def rank_array(self) -> np.ndarray[Any, Any]:
        return np.array(self.ranks)

    def index_along(self, axes: Iterable[int], position: Any) -> Any:
        """The row-major coordinate along `axes` of a position, or of an array of them."""
        index = position * 0
        for axis in axes:
            index = index * self.shape[axis] + position // math.prod(self.shape[axis + 1 :]) % self.shape[axis]
        return index

    def groups(self, axes: Sequence[int]) -> tuple[tuple[int, ...], ...]:
        """The sets of ranks that differ only along `axes`."""
        others = [axis for axis in range(len(self.shape)) if axis not in axes]
        grid = self.rank_array.reshape(self.shape).transpose(*others, *axes)
        return tuple(map(tuple, grid.reshape(-1, self.count(axes)).tolist()))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Mesh)
            and (self._hash, self.names, self.shape) == (other._hash, other.names, other.shape)
            and self.ranks == other.ranks
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached hash holds in one process only.
        return _rebuild_mesh, (
            dict(zip(self.names, self.shape)),
            self.ranks if self.ranks_were_chosen else None,
        )

    def __repr__(self) -> str:
        parts = [f"{name}={size}" for name, size in zip(self.names, self.shape)]
        if self.ranks != tuple(range(self.size)):
            parts.append(f"ranks={list(self.ranks)}")
        return f"Mesh({', '.join(parts)})"


def _rebuild_mesh(axes: dict[str, int], ranks: tuple[int, ...] | None) -> Mesh:
    return Mesh(ranks=ranks, **axes)


class DimSplit(NamedTuple):
    """One tensor dim, cut by mesh axes (outermost first), evenly unless `pieces` says otherwise."""

    dim: int
    axes: tuple[int, ...]
    pieces: Pieces | None = None


class Layout:
    """How a tensor lies on a mesh. Make one with `mesh.layout` or `mesh.spec`."""

    def __init__(self, mesh: Mesh, splits: Iterable[DimSplit] = (), partial: Iterable[tuple[int, str]] = ()) -> None:
        self.mesh = mesh
        self.splits = tuple(sorted(splits))
        self.partial = tuple(sorted(partial))
        self.split_axes = tuple(sorted(axis for split in self.splits for axis in split.axes))
        self.partial_axes = tuple(axis for axis, _ in self.partial)
        self._hash = hash((mesh, self.splits, self.partial))

    @cached_property
    def replica_axes(self) -> tuple[int, ...]:
        taken = self.split_axes + self.partial_axes
        return tuple(axis for axis, size in enumerate(self.mesh.shape) if size > 1 and axis not in taken)

    @property
    def placements(self) -> tuple[Placement, ...]:
        """One placement for each mesh axis. These don't show the order or the sizes of a nested split."""
        found: dict[int, Placement] = {axis: Partial(kind) for axis, kind in self.picks_as_sums().partial}
        for dim, axes, pieces in self.splits:
            sizes = box_shape(pieces) if pieces and len(axes) == 1 else None
            found |= dict.fromkeys(axes, Split(dim, sizes))
        return tuple(found.get(axis, B) for axis in range(len(self.mesh.shape)))

    def fit(self, shape: tuple[int, ...], what: str = "the tensor") -> Layout:
        """The one canonical form of this layout for `shape`. Raises if it doesn't suit the shape."""
        for dim, axes, pieces in self.splits:
            name = self.mesh.names[axes[0]]
            if not -len(shape) <= dim < len(shape):
                choices = " or ".join(f"S({d})" for d in range(len(shape)))
                remedy = f"Use {choices}, or leave" if choices else "Leave"
                raise LayoutError(
                    f"{what} is {shape}, but {name}=S({dim}) splits dim {dim}.\n{remedy} {name} out to broadcast it."
                )
            if pieces and (total := max(stop for _, stop in pieces)) != shape[dim]:
                raise LayoutError(
                    f"{what} is {shape}, but the sizes of {name}=S({dim}) add up to {total}. "
                    f"Make them add up to {shape[dim]}."
                )
        return canonical(self, shape)

    def pieces(self, split: DimSplit, length: int) -> Pieces:
        return split.pieces or even_pieces(length, self.mesh.sizes(split.axes))

    def pieces_along(self, dim: int, length: int) -> Pieces:
        """Each shard's (start, stop) in mesh order, which may not be ascending. A whole dim is one piece."""
        split = self.split_of(dim)
        return self.pieces(split, length) if split else ((0, length),)

    def split_of(self, dim: int) -> DimSplit | None:
        return next((split for split in self.splits if split.dim == dim), None)

    def without_partial(self, axes: Iterable[int] | None = None) -> Layout:
        """With the reductions along `axes`, or all of them, done."""
        done = self.partial_axes if axes is None else tuple(axes)
        return Layout(self.mesh, self.splits, [p for p in self.partial if p[0] not in done]) if done else self

    def picks_as_sums(self) -> Layout:
        """The same shards, read as addends."""
        return Layout(self.mesh, self.splits, [(axis, "sum" if kind == PICK else kind) for axis, kind in self.partial])

    def split_further(self, dim: int, axes: tuple[int, ...], length: int) -> Layout:
        """With each piece of `dim` cut again along `axes`, which must not already split anything."""
        outer = self.split_of(dim) or DimSplit(dim, ())
        pieces = outer.pieces and subdivide(self.pieces(outer, length), self.mesh.sizes(axes))
        splits = [*(s for s in self.splits if s.dim != dim), DimSplit(dim, outer.axes + axes, pieces)]
        return Layout(self.mesh, splits, [p for p in self.partial if p[0] not in axes])

    def recut(self, dim: int, pieces: Pieces | None = None) -> Layout:
        """With `dim` split by the same mesh axes at other places, by default evenly."""
        return Layout(self.mesh, [s._replace(pieces=pieces) if s.dim == dim else s for s in self.splits], self.partial)

    def whole_along(self, *dims: int) -> Layout:
        """With these dims gathered."""
        return Layout(self.mesh, [split for split in self.splits if split.dim not in dims], self.partial)

    def unsplit(self, axes: tuple[int, ...]) -> Layout:
        """With `axes` splitting nothing. Outer axes keep their cuts; others are cut again evenly."""
        splits = []
        for split in self.splits:
            kept = tuple(axis for axis in split.axes if axis not in axes)
            pieces = None
            if split.pieces and kept == split.axes[: len(kept)]:
                run = len(split.pieces) // self.mesh.count(kept)
                runs = [split.pieces[at : at + run] for at in range(0, len(split.pieces), run)]
                pieces = tuple((min(r)[0], max(stop for _, stop in r)) for r in runs)
            if kept:
                splits.append(DimSplit(split.dim, kept, pieces))
        return Layout(self.mesh, splits, self.partial)

    def box(self, shape: tuple[int, ...], rank: int) -> Box | None:
        """What `rank` holds, for a layout already fitted to `shape`."""
        return _box(self, shape, rank)

    def slices(self, shape: Sequence[int], rank: int) -> tuple[slice, ...] | None:
        """That rank's part of a tensor of this shape, or None outside the mesh."""
        box = self.fit(tuple(shape)).box(tuple(shape), rank)
        return None if box is None else box_slices(box)

    def draw(self, shape: Sequence[int]) -> str:
        """A picture, in text, of which ranks hold which part of a tensor of this shape."""
        try:
            lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        except TypeError:
            lengths = (-1,)
        if any(length < 0 for length in lengths):
            raise ShapeError(f"{shape!r} is not a shape. Give a tuple of integers, each 0 or more.")
        return draw(self.fit(lengths), lengths)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Layout)
            and (self._hash, self.splits, self.partial) == (other._hash, other.splits, other.partial)
            and self.mesh == other.mesh
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.mesh, self.splits, self.partial)

    def __str__(self) -> str:
        """As `(S0, P)`. `S0.1` is the second axis of a nesting out of mesh order; `S0[3,5]` has sizes."""
        return self._text

    @cached_property
    def _text(self) -> str:
        words = ["B"] * len(self.mesh.shape)
        for axis, reduction in self.partial:
            words[axis] = "P" if reduction == "sum" else f"P{reduction}"
        for dim, axes, pieces in self.splits:
            for depth, axis in enumerate(axes):
                words[axis] = f"S{dim}" + ("" if list(axes) == sorted(axes) else f".{depth}")
            if pieces:
                sizes = [str(size) for size in box_shape(pieces[:8])] + (["..."] if len(pieces) > 8 else [])
                order = "" if list(pieces) == sorted(pieces) else "r"
                words[axes[-1]] += f"[{','.join(sizes)}]{order}"
        return f"({', '.join(words)})"

    def __repr__(self) -> str:
        return f"{self} on {self.mesh!r}"


class AutoLayout(Layout):
    """`mesh.auto()`. Until the compiler has chosen, the tensor counts as broadcast."""

    def slices(self, shape: Sequence[int], rank: int) -> tuple[slice, ...] | None:
        raise LayoutError("mesh.auto() has no parts until a plan is compiled. Use plan.layouts[name].")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AutoLayout) and self.mesh == other.mesh

    def __hash__(self) -> int:
        return ~self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return AutoLayout, (self.mesh,)

    def __str__(self) -> str:
        return "auto"


@lru_cache(maxsize=1 << 16)
def canonical(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """Equal ways of holding a tensor get one spelling: no negative dims, size-1 axes or even sizes."""
    mesh = layout.mesh
    by_dim: dict[int, DimSplit] = {}
    for dim, axes, pieces in layout.splits:
        dim %= len(shape)
        axes = tuple(axis for axis in axes if mesh.shape[axis] > 1)
        if not axes:
            continue
        if dim in by_dim:
            if pieces or by_dim[dim].pieces:
                raise LayoutError(f"{layout} names dim {dim} in two ways, with sizes. Write S({dim}) for both.")
            axes = tuple(sorted(axes + by_dim[dim].axes))
        if pieces and pieces == even_pieces(shape[dim], mesh.sizes(axes)):
            pieces = None
        by_dim[dim] = DimSplit(dim, axes, pieces)
    return _shared(Layout(mesh, by_dim.values(), [p for p in layout.partial if mesh.shape[p[0]] > 1]))


@lru_cache(maxsize=1 << 16)
def _shared(layout: Layout) -> Layout:
    """One object for equal layouts, so that the many cache look-ups compare by identity."""
    return layout


@lru_cache(maxsize=1 << 16)
def _box(layout: Layout, shape: tuple[int, ...], rank: int) -> Box | None:
    position = layout.mesh.positions.get(rank)
    if position is None:
        return None
    box = [(0, length) for length in shape]
    for split in layout.splits:
        box[split.dim] = layout.pieces(split, shape[split.dim])[layout.mesh.index_along(split.axes, position)]
    return tuple(box)
