"""Calls whose results' shapes depend on data. Each rank selects from its own shard, which leaves an uneven split."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import BoundsError, ShapeError, user_line
from boxing.frontend.lazy.calls import AT_ONCE
from boxing.frontend.lazy.computing import compute, layout_of, storage_of
from boxing.frontend.lazy.fallback import fall_back
from boxing.frontend.lazy.handles import Handle, held_value, local, rooted
from boxing.frontend.lazy.placing import placed
from boxing.frontend.lazy.recorder import record
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.signatures import boxed
from boxing.frontend.traces.trace import settle
from boxing.frontend.traces.versions import Version
from boxing.ir import Array as NDArray
from boxing.ir import DType, Shape, Spec
from boxing.layouts import DimSplit, Layout, Mesh
from boxing.layouts.boxes import Pieces, pieces_of_sizes
from boxing.recording.operand import NO_KEYWORDS
from boxing.recording.trees import leaves
from boxing.recording.views import base_type
from boxing.recording.writes import SET_ITEMS
from boxing.runtime.arrays.shards import ArrayType, Shards

SELECTING = "selecting by a mask"


class Rows(NamedTuple):
    """A split of one dim, in which each rank's elements follow those of the ranks with earlier pieces."""

    session: Session
    mesh: Mesh
    axes: tuple[int, ...]
    pieces: Pieces

    @classmethod
    def of(cls, array: Handle, dim: int) -> Rows:
        """The array's own split of the dim, if it has no other."""
        layout, length = layout_of(array).fit(array.shape), array.shape[dim]
        if any(split.dim != dim for split in layout.splits) or layout.partial:
            layout = Layout(layout.mesh, [DimSplit(dim, tuple(range(len(layout.mesh.shape))))]).fit(array.shape)
        axes = layout.splits[0].axes if layout.splits else ()
        return cls(array.session, layout.mesh, axes, layout.pieces_along(dim, length))

    def layout(self, shape: Shape, dim: int) -> Layout:
        return Layout(self.mesh, [DimSplit(dim, self.axes, self.pieces)] if self.axes else []).fit(shape)

    def piece_of(self, rank: int) -> int:
        return int(self.mesh.index_along(self.axes, self.mesh.positions[rank]))

    def shards(self, *arrays: tuple[Any, int]) -> list[dict[int, NDArray]]:
        """Collective: this process's shards of each array, when the dim that comes with it is split so."""
        laid = []
        for array, dim in arrays:
            layout = self.layout(array.shape, dim)
            if not isinstance(array, Handle) or held_value(array) is not None:
                array = placed(np.asarray(array), layout, self.session)
            elif layout_of(array).fit(array.shape) != layout:
                array = record(boxed, (array, layout), NO_KEYWORDS, self.session)
            laid.append(array)
        compute(laid)
        held = [storage_of(array).buffers for array in laid]
        return [{rank: shard for rank, shard in each.items() if rank in self.mesh.positions} for each in held]

    def recut(self, lengths: dict[int, int]) -> Rows:
        """Collective: the split in which this process's ranks have these lengths."""
        told = self.session.team.allgather(SELECTING, (lengths, self.pieces), self.session.timeout)
        if any(pieces != self.pieces for _, pieces in told):
            raise ShapeError("the ranks are selecting from different arrays. Run the same array code on every rank.")
        sizes = {self.piece_of(rank): length for each, _ in told for rank, length in each.items()}
        order = sorted(sizes, key=self.pieces.__getitem__)
        spans = dict(zip(order, pieces_of_sizes(sizes[piece] for piece in order)))
        self.session.trace.note_length(sum(sizes.values()))
        return self._replace(pieces=tuple(spans[piece] for piece in range(len(order))))

    @property
    def length(self) -> int:
        return max(stop for _, stop in self.pieces)

    def array(self, shards: dict[int, NDArray], shape: Shape, dtype: DType, dim: int = 0) -> Any:
        """A computed array that owns these shards."""
        session, version = self.session, Version(base_type(Spec(shape, dtype)))
        version.checksum, version.source, version.placed = 0, user_line(), bool(self.axes)
        array = rooted(version, session)
        kind = ArrayType(shape, dtype, self.layout(shape, dim), session.comm, session.rank, session.timeout)
        settle(version, Shards(kind, {rank: np.asarray(each, order="C") for rank, each in shards.items()}), session)
        return array


