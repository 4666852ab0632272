"""A mask read that keeps much of its array is not carried out until it has to be.

Its length is known at once. But elementwise calls, sums and a write through the same mask work on the whole array,
where they fuse and their shapes never change. A read that only passes through its statement, as in `x[m] *= 2`, leaves
even its length unknown, and so computes nothing.
"""

from __future__ import annotations

import operator
import sys
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.errstate import is_passive
from boxing.frontend.lazy import calls
from boxing.frontend.lazy.computing import computed
from boxing.frontend.lazy.handles import Handle, held_value, is_deferred, root_of
from boxing.frontend.lazy.passing import passing_reads
from boxing.frontend.lazy.rows import SELECTING, Rows
from boxing.frontend.traces.snapshots import type_of
from boxing.frontend.traces.versions import SMALL
from boxing.ir import Array as NDArray
from boxing.ir import Shape, Spec
from boxing.layouts import Layout
from boxing.recording.dispatch import ELEMENTWISE

DENSE = 1 / 8
"""Below this share, working on the whole array costs more than selecting does."""
SHORT_ROW = 16
"""Elements under one of the mask's. With longer rows, it pays to count the mask, in case it selects few."""


class Mask(NamedTuple):
    """A computed mask, which never changes."""

    array: Any
    shards: dict[int, NDArray]
    rows: Rows
    cut: Rows
    """Of what it selects."""

    @classmethod
    def of(cls, mask: Any, rows: Rows) -> Mask:
        """Collective."""
        version = computed(mask).version if isinstance(mask, Handle) else None
        if version is not None and version.as_mask is not None and version.as_mask[:2] == (rows, version.edits):
            return version.as_mask[2]  # type: ignore[no-any-return]
        shards = {rank: rows.session.pool.copy_of(shard) for rank, shard in rows.shards((mask, 0))[0].items()}
        cut = rows.recut({rank: int(np.count_nonzero(shard)) for rank, shard in shards.items()})
        made = cls(rows.array(shards, mask.shape, mask.dtype), shards, rows, cut)
        if version is not None:
            version.as_mask = rows, version.edits, made
        return made

    @property
    def counted(self) -> Mask:
        return self

    def equals(self, other: Mask) -> bool:
        """Collective."""
        if self is other or (self.array.shape, self.rows, self.cut) != (other.array.shape, other.rows, other.cut):
            return self is other
        is_equal = all(map(np.array_equal, self.shards.values(), other.shards.values()))
        return all(self.rows.session.team.allgather(SELECTING, is_equal))

    def select(self, shards: dict[int, NDArray], whole: Spec, dim: int = 0) -> Any:
        shape = (*whole.shape[:dim], self.cut.length, *whole.shape[dim + self.array.ndim :])
        chosen = {rank: shard[(slice(None),) * dim + (self.shards[rank],)] for rank, shard in shards.items()}
        return self.cut.array(chosen, shape, whole.dtype, dim)


class Uncounted:
    """A mask that may still be pending. It nearly always lasts for one statement."""

    def __init__(self, mask: Any, full: Any) -> None:
        self.array, self.given, self._full = mask.copy(), mask, full
        self._version = root_of(mask).version
        self._edits = self._version and self._version.edits

    def is_still(self, mask: Any) -> bool:
        """Whether it was taken from this array, which has not been written since."""
        version = root_of(mask).version if mask is self.given else None
        return version is not None and version is self._version and version.edits == self._edits

    @cached_property
    def counted(self) -> Mask:
        """Collective."""
        return Mask.of(self.array, Rows.of(self._full, 0))


def _are_equal(one: Mask | Uncounted, other: Mask | Uncounted) -> bool:
    """Collective, unless they are known to be."""
    if isinstance(one, Uncounted) and isinstance(other, Uncounted) and one.is_still(mask := other.given):
        return other.is_still(mask) or one.counted.equals(other.counted)
    return one.counted.equals(other.counted)


def _where(mask: Mask | Uncounted, full: Any, others: Any) -> Any:
    return np.where(mask.array[(..., *[None] * (full.ndim - mask.array.ndim))], full, others)


class _UncountedType:
    """Stands for a selection's view type. All but its dtype counts the mask."""

    def __init__(self, selection: Selection) -> None:
        self.dtype, self._selection = selection.full.dtype, selection

    def __getattr__(self, name: str) -> Any:
        return getattr(type_of(Spec(self._selection.shape, self.dtype)), name)


class Selection:
    """`full[mask]`. `source` is the computed version that `full` is a pending copy of, if it is one."""

    def __init__(self, full: Any, mask: Mask | Uncounted, source: Any = None) -> None:
        self.full, self.chosen_by, self._source = full, mask, source
        self.ndim: int = 1 + full.ndim - mask.array.ndim
        self._selected = None

    @property
    def mask(self) -> Mask:
        return self.chosen_by.counted

    @property
    def shape(self) -> Shape:
        return self.mask.cut.length, *self.full.shape[self.mask.array.ndim :]

    @property
    def layout(self) -> Layout:
        return self.mask.cut.layout(self.shape, 0)

    def selected(self) -> Any:
        """Collective if `full` has had calls made on it."""
        if self._selected is None:
            if self._source is not None and self.full.version.is_pending:
                shards = self._source.storage.buffers
            else:
                (shards,) = self.mask.rows.shards((self.full, 0))
            self._selected = self.mask.select(shards, Spec(self.full.shape, self.full.dtype))
        return self._selected

    def array(self) -> Any:
        array: Any = object.__new__(Handle.public)
        array.session, array.shown, array.starts = self.full.session, self, ()
        is_counted = isinstance(self.chosen_by, Mask)
        array.view_type = type_of(Spec(self.shape, self.full.dtype)) if is_counted else _UncountedType(self)
        array.held = array.version = array.root = array.given = None
        return array


