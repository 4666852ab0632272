"""A recipe as a nest of vector loops.

Each row is swept once for each reduction that later steps wait for. A sweep goes tile by tile,
and within a tile, steps that have instructions share one loop and keep their values in registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby

import numpy as np

from boxing.backends.llvm.builder import Function, Run
from boxing.backends.llvm.select_ops import Delegated, Fold, Inline, Operand, Translation
from boxing.backends.llvm.vector_ops import FLOAT64, LANES, Vector, vector_type
from boxing.backends.views import View
from boxing.ir import DType
from boxing.ir.spec import FLOAT32
from boxing.ops.reductions.reduce import identity
from boxing.schedule.recipe import ROW, TOTAL, Recipe

TILE = 256
"""Elements for one call of a NumPy loop, and for one partial sum."""
_PREFETCH_FROM = 1 << 18
"""With fewer elements than this, the arrays are likely to be in the cache."""
_CACHE_LINE = 64


class Nest:
    """The function's table holds each value's address in turn, and then `extras`."""

    def __init__(
        self, recipe: Recipe, steps: dict[int, Translation], lengths: list[int], strides: dict[int, list[int]]
    ) -> None:
        """`strides` has the operands and results, in bytes along each of `lengths`. The last is the row."""
        self.recipe, self.steps, self.lengths, self.strides = recipe, steps, lengths, strides
        self.code = Function()
        self.extras: list[View | int] = []
        self.runs: dict[int, Run] = {}
        self.sums = {
            number: self.code.variable(vector_type(self._sum_dtype(number)))
            for number, step in steps.items()
            if isinstance(step, Fold)
        }

    def text(self) -> str:
        code, recipe = self.code, self.recipe
        starts = [code.address(number) for number in range(len(recipe.specs))]
        totals = [number for number in self.sums if recipe.numbered[number].level == TOTAL]
        for number in totals:
            self._reset(self.sums[number], number, self._sum_dtype(number))
        with ExitStack() as nest:
            pointers = list(starts)
            for dim, length in enumerate(self.lengths[:-1]):
                index = nest.enter_context(code.loop(length))
                for number, strides in self.strides.items():
                    pointers[number] = code.advanced(pointers[number], index, strides[dim])
            self.runs = {n: Run(pointer, self._stride(n), recipe.specs[n].dtype) for n, pointer in enumerate(pointers)}
            for numbers in self._sweeps():
                self._sweep(numbers)
        for number in totals:
            self._finish(number, starts[number])
        return code.text()

    def _stride(self, number: int) -> int:
        if number in self.strides:
            return self.strides[number][-1]
        step = self.recipe.numbered[number]
        return 0 if step.level == ROW else step.spec.dtype.itemsize

    def _is_once_a_row(self, number: int) -> bool:
        return self.recipe.numbered[number].level == ROW and number not in self.sums

    def _sweeps(self) -> Iterator[list[int]]:
        sweep: list[int] = []
        for number, step in self.recipe.numbered.items():
            waits = any(arg in self.sums and arg in sweep for arg in step.args)
            if sweep and (waits or self._is_once_a_row(number) != self._is_once_a_row(sweep[0])):
                yield sweep
                sweep = []
            sweep.append(number)
        yield sweep

    def _sweep(self, numbers: list[int]) -> None:
        length = 1 if self._is_once_a_row(numbers[0]) else self.lengths[-1]
        folds = [number for number in numbers if number in self.sums]
        of_rows = [number for number in folds if self.recipe.numbered[number].level == ROW]
        for number in of_rows:
            self._reset(self.sums[number], number, self._sum_dtype(number))
        delegates = any(isinstance(self.steps[number], Delegated) for number in numbers)
        tile = min(TILE, self.recipe.block) if folds or delegates else length
        rest = length % tile
        if length >= tile:
            with self.code.loop(length - rest, tile) as start:
                self._tile(numbers, start, tile)
        if rest:
            self._tile(numbers, length - rest, rest)
        for number in of_rows:
            self._finish(number, self.runs[number].pointer)

    def _tile(self, numbers: list[int], start: str | int, count: int) -> None:
        # With no rows there is one sweep, so every tile can use the same scratch.
        runs = {
            number: self.code.skipping(run, start) if number in self.strides or self.recipe.row_dims else run
            for number, run in self.runs.items()
        }
        segments = [(key, list(run)) for key, run in groupby(numbers, lambda n: isinstance(self.steps[n], Delegated))]
        ahead = self._ahead(runs) if count >= LANES and any(delegated for delegated, _ in segments) else []
        for delegated, segment in segments:
            if delegated:
                for number in segment:
                    self._delegate(number, runs, count)
            else:
                self._vector_loop(segment, runs, count, ahead)
                ahead = []

    def _ahead(self, runs: dict[int, Run]) -> list[Run]:
        """Memory to ask for now, so that it arrives while NumPy's loops are busy with arithmetic."""
        if np.prod(self.lengths) < _PREFETCH_FROM:
            return []
        by_rows = self.recipe.row_dims and len(self.lengths) > 1
        return [
            run._replace(pointer=self.code.advanced(run.pointer, 1, strides[-2] if by_rows else TILE * run.stride))
            for number, strides in self.strides.items()
            if (run := runs[number]).stride == run.dtype.itemsize and (strides[-2] if by_rows else True)
        ]

    def _delegate(self, number: int, runs: dict[int, Run], count: int) -> None:
        code, step = self.code, self.steps[number]
        assert isinstance(step, Delegated)
        operands = [
            runs[each] if isinstance(each, int) else Run(self._extra(View.of(each)), 0, each.dtype)
            for each in [*step.operands, number]
        ]
        function, context, data = map(self._extra, step.loop.addresses)
        pointers = code.array("ptr", [run.pointer for run in operands])
        strides = code.array("i64", [str(run.stride if count > 1 else run.dtype.itemsize) for run in operands])
        arguments = context, pointers, code.array("i64", [str(count)]), strides, data
        code.value(f"call i32 {function}({', '.join(f'ptr {each}' for each in arguments)})")

    def _extra(self, address: View | int) -> str:
        self.extras.append(address)
        return self.code.address(len(self.runs) + len(self.extras) - 1)

    def _vector_loop(self, numbers: list[int], runs: dict[int, Run], count: int, ahead: list[Run]) -> None:
        code, rest = self.code, count % LANES
        partials = {n: code.variable(vector_type(runs[n].dtype)) for n in numbers if n in self.sums}
        for number, variable in partials.items():
            self._reset(variable, number, runs[number].dtype)
        if count >= LANES:
            with code.loop(count - rest, LANES) as at:
                for run in ahead:
                    pointer = code.skipping(run, at).pointer
                    for offset in range(0, LANES * run.stride, _CACHE_LINE):
                        code.prefetch(code.advanced(pointer, 1, offset))
                self._lanes(numbers, runs, partials, at, LANES)
        if rest:
            self._lanes(numbers, runs, partials, count - rest, rest)
        for number, variable in partials.items():
            part = code.convert(code.get(variable, runs[number].dtype), self._sum_dtype(number))
            self._accumulate(self.sums[number], number, part)

    def _lanes(
        self, numbers: list[int], runs: dict[int, Run], partials: dict[int, str], at: str | int, count: int
    ) -> None:
        code = self.code
        registers: dict[int, Vector] = {}

        def fetch(operand: Operand, dtype: DType) -> Vector:
            if not isinstance(operand, int):
                return code.convert(code.constant(operand), dtype)
            if operand not in registers:
                registers[operand] = code.load(code.skipping(runs[operand], at), count)
            return code.convert(registers[operand], dtype)

        for number in numbers:
            step, dtype = self.steps[number], runs[number].dtype
            if isinstance(step, Inline):
                registers[number] = step.emit(code, *map(fetch, step.operands, step.dtypes))
                if number in self.strides or self.recipe.last_reader.get(number, number) > numbers[-1]:
                    code.store(code.skipping(runs[number], at), registers[number], count)
            else:
                value = fetch(step.operands[0], dtype)
                if count < LANES:
                    value = code.select(code.first_lanes(count), value, self._identity(number, dtype))
                self._accumulate(partials[number], number, value)

    def _ufunc(self, number: int) -> np.ufunc:
        step = self.steps[number]
        assert isinstance(step, Fold)
        return step.ufunc

    def _sum_dtype(self, number: int) -> DType:
        """Tiles' sums are added in double precision, which keeps long sums as exact as NumPy's pairwise ones."""
        dtype = self.recipe.specs[number].dtype
        return FLOAT64 if dtype == FLOAT32 and self._ufunc(number) is np.add else dtype

    def _identity(self, number: int, dtype: DType) -> Vector:
        return self.code.constant(identity(self._ufunc(number), dtype))

    def _reset(self, variable: str, number: int, dtype: DType) -> None:
        self.code.set(variable, self._identity(number, dtype))

    def _accumulate(self, variable: str, number: int, value: Vector) -> None:
        # In this order, a maximum's test for NaN need not wait for the one before.
        self.code.set(variable, self.code.apply(self._ufunc(number), value, self.code.get(variable, value.dtype)))

    def _finish(self, number: int, pointer: str) -> None:
        code, dtype = self.code, self.recipe.specs[number].dtype
        reduced = code.across_lanes(self._ufunc(number), code.get(self.sums[number], self._sum_dtype(number)))
        code.store(Run(pointer, 0, dtype), code.convert(reduced, dtype), 1)
