"""Runs a plan on arrays that may lie whole in shared memory, where the boxings at its edges copy nothing.

An array moves there when it is first boxed. Then it stays through writes in place, and the function that made it
makes its next results there. All this depends only on the calls, so the ranks do the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from boxing.frontend.functions import load_function
from boxing.frontend.moves import moved
from boxing.frontend.traces.settings import Settings
from boxing.ir import Array, Spec
from boxing.ir.structure import Check, Input, Output
from boxing.passes.lowering import limits
from boxing.passes.lowering.edge_boxings import Edge, Peeled, peel
from boxing.plan import Plan
from boxing.runtime.arrays.boxings import Boxer, Housing, SharedBoxing
from boxing.runtime.arrays.pool import Block
from boxing.runtime.arrays.shards import ArrayType, Shards, Wish
from boxing.runtime.arrays.shared_pool import Claim, shared_pool_of
from boxing.runtime.execution.function import Function, Parameter
from boxing.runtime.execution.workspace import workspace_of
from boxing.runtime.job.team import MpiTeam


def load_for_arrays(plan: Plan, settings: Settings) -> Function | SharingFunction:
    """Collective."""
    team, compiled = settings.team, plan.request.compiled
    edges = (node.results or node.args for node in compiled.program if isinstance(node.op, Input | Output))
    if settings.transport != "mpi" and isinstance(team, MpiTeam) and any(_is_large(value.spec) for (value,) in edges):
        with team.exclusive():
            if workspace_of(team).shares_arrays():
                # The limit was met with each boxing in its place.
                peeled = peel(compiled) if settings.options.memory_limit is None else None
                return SharingFunction(plan, peeled or Peeled([], compiled, []), settings)
    return load_function(plan, team, settings.transport, settings.timeout)


def _is_large(spec: Spec) -> bool:
    return spec.size * spec.dtype.itemsize >= limits.VIEW_BYTES


class _Large(NamedTuple):
    """An output that the body can make in shared memory."""

    number: int
    key: str
    housing: Housing
    donor: int | None
    """The input whose memory it takes over."""
    wish: Wish


class _Boxings(NamedTuple):
    boxings: list[SharedBoxing]
    sources: list[int]
    results: list[int]


class SharingFunction:
    """As `Function`. A call keeps its arrays in one list: the plan's inputs, then its outputs, then the body's own."""

    def __init__(self, plan: Plan, peeled: Peeled, settings: Settings) -> None:
        request, team = plan.request, settings.team
        assert isinstance(team, MpiTeam)
        self._settings, self._pool = settings, shared_pool_of(team)
        self._boxer = Boxer(self._pool, settings.pool, settings.timeout)
        names = [*((False, key) for key in request.input_names), *((True, key) for key in request.output_names)]
        places = {name: place for place, name in enumerate(names)}
        self._returned = slice(len(request.input_names), len(names))

        def place_of(is_output: bool, key: str) -> int:
            return places.setdefault((is_output, key), len(places))

        def boxings(edges: Sequence[Edge], of_outputs: bool) -> _Boxings:
            timeout = math.inf if settings.timeout is None else settings.timeout
            types = [ArrayType(*edge.hop.spec[:2], edge.hop.target, team.comm, team.rank, timeout) for edge in edges]
            return _Boxings(
                [SharedBoxing(edge.hop, edge.source, kind) for edge, kind in zip(edges, types)],
                [place_of(of_outputs, edge.source) for edge in edges],
                [place_of(edge.is_output, edge.result) for edge in edges],
            )

        self._before, self._after = boxings(peeled.before, False), boxings(peeled.after, True)
        ops = [node.op for node in peeled.body.program]
        inputs = [op.key for op in ops if isinstance(op, Input)]
        outputs = [op.key for op in ops if isinstance(op, Output) and not isinstance(op, Check)]
        self._reads, self._writes = [place_of(False, key) for key in inputs], [place_of(True, key) for key in outputs]
        self._padding = [None] * (len(places) - len(request.input_names))
        self._body: Function | None = None
        self._strided: list[int] = []
        self._large: list[_Large] = []
        if ops:
            self._body = body = load_function(
                replace(request, compiled=peeled.body) if peeled.body is not request.compiled else request,
                team,
                settings.transport,
                settings.timeout,
                inputs=inputs,
                outputs=outputs,
            )
            self._study(body)

    def _study(self, body: Function) -> None:
        def housing(parameter: Parameter) -> Housing | None:
            kind = parameter.type
            return Housing(spec, kind.fitted, kind.rank) if _is_large(spec := Spec(kind.shape, kind.dtype)) else None

        self._strided = [at for at, each in zip(self._reads, map(housing, body.inputs)) if each and not each.is_dense]
        donors = {parameter.key: number for number, parameter in enumerate(body.inputs)}
        for number, (place, parameter) in enumerate(zip(self._writes, body.outputs)):
            if (found := housing(parameter)) and found.is_writable:
                self._large.append(_Large(number, parameter.key, found, donors.get(parameter.key), wish := Wish()))
                wish.runs = place in self._after.sources

    def call(self, inputs: Sequence[Any], due: Sequence[int] | None = None) -> list[Shards]:
        arrays: list[Any] = [*inputs, *self._padding]
        if due is not None:
            has_boxings, first = self._before.boxings or self._after.boxings, self._returned.start
            due = None if has_boxings else [number for number, at in enumerate(self._writes) if at - first in due]
        with self._pool.team.exclusive():
            if self._before.boxings:
                self._box(self._before, arrays)
            if self._body is not None:
                try:
                    self._run(self._body, arrays, due)
                except BaseException as error:
                    if self._after.boxings:
                        self._pool.team.abandon_call(error)
                    raise
            if self._after.boxings:
                self._box(self._after, arrays)
        return arrays[self._returned]

    def _box(self, edges: _Boxings, arrays: list[Any]) -> None:
        values = [arrays[at] for at in edges.sources]
        if (results := self._boxer.run(edges.boxings, values)) is None:
            settings, hops = self._settings, [boxing.hop for boxing in edges.boxings]
            results = moved(values, hops, settings.team, settings.transport, settings.timeout, settings.options)
            for boxing, result in zip(edges.boxings, results):
                result.type = boxing.type
        for at, result in zip(edges.results, results):
            arrays[at] = result

    def _run(self, body: Function, arrays: list[Any], due: Sequence[int] | None) -> None:
        for at in self._strided:
            if type(value := arrays[at]) is Shards and value.claim is not None:
                # Otherwise each call would make it dense again.
                value.buffers = {rank: self._settings.pool.copy_of(view) for rank, view in value.buffers.items()}
                value.claim = None
        given = [arrays[at] for at in self._reads]
        places: dict[str, tuple[Array, Block]] = {}
        # The passes of a loop with no boxings go back to private memory, where they can be tiled together.
        large = self._large if due is None else ()
        shared = [each for each in large if (each.wish.runs if each.donor is None else given[each.donor].claim)]
        claims = self._claims(shared, given, places) if shared else ()
        results = body.call(given, due, places)
        for each in self._large:
            results[each.number].wish = each.wish
        for (number, key, housing, _, _), claim in claims:
            if key in places and (buffer := results[number].buffers[housing.rank]) is not places[key][0]:
                places[key][0][...] = buffer
            housing.show(results[number], claim)
        for at, result in zip(self._writes, results):
            arrays[at] = result

    def _claims(
        self, shared: Sequence[_Large], given: list[Any], places: dict[str, tuple[Array, Block]]
    ) -> list[tuple[_Large, Claim]]:
        """Collective: shared memory for these outputs. It fills in `places`."""
        pool, claims = self._pool, []
        if not all(each.donor is not None and pool.is_sole(given[each.donor].claim) for each in shared):
            pool.meet((), self._settings.timeout)
        for each in shared:
            housing, old = each.housing, None if each.donor is None else given[each.donor]
            is_kept = old is not None and pool.is_sole(old.claim) and sum(other is old for other in given) == 1
            claim = old.claim if old and is_kept else pool.take(housing.shape, housing.dtype, housing.size)
            each.wish.runs = max(each.wish.runs - 1, 0)
            if claim is None:
                continue
            claims.append((each, claim))
            if housing.index is not None:
                places[each.key] = (own := claim.whole[housing.index]), claim.block.part(housing.span)
                if old is not None and not is_kept:
                    own[...] = old.buffer(housing.rank)
        return claims

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
