"""Calls whose results' shapes depend on data. Each rank selects from its own shard, which leaves an uneven split."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import BoundsError, ShapeError
from boxing.frontend.lazy import masked
from boxing.frontend.lazy.calls import AT_ONCE
from boxing.frontend.lazy.computing import compute, layout_of, whole_value
from boxing.frontend.lazy.fallback import fall_back
from boxing.frontend.lazy.handles import Handle, held_value, local
from boxing.frontend.lazy.placing import placed
from boxing.frontend.lazy.rows import Rows
from boxing.frontend.traces.sessions import Session
from boxing.ir import Shape
from boxing.recording.trees import leaves
from boxing.recording.writes import SET_ITEMS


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

    def rows(self, values: Any = None) -> Rows | None:
        """None if both are local once they are computed."""
        if not self.dim and (selection := masked.selection_of(values)) and selection.full.shape == self.view.shape:
            return selection.mask.rows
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
        selected = masked.read(view, masked.Mask.of(mask, rows), dim)
    return np.moveaxis(selected, dim, 0).copy() if leads and dim else selected


def _with_positions(index: Any) -> tuple[Any, ...] | None:
    """The subscript with `nonzero` of each lazy mask, or None if it has none."""
    items = index if type(index) is tuple else (index,)
    is_mask = [isinstance(item, Handle) and item.dtype == bool and item.ndim > 0 for item in items]
    parts = [np.nonzero(item) if masks else (item,) for item, masks in zip(items, is_mask)]
    return tuple(item for part in parts for item in part) if any(is_mask) else None


def _write(array: Any, index: Any, values: Any) -> bool:
    """Whether it could do `array[index] = values`."""
    if (found := _Masked.of(array, index)) is None or (rows := found.rows(values)) is None:
        if (positions := _with_positions(index)) is not None:
            array[positions] = values
        return positions is not None
    view, mask, dim, leads = found
    chosen = masked.Mask.of(mask, rows)
    if not dim and masked.write(view, chosen, values):
        return True
    masks, cut = chosen.shards, chosen.cut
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


def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a = a if isinstance(a, Handle) else np.asarray(a)
    a, dim = (a.ravel(), 0) if axis is None else (a, range(a.ndim)[axis])
    if np.size(repeats) == 1 and isinstance(repeats, Handle):
        return np.repeat(a, whole_value(repeats).item(), dim)
    if np.shape(repeats) != (a.shape[dim],) or not (remote := _remote(a, repeats)):
        return NotImplemented
    if np.min(repeats, initial=0) < 0:
        raise ShapeError("a count of repeats is negative. Give counts from 0 up.")
    rows = Rows.of(remote[0], dim if remote[0] is a else 0)
    values, counts = rows.shards((a, dim), (repeats if isinstance(repeats, Handle) else np.asarray(repeats), 0))
    shards = {rank: np.repeat(shard, counts[rank], dim) for rank, shard in values.items()}
    cut = rows.recut({rank: shard.shape[dim] for rank, shard in shards.items()})
    return cut.array(shards, (*a.shape[:dim], cut.length, *a.shape[dim + 1 :]), a.dtype, dim)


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
    (np.repeat, _repeat),
    (np.extract, lambda condition, arr: _compress(np.ravel(condition), arr)),
]
for _function, _lazy in _FORMS:
    at_once(_function, _lazy)
