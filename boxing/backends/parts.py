"""Arrays that know which box of their tensor they hold, and the cutting of boxes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from boxing.ir import Array, Shape
from boxing.layouts import Box, box_shape, intersect, part_of


class Part(NamedTuple):
    array: Array
    box: Box

    def cut(self, box: Box) -> Array:
        return part_of(self.array, box, self.box)

    def copier(self, source: Part, box: Box) -> Callable[[], object]:
        """The call that fills `box` here from `source`."""
        return partial(np.copyto, self.cut(box), source.cut(box))


def broadcast_box(shape: Shape, box: Box) -> Box:
    """What a tensor of `shape` gives to `box` of a larger one that it is broadcast to."""
    return tuple([(0, 1) if length == 1 else span for length, span in zip(shape, box[len(box) - len(shape) :])])


def regions(box: Box, operands: Sequence[Sequence[Part]]) -> Iterator[tuple[Box, list[Part]]]:
    """Cut `box` so that within each region, each operand lies in just one of its parts."""
    seams = [part.box for parts in operands if len(parts) > 1 for part in parts if part.array.size]
    cuts = [
        sorted({start, stop, *(at for seam in seams for at in seam[dim] if start < at < stop)})
        for dim, (start, stop) in enumerate(box)
    ]
    for region in product(*map(pairwise, cuts)):
        yield region, [next(p for p in parts if len(parts) == 1 or intersect(p.box, region)) for parts in operands]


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
