"""Runs a recipe with its ops' own kernels, on blocks small enough to stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from boxing.backends.calls import PythonCall, Thunk, in_turn
from boxing.backends.views import Part, View, blocks, broadcast_box, stacked
from boxing.ir import Array, Op, Shard
from boxing.layouts import Box, box_shape
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.schedule.recipe import COLUMN, TOTAL, Recipe

_SHORT_BUFFER = 1024
_BlockStep = tuple[Op, Shard, list[int], int]
"""An op on one block, with the numbers of its arguments' views and of its result's."""


def copy_call(target: View, source: View) -> PythonCall:
    return PythonCall(partial(partial, np.copyto), [target, source])


def blocked_call(
    recipe: Recipe, rank: int, region: Box, operands: Sequence[Part], results: Sequence[Part], scratch: View
) -> PythonCall:
    held = dict(enumerate(operands)) | dict(zip(recipe.results, results))
    boxes, shape = list(blocks(region, recipe.block)), box_shape(region)
    totals = {
        number: stacked(len(boxes), step.spec.shape, step.spec.dtype)
        for number, step in recipe.numbered.items()
        if step.level == TOTAL and len(boxes) > 1
    }
    views: list[View] = []
    temporaries: dict[tuple[int, tuple[int, ...]], int] = {}

    def add(view: View) -> int:
        views.append(view)
        return len(views) - 1

    def view_of(number: int, box: Box, index: int) -> int:
        if number in totals:
            return add(totals[number][1][index])
        if number in held:
            return add(held[number].cut(box))
        return temporary(number, box)

    def temporary(number: int, box: Box) -> int:
        key = number, box_shape(box)
        if key not in temporaries:
            temporaries[key] = add(scratch.carve(recipe.scratch.offsets[number], key[1], recipe.specs[number].dtype))
        return temporaries[key]

    steps: list[_BlockStep] = []
    for index, block in enumerate(boxes):
        spans = [broadcast_box(spec.shape, block) for spec in recipe.specs]
        found = [view_of(number, box, index) for number, box in enumerate(spans)]
        for number, step in recipe.numbered.items():
            shard = Shard(rank, tuple([spans[arg] for arg in step.args]), (spans[number],))
            out = temporary(number, spans[number]) if step.level == COLUMN else found[number]
            steps.append((step.op, shard, [found[arg] for arg in step.args], out))
            if step.level == COLUMN:
                steps.append((Ufunc(step.reduction.ufunc, (None, None)), shard, [found[number], out], found[number]))
    for number, (partials, _) in totals.items():
        op, shard, source = _combination(recipe, rank, number, partials, held[number].view)
        steps.append((op, shard, [add(source)], add(held[number].view)))
    has_long_rows = len(shape) > 1 and shape[-1] >= _SHORT_BUFFER and math.prod(shape) > recipe.block
    return PythonCall(partial(_bind_steps, steps, has_long_rows), views)


def combining(recipe: Recipe, rank: int, number: int, partials: View, out: View) -> PythonCall:
    """The call that makes a TOTAL step's value from those of several regions."""
    op, shard, source = _combination(recipe, rank, number, partials, out)
    return PythonCall(partial(_bind_steps, [(op, shard, [0], 1)], False), [source, out])


def _combination(recipe: Recipe, rank: int, number: int, partials: View, out: View) -> tuple[Op, Shard, View]:
    source = partials.carve(0, (partials.where.shape[0], *out.where.shape[1:]), out.dtype)
    whole, one = (tuple((0, length) for length in view.where.shape) for view in (source, out))
    return recipe.numbered[number].reduction, Shard(rank, (whole,), (one,)), source


def _bind_steps(steps: list[_BlockStep], has_long_rows: bool, *arrays: Array) -> Thunk:
    call = in_turn([op.bind(shard, [arrays[arg] for arg in args], [arrays[out]]) for op, shard, args, out in steps])
    return partial(_unbuffered, call) if has_long_rows else call


def _unbuffered(call: Thunk) -> None:
    """NumPy copies broadcast and strided rows into its buffer if they fit, which doubles the time for long ones."""
    with np.errstate():
        np.setbufsize(_SHORT_BUFFER)
        call()
