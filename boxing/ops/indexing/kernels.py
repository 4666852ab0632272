"""Reading, finding and adding the rows that indices name, within one shard."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxing.ir import Array, Shard
from boxing.layouts import Box
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.shape.slicing import Runs

_BLOCK = 1 << 15
"""Elements scattered at a time, so that their flat indices stay in cache."""


def read_rows(table: Array, rows: Array, dim: int, out: Array) -> None:
    """As `take`, for indices that are in range."""
    if table.flags.c_contiguous:
        # The default mode would buffer `out`.
        table.take(rows, dim, out, mode="clip")
    else:
        out[...] = table[(slice(None),) * dim + (rows,)]


def window(out: Array, runs: Runs, at: Addressing, shard: Shard) -> Array:
    """The view of an update's result that its slices select."""
    spans = dict(zip(at.selected(range(out.ndim), [None] * len(at.index_shape)), shard.args[1]))
    local: list[Any] = [
        run.local(spans[dim], shard.results[0][dim][0]) if dim in spans else slice(None) for dim, run in enumerate(runs)
    ]
    return out[*local, ...]


def picks_first(
    at: Addressing, box: Box, table: Array, updates: Array, indices: Sequence[Array]
) -> tuple[Array, tuple[Array, ...], Array]:
    """A view of the table with the indexed dims first, flat indices into it, and a row of updates for each."""
    local, missed = at.locate(box, indices)
    count = len(at.index_shape)
    table = np.moveaxis(table, at.dims, range(len(at.dims)))
    updates = np.moveaxis(updates, range(at.position, at.position + count), range(count))
    shape = updates.shape[:count]
    local = [np.broadcast_to(index, shape) for index in local]
    if missed is None:
        rows = updates.reshape(math.prod(shape), *updates.shape[count:])
        return table, tuple(index.reshape(-1) for index in local), rows
    hit = ~np.broadcast_to(missed, shape)
    return table, tuple(index[hit] for index in local), updates[hit]


def merge_at(merge: np.ufunc, memory: Array, table: Array, picks: tuple[Array, ...], rows: Array) -> None:
    """As `merge.at` on `table`, a view of the contiguous `memory`. NumPy's is fast only on flat indices."""
    if not rows.size:
        return
    strides = [stride // table.itemsize for stride in table.strides]
    starts = sum((index * stride for index, stride in zip(picks[1:], strides[1:])), picks[0] * strides[0])
    within = np.array([(table.ctypes.data - memory.ctypes.data) // table.itemsize])
    for length, stride in zip(rows.shape[1:], strides[len(picks) :]):
        within = np.add.outer(within, np.arange(length) * stride).reshape(-1)
    height = max(_BLOCK // len(within), 1)
    for top in range(0, len(rows), height):
        places = np.add.outer(starts[top : top + height], within)
        merge.at(memory.reshape(-1), places.reshape(-1), rows[top : top + height].reshape(-1))
