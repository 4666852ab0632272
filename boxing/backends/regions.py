"""Cuts a fused op into regions in which each operand is one strided array, for a backend to compute."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise, product
from typing import NamedTuple

from boxing.backends.calls import KernelCall
from boxing.backends.numpy.blocked import combining
from boxing.backends.views import Part, View, broadcast_box, stacked
from boxing.ir import Shard
from boxing.layouts import Box, box_shape, intersect
from boxing.schedule.fused import Corner, Fused, FusedUpdate
from boxing.schedule.recipe import TOTAL, Recipe


class FusedKernels(NamedTuple):
    """The kernels of `Fused` and `FusedUpdate`, from a backend's way to compute one region and to copy."""

    compute: Callable[[Recipe, int, Box, Sequence[Part], Sequence[Part], View], KernelCall]
    """`compute(recipe, rank, region, operands, results, scratch)`."""
    copy: Callable[[View, View], KernelCall]
    """`copy(target, source)`."""

    def fused(self, op: Fused, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall]:
        box = op.box(shard.rank)
        results = [_with_kept_dims(op.recipe, number, out, box) for number, out in zip(op.recipe.results, outs)]
        # The last result is the scratch, if the recipe needs any.
        return list(self._box(op, shard.rank, box, list(map(Part, args, shard.args)), results, outs[-1]))

    def update(self, op: FusedUpdate, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall]:
        (target, *others), (out, scratch) = map(Part, args, shard.args), outs
        rest, whole = iter(others), Part(out, target.box)
        parts = [next(rest) if corner is None else _slice_of(op, corner, target) for corner in op.slices]
        box, window = op.fused.box(shard.rank), _slice_of(op, op.corner, whole)
        if out.slot == target.view.slot:
            return list(self._in_bands(op, shard.rank, box, parts, window, scratch))
        written = tuple((start + at, stop + at) for (start, stop), at in zip(box, op.corner))
        kept = [self.copy(whole.cut(each), target.cut(each)) for each in _around(target.box, written)]
        return [*kept, *self._box(op.fused, shard.rank, box, parts, [window], scratch)]

    def _box(
        self, op: Fused, rank: int, box: Box, args: list[Part], results: list[Part], scratch: View
    ) -> Iterator[KernelCall]:
        """The calls that compute `box` of the recipe's shape."""
        recipe, given = op.recipe, iter(args)
        regions = list(_regions(box, [list(islice(given, count)) for count in op.parts]))
        totals = {
            index: stacked(len(regions), result.view.where.shape, result.view.dtype)
            for index, (number, result) in enumerate(zip(recipe.results, results))
            if recipe.numbered[number].level == TOTAL and len(regions) != 1
        }
        for turn, (region, operands) in enumerate(regions):
            filled = [Part(totals[i][1][turn], each.box) if i in totals else each for i, each in enumerate(results)]
            yield self.compute(recipe, rank, region, operands, filled, scratch)
        for index, (partials, _) in totals.items():
            yield combining(recipe, rank, recipe.results[index], partials, results[index].view)

    def _in_bands(
        self, op: FusedUpdate, rank: int, box: Box, parts: list[Part], window: Part, scratch: View
    ) -> Iterator[KernelCall]:
        """In place: each band of rows stays in scratch until the next band has read the old values."""
        if 0 in box_shape(box):
            return
        pending: list[KernelCall] = []
        for turn, start in enumerate(range(*box[0], op.band)):
            band = ((start, min(start + op.band, box[0][1])), *box[1:])
            offset = op.fused.recipe.scratch.size + turn % 2 * op.band_bytes
            held = scratch.carve(offset, box_shape(band), window.view.dtype)
            yield from self._box(op.fused, rank, band, parts, [Part(held, band)], scratch)
            yield from pending
            pending = [self.copy(window.cut(band), held)]
        yield from pending


def _with_kept_dims(recipe: Recipe, number: int, out: View, box: Box) -> Part:
    """A result with the dims that its reduction may have dropped."""
    own = broadcast_box(recipe.specs[number].shape, box)
    if recipe.numbered[number].level != TOTAL and 0 in box_shape(box):
        return Part(out, own)
    return Part(out._replace(where=out.where.reshape(box_shape(own))), own)


def _slice_of(op: FusedUpdate, corner: Corner, whole: Part) -> Part:
    """What a shard of the target holds of the slice that starts at `corner`."""
    shifted = Part(whole.view, tuple((start - at, stop - at) for (start, stop), at in zip(whole.box, corner)))
    box = intersect(shifted.box, tuple((0, length) for length in op.fused.recipe.shape))
    if box is None:
        return Part(whole.view.carve(0, (0,) * len(corner), whole.view.dtype), ((0, 0),) * len(corner))
    return Part(shifted.cut(box), box)


def _regions(box: Box, operands: Sequence[Sequence[Part]]) -> Iterator[tuple[Box, list[Part]]]:
    """Cut `box` so that within each region, each operand lies in just one of its parts."""
    seams = [part.box for parts in operands if len(parts) > 1 for part in parts if part.view.where.size]
    cuts = [
        sorted({start, stop, *(at for seam in seams for at in seam[dim] if start < at < stop)})
        for dim, (start, stop) in enumerate(box)
    ]
    for region in product(*map(pairwise, cuts)):
        yield region, [next(p for p in parts if len(parts) == 1 or intersect(p.box, region)) for parts in operands]


def _around(whole: Box, hole: Box) -> Iterator[Box]:
    """Boxes that cover the rest of `whole`."""
    if 0 in box_shape(hole):
        if 0 not in box_shape(whole):
            yield whole
        return
    for dim, ((first, last), (start, stop)) in enumerate(zip(whole, hole)):
        for span in (first, start), (stop, last):
            if span[0] < span[1]:
                yield (*hole[:dim], span, *whole[dim + 1 :])
