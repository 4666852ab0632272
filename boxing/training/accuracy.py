"""`bx.check_accuracy`: the compiled plan beside the unsharded graph."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from boxing.compiler import checked_options, compile
from boxing.errors import ArgumentError, DTypeError, LimitError, short_line
from boxing.frontend import array as sharded
from boxing.frontend import loading
from boxing.graph import Graph
from boxing.ir import Array, DType, Node, Program, Value
from boxing.ir.program import ancestors
from boxing.ir.spec import is_inexact
from boxing.ir.structure import Assign, Check, Input, Output, Sink, To
from boxing.layouts import part_of
from boxing.passes.pipeline import SWITCHES
from boxing.recording import Tape
from boxing.runtime.execution.request import LoadRequest
from boxing.training.unsharded import run_unsharded

_MARK = "\x1f"
"""Joins a label or a source to a number, by which values are recognised after the passes."""
_SHOWN = 12


class Stray(NamedTuple):
    """An op whose result, or a boxing of it, is off by more than the tolerance."""

    op: str
    source: str
    error: float


@dataclass(frozen=True)
class AccuracyReport:
    """True if every result is within the tolerance. An error is the largest difference over the largest value."""

    errors: dict[str, float]
    """For each output, and for each assigned variable as "assign NAME"."""
    strayed: tuple[str, ...] = ()
    """Those of `errors` that are past the tolerance."""
    first_stray: Stray | None = None
    causes: tuple[str, ...] = ()
    """The passes and options of which changing any one brings all results within the tolerance."""
    remedies: tuple[str, ...] = ()
    """That change, for each cause."""

    def __bool__(self) -> bool:
        return not self.strayed

    def __str__(self) -> str:
        worst = sorted(self.errors, key=lambda name: (name not in self.strayed, -self.errors[name]))
        lines = [f"{len(self.strayed)} of {len(worst)} results stray from the unsharded graph."]
        lines += [f"  {self.errors[n]:8.2e}  {n}{'  (strays)' if n in self.strayed else ''}" for n in worst[:_SHOWN]]
        if len(worst) > _SHOWN:
            lines.append(f"  and {len(worst) - _SHOWN} more")
        if self.first_stray:
            op, source, error = self.first_stray
            lines.append(f"First to stray: {op} at {short_line(source)}, by {error:.2e}.")
            lines += [f"Caused by {cause}: {remedy} mends it." for cause, remedy in zip(self.causes, self.remedies)]
            if not self.causes:
                lines.append("No pass or option causes it: it follows from the layouts. Widen or unsplit that op.")
        return "\n".join(lines)


def check_accuracy(
    graph: Graph, values: Mapping[str, Any], *, tolerance: float | None = None, **options: Any
) -> AccuracyReport:
    """Simulate `graph` compiled with `options`, run it unsharded, and say where and why the two differ.

    `values` has the inputs, and any variables, by name. By default the `tolerance` is 60% of a float's digits.
    """
    if not isinstance(graph, Graph) or not isinstance(values, Mapping):
        raise DTypeError('check_accuracy takes a graph and a dict of values. Write check_accuracy(g, {"x": X}).')
    if tolerance is not None and not (isinstance(tolerance, Real) and float(tolerance) >= 0):
        raise ArgumentError(f"tolerance is {tolerance!r}. Give a relative error, 0 or more.")
    comparison = _Comparison(graph, values, tolerance)
    errors = comparison.result_errors(options)
    strayed = comparison.strayed(errors)
    if not strayed:
        return AccuracyReport(errors)
    mending = {cause: change for cause, change in _changes(options) if comparison.is_mended(options | change)}
    if mending.keys() & set(SWITCHES):
        mending.pop("optimize", None)
    remedies = tuple(f"{name}={value!r}" for change in mending.values() for name, value in change.items())
    return AccuracyReport(errors, strayed, comparison.first_stray(options, strayed), tuple(mending), remedies)


def _changes(options: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The single changes of a pass or an option that are tried as causes."""
    parsed = checked_options(options)
    yield from ((name, {"disable": (*parsed.disable, name)}) for name in SWITCHES if parsed.runs(name))
    yield from ((name, {name: not getattr(parsed, name)}) for name in ("reduce_avg", "reproducible"))
    if parsed.optimize:
        yield "optimize", {"optimize": False}
    for name in "bucket_bytes", "memory_limit", "topology":
        if options.get(name) is not None:
            yield name, {name: None}


