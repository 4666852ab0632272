"""Arrays as a kernel sees them: shapes and strides, but no addresses, so that its analysis serves any memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from boxing.ir import Array, DType, Shape
from boxing.layouts import Box, box_shape, box_slices
from boxing.layouts.strided import Strided

ABSOLUTE = -1


class View(NamedTuple):
    slot: int
    """Which of the step's arrays the offset counts from. Arrays that start at one address have one slot."""
    dtype: DType
    where: Strided
    """In bytes."""
    owner: Array | None = None

    @staticmethod
    def of(array: Array) -> View:
        """Of memory that belongs to the kernel, such as a constant."""
        return View(ABSOLUTE, array.dtype, Strided(array.shape, array.strides, array.ctypes.data), array)

    def carve(self, offset: int, shape: Shape, dtype: DType) -> View:
        """A contiguous array that starts `offset` bytes into this one."""
        strides = tuple([stride * dtype.itemsize for stride in Strided.dense(shape).strides])
        return View(self.slot, dtype, Strided(shape, strides, self.where.offset + offset), self.owner)


def stacked(count: int, shape: Shape, dtype: DType) -> tuple[View, list[View]]:
    """New memory for `count` partial results, as a whole and one by one."""
    array = np.empty((count, *shape), dtype)
    return View.of(array), [View.of(array[index, ...]) for index in range(count)]


class Part(NamedTuple):
    """A view, and the box of its tensor that it holds."""

    view: View
    box: Box

    def cut(self, box: Box) -> View:
        return self.view._replace(where=self.view.where.slice(box_slices(box, self.box)))


def broadcast_box(shape: Shape, box: Box) -> Box:
    """What a tensor of `shape` gives to `box` of a larger one that it is broadcast to."""
    return tuple([(0, 1) if length == 1 else span for length, span in zip(shape, box[len(box) - len(shape) :])])


def blocks(box: Box, limit: int) -> Iterator[Box]:
    """Boxes of at most `limit` elements that cover `box` in C order, whole along as many trailing dims as fit."""
    shape, dim, inner = box_shape(box), len(box) - 1, 1
    while dim and inner * shape[dim] <= limit:
        inner *= shape[dim]
        dim -= 1
    step, (first, last) = limit // inner, box[dim]
    for outer in product(*(range(*span) for span in box[:dim])):
        for start in range(first, last, step):
            yield (*((at, at + 1) for at in outer), (start, min(start + step, last)), *box[dim + 1 :])
