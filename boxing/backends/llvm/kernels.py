"""Native calls for a region of a fused op, made for its arrays' shapes and strides, and for a copy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from boxing.backends.calls import KernelCall, NativeCall, Rows
from boxing.backends.llvm import jit
from boxing.backends.llvm.loops import Loop, Nest
from boxing.backends.llvm.scalar import Routine
from boxing.backends.llvm.select_ops import Delegated, translate
from boxing.backends.numpy import blocked
from boxing.backends.views import Part, View, broadcast_box
from boxing.ir.caching import weak_cache
from boxing.layouts import Box, box_shape
from boxing.ops.reductions.reduce import Reduce
from boxing.schedule.fused import BYTE
from boxing.schedule.recipe import COLUMN, LONG_ROW, ROW, TOTAL, Recipe, SumOfProducts

_SPARSE_BYTES = 256

_Dim = tuple[int, list[int]]
"""A length, and each array's stride along it."""


def loop_call(
    recipe: Recipe, rank: int, region: Box, operands: Sequence[Part], results: Sequence[Part], scratch: View
) -> KernelCall:
    """One compiled loop, or blocks of NumPy calls where the ops, the dtypes or the strides need them."""
    native = _compiled(recipe, region, operands, results, scratch)
    return native or blocked.blocked_call(recipe, rank, region, operands, results, scratch)


def _compiled(
    recipe: Recipe, region: Box, operands: Sequence[Part], results: Sequence[Part], scratch: View
) -> NativeCall | None:
    if translate(recipe) is None:
        return None
    shape, held = box_shape(region), dict(enumerate(operands)) | dict(zip(recipe.results, results))
    views = {number: part.cut(broadcast_box(recipe.specs[number].shape, region)) for number, part in held.items()}
    dims = dims_of(shape, list(views.values()))
    edge = len(shape) - recipe.row_dims
    outer, row = merged_dims(dims[:edge]), merged_dims(dims[edge:])
    # A thin region runs the same code as the wide one beside it.
    is_long = bool(shape) and not row and recipe.shape[-1] >= LONG_ROW
    if not outer + row or (is_long and shape[-1] == 1):
        specs = [recipe.specs[number] for number in views]
        row = [(1, [spec.dtype.itemsize if spec.shape[-1:] > (1,) else 0 for spec in specs])]
    *outer, (length, steps_along) = outer + row
    inner = dict(zip(views, steps_along))
    if len(row) > 1 or not all(_can_store(recipe, number, inner[number], outer, views) for number in recipe.results):
        return None
    # Short rows that run on from one to the next make one long one.
    is_long = is_long or (not row and not outer and length >= LONG_ROW)
    outer = [(1, [0] * len(views))] * (max(edge - (not recipe.row_dims), 1) - len(outer)) + outer
    loops = tuple([(count, tuple(strides)) for count, strides in (*outer, (length, steps_along))])
    if (function := _function(recipe, tuple(views), loops, is_long)) is None:
        return None
    table = [
        views[number] if number in views else scratch.carve(recipe.scratch.offsets[number], (), BYTE)
        for number in range(len(recipe.specs))
    ]
    return function._replace(table=[*table, *function.table])


@weak_cache
def _function(
    recipe: Recipe, numbers: tuple[int, ...], loops: tuple[tuple[int, tuple[int, ...]], ...], any_length: bool
) -> NativeCall | None:
    """With only the end of its table. Bands and repeated steps have the same loops, and so write its text once."""
    steps = translate(recipe) or {}
    *outer, row = [(count, dict(zip(numbers, strides))) for count, strides in loops]
    nest = Nest(recipe, steps, outer, row, any_length)
    text = nest.text()
    may_raise = any(step.loop.may_raise for step in steps.values() if isinstance(step, Delegated))
    rows = _rows(recipe, nest, row if any_length else None)
    return NativeCall(jit.address_of(text), nest.extras, may_raise, rows=rows) if jit.can_run(text) else None


def _rows(recipe: Recipe, nest: Nest, row: Loop | None) -> Rows | None:
    """The turns of the outermost loop that has several. `row` is given if the table has its length."""
    if any(step.level in (COLUMN, TOTAL) for step in recipe.steps):
        return None
    loops = list(zip(nest.length_places[-len(nest.outer) :], nest.outer))
    if row:
        loops.append((nest.length_places[0], row))
    for place, (length, strides) in loops:
        if length > 1:
            return Rows(place, strides, recipe.results)
    return Rows(None, dict.fromkeys(nest.strides, 0), recipe.results)


def _can_store(recipe: Recipe, number: int, stride: int, outer: list[_Dim], views: dict[int, View]) -> bool:
    """Whether the elements that one vector holds of a result lie side by side."""
    step = recipe.numbered[number]
    if step.level == ROW and outer and not isinstance(step.op, Reduce | SumOfProducts):
        stride = outer[-1][1][list(views).index(number)]
    elif step.level in (ROW, TOTAL):
        return True
    return stride == step.spec.dtype.itemsize


def copy_call(target: View, source: View) -> KernelCall:
    """A memmove for each contiguous row, or for each of a column's elements, with at most two dims besides."""
    size = target.dtype.itemsize
    dims = merged_dims(dims_of(target.where.shape, [target, source]))
    if dims and dims[-1][1] == [size, size]:
        size *= dims.pop()[0]
    elif dims and not _is_sparse(target) and not _is_sparse(source):
        return blocked.copy_call(target, source)
    if len(dims) > 2 or target.dtype != source.dtype:
        return blocked.copy_call(target, source)
    padded = [(1, [0, 0])] * (2 - len(dims)) + dims
    loops = [word for length, strides in padded for word in (length, *strides)]
    # With no dims, the rows are single bytes.
    count, strides = (9 - 3 * len(dims), dims[0][1]) if dims else (2, [1, 1])
    return NativeCall(_copy_rows(), [target, source, size, *loops], rows=Rows(count, dict(enumerate(strides)), (0,)))


def _is_sparse(view: View) -> bool:
    """Whether its elements lie so far apart that a call for each costs less than fetching it."""
    low, high = view.where.extent
    return (view.where.size - 1) * _SPARSE_BYTES <= high - low


@cache
def _copy_rows() -> int:
    code = Routine(1, BYTE)
    target, source, size, *loops = code.table(9)
    with code.pieces(loops[0]) as (plane, _), code.pieces(loops[3]) as (row, _):
        ends = target + plane * loops[1] + row * loops[4], source + plane * loops[2] + row * loops[5]
        code.intrinsic("void", "memmove.p0.p0.i64", *(f"ptr {end.pointer()}" for end in ends), f"i64 {size}", "i1 0")
    return jit.address_of(code.text())


def dims_of(shape: tuple[int, ...], views: list[View]) -> list[_Dim]:
    strides = [view.where.broadcast_to(shape).strides for view in views]
    return [(length, [each[dim] for each in strides]) for dim, length in enumerate(shape)]


def merged_dims(dims: list[_Dim]) -> list[_Dim]:
    """Without dims of length 1, and with neighbours joined where every array runs on from one to the next."""
    kept: list[_Dim] = []
    for length, strides in dims:
        if kept and length > 1 and kept[-1][1] == [stride * length for stride in strides]:
            kept[-1] = kept[-1][0] * length, strides
        elif length > 1:
            kept.append((length, strides))
    return kept