class _Comparison:
    def __init__(self, graph: Graph, values: Mapping[str, Any], tolerance: float | None) -> None:
        self.graph, self.values, self.tolerance = graph, values, tolerance
        sinks = [node for node in graph.program if isinstance(node.op, Sink) and not isinstance(node.op, Check)]
        self.sinks = {_title(node): node for node in sinks}
        self._expected: dict[Value, Array] = {}

    def expected(self, value: Value) -> Array:
        """Worked out only after a simulation has checked the values."""
        if not self._expected:
            program, initial = self.graph.program, self.graph.inits
            starts = {init for init in initial.values() if isinstance(init, Value)}
            roots = [*self.sinks.values(), *(node for node in program if not starts.isdisjoint(node.results))]
            with np.errstate(all="ignore"):
                self._expected = run_unsharded(ancestors(program, roots), self.values, initial)
        return self._expected[value]

    def strays(self, error: float, dtype: DType) -> bool:
        usual = float(ml_dtypes.finfo(dtype).eps) ** 0.6 if is_inexact(dtype) else 0.0  # type: ignore[no-untyped-call]
        return error > (usual if self.tolerance is None else self.tolerance)

    def strayed(self, errors: Mapping[str, float]) -> tuple[str, ...]:
        return tuple(name for name, node in self.sinks.items() if self.strays(errors[name], node.args[0].dtype))

    def result_errors(self, options: dict[str, Any]) -> dict[str, float]:
        request = compile(self.graph, **options).request
        assigns = [node for node in request.compiled.program if isinstance(node.op, Assign)]
        found = self._simulated(request, {_title(node): node.args[0] for node in assigns})
        return {name: _error(found[name], self.expected(node.args[0])) for name, node in self.sinks.items()}

    def is_mended(self, options: dict[str, Any]) -> bool:
        try:
            return not self.strayed(self.result_errors(options | {"implicit": "allow"}))
        except LimitError:
            return False

    def first_stray(self, options: dict[str, Any], strayed: tuple[str, ...]) -> Stray:
        """The first op in the order written that strays, of those that lead to a result which does."""
        program = self.graph.program
        suspects = ancestors(program, [self.sinks[name] for name in strayed])
        options = options | {"implicit": "allow", "memory_limit": None}
        # A fused kernel hides the values inside it, so it is looked at only if it is the cause.
        for variant in options | {"disable": (*checked_options(options).disable, "fuse_kernels")}, options:
            seen = self._traced(variant)
            for node in suspects:
                for value in node.results:
                    error = max((_error(found, self.expected(value)) for found in seen.get(value, ())), default=0.0)
                    if self.strays(error, value.dtype):
                        return Stray(_called(node), node.source, error)
        # Holding every value stops buffers from being reused, which can hide a fault.
        sink = self.sinks[strayed[0]]
        return Stray(_called(sink), sink.source, self.result_errors(options)[strayed[0]])

    def _traced(self, options: dict[str, Any]) -> dict[Value, list[sharded.Array]]:
        """Each recorded value, in every layout in which the plan has it. The plan's layouts stay as they are."""
        recorded = self.graph.program
        request = compile(_numbered(self.graph), **options).request
        origins = _origins(request.compiled.program, recorded)
        probes = {f" probe {index}": value for index, value in enumerate(origins)}
        found, seen = self._simulated(request, probes), dict[Value, list[sharded.Array]]()
        for name, value in probes.items():
            seen.setdefault(origins[value], []).append(found[name])
        return seen

    def _simulated(self, request: LoadRequest, probes: Mapping[str, Value]) -> dict[str, sharded.Array]:
        outputs = [Node(Output(name, value.layout), (value,), (), "") for name, value in probes.items()]
        compiled = replace(request.compiled, program=(*request.compiled.program, *outputs))
        with np.errstate(all="ignore"):
            return loading.simulate(replace(request, compiled=compiled), self.values)


def _title(sink: Node) -> str:
    assert isinstance(sink.op, Sink)
    return _called(sink) if isinstance(sink.op, Assign) else sink.op.key


def _called(node: Node) -> str:
    return f"{node.op.name} {node.op.key}" if isinstance(node.op, Input | Sink) else node.op.name


def _numbered(graph: Graph) -> Graph:
    """A copy in which each label and source ends with the index of its node."""
    twin, renamed = copy.copy(graph), dict[Value, Value]()
    twin.tape = Tape()
    for index, node in enumerate(graph.program):
        for position, value in enumerate(node.results):
            renamed[value] = Value(value.spec, f"{value.label}{_MARK}{index}{_MARK}{position}")
        args, results = (tuple(renamed[value] for value in side) for side in (node.args, node.results))
        twin.tape.nodes.append(Node(node.op, args, results, f"{node.source}{_MARK}{index}"))
    twin.inits = {name: renamed[init] if isinstance(init, Value) else init for name, init in graph.inits.items()}
    return twin


def _origins(compiled: Program, recorded: Program) -> dict[Value, Value]:
    """For the values of a numbered graph's plan, the recorded values that they stand for."""
    origins: dict[Value, Value] = {}
    last_of_steps: dict[Value, Value] = {}
    for node in compiled:
        _, *made_by = node.source.split(_MARK)
        written = recorded[int(made_by[0])] if made_by else None
        for position, value in enumerate(() if isinstance(node.op, Input) else node.results):
            _, *place = value.label.split(_MARK)
            if place:
                origins[value] = recorded[int(place[0])].results[int(place[1])]
            elif written and not isinstance(written.op, To) and position < len(written.results):
                # A composite's steps have labels of their own, and the last one makes its result.
                last_of_steps[written.results[position]] = value
    labelled = set(origins.values())
    origins |= {value: origin for origin, value in last_of_steps.items() if origin not in labelled}
    return {value: origin for value, origin in origins.items() if value.spec == origin.spec}


def _error(found: sharded.Array, expected: Array) -> float:
    """Every replica is compared. A NaN or an infinity that only one side has is an infinite error."""
    layout = found.layout.fit(found.shape)
    if layout.partial:
        with np.errstate(all="ignore"):
            pairs = [(found.numpy(), expected)]
    else:
        boxes = {rank: layout.box(found.shape, rank) or () for rank in found.shards}
        pairs = [(shard, part_of(expected, boxes[rank])) for rank, shard in found.shards.items()]
    wide = np.result_type(np.longdouble, complex if expected.dtype.kind == "c" else float)
    worst = 0.0
    for actual, wanted in pairs:
        differing = (actual != wanted) & ((actual == actual) | (wanted == wanted))
        gaps = np.abs(actual[differing].astype(wide) - wanted[differing].astype(wide))
        worst = max(worst, float(np.where(np.isnan(gaps), math.inf, gaps).max(initial=0)))
    return worst and worst / (float(np.abs(expected[np.isfinite(expected)].astype(wide)).max(initial=0)) or 1.0)
