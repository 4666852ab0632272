"""How index arrays pick from a table: what gathers and scatters have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.errors import user_line
from boxing.ir import Array, Label, Shape, Spec
from boxing.layouts import Box
from boxing.ops.creation import Arange
from boxing.ops.indexing.subscripts import Index, in_bounds, inserted, plain_position
from boxing.ops.shape.reshaping import with_ndim
from boxing.recording import Tape, Tensor


@dataclass(frozen=True)
class Addressing:
    """The table's `dims`, of `lengths`, are indexed by arrays that broadcast to `index_shape`.

    Where `follows` names a dim of `index_shape`, there is no array: the index is the position along
    that dim, so the two can be split alike. The *selection* is what NumPy's indexing gives.
    """

    dims: tuple[int, ...]
    lengths: Shape
    follows: tuple[int | None, ...]
    index_shape: Shape
    source: str = field(default_factory=user_line, compare=False, repr=False)

    def __str__(self) -> str:
        return f"dims {self.dims}" + f" following {self.follows}" * (len(self.looked_up) < len(self.dims))

    @property
    def looked_up(self) -> list[int]:
        """The table's dims that have an index array."""
        return [dim for dim, followed in zip(self.dims, self.follows) if followed is None]

    @property
    def position(self) -> int:
        return plain_position(self.dims)

    def selected(self, of_table: Sequence[Any], of_indices: Sequence[Any]) -> tuple[Any, ...]:
        """An entry for each dim of the selection, from those for the table's dims and the indices' dims."""
        others = tuple(entry for dim, entry in enumerate(of_table) if dim not in self.dims)
        return inserted(others, self.position, tuple(of_indices))

    def table_shape(self, selection: Shape) -> Shape:
        shape = selection[: self.position] + selection[self.position + len(self.index_shape) :]
        for dim, length in zip(self.dims, self.lengths):
            shape = inserted(shape, dim, (length,))
        return shape

    @property
    def factors(self) -> list[int | str]:
        """For the dims of `index_shape`, where those of the table are 0, 1, ..."""
        followers = dict(zip(self.follows, self.dims))
        return [followers.get(dim, f"index {dim}") for dim in range(len(self.index_shape))]

    def index_labels(self, indices: Sequence[Spec]) -> list[list[Label]]:
        return [
            [factor if own == length else None for factor, own, length in zip(self.factors, shape, self.index_shape)]
            for shape, _ in indices
        ]

    def locate(self, box: Box, indices: Sequence[Array]) -> tuple[list[Array], Array | None]:
        """For each of `dims`, indices into the shard that holds `box`; and which picks miss it, if any can."""
        local: list[Array] = []
        missed: Array | None = None
        arrays = iter(indices)
        for dim, length, followed in zip(self.dims, self.lengths, self.follows):
            start, stop = box[dim]
            if followed is not None:
                shape = [stop - start if each == followed else 1 for each in range(len(self.index_shape))]
                local.append(np.arange(stop - start).reshape(shape))
                continue
            index = in_bounds(next(arrays), length, dim, self.source)
            if stop - start < length:
                outside = (index < start) | (index >= stop)
                missed = outside if missed is None else missed | outside
                index = np.where(outside, 0, index - start)
            local.append(index)
        return local, missed


def address(table: Tensor, indices: Mapping[int, Index], index_shape: Shape) -> tuple[Addressing, list[Tensor]]:
    """The addressing of a table by an index for each of some dims, and the index tensors that it needs."""
    follows: list[int | None] = []
    for dim, index in indices.items():
        followed = _counted_dim(index, table.shape[dim], index_shape)
        follows.append(None if followed in follows else followed)
    lengths = tuple(table.shape[dim] for dim in indices)
    addressing = Addressing(tuple(indices), lengths, tuple(follows), index_shape)
    return addressing, index_tensors(table.tape, [indices[dim] for dim in addressing.looked_up], len(index_shape))


def index_tensors(tape: Tape, indices: Sequence[Index], ndim: int) -> list[Tensor]:
    return [with_ndim(tape.tensor(index), ndim) for index in indices]


def _counted_dim(index: Index, length: int, index_shape: Shape) -> int | None:
    """The dim of `index_shape` along which `index` is known to be `arange(length)`, if there is one."""
    if length < 2 or index.size != length or length not in index.shape:
        return None
    if isinstance(index, Tensor):
        counts = isinstance(index.op, Arange) and index.op.counts_from_zero and length <= np.iinfo(index.dtype).max
    else:
        counts = np.array_equal(index.reshape(-1), np.arange(length))
    return len(index_shape) - index.ndim + index.shape.index(length) if counts else None
