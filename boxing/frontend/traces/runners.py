"""A program that is ready to run, for lazy arrays and jitted functions alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any

from boxing.backends.errstate import without_warnings
from boxing.compiler import compile_program
from boxing.frontend.traces import monitor
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.sharing import SharingFunction, load_for_arrays
from boxing.ir import Program, Spec
from boxing.ir.structure import Boxing, Check, Input, Output
from boxing.layouts import box_shape
from boxing.passes.retries import placed_as_written
from boxing.plan import Plan
from boxing.reports.lines import LineCost, costs_by_line
from boxing.runtime.arrays.shards import Shards
from boxing.runtime.execution.function import Function
from boxing.runtime.execution.interpreter import Interpreter, can_interpret, pieces_for

Due = Sequence[int] | None


class Runner:
    is_new = False
    """Whether it has been compiled and has not yet run."""
    is_possible = True
    _call: Callable[..., list[Shards]]

    def __init__(self, program: Program, settings: Settings) -> None:
        self._program, self._settings = program, settings

    @cached_property
    def plan(self) -> Plan:
        return compile_program(self._program, self._settings.options)

    def costs(self) -> dict[str, LineCost]:
        return costs_by_line(self.plan.facts)

    def load(self) -> None:
        """Collective the first time."""

    def close(self) -> None:
        """It needs no other rank."""

    def run(self, inputs: Sequence[Any], due: Due = None) -> list[Shards]:
        """With `due`, the other outputs may be incomplete until `catch_up`, and may only be given to this runner."""
        is_new, self.is_new = self.is_new, False
        start = perf_counter() if monitor.active else 0
        # A warning would come far from the line that caused it, and from outside any errstate around that line.
        results = without_warnings(self._call if due is None else partial(self._call, due=due), inputs)
        for each in monitor.active:
            each.note_run(self, is_new, perf_counter() - start)
        return results

    def catch_up(self) -> None:
        if catch_up := self._settings.pool.catch_up:
            start = perf_counter()
            catch_up()
            for each in monitor.active:
                each.note_time(self, perf_counter() - start)


class Compiled(Runner):
    def __init__(self, program: Program, settings: Settings) -> None:
        super().__init__(program, settings)
        self.is_new = True
        self._function: Function | SharingFunction | None = None

    def load(self) -> None:
        if self._function is None:
            self._function = load_for_arrays(self.plan, self._settings)
            self._call = self._function.call

    def close(self) -> None:
        if self._function is not None:
            self._function.close()
            self._function = None
            del self._call


class Interpreted(Runner):
    """Its `plan` is made only if someone asks, and has the same layouts."""

    def __init__(self, program: Program, settings: Settings) -> None:
        super().__init__(program, settings)
        self._placed = placed_as_written(program, settings.options)
        self.is_possible = all(map(can_interpret, self._placed))

    @cached_property
    def plan(self) -> Plan:
        return compile_program(self._program, replace(self._settings.options, optimize=False, memory_limit=None))

    def costs(self) -> dict[str, LineCost]:
        lines: defaultdict[str, LineCost] = defaultdict(LineCost)
        for node in self._placed:
            line = lines[node.source]
            line.compute += sum(value.shard_bytes for value in node.results if not isinstance(node.op, Input))
            for rank in node.results[0].layout.mesh.ranks if isinstance(node.op, Boxing) else ():
                boxes = [box for other, box in pieces_for(node, rank) if other != rank]
                dtype = node.results[0].dtype
                line.received += sum(Spec(box_shape(box), dtype).size * dtype.itemsize for box in boxes)
                line.why = f"exchange: {node.op.cause.why}" if boxes else line.why  # type: ignore[attr-defined]
        return dict(lines)

    def _call(self, inputs: Sequence[Any], due: Due = None) -> list[Shards]:
        settings, ops = self._settings, [node.op for node in self._program]
        given = dict(zip([op.key for op in ops if isinstance(op, Input)], inputs))
        results = Interpreter(self._placed, settings.team, settings.rank, settings.timeout).run(given)
        return [results[op.key] for op in ops if isinstance(op, Output) and not isinstance(op, Check)]