def _remote(*arrays: Any) -> tuple[Any, ...]:
    compute([array for array in arrays if isinstance(array, Handle)])
    return tuple(array for array in arrays if isinstance(array, Handle) and held_value(array) is None)


def _session(*args: Any) -> Session:
    return next(leaf.session for leaf in leaves(args) if isinstance(leaf, Handle))


class _Masked(NamedTuple):
    view: Any
    mask: Any
    dim: int
    """The first that the mask covers."""
    leads: bool
    """Whether NumPy puts the selected dim first, as it does when an integer index stands apart from the mask."""

    @classmethod
    def of(cls, array: Any, index: Any) -> _Masked | None:
        """For a subscript of one mask, and otherwise only integers, slices, None and ...."""
        items = list(index) if type(index) is tuple else [index]
        places = [at for at, item in enumerate(items) if getattr(item, "dtype", None) == np.dtype(bool) and item.ndim]
        others = [item for at, item in enumerate(items) if at not in places]
        if len(places) != 1 or not all(
            x is None or x is ... or isinstance(x, int | np.integer | slice) for x in others
        ):
            return None
        place, mask = places[0], items[places[0]]
        spanned = array.ndim - mask.ndim - sum(item is not None and item is not ... for item in others)
        dim = sum(spanned if item is ... else item is None or type(item) is slice for item in items[:place])
        view = array[(*items[:place], *[slice(None)] * mask.ndim, *items[place + 1 :])] if others else array
        if view.shape[dim : dim + mask.ndim] != mask.shape:
            raise BoundsError(
                f"the mask is {mask.shape}, but the dims that it indexes are {view.shape[dim : dim + mask.ndim]}. "
                "Make the shapes equal."
            )
        advanced = [at for at, item in enumerate(items) if at == place or isinstance(item, int | np.integer)]
        return cls(view, mask, dim, advanced[-1] - advanced[0] >= len(advanced))

    def rows(self) -> Rows | None:
        """None if both are local once they are computed."""
        remote = _remote(self.view, self.mask)
        return Rows.of(remote[0], self.dim if remote[0] is self.view else 0) if remote else None

    def shape(self, length: int) -> Shape:
        return (*self.view.shape[: self.dim], length, *self.view.shape[self.dim + self.mask.ndim :])


def _read(array: Any, index: Any) -> Any:
    if (found := _Masked.of(array, index)) is None:
        return NotImplemented if (positions := _with_positions(index)) is None else array[positions]
    view, mask, dim, leads = found
    if (rows := found.rows()) is None:
        return array[index]
    if dim and _remote(view) and not layout_of(view).fit(view.shape).split_of(dim) and mask.ndim == 1:
        # The rows stay where they are.
        selected = np.take(view, np.flatnonzero(mask), dim)
    else:
        values, masks = rows.shards((view, dim), (mask, 0))
        shards = {rank: shard[(slice(None),) * dim + (masks[rank],)] for rank, shard in values.items()}
        cut = rows.recut({rank: shard.shape[dim] for rank, shard in shards.items()})
        selected = cut.array(shards, found.shape(cut.length), view.dtype, dim)
    return np.moveaxis(selected, dim, 0).copy() if leads and dim else selected


def _with_positions(index: Any) -> tuple[Any, ...] | None:
    """The subscript with `nonzero` of each lazy mask, or None if it has none."""
    items = index if type(index) is tuple else (index,)
    is_mask = [isinstance(item, Handle) and item.dtype == bool and item.ndim > 0 for item in items]
    parts = [np.nonzero(item) if masks else (item,) for item, masks in zip(items, is_mask)]
    return tuple(item for part in parts for item in part) if any(is_mask) else None


