"""A loaded plan: the loop with no copies, and the safe call around it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from boxing.errors import RunError, UnknownNameError
from boxing.ir import Array as NDArray
from boxing.ir import Program
from boxing.ir.structure import Check, Input, Output
from boxing.runtime.array import Array, Form
from boxing.runtime.binding import Thunk, name_origin
from boxing.runtime.machine import Machine, Shards
from boxing.runtime.memory import read_only
from boxing.runtime.profile import Profile, measure
from boxing.runtime.team import Team
from boxing.runtime.values import Port, check_replicas, unknown_name
from boxing.runtime.variables import Variables, unset_error
from boxing.schedule.costs import Topology

_CLOSED = "this executable is closed. Load the plan again."


class Views(dict[str, Any]):
    """`exe.inputs` or `exe.outputs`: this rank's views by name, with None outside a tensor's mesh."""

    __slots__ = ("_closed", "_kind")

    def __init__(self, kind: str, views: Mapping[str, NDArray | None]) -> None:
        super().__init__(views)
        self._kind, self._closed = kind, False

    def __missing__(self, name: str) -> NoReturn:
        raise RunError(_CLOSED) if self._closed else unknown_name(self._kind, name, self)

    def __setitem__(self, name: str, value: Any) -> None:
        # `exe.inputs[name] += 1` ends by storing the view itself.
        if value is not self[name]:
            remedy = f'Write into the view: exe.inputs["{name}"][...] = shard.' if self._kind == "input" else ""
            raise RunError(f'the view of {self._kind} "{name}" can\'t be replaced. {remedy}'.rstrip())

    def _close(self) -> None:
        self.clear()
        self._closed = True


class _Recycler:
    """Copies one output shard out, into an earlier copy's memory if nothing refers to that any more.

    Fresh memory would cost more in page faults than the copy does. Two buffers serve `out = exe(...)` in a loop.
    """

    __slots__ = ("_newer", "_older", "_source", "_unused")

    def __init__(self, source: NDArray) -> None:
        self._source = source
        self._newer: Any = np.empty(0)
        self._unused = sys.getrefcount(self._newer)
        self._newer = None
        self._older: Any = None

    def copy(self) -> NDArray:
        if self._newer is None or sys.getrefcount(self._newer) != self._unused:
            if self._older is None or sys.getrefcount(self._older) != self._unused:
                self._older = np.empty(self._source.shape, self._source.dtype)
            self._newer, self._older = self._older, self._newer
        self._newer[...] = self._source
        # A view, so that whatever the caller does to its shape or flags is gone with it.
        return self._newer[...]  # type: ignore[no-any-return]


class Executable:
    """Call it with inputs by name; or write `inputs`, call `run()` and read `outputs`."""

    def __init__(
        self,
        program: Program,
        machine: Machine,
        variables: Variables,
        form_of: Callable[..., Form],
        rank: int,
        team: Team,
        debug: bool,
        topology: Topology | None = None,
    ) -> None:
        self._program, self._topology = program, topology or Topology()
        self.variables = variables
        self.transport = machine.transport
        self._machine, self._series, self._calls = machine, machine.series, machine.calls
        self._team, self._debug = team, debug
        self._ports: dict[str, Port] = {}
        self._donated: set[str] = set()
        self._results: list[tuple[str, Form, list[tuple[int, _Recycler]]]] = []
        self._verdicts: list[tuple[Callable[[NDArray], None], NDArray]] = []
        outputs = {}
        for node in program:
            op = node.op
            if type(op) is Input:
                self._ports[op.key] = Port("input", op.key, form_of(op.spec, op.layout), machine.inputs.get(op.key, {}))
                self._donated.update([op.key] * op.donate)
            elif isinstance(op, Output):
                shards = {r: read_only(view) for r, view in machine.outputs.get(op.key, {}).items()}
                if isinstance(op, Check):
                    self._verdicts += [(op.verdict, shard) for shard in shards.values()]
                    continue
                outputs[op.key] = shards.get(rank)
                recyclers = [(r, _Recycler(shard)) for r, shard in shards.items()]
                self._results.append((op.key, form_of(node.args[0].spec, op.layout), recyclers))
        self.inputs = Views("input", {name: _own_view(port.views, rank) for name, port in self._ports.items()})
        self.outputs = Views("output", outputs)
        self._arenas = {id(view.base) for port in self._ports.values() for view in port.views.values() if view.size}
        self._bound: dict[str, Shards | None] = {}
        """A bound value is saved only while its input's memory may hold something else."""
        self._failure: str | None = None
        self._ready = False
        self._release = weakref.finalize(self, machine.release)
        self._release.atexit = False

    def run(self) -> None:
        """One run on what `inputs` and the variables now hold."""
        if not self._ready:
            self._prepare()
        self._series.count += 1
        call = None
        try:
            for call in self._calls:
                call()
        except BaseException as error:
            self._poison(error, call)
            raise
        if self._verdicts:
            for verdict, shard in self._verdicts:
                verdict(shard)

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """Copy the inputs in, run, and copy the outputs out."""
        self._feed(inputs)
        self.run()
        return {name: Array(form, {r: one.copy() for r, one in recyclers}) for name, form, recyclers in self._results}

    def bind(self, /, **inputs: Any) -> Self:
        """Set inputs once, for the calls that leave them out."""
        self._require_usable()
        for name, shards in self._checked(inputs).items():
            self._ports[name].write(shards)
            self._bound[name] = self._ports[name].snapshot() if name in self._donated else None
        return self

    def profile(self, /, runs: int = 5, **inputs: Any) -> Profile:
        """Collective: time each step of some real runs, on these inputs or else on what `inputs` holds."""
        self._require_runnable()

        def run(calls: list[Thunk]) -> None:
            if inputs:
                self._feed(inputs)
            plain, self._calls = self._calls, calls
            try:
                self.run()
            finally:
                self._calls = plain

        return measure(self._program, self._topology, self._machine, self._team, runs, run)

    def close(self) -> None:
        """Free the plan's memory, but for views and variables that are still in use. It waits for no other rank."""
        self._failure, self._ready = _CLOSED, False
        self._calls, self._ports, self._results, self._verdicts, self._bound = [], {}, [], [], {}
        self._machine = Machine(self.transport, self._series, [])
        for part in self.inputs, self.outputs, self.variables:
            part._close()
        self._release()
        self._team.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._failure is _CLOSED:
            return "Executable(closed)"
        return f"Executable(({', '.join(self.inputs)}) -> ({', '.join(self.outputs)}), on {self.transport})"

    def _feed(self, inputs: Mapping[str, Any]) -> None:
        if not self._ready:
            self._require_runnable()
        given = self._checked(inputs)
        if missing := [n for n, port in self._ports.items() if n not in given and n not in self._bound and port.views]:
            listed = ", ".join(f'"{name}"' for name in missing)
            raise UnknownNameError(f"no value was given for input {listed}. Pass it by name, or set it with exe.bind.")
        for name, saved in self._bound.items():
            if name in given and saved is None:
                self._bound[name] = self._ports[name].snapshot()
            elif name not in given and saved is not None:
                given[name] = saved
                self._bound[name] = saved if name in self._donated else None
        for name, shards in given.items():
            self._ports[name].write(shards)

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Shards]:
        given = {}
        for name, value in inputs.items():
            if name in self.variables:
                raise UnknownNameError(f'"{name}" is a variable, not an input. Set exe.variables["{name}"].')
            if name not in self._ports:
                raise unknown_name("input", name, self._ports)
            shards = self._ports[name].shards_of(value)
            # Writing one input could change a value that lies in our own memory before it is read.
            given[name] = {r: shard.copy() if id(shard.base) in self._arenas else shard for r, shard in shards.items()}
        return given

    def _require_usable(self) -> None:
        if self._failure is not None:
            raise RunError(self._failure)

    def _require_runnable(self) -> None:
        self._require_usable()
        if unset := self.variables._unset():
            raise unset_error(unset)

    def _prepare(self) -> None:
        self._require_runnable()
        self._ready = not self._debug
        if self._debug:
            for port in self._ports.values():
                check_replicas(port, port.views, self._team)

    def _poison(self, error: BaseException, call: Thunk | None) -> None:
        self._ready = False
        self._failure = (
            f"run {self._series.count} of this executable failed part-way ({type(error).__name__}), so its memory "
            "and its variables can't be trusted. Load the plan again, and set the variables anew."
        )
        self._series.in_flight = self._machine
        self._team.abandon(self._series)
        for bound in self._machine.bound:
            if bound.call is call and not isinstance(error, RunError):
                error.add_note(f"Raised on rank {self._team.rank}, in {name_origin(bound.origin)}.")
                break


def _own_view(views: Shards, rank: int) -> NDArray | None:
    return views[rank].view() if rank in views else None
