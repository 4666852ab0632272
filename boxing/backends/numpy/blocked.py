"""Running a recipe with its ops' own kernels, on blocks small enough to stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from boxing.backends.parts import Part, blocks, broadcast_box
from boxing.backends.recipe import TOTAL, Recipe
from boxing.ir import Array, Shard
from boxing.layouts import Box, box_shape

Call = Callable[[], object]
_SHORT_BUFFER = 1024


def in_turn(calls: list[Call]) -> Call:
    return calls[0] if len(calls) == 1 else partial(_call_each, calls)


def _call_each(calls: list[Call]) -> None:
    for call in calls:
        call()


def _unbuffered(call: Call) -> None:
    """NumPy copies broadcast and strided rows into its buffer if they fit, which doubles the time for long ones."""
    with np.errstate():
        np.setbufsize(_SHORT_BUFFER)
        call()


def blocked_call(
    recipe: Recipe, rank: int, region: Box, operands: Sequence[Part], results: Sequence[Part], scratch: Array
) -> Call:
    call, shape = in_turn(list(_calls(recipe, rank, region, operands, results, scratch))), box_shape(region)
    has_long_rows = len(shape) > 1 and shape[-1] >= _SHORT_BUFFER and math.prod(shape) > recipe.block
    return partial(_unbuffered, call) if has_long_rows else call


def _calls(
    recipe: Recipe, rank: int, region: Box, operands: Sequence[Part], results: Sequence[Part], scratch: Array
) -> Iterator[Call]:
    held = dict(enumerate(operands)) | dict(zip(recipe.results, results))
    boxes = list(blocks(region, recipe.block))
    totals = {
        number: np.empty((len(boxes), *step.spec.shape), step.spec.dtype)
        for number, step in recipe.numbered.items()
        if step.level == TOTAL and len(boxes) > 1
    }
    temporaries: dict[tuple[int, tuple[int, ...]], Array] = {}

    def array_of(number: int, box: Box, index: int) -> Array:
        if number in totals:
            return totals[number][index]  # type: ignore[no-any-return]
        if number in held:
            return held[number].cut(box)
        key = number, box_shape(box)
        if key not in temporaries:
            temporaries[key] = np.ndarray(key[1], recipe.specs[number].dtype, scratch, recipe.scratch.offsets[number])
        return temporaries[key]

    for index, block in enumerate(boxes):
        spans = [broadcast_box(spec.shape, block) for spec in recipe.specs]
        arrays = [array_of(number, box, index) for number, box in enumerate(spans)]
        for number, step in recipe.numbered.items():
            shard = Shard(rank, tuple([spans[arg] for arg in step.args]), (spans[number],))
            yield step.op.bind(shard, [arrays[arg] for arg in step.args], [arrays[number]])
    for number, partials in totals.items():
        yield combining(recipe, rank, number, partials, held[number].array)


def combining(recipe: Recipe, rank: int, number: int, partials: Array, out: Array) -> Call:
    """The call that makes a TOTAL step's value from those of several parts."""
    stacked = partials.reshape(len(partials), *out.shape[1:])
    whole, one = (tuple((0, length) for length in array.shape) for array in (stacked, out))
    return recipe.numbered[number].op.bind(Shard(rank, (whole,), (one,)), [stacked], [out])
