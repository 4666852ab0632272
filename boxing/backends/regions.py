"""Cuts a fused op into regions in which each operand is one strided array, for a backend to compute."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, product
from typing import NamedTuple

import numpy as np

from boxing.backends.calls import KernelCall
from boxing.backends.numpy.blocked import combining
from boxing.backends.views import Part, View, broadcast_box, stacked
from boxing.ir import Shape, Shard
from boxing.layouts import Box, box_shape, intersect
from boxing.ops.reductions.reduce import identity
from boxing.ops.shape.slicing import Runs
from boxing.schedule.fused import Fused, FusedUpdate
from boxing.schedule.recipe import COLUMN, TOTAL, Instruction, Recipe

_Task = tuple[Box, dict[int, Part]]
"""A box to compute, and the results that go elsewhere for it."""


class FusedKernels(NamedTuple):
    """The kernels of `Fused` and `FusedUpdate`, from a backend's way to compute one region and to copy."""

    compute: Callable[[Recipe, int, Box, Sequence[Part], Sequence[Part], View], KernelCall]
    """`compute(recipe, rank, region, operands, results, scratch)`."""
    copy: Callable[[View, View], KernelCall]
    """`copy(target, source)`."""

    def fused(self, op: Fused, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall]:
        box = op.box(shard.rank)
        results = [_with_kept_dims(op.recipe, number, out, box) for number, out in zip(op.recipe.results, outs)]
        parts = list(map(Part, args, shard.args))
        # The last result is the scratch, if the recipe needs any.
        calls = self._boxes(op, shard.rank, [(box, {})], parts, results, outs[-1])
        return [*self._reset_columns(op.recipe, results), *chain(*calls)]

    def update(self, op: FusedUpdate, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[KernelCall]:
        (target, *others), (out, *passed_on, scratch) = map(Part, args, shard.args), outs
        rest, whole, recipe = iter(others), Part(out, target.box), op.fused.recipe
        parts = [next(rest) if runs is None else _slice_of(runs, target) for runs in op.slices]
        box, window = op.fused.box(shard.rank), _slice_of(op.runs, whole)
        numbers = [recipe.results[index] for index in op.passed_on]
        results = [_with_kept_dims(recipe, number, each, box) for number, each in zip(numbers, passed_on)]
        if not op.keeps:
            results.insert(op.written, window)
        in_place, is_unbroken = out.slot == target.view.slot, all(run.step == 1 for run in op.runs)
        kept: Iterable[Box] = () if in_place else around(target.box, _shifted(box, op.runs) if is_unbroken else None)
        calls = [self.copy(whole.cut(each), target.cut(each)) for each in kept]
        calls += self._reset_columns(recipe, results)
        if op.band and (op.keeps or in_place or not is_unbroken) and 0 not in box_shape(box):
            return [*calls, *self._in_bands(op, shard.rank, box, parts, results, window, scratch)]
        return [*calls, *chain(*self._boxes(op.fused, shard.rank, [(box, {})], parts, results, scratch))]

    def _reset_columns(self, recipe: Recipe, results: list[Part]) -> Iterator[KernelCall]:
        """Every region adds its share to a COLUMN result."""
        for number, (out, _) in zip(recipe.results, results):
            if recipe.numbered[number].level == COLUMN and out.where.size:
                yield self.copy(out, _identities(recipe.numbered[number], out.where.shape))

    def _boxes(
        self, op: Fused, rank: int, boxes: Sequence[_Task], args: list[Part], results: list[Part], scratch: View
    ) -> Iterator[list[KernelCall]]:
        """The calls that compute each box of the recipe's shape, and last those that finish its totals."""
        recipe, given = op.recipe, iter(args)
        parts = [[_placed(next(given), origin) for origin in origins] for origins in op.origins]
        regions = [list(_regions(box, parts)) for box, _ in boxes]
        count = sum(map(len, regions))
        totals = {
            index: stacked(count, result.view.where.shape, result.view.dtype)
            for index, (number, result) in enumerate(zip(recipe.results, results))
            if recipe.numbered[number].level == TOTAL and count != 1
        }
        turns = iter(range(count))
        for (_, diverted), own in zip(boxes, regions):
            calls = []
            for (region, operands), turn in zip(own, turns):
                places = diverted | {index: Part(each[turn], results[index].box) for index, (_, each) in totals.items()}
                filled = [places.get(index, result) for index, result in enumerate(results)]
                calls.append(self.compute(recipe, rank, region, operands, filled, scratch))
            yield calls
        yield [combining(recipe, rank, recipe.results[i], each, results[i].view) for i, (each, _) in totals.items()]

    def _in_bands(
        self, op: FusedUpdate, rank: int, box: Box, parts: list[Part], results: list[Part], window: Part, scratch: View
    ) -> Iterator[KernelCall]:
        """Each band of rows stays out of the window until the next band has read the old values."""
        bands = []
        for turn, start in enumerate(range(*box[0], op.band)):
            band = ((start, min(start + op.band, box[0][1])), *box[1:])
            offset = op.fused.recipe.scratch.size + turn % 2 * op.band_bytes
            held = scratch.carve(offset, box_shape(band), window.view.dtype)
            bands.append(Part(results[op.written].cut(band) if op.keeps else held, band))
        tasks = [(band.box, {op.written: band}) for band in bands]
        for calls, before in zip(self._boxes(op.fused, rank, tasks, parts, results, scratch), [None, *bands]):
            yield from calls
            if before:
                yield self.copy(window.cut(before.box), before.view)


def _placed(part: Part, origin: Shape) -> Part:
    return Part(part.view, tuple([(start + at, stop + at) for (start, stop), at in zip(part.box, origin)]))


def _identities(step: Instruction, shape: Shape) -> View:
    row = View.of(np.full(shape[-1], identity(step.reduction.ufunc, step.spec.dtype)))
    return row._replace(where=row.where.broadcast_to(shape))


def _with_kept_dims(recipe: Recipe, number: int, out: View, box: Box) -> Part:
    """A result with the dims that its reduction may have dropped."""
    own = broadcast_box(recipe.specs[number].shape, box)
    if recipe.numbered[number].level != TOTAL and 0 in box_shape(box):
        return Part(out, own)
    return Part(out._replace(where=out.where.reshape(box_shape(own))), own)


def _slice_of(runs: Runs, whole: Part) -> Part:
    """What a shard of the target holds of a slice."""
    box = tuple(run.window(0, 0).from_factor((span,), run.length)[0] for run, span in zip(runs, whole.box))
    if 0 in box_shape(box):
        return Part(whole.view.carve(0, (0,) * len(runs), whole.view.dtype), ((0, 0),) * len(runs))
    where = whole.view.where.slice(tuple(run.local(span, base) for run, span, (base, _) in zip(runs, box, whole.box)))
    return Part(whole.view._replace(where=where), box)


def _shifted(box: Box, runs: Runs) -> Box:
    return tuple((start + run.start, stop + run.start) for (start, stop), run in zip(box, runs))


def _regions(box: Box, operands: Sequence[Sequence[Part]]) -> Iterator[tuple[Box, list[Part]]]:
    """Cut `box` so that within each region, each operand lies in just one of its parts."""
    seams = [part.box for parts in operands if len(parts) > 1 for part in parts if part.view.where.size]
    cuts = [
        sorted({start, stop, *(at for seam in seams for at in seam[dim] if start < at < stop)})
        for dim, (start, stop) in enumerate(box)
    ]
    for region in product(*map(pairwise, cuts)):
        yield region, [next(p for p in parts if len(parts) == 1 or intersect(p.box, region)) for parts in operands]


def around(whole: Box, hole: Box | None) -> Iterator[Box]:
    """Boxes that cover the rest of `whole`."""
    if hole is None or 0 in box_shape(hole):
        if 0 not in box_shape(whole):
            yield whole
        return
    for dim, ((first, last), (start, stop)) in enumerate(zip(whole, hole)):
        for span in (first, start), (stop, last):
            if span[0] < span[1]:
                yield (*hole[:dim], span, *whole[dim + 1 :])
