"""`t.at[slices].set(kernel(...))` as one op, in place even where the kernel reads shifted slices of `t`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from boxing.backends.errstate import honouring_errstate
from boxing.backends.fused import BYTE, Fused
from boxing.backends.numpy.blocked import Call, in_turn
from boxing.backends.parts import Part
from boxing.ir import Array, Op, Shard, Spec
from boxing.layouts import Box, box_shape, intersect

Corner = tuple[int, ...]
"""Where a slice with steps of 1 starts."""


@dataclass(frozen=True)
class FusedUpdate(Op):
    """Its arguments are the target, and those of `fused` that are not slices of it. Its second result is scratch.

    In place, it works down dim 0 in bands, and writes each only after the next, which reads its old values, is made.
    """

    fused: Fused
    corner: Corner
    slices: tuple[Corner | None, ...]
    """For each of the arguments of `fused`, where it lies in the target, or None if it is an argument here too."""
    band: int
    """No slice is shifted by more rows than this."""
    band_bytes: int

    def infer(self, target: Spec, *others: Spec) -> Sequence[Spec]:
        return target, Spec((self.fused.recipe.scratch.size + 2 * self.band_bytes,), BYTE)

    def describe(self) -> str:
        slices = ", ".join("_" if corner is None else str(corner) for corner in self.slices)
        return f"at.set[from {self.corner}, reading {slices}, {self.fused.describe()}]"

    def flops(self, *args: Spec) -> float:
        return self.fused.flops()

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)

    def heir(self, position: int, results: int) -> int | None:
        return 0

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        return honouring_errstate(lambda: self._bind(shard, args, outs))

    def _bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Call:
        (target, *others), (out, scratch) = map(Part, args, shard.args), outs
        rest = iter(others)
        parts = [next(rest) if corner is None else self._seen_from(corner, target) for corner in self.slices]
        box, window = self.fused.box(shard.rank), self._seen_from(self.corner, Part(out, target.box))
        if np.may_share_memory(out, target.array):
            return in_turn(list(self._in_bands(shard.rank, box, parts, window, scratch)))
        kept = [Part(out, target.box).copier(target, each) for each in _around(target.box, self._in_target(box))]
        return in_turn([*kept, self.fused.bind_box(shard.rank, box, parts, [window], scratch)])

    def _in_target(self, box: Box) -> Box:
        return tuple((start + at, stop + at) for (start, stop), at in zip(box, self.corner))

    def _seen_from(self, corner: Corner, whole: Part) -> Part:
        """The part of a slice that a shard of the target holds."""
        shifted = Part(whole.array, tuple((start - at, stop - at) for (start, stop), at in zip(whole.box, corner)))
        box = intersect(shifted.box, tuple((0, length) for length in self.fused.recipe.shape))
        return Part(shifted.cut(box), box) if box else Part(whole.array[:0], ((0, 0),) * len(corner))

    def _in_bands(self, rank: int, box: Box, parts: list[Part], window: Part, scratch: Array) -> Iterator[Call]:
        if 0 in box_shape(box):
            return
        pending: list[Call] = []
        for turn, start in enumerate(range(*box[0], self.band)):
            band = ((start, min(start + self.band, box[0][1])), *box[1:])
            offset = self.fused.recipe.scratch.size + turn % 2 * self.band_bytes
            held = Part(np.ndarray(box_shape(band), window.array.dtype, scratch, offset), band)
            yield self.fused.bind_box(rank, band, parts, [held], scratch)
            yield from pending
            pending = [window.copier(held, band)]
        yield from pending


def _around(whole: Box, hole: Box) -> Iterator[Box]:
    """Boxes that cover the rest of `whole`."""
    if 0 in box_shape(hole):
        yield whole
        return
    for dim, ((first, last), (start, stop)) in enumerate(zip(whole, hole)):
        for span in (first, start), (stop, last):
            if span[0] < span[1]:
                yield (*hole[:dim], span, *whole[dim + 1 :])