def selection_of(array: Any) -> Selection | None:
    return array.shown if isinstance(array, Handle) and is_deferred(array) else None


def read(array: Any, mask: Mask, dim: int) -> Any:
    """Collective: the array's elements where the mask, which starts at `dim`, is true."""
    shown = computed(array)
    version = shown.version
    if version and not dim and version.type.size > SMALL and mask.cut.length >= DENSE * mask.array.size:
        assert version.layout is not None
        if version.layout.fit(array.shape) == mask.rows.layout(array.shape, 0):
            return Selection(shown.copy(), mask, version).array()
    return mask.select(mask.rows.shards((array, dim))[0], Spec(array.shape, array.dtype), dim)


def read_in_passing(array: Any, index: Any) -> Any:
    """`array[index]`, if the user's code has that with a large mask and doesn't keep it. Otherwise None."""
    if not isinstance(index, Handle) or index.dtype != bool or index.shape != array.shape[: index.ndim]:
        return None
    if held_value(index) is not None or index.size <= SMALL or not 0 < array.size <= SHORT_ROW * index.size:
        return None
    user = sys._getframe(2)  # noqa: SLF001
    if user.f_lasti not in passing_reads(user.f_code):
        return None
    full = array.copy()
    return Selection(full, Uncounted(index, full)).array()


def _may_raise(selection: Selection, array: Any) -> bool:
    """Whether storing it might raise for an element that is left out."""
    return selection.full.dtype != array.dtype and not is_passive()


def write_in_passing(array: Any, index: Any, values: Any) -> bool:
    """Whether the values were read in passing by the same mask, and are now written."""
    selection = selection_of(values)
    if selection is None or not isinstance(mask := selection.chosen_by, Uncounted):
        return False
    if not mask.is_still(index) or selection.full.shape != array.shape or _may_raise(selection, array):
        return False
    array[...] = _where(mask, selection.full.astype(array.dtype, copy=False), array)
    return True


def write(array: Any, mask: Mask, values: Any) -> bool:
    """Collective: whether the values are a selection by the same mask, which it has then written."""
    selection = selection_of(values)
    if selection is None or selection.full.shape != array.shape or _may_raise(selection, array):
        return False
    if not mask.equals(selection.mask):
        return False
    array[...] = _where(selection.mask, selection.full.astype(array.dtype, copy=False), array)
    return True


def augment(array: Any, function: Any, other: Any) -> bool:
    """Whether it could do an operator such as += on a selection."""
    result = _elementwise(function, (array, other)) if function in ELEMENTWISE else None
    if result is None or result.shown.full.shape != array.shown.full.shape:
        return False
    if not np.can_cast(result.dtype, array.dtype, "same_kind"):
        return False
    array.shown = Selection(result.shown.full.astype(array.dtype, copy=False), result.shown.chosen_by)
    return True


def _elementwise(function: Any, args: tuple[Any, ...]) -> Any:
    first, *others = filter(None, map(selection_of, args))
    fulls = [selection.full if (selection := selection_of(arg)) else arg for arg in args]
    rest = [arg for arg in args if not selection_of(arg)]
    if (
        not all(isinstance(arg, Handle | np.ndarray | np.generic | int | float | complex) for arg in rest)
        or any(getattr(arg, "ndim", 0) >= first.ndim for arg in rest)
        or any(other.ndim != first.ndim or not _are_equal(first.chosen_by, other.chosen_by) for other in others)
        # The elements that are left out must not raise.
        or (function in (operator.pow, np.power) and np.result_type(*fulls).kind in "iub")
        or not is_passive()
    ):
        return None
    return Selection(function(*fulls), first.chosen_by).array()


def _reduced(function: Any, selection: Selection, axis: Any = None, *rest: Any, **others: Any) -> Any:
    full, mask = selection.full, selection.chosen_by
    if rest or others or type(axis) not in (int, type(None)) or axis or full.dtype.char not in "fdlq":
        return None
    axes = None if axis is None else tuple(range(mask.array.ndim))
    if function is np.sum:
        return _where(mask, full, 0).sum(axes)
    if function is np.mean:
        dtype = full.dtype if full.dtype.kind == "f" else float
        count = mask.cut.length if isinstance(mask, Mask) else mask.array.sum().astype(dtype)
        return _where(mask, full, 0).sum(axes, dtype) / (count * (full.size // mask.array.size if axis is None else 1))
    least, most = (-np.inf, np.inf) if full.dtype.kind == "f" else (-(2**63), 2**63 - 1)
    return function(_where(mask, full, least if function is np.max else most), axes)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not any(map(selection_of, args)):
        return None
    if function in ELEMENTWISE or (function is np.where and len(args) == 3):
        return None if kwargs else _elementwise(function, args)
    if function in (np.sum, np.mean, np.max, np.min) and (selection := selection_of(args[0])):
        return _reduced(function, selection, *args[1:], **kwargs)
    return None


calls.ON_SELECTIONS.append(_call)