def _write(array: Any, index: Any, values: Any) -> bool:
    """Whether it could do `array[index] = values`."""
    if (found := _Masked.of(array, index)) is None or (rows := found.rows()) is None:
        if (positions := _with_positions(index)) is not None:
            array[positions] = values
        return positions is not None
    view, mask, dim, leads = found
    (masks,) = rows.shards((mask, 0))
    cut = rows.recut({rank: int(np.count_nonzero(shard)) for rank, shard in masks.items()})
    shape = found.shape(cut.length)
    wanted = (cut.length, *shape[:dim], *shape[dim + 1 :]) if leads else shape
    values = values if isinstance(values, Handle) else np.asarray(values, view.dtype)
    if values.shape != wanted:
        if any(got not in (1, want) for got, want in zip(values.shape[::-1], wanted[::-1] + (1,) * values.ndim)):
            raise ShapeError(f"the values are {values.shape}, but the mask selects {wanted}. Give one for each.")
        values = np.broadcast_to(values.reshape(values.shape[-len(wanted) :]), wanted)
    (given,) = cut.shards((np.moveaxis(values, 0, dim) if leads and dim else values, dim))
    (old,) = rows.shards((view, dim))
    new = {rank: shard.copy() for rank, shard in old.items()}
    for rank, shard in new.items():
        shard[(slice(None),) * dim + (masks[rank],)] = given[rank]
    view[...] = rows.array(new, view.shape, view.dtype, dim)
    return True


def _nonzero(a: Any) -> tuple[Any, ...]:
    if not _remote(a) or not a.ndim:
        return tuple(local(each, a.session) for each in np.nonzero(a.numpy()))
    rows = Rows.of(a, 0)
    found = {rank: np.nonzero(shard) for rank, shard in rows.shards((a, 0))[0].items()}
    for rank, (first, *_) in found.items():
        first += rows.pieces[rows.piece_of(rank)][0]
    cut = rows.recut({rank: len(each[0]) for rank, each in found.items()})
    columns = [{rank: each[dim] for rank, each in found.items()} for dim in range(a.ndim)]
    return tuple(cut.array(column, (cut.length,), np.dtype(np.intp)) for column in columns)


def _flatnonzero(a: Any) -> Any:
    positions = np.nonzero(a if a.ndim else a[None])
    return sum([each * math.prod(a.shape[dim + 1 :]) for dim, each in enumerate(positions[:-1])], positions[-1])


def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    a = a if isinstance(a, Handle) else placed(np.asarray(a), None, condition.session)
    condition = (condition if isinstance(condition, Handle) else np.asarray(condition)).astype(bool)
    if len(condition) > a.shape[axis] and condition[a.shape[axis] :].any():
        raise BoundsError(f"the condition is true past the {a.shape[axis]} elements of axis {axis}. Shorten it.")
    length, before = min(len(condition), a.shape[axis]), (slice(None),) * range(a.ndim)[axis]
    return a[(*before, slice(length))][(*before, condition[:length])]


def bincount_arguments(x: Any, weights: Any = None, minlength: int = 0) -> tuple[Any, ...]:
    """With the whole length, which a tensor's `bincount` needs."""
    x = x if isinstance(x, Handle) else np.asarray(x)
    return x, weights, max(int(x.max()) + 1 if x.size else 0, operator.index(minlength))


def _or_fall_back(function: Callable[..., Any], lazy: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = lazy(*args, **kwargs)
        return fall_back(function, args, kwargs, _session(args, kwargs)) if result is NotImplemented else result

    return call


def at_once(function: Callable[..., Any], lazy: Callable[..., Any]) -> None:
    """`lazy` returns NotImplemented for a call that it leaves to NumPy."""
    AT_ONCE[function] = _or_fall_back(function, lazy)


AT_ONCE[SET_ITEMS] = _write
_FORMS: Sequence[tuple[Any, Any]] = [
    (operator.getitem, _read),
    (np.nonzero, _nonzero),
    (np.flatnonzero, _flatnonzero),
    (np.argwhere, lambda a: np.stack(np.nonzero(a), 1) if a.ndim else NotImplemented),
    (np.where, lambda *args: np.nonzero(*args) if len(args) == 1 else NotImplemented),
    (np.compress, _compress),
    (np.extract, lambda condition, arr: _compress(np.ravel(condition), arr)),
]
for _function, _lazy in _FORMS:
    at_once(_function, _lazy)
