"""Running a recipe as machine code made for its arrays' shapes and strides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from boxing.backends import capabilities
from boxing.backends.llvm import jit
from boxing.backends.llvm.loops import Nest
from boxing.backends.llvm.select_ops import Delegated, translate
from boxing.backends.numpy.blocked import Call
from boxing.backends.parts import Part, broadcast_box
from boxing.backends.recipe import Recipe
from boxing.ir import Array
from boxing.layouts import Box, box_shape

_Dim = tuple[int, list[int]]
"""A length, and each array's stride along it."""


def compiled_call(
    recipe: Recipe, region: Box, operands: Sequence[Part], results: Sequence[Part], scratch: Array
) -> Call | None:
    """None where the ops, the dtypes or the strides need NumPy."""
    steps = translate(recipe) if capabilities.current().loops else None
    if steps is None:
        return None
    shape, held = box_shape(region), dict(enumerate(operands)) | dict(zip(recipe.results, results))
    arrays = {
        number: np.broadcast_to(part.cut(broadcast_box(recipe.specs[number].shape, region)), shape)
        for number, part in held.items()
    }
    dims = [(length, [array.strides[dim] for array in arrays.values()]) for dim, length in enumerate(shape)]
    edge = len(shape) - recipe.row_dims
    outer, row = _merged(dims[:edge]), _merged(dims[edge:])
    dims = outer + row or [(1, [0] * len(arrays))]
    strides = {number: [each[index] for _, each in dims] for index, number in enumerate(arrays)}
    scattered = any(strides[n][-1] not in (0, recipe.specs[n].dtype.itemsize) for n in recipe.results)
    if len(row) > 1 or scattered:
        return None
    nest = Nest(recipe, steps, [length for length, _ in dims], strides)
    text = nest.text()
    addresses = [
        arrays[number].ctypes.data if number in arrays else scratch.ctypes.data + recipe.scratch.offsets[number]
        for number in range(len(recipe.specs))
    ]
    delegated = [step for step in steps.values() if isinstance(step, Delegated)]
    scalars = [each for step in delegated for each in step.operands if not isinstance(each, int)]
    may_raise = any(step.loop.may_raise for step in delegated)
    return jit.bound(text, addresses + nest.extras, [*arrays.values(), scratch, *scalars], may_raise)


def _merged(dims: list[_Dim]) -> list[_Dim]:
    """Without dims of length 1, and with neighbours joined where every array runs on from one to the next."""
    kept: list[_Dim] = []
    for length, strides in dims:
        if kept and length > 1 and kept[-1][1] == [stride * length for stride in strides]:
            kept[-1] = kept[-1][0] * length, strides
        elif length > 1:
            kept.append((length, strides))
    return kept
