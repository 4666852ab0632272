"""A recipe as a nest of vector loops.

A few rows at a time are swept once for each reduction that later steps wait for. A sweep goes tile by tile, and within
a tile, steps that have instructions share one loop and keep their values in registers. Between the sweeps, steps with
one value for each row run as vectors across those rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, nullcontext
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boxing.backends.llvm.builder import Count, Function, Lanes, Run
from boxing.backends.llvm.enclosed import enclosed_loop
from boxing.backends.llvm.select_ops import Delegated, Fold, Inline, Operand, Translation
from boxing.backends.llvm.vector_ops import FLOAT64, LANES, Vector, vector_type
from boxing.backends.views import View
from boxing.ir import DType
from boxing.ir.spec import FLOAT32
from boxing.ops.reductions.reduce import identity
from boxing.schedule.recipe import COLUMN, ROW, TOTAL, Recipe

TILE = 256
"""Elements for one call of a NumPy loop, and for one partial sum."""
ROWS_ELEMENTS = 2048
"""How many the rows that are swept together may have, so that they stay in the first-level cache."""
_PREFETCH_FROM = 1 << 18
"""With fewer elements than this, the arrays are likely to be in the cache."""
_ENCLOSED_FROM = 1 << 14
_CACHE_LINE = 64

Loop = tuple[int, dict[int, int]]
"""A length, and the stride in bytes of each operand and result."""


class _Share(NamedTuple):
    """Which of the sweeps that prefetch this is, and how many there are."""

    turn: int
    sweeps: int


class Nest:
    """The function's table holds each value's address in turn, and then `extras`.

    The outer loops' lengths and strides are among those, so that one function serves regions of many shapes.
    """

    def __init__(
        self, recipe: Recipe, steps: dict[int, Translation], outer: list[Loop], row: Loop, any_length: bool
    ) -> None:
        """With `any_length`, the row's length is in the table too."""
        self.recipe, self.steps, self.outer = recipe, steps, outer
        self.code = Function()
        self.extras: list[View | int] = []
        self.levels = {number: step.level for number, step in recipe.numbered.items()}
        self.strides = row[1]
        self.length_places: list[int] = []
        """Where the table has the row's length, if it does, and then the outer loops'."""
        self.length: Count = self._length(row[0]) if any_length else row[0]
        folds = [number for number, step in steps.items() if isinstance(step, Fold)]
        columns = [number for number in folds if self.levels[number] == COLUMN]
        self.in_memory = [n for n in columns if any_length or row[0] > LANES or outer[-1][1][n]]
        """The columns that each row is added to where they lie. Short ones stay in a register."""
        self.sums = {n: self.code.variable(vector_type(self._sum_dtype(n))) for n in folds if n not in self.in_memory}
        self.together = 1
        if recipe.row_dims or len(columns) > len(self.in_memory):
            self.together = max(min(ROWS_ELEMENTS, recipe.block) // row[0], 1)

    def text(self) -> str:
        code, recipe = self.code, self.recipe
        starts = [code.address(number) for number in range(len(recipe.specs))]
        lengths = [self._length(length) for length, _ in self.outer]
        across = [{n: self._integer(each) for n, each in strides.items()} for _, strides in self.outer[:-1]]
        down = self._row_strides()
        totals = [number for number in self.sums if self.levels[number] == TOTAL]
        self._reset_sums(totals)
        self._converted = dict(self._convert_once(starts))
        with ExitStack() as nest:
            runs = {n: Run(start, self._stride(n), recipe.specs[n].dtype) for n, start in enumerate(starts)}
            for length, strides in zip(lengths, across):
                runs = self._moved(runs, nest.enter_context(code.loop(length)), strides)
            first, rows = nest.enter_context(code.chunks(lengths[-1], self.together))
            runs = self._moved(runs, first, {number: down[number] for number in self.strides})
            sweeps = list(self._sweeps())
            fetching = self._prefetching(sweeps)
            for numbers in sweeps:
                if self._is_once_a_row(numbers[0]):
                    self._tile(numbers, {n: run._replace(stride=int(down[n])) for n, run in runs.items()}, rows, [])
                else:
                    share = _Share(fetching.index(numbers), len(fetching)) if numbers in fetching else None
                    self._sweep(numbers, runs, rows, down, share)
        for number in totals:
            self._finish(number, starts[number])
        return code.text()

    def _convert_once(self, starts: list[str]) -> Iterator[tuple[tuple[int, DType], Vector]]:
        """Operands of another dtype that are one short row, the same in every turn of the loops."""
        if not isinstance(self.length, int) or self.length > min(LANES, self.recipe.block):
            return
        for step in [step for step in self.steps.values() if isinstance(step, Inline)]:
            for number, dtype in zip(step.operands, step.dtypes):
                if isinstance(number, int) and number < len(self.recipe.operands) and self.strides[number]:
                    own = self.recipe.specs[number]
                    if own.dtype != dtype and own.size == own.shape[-1] == self.recipe.shape[-1] == self.length:
                        row = self.code.load(Run(starts[number], self.strides[number], own.dtype), self.length)
                        yield (number, dtype), self.code.convert(row, dtype)

    def _row_strides(self) -> dict[int, Count]:
        """From one row to the next. Scratch holds the rows that are swept together, if there are several sweeps."""
        recipe, given = self.recipe, self.outer[-1][1]
        if not recipe.row_dims:
            return {number: self._integer(stride) for number, stride in given.items()}
        counts = {number: 1 if level == ROW else recipe.row_length for number, level in self.levels.items()}
        return {**{number: count * recipe.specs[number].dtype.itemsize for number, count in counts.items()}, **given}

    def _moved(self, runs: dict[int, Run], index: Count, strides: Mapping[int, Count]) -> dict[int, Run]:
        advanced = self.code.advanced
        return {n: run._replace(pointer=advanced(run.pointer, index, strides.get(n, 0))) for n, run in runs.items()}

    def _stride(self, number: int) -> int:
        if number in self.strides:
            return self.strides[number]
        return 0 if self.levels[number] == ROW else self.recipe.specs[number].dtype.itemsize

    def _is_once_a_row(self, number: int) -> bool:
        return self.levels[number] == ROW and number not in self.sums

    def _sweeps(self) -> Iterator[list[int]]:
        sweep: list[int] = []
        for number, step in self.recipe.numbered.items():
            waits = any(arg in self.sums and arg in sweep for arg in step.args)
            if sweep and (waits or self._is_once_a_row(number) != self._is_once_a_row(sweep[0])):
                yield sweep
                sweep = []
            sweep.append(number)
        yield sweep

    def _delegates(self, numbers: list[int]) -> bool:
        return any(isinstance(self.steps[number], Delegated) for number in numbers)

    def _prefetching(self, sweeps: list[list[int]]) -> list[list[int]]:
        """The sweeps that ask for memory. Where some call NumPy's loops, the others have no time to spare."""
        if math.prod(self.recipe.shape) < _PREFETCH_FROM:
            return []
        long = [numbers for numbers in sweeps if not self._is_once_a_row(numbers[0])]
        return list(filter(self._delegates, long)) or (long if len(sweeps) > 1 else [])

    def _sweep(
        self, numbers: list[int], runs: dict[int, Run], rows: Count, down: dict[int, Count], share: _Share | None
    ) -> None:
        code, folds = self.code, [number for number in numbers if number in self.sums]
        of_rows, columns = ([number for number in folds if self.levels[number] == level] for level in (ROW, COLUMN))
        delegates = self._delegates(numbers)
        self._reset_sums(columns)
        with code.chunks(rows, 1) as (index, _):
            row = self._moved(runs, index, down)
            self._reset_sums(of_rows)
            ahead = self._ahead(row, down, share) if share else []
            tile = min(TILE, self.recipe.block)
            # With no rows there is one sweep, so every tile can use the same scratch.
            along = {n: run.stride for n, run in row.items() if n in self.strides or self.recipe.row_dims}
            with code.chunks(self.length, tile) if folds or delegates else nullcontext((0, self.length)) as (at, count):
                self._tile(numbers, self._moved(row, at, along), count, [code.skipping(run, at) for run in ahead])
            for number in of_rows:
                self._finish(number, row[number].pointer)
        for number in columns:
            total = code.get(self.sums[number], self._sum_dtype(number))
            self._add_to_memory(number, runs[number], code.convert(total, runs[number].dtype), int(self.length))

    def _ahead(self, runs: dict[int, Run], down: dict[int, Count], share: _Share) -> list[Run]:
        """Memory to ask for now, so that it arrives during the other sweeps, or while NumPy's loops are busy."""
        moving = {n: run for n, run in runs.items() if self.strides.get(n) == run.dtype.itemsize}
        if not self.recipe.row_dims:
            return list(self._moved(moving, TILE, self.strides).values())
        later = self._moved({n: run for n, run in moving.items() if down[n]}, self.together, down).values()
        # Each sweep takes a part of the row, so that memory is busy during all of them.
        parts = [run._replace(stride=-(-run.stride // share.sweeps)) for run in later]
        return [self.code.skipping(part, share.turn * self.recipe.row_length) for part in parts]

    def _tile(self, numbers: list[int], runs: dict[int, Run], count: Count, ahead: list[Run]) -> None:
        for delegated, segment in groupby(numbers, lambda number: isinstance(self.steps[number], Delegated)):
            if delegated:
                for number in segment:
                    self._delegate(number, runs, count)
            else:
                self._vector_loop(list(segment), runs, count, ahead)
                ahead = []

    def _delegate(self, number: int, runs: dict[int, Run], count: Count) -> None:
        code, step = self.code, self.steps[number]
        assert isinstance(step, Delegated)
        operands = [
            runs[each] if isinstance(each, int) else Run(self._extra(View.of(each)), 0, each.dtype)
            for each in [*step.operands, number]
        ]
        operands[:-1] = [self._as(dtype, run, count) for dtype, run in zip(step.dtypes, operands)]
        function, context, data = map(self._extra, step.loop.addresses)
        if faster := self._enclosed(number, step, operands, count):
            arrays = ", ".join(f"ptr {run.pointer}" for run in operands)
            code.lines.append(f"call void {faster}(ptr {function}, ptr {context}, ptr {data}, i64 {count}, {arrays})")
            return
        pointers = code.array("ptr", [run.pointer for run in operands])
        strides = code.array("i64", [str(run.dtype.itemsize if count == 1 else run.stride) for run in operands])
        arguments = context, pointers, code.array("i64", [str(count)]), strides, data
        code.value(f"call i32 {function}({', '.join(f'ptr {each}' for each in arguments)})")

    def _as(self, dtype: DType, run: Run, count: Count) -> Run:
        """The elements in this dtype, on the stack if they have another."""
        if run.dtype == dtype:
            return run
        code, count = self.code, count if run.stride else 1
        room = max(TILE, self.together) + LANES
        copy = Run(code.variable(f"[{room * dtype.itemsize} x i8], align 64"), dtype.itemsize, dtype)
        for at, lanes in self._vectors(count):
            code.store(code.skipping(copy, at), code.convert(code.load(code.skipping(run, at), lanes), dtype), LANES)
        return copy if run.stride else copy._replace(stride=0)

    def _vectors(self, count: Count) -> Iterator[tuple[Count, Lanes]]:
        """A loop over the whole vectors, and then the rest. It gives where each starts, and its lanes."""
        code = self.code
        whole: Count
        rest: Count
        if isinstance(count, int):
            whole, rest = count - count % LANES, count % LANES
        else:
            whole, rest = code.value(f"and i64 {count}, {-LANES}"), code.value(f"and i64 {count}, {LANES - 1}")
        if whole:
            with code.unless_zero(whole), code.loop(whole, LANES) as at:
                yield at, LANES
        if rest:
            with code.unless_zero(rest):
                yield whole, rest if isinstance(rest, int) else code.below(rest)

    def _enclosed(self, number: int, step: Delegated, runs: list[Run], count: Count) -> str | None:
        """Our own loop for the step, if there is one and it repays compiling."""
        is_short = isinstance(count, int) and count < LANES
        if is_short or self.recipe.specs[number].size < _ENCLOSED_FROM or runs[-1].stride != FLOAT64.itemsize:
            return None
        if any(run.dtype != FLOAT64 for run in runs):
            return None
        address = enclosed_loop(step.ufunc, tuple([run.stride for run in runs[:-1]]))
        return self._extra(address) if address else None

    def _extra(self, address: View | int) -> str:
        self.extras.append(address)
        return self.code.address(len(self.recipe.specs) + len(self.extras) - 1)

    def _length(self, value: int) -> str:
        self.length_places.append(len(self.recipe.specs) + len(self.extras))
        return self._integer(value)

    def _integer(self, value: int) -> str:
        self.extras.append(value)
        return self.code.integer(len(self.recipe.specs) + len(self.extras) - 1)

    def _vector_loop(self, numbers: list[int], runs: dict[int, Run], count: Count, ahead: list[Run]) -> None:
        code = self.code
        partials = {n: code.variable(vector_type(runs[n].dtype)) for n in numbers if n in self.sums}
        for number, variable in partials.items():
            self._reset(variable, number, runs[number].dtype)
        for at, lanes in self._vectors(count):
            for run in ahead if lanes == LANES else ():
                pointer = code.skipping(run, at).pointer
                for offset in range(0, LANES * run.stride, _CACHE_LINE):
                    code.prefetch(code.advanced(pointer, 1, offset))
            self._lanes(numbers, runs, partials, at, lanes)
        for number, variable in partials.items():
            part = code.convert(code.get(variable, runs[number].dtype), self._sum_dtype(number))
            self._accumulate(self.sums[number], number, part)

    def _lanes(
        self, numbers: list[int], runs: dict[int, Run], partials: dict[int, str], at: Count, count: Lanes
    ) -> None:
        code = self.code
        registers: dict[int, Vector] = {}

        def fetch(operand: Operand, dtype: DType) -> Vector:
            if not isinstance(operand, int):
                return code.convert(code.constant(operand), dtype)
            if (operand, dtype) in self._converted:
                return self._converted[operand, dtype]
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
                factors = [fetch(operand, dtype) for operand in step.operands]
                value = code.apply(np.multiply, *factors) if len(factors) > 1 else factors[0]
                if number in self.in_memory:
                    self._add_to_memory(number, code.skipping(runs[number], at), value, count)
                    continue
                if count != LANES:
                    value = code.select(code.mask(count), value, self._identity(number, dtype))
                self._accumulate(partials[number], number, value)

    def _add_to_memory(self, number: int, run: Run, value: Vector, count: Lanes) -> None:
        self.code.store(run, self.code.apply(self._ufunc(number), value, self.code.load(run, count)), count)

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

    def _reset_sums(self, numbers: list[int]) -> None:
        for number in numbers:
            self._reset(self.sums[number], number, self._sum_dtype(number))

    def _accumulate(self, variable: str, number: int, value: Vector) -> None:
        # In this order, a maximum's test for NaN need not wait for the one before.
        self.code.set(variable, self.code.apply(self._ufunc(number), value, self.code.get(variable, value.dtype)))

    def _finish(self, number: int, pointer: str) -> None:
        code, dtype = self.code, self.recipe.specs[number].dtype
        reduced = code.across_lanes(self._ufunc(number), code.get(self.sums[number], self._sum_dtype(number)))
        code.store(Run(pointer, 0, dtype), code.convert(reduced, dtype), 1)
